"""One launch in a report: its findings, charts and source lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import PureWindowsPath

from ncudiag.launch import Instruction, Run
from ncudiag.render.charts import chip_map, expected, gains, occupancy, quadrant, roofline, stalls, utilization, waves
from ncudiag.render.charts.marks import percent
from ncudiag.render.charts.subject import Subject
from ncudiag.render.diagnosis import launch_page
from ncudiag.render.names import short_name
from ncudiag.render.report.gallery import Place, gallery
from ncudiag.render.report.markup import Cell, Column, element, prose, table
from ncudiag.results import Diagnosis

MOST_KERNELS = 200
"""These get a row and a section: those that take most time."""
MOST_CHARTED = 40
MOST_LINES = 10
NAME_CELLS = 72


def name_of(kernel: str) -> str:
    return short_name(kernel, NAME_CELLS)


def findings(diagnosis: Diagnosis) -> str:
    _heading, *blocks = launch_page(diagnosis)
    return f'<div class="story">\n{prose(blocks)}\n</div>'


def signature(diagnosis: Diagnosis) -> str:
    launch = diagnosis.launch
    in_range = element("p", f"NVTX range: {launch.nvtx}", "dim") if launch.nvtx else ""
    return element("pre", launch.kernel, "signature") + in_range


def charts(run: Run, diagnosis: Diagnosis) -> str:
    subject = Subject(run, [diagnosis])
    has_fix = any(each.speedup for each in (*diagnosis.findings, *diagnosis.not_worth_fixing))
    kinds = [chip_map, stalls, utilization, *[gains] * has_fix, roofline, expected, waves, occupancy, quadrant]
    return gallery(Place(partial(kind.draw, subject), kind in (chip_map, occupancy, quadrant)) for kind in kinds)


def no_charts(diagnosis: Diagnosis) -> str:
    text = (
        f"Only the first {MOST_CHARTED} kernels by time have charts. For these: report --launch {diagnosis.launch.id}"
    )
    return element("p", text, "dim")


def source_lines(diagnosis: Diagnosis) -> Iterator[str]:
    if rows := list(_finding_rows(diagnosis)):
        columns = [Column("Finding"), Column("Line"), Column("Source"), Column("Instruction"), Column("Share", True)]
        yield element("h4", "Source lines behind the findings")
        yield table(columns, rows, "Source lines behind the findings")
    if rows := list(_sampled_rows(diagnosis.launch.instructions)):
        columns = [Column("Line"), Column("Source"), Column("Main reason"), Column("Stall samples", True)]
        yield element("h4", "Source lines where warps wait most")
        yield table(columns, rows, "Source lines where warps wait most")


def _line(file: str | None, line: int | None) -> Cell:
    return Cell("-" if line is None else f"{PureWindowsPath(file or '').name}:{line}", style="whole")


def _finding_rows(diagnosis: Diagnosis) -> Iterator[list[Cell]]:
    for finding in diagnosis.findings:
        for each in finding.locations:
            code = [Cell((text or "-").strip(), style="code") for text in (each.source, each.sass)]
            yield [Cell(finding.title), _line(each.file, each.line), *code, Cell(percent(each.share), each.share)]


def _sampled_rows(instructions: tuple[Instruction, ...]) -> Iterator[list[Cell]]:
    """By line, or by instruction where the page has no lines."""
    samples: defaultdict[tuple[str | None, int | None, int | None], Counter[str]] = defaultdict(Counter)
    code = {}
    for each in instructions:
        key = (each.file, each.line, each.address if each.line is None else None)
        samples[key].update({reason: round(n) for reason, n in each.stalls.items() if reason != "selected" and n > 0})
        code[key] = each.source or each.sass
    total = sum(reasons.total() for reasons in samples.values())
    for key, reasons in sorted(samples.items(), key=lambda item: -item[1].total())[:MOST_LINES]:
        if reasons.total():
            share, reason = reasons.total() / total, reasons.most_common(1)[0][0]
            yield [_line(*key[:2]), Cell(code[key].strip(), style="code"), Cell(reason), Cell(percent(share), share)]
