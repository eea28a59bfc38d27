"""What changed between two runs, why, and whether that fails a gate."""

from ncudiag.compare.results import Diff, KernelChange, Pair
from ncudiag.compare.runs import diff

__all__ = ["Diff", "KernelChange", "Pair", "diff"]
