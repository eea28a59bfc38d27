"""What the store says about the work it did."""

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[str, int, int | None], None]
"""Hears the stage (`reading`, `analysing`, `writing`), how much of it is done, and the total where that is known."""


def silent(stage: str, done: int, total: int | None) -> None:
    """The progress that nobody listens to."""


@dataclass(frozen=True, slots=True)
class Ingested:
    name: str
    launches: int
    warnings: tuple[str, ...] = ()
    already_stored: bool = False
    """The store had this content, as `name`, and took no second copy."""


@dataclass(frozen=True, slots=True)
class Analyzed:
    name: str
    launches: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Exported:
    name: str
    """The run's name in the folder."""
    warnings: tuple[str, ...] = ()
    already_exported: bool = False
