"""One scheduler of the quadrant simulation, cycle by cycle: what each warp does, or waits for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil

import altair as alt

from ncudiag.chips.chip import Chip
from ncudiag.model.loads import instruction_shares
from ncudiag.model.quadrant import MIX_LENGTH, NOMINAL_MHZ, simulate_loop
from ncudiag.model.quadrant_memory import Memory, load_latencies
from ncudiag.model.quadrant_program import Loop
from ncudiag.model.quadrant_scheduler import Cell
from ncudiag.model.reference import CHAINS
from ncudiag.model.shape import launch_shape
from ncudiag.model.stalls import REASONS
from ncudiag.model.units import UNITS
from ncudiag.render.charts import marks, theme
from ncudiag.render.charts.figure import Figure, unknown_board
from ncudiag.render.charts.marks import Row, percent
from ncudiag.render.charts.subject import Subject, weight
from ncudiag.render.names import short_name
from ncudiag.results import Diagnosis

NEEDS = ("busy_fma", "busy_alu", "busy_xu", "busy_issue", "instructions", "global_loads", "registers", "grid_size")
# Several trips to DRAM, so that the warps have left their common start.
TRACE_CYCLES = 4000
SHOWN_CYCLES = 100
_WIDTH, _ROW_HEIGHT = 800, 15
_MEMORY = {
    "load": ("global_loads", "local_loads"),
    "store": ("global_stores", "local_stores"),
    "shared": ("shared_loads", "shared_stores", "shared_matrix_loads"),
}
_STATES = {
    "Issues": (theme.INK, ("selected",)),
    "Ready, not its turn": (theme.PALE, ("not_selected",)),
    "Waits for arithmetic": (theme.VERMILION, ("wait",)),
    "Waits for shared memory or XU": (theme.GREEN, ("short_scoreboard",)),
    "Waits for a load": (theme.SKY, ("long_scoreboard",)),
    "Its pipe is full": (theme.SAND, ("math_pipe_throttle", "mio_throttle", "lg_throttle", "tex_throttle")),
    "Branch or barrier": (theme.PURPLE, ("branch_resolving", "barrier")),
}
_STATE_OF = {reason: state for state, (_, reasons) in _STATES.items() for reason in reasons}


def draw(subject: Subject) -> Figure:
    usable = [each for each in subject.diagnoses if {"busy_fma", "instructions"} <= each.quantities.keys()]
    diagnosis = subject.single or max(usable or subject.diagnoses, key=weight)
    chip, q = diagnosis.chip, dict(diagnosis.quantities)
    if chip is None:
        raise unknown_board("simulation")
    mix, shape = instruction_shares(q, dict(diagnosis.loads), chip), launch_shape(q, chip)
    if not ("fma" in mix and shape and "instructions" in q):
        raise subject.lacking("simulation", NEEDS)
    hits = Memory(min(q.get("l1_hit_rate", 0.0), 1.0), min(q.get("l2_hit_rate", 0.0), 1.0))
    latencies = load_latencies(chip, hits, diagnosis.clock.sm_mhz or chip.boost_mhz or NOMINAL_MHZ)
    warps = ceil(min(shape.resident_warps, chip.max_warps) / chip.schedulers)
    trace = simulate_loop(
        chip, _loop(diagnosis, chip, mix), warps, latencies=latencies, trace_cycles=TRACE_CYCLES
    ).trace
    notes = [
        f"A model: the launch's instruction mix as a loop of {CHAINS:.0f} chains, with no barriers and no DRAM queue."
    ]
    if not subject.single:
        notes.insert(0, f"The longest launch: {short_name(diagnosis.launch.kernel)} (ID {diagnosis.launch.id}).")
    return of_trace(trace, notes)


def _loop(diagnosis: Diagnosis, chip: Chip, mix: dict[str, float]) -> Loop:
    q = diagnosis.quantities
    shares = mix | {
        kind: sum(q.get(name, 0.0) for name in names) / q["instructions"] for kind, names in _MEMORY.items()
    }
    scale = MIX_LENGTH / max(1.0, sum(shares.values()))
    counts = {kind: count for kind, share in shares.items() if (count := round(share * scale))}
    tensor, kind, flop = diagnosis.loads.get("tensor", 0.0), next(iter(chip.tensor_flops), "fp16"), None
    if tensor >= 0.01 and chip.tensor_flops:
        # No counter here gives the tensor instructions' number, so a few stand for all, and hold the pipe as long.
        counts["tensor"] = MIX_LENGTH // 16
        held = tensor / diagnosis.loads["issue"] * MIX_LENGTH / counts["tensor"]
        flop = held * chip.tensor_flops[kind] / chip.schedulers
    if (rest := MIX_LENGTH - sum(counts.values())) > 0:
        counts["other"] = rest
    accesses = sum(q.get(name, 0.0) for name in _MEMORY["shared"])
    wavefronts = q.get("shared_wavefronts", q.get("shared_wavefronts_counted", 0.0))
    conflicts = min(32.0, max(1.0, wavefronts / accesses)) if accesses else 1.0
    return Loop(
        counts, dict.fromkeys(counts, int(CHAINS)), bank_conflicts=conflicts, tensor_type=kind, tensor_flop=flop
    )


def of_trace(trace: Sequence[Cell], notes: Sequence[str]) -> Figure:
    start, busy = _typical_stretch(trace)
    shown = [cell for cell in trace if start <= cell.cycle < start + SHOWN_CYCLES]
    issued = [cell for cell in shown if cell.state == "selected"]
    pipes = [row for pipe in UNITS for row in _spans([cell for cell in issued if cell.pipe == pipe], start, pipe)]
    warps = list(_spans(sorted(shown), start))
    palette = [(state, colour) for state, (colour, _) in _STATES.items()]
    colour = marks.colours(warps, "State", palette, columns=4, symbolType="square")
    panels = [_lanes(warps, colour, None if pipes else "Time (SM cycles)")]
    panels += [_lanes(pipes, colour, "Time (SM cycles)")] if pipes else []
    count = len({cell.warp for cell in trace})
    title = f"One scheduler with {count} warp{'s' * (count > 1)}, simulated: it issues in {percent(busy)} of the cycles"
    stretch = f"Above, each warp in a typical {SHOWN_CYCLES} cycles. Below, the pipe that each instruction goes to."
    return Figure(alt.VConcatChart(vconcat=panels, spacing=12), title, [*notes, stretch])


def _typical_stretch(trace: Sequence[Cell]) -> tuple[int, float]:
    """The start of the stretch that issues at the most nearly average rate, and that rate."""
    starts = range(TRACE_CYCLES // 4, TRACE_CYCLES, SHOWN_CYCLES)
    issuing = {cell.cycle for cell in trace if cell.state == "selected" and cell.cycle >= starts[0]}
    counts = Counter(cycle - (cycle - starts[0]) % SHOWN_CYCLES for cycle in issuing)
    mean = len(issuing) / len(starts)
    return min(counts or starts, key=lambda start: (abs(counts[start] - mean), start)), mean / SHOWN_CYCLES


def _spans(cells: Sequence[Cell], start: int, pipe: str | None = None) -> Iterator[Row]:
    """A row for each stretch of one state, and one for each issue. `pipe` puts them all in that pipe's lane."""
    for _, same in groupby(cells, lambda cell: (cell.warp, cell.state, cell.state == "selected" and cell.cycle)):
        first, *rest = same
        lane = "other" if pipe == "issue" else UNITS[pipe].title if pipe else f"warp {first.warp}"
        yield {
            "label": lane,
            "start": first.cycle - start,
            "end": first.cycle - start + len(rest) + 1,
            "State": _STATE_OF[first.state],
            "Warp": first.warp,
            "Reason": f"{first.state}: waits for {REASONS[first.state].waits_for}",
            "Instruction for": UNITS[first.pipe].title,
        }


def _lanes(rows: list[Row], colour: alt.Color, title: str | None) -> alt.Chart:
    axis = alt.Axis(title=title, labels=bool(title), ticks=bool(title), domain=bool(title), tickCount=10)
    x = alt.X("start:Q", scale=alt.Scale(domain=[0, SHOWN_CYCLES], nice=False), axis=axis)
    lanes: alt.Chart = (
        marks.table(rows)
        .mark_rect(stroke=theme.WHITE, strokeWidth=1)
        .encode(x=x, x2="end:Q", y=marks.labels(rows), color=colour, tooltip=marks.tooltip(rows))
    )
    return lanes.properties(width=_WIDTH, height=_ROW_HEIGHT * len({row["label"] for row in rows}))
