"""From a program to a stored, diagnosed run, through the user's own ncu."""

from ncudiag.profiling.command import profile_command
from ncudiag.profiling.session import Profile, profile

__all__ = ["Profile", "profile", "profile_command"]
