"""Fitting a table to a two-column page without shrinking its type: by wrapping its words, then by
setting its groups of columns one under another, and then by going on in another float."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from benchmark.reporting.document import Line, Table, line

COLUMN, PAGE = 229, 469
"""In points, as LaTeX's `article` has them."""
CHARACTER, PADDING = 4.2, 8
"""In points: a character of footnote size, and the space between columns."""
MOST_LINES = 58
"""Of footnote size in one float, with its caption and notes."""
LEAST_LINES = 20
LONGEST = range(60, 21, -2)
"""The lengths at which text may be wrapped, in characters."""


class Panel(NamedTuple):
    """One tabular."""

    table: Table
    widths: list[int]
    """Of the labels and then of each column, in characters."""

    @property
    def width(self) -> float:
        return _width(self.widths)

    def lines(self, row: Line) -> int:
        texts = row.label, *map(str, row.cells)
        return max(len(textwrap.wrap(t, w)) or 1 for t, w in zip(texts, self.widths, strict=True))


def fitted(table: Table) -> list[Panel]:
    """The table's columns, in as few panels as fit a page's width, with the least wrapping."""
    natural = _widths(table)
    tries = [[min(each, longest) for each in natural] for longest in LONGEST]
    fitting = [each for each in tries if _width([each[0], max(each[1:], default=0)]) <= PAGE]
    widths = min(fitting, key=lambda each: len(list(_split(table, each))))
    return [
        Panel(_only(table, columns), [widths[0], *(widths[1 + each] for each in columns)])
        for columns in _split(table, widths)
    ]


def floats(panels: Sequence[Panel], words: int) -> list[list[Panel]]:
    """The panels, cut into floats that fit a page beside a caption of `words` characters."""
    width = COLUMN if is_narrow(panels) else PAGE
    room = max(MOST_LINES - 2 - int(words * CHARACTER / width), LEAST_LINES)
    found: list[list[Panel]] = []
    left = 0
    for panel in panels:
        for piece, height in _pieces(panel, room):
            if height > left:
                found.append([])
                left = room
            found[-1].append(piece)
            left -= height
    return found


def is_narrow(panels: Sequence[Panel]) -> bool:
    return all(panel.width <= COLUMN for panel in panels)


def _pieces(panel: Panel, room: int) -> Iterator[tuple[Panel, int]]:
    table = panel.table
    headings = line(table.corner, *(each for _, own in table.groups for each in own))
    fixed = 3 + sum(map(panel.lines, [headings, *table.footer]))
    body, height = list[Line](), fixed
    for row in table.body:
        if body and height + panel.lines(row) > room:
            yield panel._replace(table=replace(table, body=body, footer=[])), height
            body, height = [], fixed
        body.append(row)
        height += panel.lines(row)
    yield panel._replace(table=replace(table, body=body)), height


def _width(widths: Sequence[int]) -> float:
    return CHARACTER * sum(widths) + PADDING * (len(widths) - 1)


def _split(table: Table, widths: Sequence[int]) -> Iterator[list[int]]:
    """The columns of each panel. A group stays together if it can."""

    def fits(columns: Sequence[int]) -> bool:
        return _width([widths[0], *(widths[1 + each] for each in columns)]) <= PAGE

    taken, start = list[int](), 0
    for _, headings in table.groups:
        group = list(range(start, start := start + len(headings)))
        for columns in [group] if fits(group) else [[each] for each in group]:
            if taken and not fits(taken + columns):
                yield taken
                taken = []
            taken += columns
    yield taken


def _widths(table: Table) -> list[int]:
    """In characters. A heading takes two lines before it widens its column."""
    rows = [[label, *map(str, cells)] for label, cells in table.body + table.footer]
    headings = [("", 1, table.corner)]
    headings += [(group, len(own), each) for group, own in table.groups for each in own]
    widths = []
    for (group, span, heading), *texts in zip(headings, *rows, strict=True):
        needed = [*map(len, heading.split()), len(heading) // 2, -(-len(group) // span) - 2, 1]
        widths.append(max(*needed, *map(len, texts)))
    return widths


def _only(table: Table, columns: Sequence[int]) -> Table:
    def lines(rows: Sequence[Line]) -> list[Line]:
        return [Line(label, [cells[each] for each in columns]) for label, cells in rows]

    groups, start = [], 0
    for group, headings in table.groups:
        if own := [each for place, each in enumerate(headings, start) if place in columns]:
            groups.append((group, own))
        start += len(headings)
    return replace(table, groups=groups, body=lines(table.body), footer=lines(table.footer))
