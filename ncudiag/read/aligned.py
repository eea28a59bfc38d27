"""Tables whose columns are marked by a ruler of dashes."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ncudiag.read.page import Page

Spans = list[tuple[int, int]]
_DASHES = re.compile("-+")


def ruler(line: str) -> Spans:
    """Where each column starts and ends. Empty if the line is no ruler."""
    return [found.span() for found in _DASHES.finditer(line)] if "---" in line and not line.strip("- ") else []


def cut(line: str, spans: Spans) -> list[str] | None:
    """The line's cells. None if some text lies across a column's edge."""
    gaps = (line[end:start] for (_, end), (start, _) in pairwise(spans))
    if line[: spans[0][0]].strip() or line[spans[-1][1] :].strip() or any(gap.strip(" ") for gap in gaps):
        return None
    return [line[start:end].strip(" ") for start, end in spans]


def ruled_lines(page: Page) -> Iterator[tuple[str, list[str] | None]]:
    """Each line with its cells, unstripped, under the ruler above it. A ruler has none, other text None."""
    spans: Spans = []
    for line in page.lines:
        if found := ruler(line):
            spans = found
            yield line, []
        elif spans and line.strip() and cut(line, spans) and len(line) >= spans[-1][0]:
            if page.unterminated and len(line) < spans[-1][1]:
                page.cut_off()
                return
            yield line, [line[start:end] for start, end in spans]
        else:
            if page.unterminated and spans and line.strip():
                page.cut_off()
            yield line, None
