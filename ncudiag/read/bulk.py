"""Exports as batches of arrays, for the store."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncudiag.launch import Launch, Run
from ncudiag.read import read_run

BATCH_LAUNCHES = 2048


class Batch(NamedTuple):
    launches: list[Launch]
    names: list[str]
    values: NDArray[np.float64]


class Export:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.name, self.capture, self.units, self.warnings = run.name, run.capture, run.units, run.warnings
        self.digest = hashlib.sha256(repr([each.metrics for each in run.launches]).encode()).hexdigest()

    def batches(self) -> Iterator[Batch]:
        for start in range(0, len(self._run.launches), BATCH_LAUNCHES):
            launches = self._run.launches[start : start + BATCH_LAUNCHES]
            names = list(self.units)
            yield Batch(launches, names, np.array([[e.metrics.get(n, np.nan) for n in names] for e in launches]))


@contextmanager
def open_export(
    sources: Sequence[str | PathLike[str]],
    *,
    decimal: str | None = None,
    progress: Callable[[int, int | None], None] | None = None,
) -> Iterator[Export]:
    yield Export(read_run(sources, decimal=decimal))
