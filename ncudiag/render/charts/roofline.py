"""Arithmetic against DRAM traffic, under the roof of the pipe and number type that the kernel uses."""

from collections.abc import Sequence
from math import atan, ceil, degrees, floor, log10
from typing import NamedTuple

import altair as alt

from ncudiag.chips.chip import Chip
from ncudiag.model.loads import implied_duration_ns, tensor_type
from ncudiag.render.charts import marks, theme
from ncudiag.render.charts.figure import CannotDraw, Figure, Plot, unknown_board
from ncudiag.render.charts.marks import Row, percent
from ncudiag.render.charts.subject import Group, Subject, weight
from ncudiag.render.text import figure
from ncudiag.results import Diagnosis

NEEDS = ("thread_ffma", "dram_read_bytes", "dram_write_bytes", "thread_dfma", "tensor_ops_bf16", "duration_ns")
TERA = 1e12
_WIDTH, _HEIGHT = 520, 330
_SCALAR = ("fp32", "fp64", "fp16")
# With the tensor cores this busy, a point that leaves out their work would be wrong.
_TENSOR_IN_USE = 0.02
# Clocks this close give one line.
_SAME_CLOCK = 0.02
_LABEL_HEIGHT = 13
_ROOF_COLOURS = (theme.BLUE, theme.VERMILION, theme.GREEN, theme.PURPLE, theme.ORANGE, theme.SKY, theme.MUTED)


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


class Roof(NamedTuple):
    kind: str
    sm_mhz: float
    flops: float
    bandwidth: float
    rated: bool

    def over(self, intensity: float) -> float:
        return min(self.flops, self.bandwidth * intensity)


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
        return Figure(_plot(rows, roofs, numbered=True), "Roofline, each kernel under its own roof", [" ".join(notes)])
    point, roof, later = points[0], own[points[0].kind], groups[0].longest.at_rated_clock
    if later and later.projected_ns and len(roofs) > 1:
        rows[0]["rated"] = point.flop / later.projected_ns * 1e9 / TERA
        notes.append("The ring is the launch at the rated clock.")
    under = "DRAM" if roof.over(point.intensity) < roof.flops else kind_title(roof.kind)
    title = f"Roofline: {percent(point.rate / roof.over(point.intensity))} of the {under} roof"
    return Figure(_plot(rows, roofs, numbered=False), title, [" ".join(notes)] * bool(notes))


def point_of(diagnosis: Diagnosis) -> Point | None:
    """The launch's work in the number type that holds its pipe longest."""
    q, chip, ns = diagnosis.quantities, diagnosis.chip, implied_duration_ns(dict(diagnosis.quantities))
    if not (chip and ns and q.get("dram_bytes")) or _uncounted_tensor_work(diagnosis):
        return None
    work = {kind: q.get(f"flop_{kind}", 0.0) for kind in _SCALAR}
    if kind := tensor_type(dict(q)):
        work[f"tensor_{kind}"] = q[f"tensor_ops_{kind}"]
    held = {kind: flop / peak for kind, flop in work.items() if flop and (peak := chip.flop_per_second(kind))}
    kind = max(held, key=held.__getitem__, default=None)
    return Point(kind, work[kind], q["dram_bytes"], ns) if kind else None


def kind_title(kind: str) -> str:
    name = kind.removeprefix("tensor_").replace("_acc16", " (FP16 sum)").upper().replace("SUM", "sum")
    return f"{name} tensor" if kind.startswith("tensor_") else name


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
    return CannotDraw("No roofline: no arithmetic", "No floating-point or tensor operation was counted.")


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


def _rate(flops: float, kind: str) -> str:
    prefix, size = ("T", TERA) if flops >= TERA else ("G", 1e9)
    return f"{figure(flops / size)} {prefix}{'OP' if 'int' in kind else 'FLOP'}/s"


def _row(number: int, group: Group, point: Point, roof: Roof) -> Row:
    return group.row() | {
        "number": number,
        "intensity": point.intensity,
        "rate": point.rate / TERA,
        "Roof": kind_title(point.kind),
        "Intensity": f"{point.intensity:.3g} FLOP/byte",
        "Throughput": _rate(point.rate, point.kind),
        "Of the roof": percent(point.rate / roof.over(point.intensity)),
    }


class _Axes:
    """Whole decades that hold every point and ridge."""

    def __init__(self, rows: Sequence[Row], roofs: Sequence[Roof]) -> None:
        intensities = [row["intensity"] for row in rows]
        ridges = [roof.flops / roof.bandwidth for roof in roofs]
        self.x = _decades(min(min(intensities) / 1.5, min(ridges) / 10), max(max(intensities) * 1.5, max(ridges) * 20))
        lowest = min(min(row["rate"] for row in rows) / 1.5, roofs[-1].over(self.x[0]) / TERA)
        self.y = (_decades(lowest, lowest)[0], max(roofs[0].flops / TERA, *(row["rate"] for row in rows)) * 2.5)
        self.decade_width = _WIDTH / log10(self.x[1] / self.x[0])
        self.decade_height = _HEIGHT / log10(self.y[1] / self.y[0])

    def table(self, rows: Sequence[Row]) -> alt.Chart:
        x = alt.X("intensity:Q", **_log_axis("Arithmetic intensity (FLOP per DRAM byte)", *self.x))
        y = alt.Y("rate:Q", **_log_axis("Throughput (TFLOP/s)", *self.y))
        chart: alt.Chart = marks.table(rows).encode(x=x, y=y)
        return chart


def _decades(least: float, most: float) -> tuple[float, float]:
    return 10.0 ** floor(log10(least)), 10.0 ** ceil(log10(most))


def _log_axis(title: str, least: float, most: float) -> Row:
    ticks = [10.0**power for power in range(round(log10(least)), floor(log10(most) + 1e-9) + 1)]
    axis = alt.Axis(title=title, values=ticks, format=",~g", labelOverlap=True)
    return {"scale": alt.Scale(type="log", domain=[least, most], nice=False), "axis": axis}


def _plot(rows: list[Row], roofs: list[Roof], *, numbered: bool) -> Plot:
    axes = _Axes(rows, roofs)
    titles = list(dict.fromkeys(kind_title(roof.kind) for roof in roofs))
    colour = alt.Color("Roof:N", scale=alt.Scale(domain=titles, range=list(_ROOF_COLOURS)), legend=None)
    layers = _roof_layers(axes, roofs, colour)
    points = axes.table(rows).encode(tooltip=marks.tooltip(rows))
    dots = points.mark_point(filled=True, size=230 if numbered else 130, stroke=theme.WHITE, strokeWidth=1)
    layers.append(dots.encode(color=colour))
    if not numbered:
        row = rows[0]
        if "rated" in row:
            ring = axes.table([row | {"rate": row["rated"]}]).mark_point(size=110, strokeWidth=1.5)
            layers.append(ring.encode(color=colour))
        text = alt.value(f"{row['Throughput']} at {row['Intensity']}")
        crowded = log10(axes.x[1] / row["intensity"]) * axes.decade_width < _WIDTH / 3
        layers.append(points.mark_text(align="right" if crowded else "left", dx=8, dy=16).encode(text=text))
        return alt.LayerChart(layer=layers, width=_WIDTH, height=_HEIGHT)
    layers.append(points.mark_text(color=theme.WHITE, fontSize=9.5, fontWeight="bold").encode(text="number:Q"))
    return alt.HConcatChart(hconcat=[alt.LayerChart(layer=layers, width=_WIDTH, height=_HEIGHT), _key(rows, colour)])


def _roof_layers(axes: _Axes, roofs: list[Roof], colour: alt.Color) -> list[alt.Chart]:
    lines, names, free = [], [], axes.y[1]
    for number, roof in enumerate(roofs):
        name = f"{kind_title(roof.kind)}, {_rate(roof.flops, roof.kind)} at {roof.sm_mhz:.0f} MHz"
        about = {"line": number, "Roof": kind_title(roof.kind), "Peak": name, "dash": [5, 4] if roof.rated else [1, 0]}
        corners = (axes.x[0], roof.flops / roof.bandwidth, axes.x[1])
        lines += [about | {"intensity": each, "rate": roof.over(each) / TERA} for each in corners]
        # Above its line, or below it where a higher roof leaves no room.
        line = 10 ** (_LABEL_HEIGHT / axes.decade_height)
        above = roof.flops / TERA * line**0.7
        at = above if above * line**0.5 <= free else min(roof.flops / TERA / line**0.7, free / line**0.5)
        free = min(at / line**0.5, roof.flops / TERA)
        names.append(about | {"intensity": axes.x[1], "rate": at})
    highest = max(roofs, key=lambda roof: roof.bandwidth)
    start = axes.x[0] * 10 ** (14 / axes.decade_width)
    slope = [{"intensity": start, "rate": highest.over(start) / TERA}]
    angle = 360 - degrees(atan(axes.decade_height / axes.decade_width))
    return [
        axes.table(lines)
        .mark_line(strokeWidth=2)
        .encode(color=colour, detail="line:N", strokeDash=alt.StrokeDash("dash:N", scale=None), tooltip="Peak:N"),
        axes.table(names).mark_text(align="right").encode(text="Peak:N", color=colour),
        axes.table(slope)
        .mark_text(align="left", angle=angle, dy=-10, color=theme.MUTED)
        .encode(text=alt.value(f"DRAM, {figure(highest.bandwidth / 1e9)} GB/s")),
    ]


def _key(rows: list[Row], colour: alt.Color) -> alt.LayerChart:
    entries = [
        row | {"top": 21 * row["number"] - 11, "text": f"{row['label']}  ({row['Of the roof']})"} for row in rows
    ]
    key = marks.table(entries).encode(x=alt.value(8), y=alt.Y("top:Q", scale=None), tooltip=marks.tooltip(rows))
    layers = [
        key.mark_point(filled=True, size=230).encode(color=colour),
        key.mark_text(color=theme.WHITE, fontSize=9.5, fontWeight="bold").encode(text="number:Q"),
        key.mark_text(align="left", dx=14).encode(text="text:N"),
    ]
    return alt.LayerChart(layer=layers, width=20, height=_HEIGHT)
