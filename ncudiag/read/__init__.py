"""From a profiler's exports to launches."""

from ncudiag.read.captures import group_captures
from ncudiag.read.runs import read_run

__all__ = ["group_captures", "read_run"]
