"""Priced diagnoses, SQL and charts from Nsight Compute exports.

The names in `__all__` are the public API, and keep working in every later release. The modules behind them are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ncudiag.version import __version__

if TYPE_CHECKING:
    from ncudiag.analysis import diagnose, project, simulate
    from ncudiag.bundled import SAMPLE_REPORTS
    from ncudiag.chips import Chip, list_chips, load_chip
    from ncudiag.chips.occupancy import occupancy
    from ncudiag.compare import diff
    from ncudiag.errors import NcudiagError
    from ncudiag.glossary import explain
    from ncudiag.launch import Launch, Run
    from ncudiag.loading import load
    from ncudiag.model.spec import simulate_spec
    from ncudiag.pictures import chart, report, save_chart
    from ncudiag.profiling import profile
    from ncudiag.results import Diagnosis, Finding, Projection, Simulation
    from ncudiag.store import Store

# Each is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "analysis": ("diagnose", "project", "simulate"),
    "bundled": ("SAMPLE_REPORTS",),
    "chips": ("Chip", "list_chips", "load_chip"),
    "chips.occupancy": ("occupancy",),
    "compare": ("diff",),
    "errors": ("NcudiagError",),
    "glossary": ("explain",),
    "launch": ("Launch", "Run"),
    "loading": ("load",),
    "model.spec": ("simulate_spec",),
    "pictures": ("chart", "report", "save_chart"),
    "profiling": ("profile",),
    "results": ("Diagnosis", "Finding", "Projection", "Simulation"),
    "store": ("Store",),
}

__all__ = [
    "SAMPLE_REPORTS",
    "Chip",
    "Diagnosis",
    "Finding",
    "Launch",
    "NcudiagError",
    "Projection",
    "Run",
    "Simulation",
    "Store",
    "__version__",
    "chart",
    "diagnose",
    "diff",
    "explain",
    "list_chips",
    "load",
    "load_chip",
    "occupancy",
    "profile",
    "project",
    "report",
    "save_chart",
    "simulate",
    "simulate_spec",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"ncudiag.{module}"), name)
        raise AttributeError(f"module 'ncudiag' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
