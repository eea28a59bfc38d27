"""What changed between two runs, why, and whether that fails a gate."""

from ncudiag.compare.results import Diff, KernelChange, Pair

__all__ = ["Diff", "KernelChange", "Pair"]
