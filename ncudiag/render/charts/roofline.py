"""Arithmetic against DRAM traffic, under the roof of the pipe and number type that the kernel uses."""

from collections.abc import Sequence
from typing import NamedTuple

from ncudiag.chips.chip import Chip
from ncudiag.model.loads import implied_duration_ns, tensor_type
from ncudiag.render.charts.figure import CannotDraw, Figure, unknown_board
from ncudiag.render.charts.marks import Row, percent
from ncudiag.render.charts.roofline_plot import TERA, Roof, kind_title, plot, throughput
from ncudiag.render.charts.subject import Group, Subject, weight
from ncudiag.results import Diagnosis

NEEDS = ("thread_ffma", "dram_read_bytes", "dram_write_bytes", "thread_dfma", "tensor_ops_bf16", "duration_ns")
# Compilers load constants with FP16 FMAs, which keeps that pipe up to 1.5% busy in the benchmark captures.
_HALF_IN_USE = 0.02
# With the tensor cores this busy, a point that leaves out their work would be wrong.
_TENSOR_IN_USE = 0.02
# Clocks this close give one line.
_SAME_CLOCK = 0.02


class Point(NamedTuple):
    kind: str
    """As `Chip.flop_per_second` takes it."""
    flop: float
    dram_bytes: float
    ns: float

    @property
    def intensity(self) -> float:
        return self.flop / self.dram_bytes

    @property
    def rate(self) -> float:
        return self.flop / self.ns * 1e9


def draw(subject: Subject) -> Figure:
    longest = subject.single or max(subject.diagnoses, key=weight)
    chip = longest.chip
    if not (chip and chip.flop_per_second("fp32") and chip.dram_bytes_per_second()):
        raise unknown_board("roofline")
    groups, notes = subject.top(lambda each: each.chip and each.chip.name == chip.name and point_of(each))
    if not groups:
        raise _no_point(subject, longest)
    if subject.single and point_of(subject.single):
        groups, notes = [Group(groups[0].label, [subject.single])], []
    points = [_summed(group) for group in groups]
    roofs = _roofs(chip, groups, points)
    own = {roof.kind: roof for roof in roofs if not roof.rated}
    rows = [_row(*each, own[each[2].kind]) for each in zip(range(1, len(groups) + 1), groups, points, strict=True)]
    if any(roof.rated for roof in roofs):
        notes.append("Solid: at the profiled clock. Dashed: at the rated clock.")
    if not subject.single:
        return Figure(
            plot(rows, roofs, numbered=True), "Roofline, with each kernel's share of its own roof", [" ".join(notes)]
        )
    point, roof, later = points[0], own[points[0].kind], groups[0].longest.at_rated_clock
    if later and later.projected_ns and len(roofs) > 1:
        rows[0]["rated"] = point.flop / later.projected_ns * 1e9 / TERA
        notes.append("The ring is the launch at the rated clock.")
    under = "DRAM" if roof.over(point.intensity) < roof.flops else kind_title(roof.kind)
    title = f"Roofline: {percent(point.rate / roof.over(point.intensity))} of the {under} roof"
    return Figure(plot(rows, roofs, numbered=False), title, [" ".join(notes)] * bool(notes))


def point_of(diagnosis: Diagnosis) -> Point | None:
    """The launch's work in the number type that holds its pipe longest."""
    q, chip, ns = diagnosis.quantities, diagnosis.chip, implied_duration_ns(dict(diagnosis.quantities))
    if not (chip and ns and q.get("dram_bytes")) or _uncounted_tensor_work(diagnosis):
        return None
    work = {"fp32": q.get("flop_fp32", 0.0), "fp64": q.get("flop_fp64", 0.0), "fp16": _half_flop(diagnosis)}
    if kind := tensor_type(dict(q)):
        work[f"tensor_{kind}"] = q[f"tensor_ops_{kind}"]
    held = {kind: flop / peak for kind, flop in work.items() if flop and (peak := chip.flop_per_second(kind))}
    kind = max(held, key=held.__getitem__, default=None)
    return Point(kind, work[kind], q["dram_bytes"], ns) if kind else None


def _half_flop(diagnosis: Diagnosis) -> float:
    """An FP16 instruction works on a pair of values, as the roof assumes."""
    adds, multiplies, fused = (diagnosis.quantities.get(f"thread_h{op}", 0.0) for op in ("add", "mul", "fma"))
    in_use = adds or multiplies or diagnosis.loads.get("fp16", 1.0) >= _HALF_IN_USE
    return 2 * (adds + multiplies + 2 * fused) if in_use else 0.0


def _uncounted_tensor_work(diagnosis: Diagnosis) -> bool:
    return diagnosis.loads.get("tensor", 0.0) >= _TENSOR_IN_USE and not diagnosis.quantities.get("flop_tensor")


def _no_point(subject: Subject, diagnosis: Diagnosis) -> CannotDraw:
    q = diagnosis.quantities
    if _uncounted_tensor_work(diagnosis) or "flop_fp32" not in q or "dram_bytes" not in q:
        return subject.lacking("roofline", NEEDS)
    if not q["dram_bytes"]:
        return CannotDraw("No roofline: no DRAM traffic", "The launch moves no bytes to or from DRAM.")
    if not implied_duration_ns(dict(q)):
        return subject.lacking("roofline", ["duration_ns"])
    return CannotDraw("No roofline: no arithmetic", "The counters show no floating-point or tensor work to speak of.")


def _summed(group: Group) -> Point:
    """The launches that use the same number type as the longest, as one."""
    points = [(point, each.launch.invocations) for each in group.diagnoses if (point := point_of(each))]
    kind = max(points, key=lambda each: each[0].ns * each[1])[0].kind
    same = [(point.flop * n, point.dram_bytes * n, point.ns * n) for point, n in points if point.kind == kind]
    return Point(kind, *(sum(column) for column in zip(*same, strict=True)))


def _roofs(chip: Chip, groups: Sequence[Group], points: Sequence[Point]) -> list[Roof]:
    """Each number type at the clocks of its longest kernel, and at the rated ones where those differ."""
    roofs: list[Roof] = []
    for group, point in zip(groups, points, strict=True):
        if any(roof.kind == point.kind for roof in roofs):
            continue
        clock = group.longest.clock
        rated_mhz = clock.rated_sm_mhz or chip.boost_mhz or 0.0
        mhz = clock.sm_mhz or rated_mhz
        clocks = [(mhz, clock.memory_mhz, False)]
        clocks += [(rated_mhz, clock.rated_memory_mhz, True)] * (rated_mhz > mhz * (1 + _SAME_CLOCK))
        for sm, memory, rated in clocks:
            flops, bandwidth = chip.flop_per_second(point.kind, sm), chip.dram_bytes_per_second(memory)
            roofs.append(Roof(point.kind, sm, flops or 0.0, bandwidth or 0.0, rated))
    return sorted(roofs, key=lambda roof: -roof.flops)


def _row(number: int, group: Group, point: Point, roof: Roof) -> Row:
    return group.row() | {
        "number": number,
        "intensity": point.intensity,
        "rate": point.rate / TERA,
        "Roof": kind_title(point.kind),
        "Intensity": f"{point.intensity:.3g} FLOP/byte",
        "Throughput": throughput(point.rate, point.kind),
        "Of the roof": percent(point.rate / roof.over(point.intensity)),
    }
