"""Fitting a table to a two-column page without shrinking its type: by wrapping its words, then by
setting its groups of columns one under another, and then by going on in another float."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from benchmark.reporting.document import Line, Table, line

COLUMN, PAGE = 229, 469
"""In points, as LaTeX's `article` has them."""
CHARACTER, PADDING = 4.4, 8
"""In points: a character of footnote size, and the space between columns."""
MOST_LINES = 58
"""Of footnote size in one float, with its caption and notes."""
LEAST_LINES = 20
LONGEST = (60, 44, 30, 22)
"""The lengths at which text may be wrapped, in characters."""


class Panel(NamedTuple):
    """One tabular."""

    table: Table
    widths: list[int]
    """Of the labels and then of each column, in characters."""

    @property
    def width(self) -> float:
        return CHARACTER * sum(self.widths) + PADDING * (len(self.widths) - 1)

    def lines(self, row: Line) -> int:
        texts = row.label, *map(str, row.cells)
        return max(len(textwrap.wrap(t, w)) or 1 for t, w in zip(texts, self.widths, strict=True))


def fitted(table: Table) -> list[Panel]:
    """The table's columns, in as few panels as fit a page's width, with the least wrapping."""
    tries = [list(_panels(table, longest)) for longest in LONGEST]
    whole = [each for each in tries if len(each) == 1 and each[0].width <= PAGE]
    return whole[0] if whole else min(tries[1:], key=len)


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


def _panels(table: Table, longest: int) -> Iterator[Panel]:
    widths = _widths(table, longest)

    def panel(columns: Sequence[int]) -> Panel:
        return Panel(_only(table, columns), [widths[0], *(widths[1 + each] for each in columns)])

    def fits(columns: Sequence[int]) -> bool:
        return Panel(table, [widths[0], *(widths[1 + each] for each in columns)]).width <= PAGE

    taken, start = list[int](), 0
    for _, headings in table.groups:
        group = list(range(start, start := start + len(headings)))
        for columns in [group] if fits(group) else [[each] for each in group]:
            if taken and not fits(taken + columns):
                yield panel(taken)
                taken = []
            taken += columns
    yield panel(taken)


def _widths(table: Table, longest: int) -> list[int]:
    """A heading wraps, at least into its words, before it widens its column."""
    rows = [[label, *map(str, cells)] for label, cells in table.body + table.footer]
    headings = [("", 1, table.corner)]
    headings += [(group, len(own), each) for group, own in table.groups for each in own]
    widths = []
    for (group, span, heading), *texts in zip(headings, *rows, strict=True):
        needed = [*map(len, heading.split()), len(heading) // 2, -(-len(group) // span) - 2, 1]
        widths.append(min(max(*needed, *map(len, texts)), longest))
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
