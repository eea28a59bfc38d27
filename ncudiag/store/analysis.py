"""The rows that follow from a launch: its everyday quantities, and its diagnosis."""

from ncudiag.chips.chip import Chip
from ncudiag.launch import Capture, Launch
from ncudiag.metrics.catalogue import CATALOGUE, KNOWN_METRICS, TENSOR_TYPES
from ncudiag.metrics.quantities import quantities
from ncudiag.render.names import short_name
from ncudiag.results import Diagnosis, Finding
from ncudiag.store.chunks import Chunk, Row, Tables

EVERYDAY = (
    *("duration_ns", "sm_hz", "memory_hz", "grid_size", "block_size", "registers", "shared_bytes", "waves"),
    *("theoretical_occupancy", "achieved_occupancy", "instructions", "ipc"),
    *("busy_sm", "busy_dram", "busy_tensor", "busy_fp64", "l1_hit_rate", "l2_hit_rate", "dram_bytes", "dram_rate"),
    *("flop_fp32", "flop_fp64", "flop_tensor", "local_loads", "local_stores"),
)
"""The quantities of the `everyday` table, in its order."""
DERIVED_TABLES = ("everyday", "verdicts", "findings", "stalls", "loads", "comparisons")

# What those are worked out from. Leaving out the rest of the catalogue makes `quantities` several times quicker.
_INGREDIENTS = (
    *("cycles", "active_cycles", "active_share", "ipc_elapsed", "shared_static", "shared_dynamic"),
    *(f"dram_{way}_{measure}" for way in ("read", "write") for measure in ("bytes", "rate")),
    *(f"thread_{kind}{op}{per}" for kind in "fd" for op in ("add", "mul", "fma") for per in ("", "_per_cycle")),
    *(f"tensor_ops_{kind}" for kind in TENSOR_TYPES),
)
_EVERYDAY_METRICS = frozenset(
    source.metric for name in (*EVERYDAY, *_INGREDIENTS) if name in CATALOGUE for source in CATALOGUE[name].sources
)
_VERDICT_FIELDS = 10


def everyday_tables(chunk: Chunk) -> Tables:
    rows = []
    for launch_row, metrics in zip(chunk.tables["launches"], chunk.metrics(_EVERYDAY_METRICS), strict=True):
        position, launch_id, kernel = launch_row[:3]
        grid, block = (None if None in shape else shape for shape in (launch_row[9:12], launch_row[12:15]))
        found = quantities(Launch(launch_id, kernel, metrics, grid=grid, block=block))
        rows.append((position, short_name(kernel), *map(found.get, EVERYDAY)))
    return {"everyday": rows}


class Analysis:
    """Diagnoses the chunks of one run, and remembers the chips that it met and the launches that failed."""

    def __init__(self, capture: Capture, chip: Chip | None) -> None:
        self._capture, self._chip = capture, chip
        self._failures = 0
        self._first_failure = ""
        self.chips: dict[str, Chip] = {}

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self._failures:
            return ()
        return (f"{self._failures} of the launches are stored without a diagnosis. The first is {self._first_failure}",)

    def tables(self, chunk: Chunk) -> Tables:
        from ncudiag.rules.engine import diagnose_launch

        tables: Tables = {name: [] for name in DERIVED_TABLES}
        for position, launch in enumerate(chunk.launches(chunk.metrics(KNOWN_METRICS))):
            try:
                diagnosis = diagnose_launch(launch, self._capture, self._chip)
                rows = _diagnosis_tables(position, diagnosis)
            except Exception as error:  # Whatever one launch trips over, the run's measurements must go in.
                reason = f"{type(error).__name__}: {error}"
                self._failures += 1
                self._first_failure = self._first_failure or f"launch {launch.id} ({reason})."
                rows = {"verdicts": [(position, reason, *[None] * _VERDICT_FIELDS)]}
            else:
                if diagnosis.chip:
                    self.chips.setdefault(diagnosis.chip.name, diagnosis.chip)
            for name, more in rows.items():
                tables[name] += more
        return tables | everyday_tables(chunk)


def _diagnosis_tables(position: int, diagnosis: Diagnosis) -> Tables:
    return {
        "verdicts": [(position, None, *_verdict(diagnosis))],
        "findings": [(position, rank, *_finding(each)) for rank, each in enumerate(diagnosis.findings, 1)],
        "stalls": [(position, each.reason, each.share, each.unit, each.waits_for) for each in diagnosis.stalls],
        "loads": [(position, unit, share) for unit, share in diagnosis.loads.items()],
        "comparisons": [
            (position, each.quantity, each.unit, each.expected, each.measured, each.hardware_unit, each.gap)
            for each in diagnosis.simulation.comparisons
        ],
    }


def _verdict(diagnosis: Diagnosis) -> Row:
    top = diagnosis.findings[0] if diagnosis.findings else None
    return (
        diagnosis.chip.name if diagnosis.chip else None,
        diagnosis.clock.state,
        _adjusted_ns(diagnosis),
        diagnosis.simulation.expected_ns,
        diagnosis.limiter,
        diagnosis.verdict,
        diagnosis.stop,
        top.cause if top else None,
        top.speedup.expected if top and top.speedup else None,
        diagnosis.time_to_win_ns,
    )


def _adjusted_ns(diagnosis: Diagnosis) -> float | None:
    if diagnosis.at_rated_clock:
        return diagnosis.at_rated_clock.projected_ns
    return diagnosis.duration_ns if diagnosis.clock.state == "rated" else None


def _finding(finding: Finding) -> Row:
    gain = finding.speedup
    place = next((each for each in finding.locations if each.line is not None), None)
    return (
        finding.cause,
        finding.title,
        *((gain.expected, gain.low, gain.high) if gain else (None, None, None)),
        "\n".join(finding.evidence),
        finding.advice,
        finding.triton_advice,
        finding.next_limiter,
        *((place.file, place.line) if place else (None, None)),
    )
