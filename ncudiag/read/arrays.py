"""The raw page's numbers, a block of rows at a time.

Plain digits are added up in NumPy. Every cell of any other shape goes to `Numbers`, which holds the rules.
"""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ncudiag.launch import Launch
from ncudiag.metrics import roles
from ncudiag.read.numbers import POINT, Numbers
from ncudiag.read.table import Table
from ncudiag.read.wide import Columns

Values = NDArray[np.float64]
Positions = NDArray[np.intp]

# Enough cells to repay NumPy's overhead, few enough to stay in the processor's cache.
_CELLS_IN_BLOCK = 80_000
_BYTES_IN_BLOCK = 1 << 22
_LONGEST = 24
_DIGITS = 19  # fit in 64 bits
# Whole numbers and powers of ten up to these are exact in a double, so one product or quotient is rounded once.
_EXACT_WHOLE, _EXACT_POWER = 2**53, 22
_POWERS = np.array([float(10**power) for power in range(_EXACT_POWER + 1)])
_GROUP = 3
_QUOTE, _COMMA, _DOT, _ZERO = b'",.0'
_BETWEEN = '","'


def plain_numbers(
    text: NDArray[np.uint8], starts: Positions, ends: Positions, exponents: NDArray[np.int8], numbers: Numbers
) -> tuple[Values, Positions]:
    """The value of each cell that is plain or empty, and the places of the others."""
    lengths = np.minimum(ends - starts, _LONGEST + 1).astype(np.uint8)
    values = np.zeros(len(starts))
    values[lengths == 0] = np.nan
    # Zeros, which are most cells, need nothing more.
    todo = np.flatnonzero((lengths > 1) | ((lengths == 1) & (text[starts] != _ZERO)))
    order = todo[np.argsort(lengths[todo], kind="stable")]
    lengths, cursor = lengths[order], starts[order]
    whole = np.zeros(len(order), np.uint64)
    digits, run, dots, commas = np.zeros((4, len(order)), np.uint8)
    odd = lengths > _LONGEST
    # Sorted by length, the cells that still have a character at each step are a slice.
    for step, first in enumerate(np.searchsorted(lengths, np.arange(_LONGEST), side="right").tolist()):
        if first == len(order):
            break
        rest = slice(first, None)
        character = text[step:].take(cursor[rest])
        digit = character - np.uint8(_ZERO)
        is_digit, is_dot, is_comma = digit < 10, character == _DOT, character == _COMMA
        one = is_digit.view(np.uint8)
        whole[rest] *= one * np.uint8(9) + np.uint8(1)
        whole[rest] += digit * one
        grouped = commas[rest] > 0
        misplaced = (run[rest] == 0) | (dots[rest] > 0) | ((grouped | is_comma) & (run[rest] > _GROUP))
        odd[rest] |= ~is_digit & (~(is_dot | is_comma) | misplaced | (grouped & (run[rest] < _GROUP)))
        run[rest] = (run[rest] + one) * one
        digits[rest] += one
        dots[rest] += is_dot
        commas[rest] += is_comma
    power = exponents[order] - (run * (dots > 0)).astype(np.int8)
    odd |= (digits > _DIGITS) | (run == 0) | (np.abs(power) > _EXACT_POWER)
    odd |= (commas > 0) & (dots == 0) & (run != _GROUP)
    odd |= _needs_the_rules(numbers, dots, commas, run, digits, text[cursor] == _ZERO)
    # ncu prints counts with six decimals, which can take them past what a double holds exactly.
    large = np.flatnonzero(whole > _EXACT_WHOLE)
    padded = large[whole[large] % np.uint64(10**6) == 0]
    whole[padded] //= np.uint64(10**6)
    power[padded] += 6
    odd[large] |= (whole[large] > _EXACT_WHOLE) | (power[large] > _EXACT_POWER)
    scale = _POWERS[np.minimum(np.abs(power), _EXACT_POWER)]
    exact = whole.view(np.int64).astype(np.float64)
    values[order] = np.where(power < 0, exact / scale, exact * scale)
    return values, np.sort(order[odd])


def _needs_the_rules(
    numbers: Numbers,
    dots: NDArray[np.uint8],
    commas: NDArray[np.uint8],
    run: NDArray[np.uint8],
    digits: NDArray[np.uint8],
    leading_zero: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """The cells whose reading depends on the decimal mark, and one of each shape that is evidence for it."""
    either = (dots + commas == 1) & (run == _GROUP) & (digits <= 2 * _GROUP) & ~leading_zero
    found: NDArray[np.bool_] = ((commas > 0) & leading_zero) | (either if numbers.mark != POINT else False)
    plain = ~either & ~found
    for shape in (either & (dots > 0), either & (commas > 0), plain & (commas > 0), plain & (dots > 0)):
        if shape.any():
            found[shape.argmax()] = True
    return found


def blocks(table: Table, columns: Columns) -> Iterator[tuple[list[Launch], Values]]:
    """Launches without their metrics, and a row of values for each."""
    rows = _rows(table, columns)
    width = len(columns.names)
    count = max(1, _CELLS_IN_BLOCK // width)
    exponents = np.tile(np.array(columns.exponents, np.int8), count)
    lists = [place for place, name in enumerate(columns.names) if name in roles.LISTS]
    while block := list(_up_to(islice(rows, count), _BYTES_IN_BLOCK)):
        launches = [launch for launch, _, _ in block]
        data = "".join(text for _, text, _ in block).encode()
        text = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(text == _QUOTE)
        starts, ends = quotes[::2] + 1, quotes[1::2]
        listed = (np.arange(len(block))[:, None] * width + np.array(lists, np.intp)).ravel()
        # Blanked here, and read as text below.
        masked = ends.copy()
        masked[listed] = starts[listed]
        values, others = plain_numbers(text, starts, masked, exponents, columns.page.numbers)
        others = np.sort(np.concatenate([others, listed]))
        values[others] = [
            columns.value(launches[cell // width], cell % width, data[start:end].decode())
            for cell, start, end in zip(others.tolist(), starts[others].tolist(), ends[others].tolist(), strict=True)
        ]
        values = values.reshape(len(block), width)
        for row, (launch, _, with_quotes) in enumerate(block):
            for place, cell in with_quotes:
                values[row, place] = columns.value(launch, place, cell)
        yield launches, values


_Row = tuple[Launch, str, list[tuple[int, str]]]


def _up_to(rows: Iterator[_Row], size: int) -> Iterator[_Row]:
    for row in rows:
        yield row
        if (size := size - len(row[1])) < 0:
            return


def _rows(table: Table, columns: Columns) -> Iterator[_Row]:
    """Each launch, its metrics' cells as ncu quotes them, and apart from those any that hold a quote themselves."""
    page, width = table.page, len(columns.names)
    leading = table.width - width
    in_place = table.header.quoted and columns.positions[0] == leading and table.keys[0] == "id"
    start = re.compile(rf'"\d{{1,9}}",(?:"[^"]*+(?:""[^"]*+)*+",){{{max(leading - 1, 0)}}}')
    for line in page.lines:
        if in_place and len(line) < _BYTES_IN_BLOCK and (found := start.match(line)):
            rest = line[found.end() :]
            if _is_whole(rest, width):
                yield columns.identity.launch(table.cells(found[0])), rest, []
                continue
        if cells := table.row(line):
            texts = list(map(cells.__getitem__, columns.positions))
            joined = _BETWEEN.join(texts)
            with_quotes = []
            if joined.count('"') != 2 * (width - 1):
                with_quotes = [(place, text) for place, text in enumerate(texts) if '"' in text]
                joined = _BETWEEN.join("" if '"' in text else text for text in texts)
            yield columns.identity.launch(cells), f'"{joined}"', with_quotes
        elif table.ended:
            return


def _is_whole(cells: str, width: int) -> bool:
    """Whether the text is exactly `width` quoted cells with a comma between each two."""
    text = np.frombuffer(cells.encode(), np.uint8)
    quote = text == _QUOTE
    between = quote[1:-3] & (text[2:-2] == _COMMA) & quote[3:-1]
    counts = (int(np.count_nonzero(quote)), int(np.count_nonzero(between)))
    return counts == (2 * width, width - 1) and cells[0] == '"' == cells[-1]
