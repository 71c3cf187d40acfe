"""Figures with a line or a point for each row of a table, and one legend.

Colour is never the only thing that tells two rows apart.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from benchmark.reporting.chart import (
    COLOURS,
    MARKERS,
    PAGE,
    Chart,
    Legend,
    batches,
    new_figure,
    parts,
    widths_for,
    wrapped,
)
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable

MAX_ROWS = 48
"""The most rows that are drawn. Tables show all."""
MOST_IN_A_PANEL, MOST_BANDS = 12, 4
Points = Sequence[tuple[ArrayLike, ArrayLike]]
"""A row's x and y in each panel. It is empty if the row has nothing to show."""


class Series(NamedTuple):
    label: str
    has_context: bool
    look: str
    """The label of the series whose colour and marker it has."""
    points: Points


class Band(NamedTuple):
    """Panels side by side, for a few rows on one cohort."""

    title: str
    series: list[Series]


class Panels(NamedTuple):
    labels: Sequence[tuple[str, str]]
    """Of each panel's x and y."""
    ticks: Sequence[str] = ()
    """If x counts from 0, the names of its values."""
    from_zero: bool = False
    """Whether x starts at zero."""
    is_share: bool = False
    """Whether y runs from 0 to 100."""


def shown_rows(table: ResultsTable) -> list[ResultsRow]:
    columns = table.scored_columns
    return [row for row in table.rows if any(row.results(c.name) for c in columns)][:MAX_ROWS]


def rows_left_out(table: ResultsTable) -> str:
    """For a caption, after a space."""
    return f" Only the first {MAX_ROWS} rows are drawn." if len(table.rows) > MAX_ROWS else ""


def series_charts(
    table: ResultsTable,
    name: str,
    caption: str,
    panels: Panels,
    points: Callable[[ResultsRow, Column], Points],
) -> Iterator[Chart]:
    groups, bands = list(_groups(table)), []
    for column in table.scored_columns:
        for base, rows in groups:
            series = [
                Series(_beside(base, row), "+" in row.model, _look(table, base, row), found)
                for row in rows
                if row.results(column.name) and (found := points(row, column))
            ]
            if series:
                bands.append(Band(column.title + (f": {base.label}" if base else ""), series))
    most = MOST_BANDS if all(base for base, _ in groups[1:]) else 2  # Or the legend is too long.
    for part, own in parts(f"{table.suite}-{name}", bands, most):
        widths = widths_for(partial(_height, own))
        yield Chart(part, caption + rows_left_out(table), partial(_draw, own, panels), widths)


def _groups(table: ResultsTable) -> Iterator[tuple[ResultsRow | None, Sequence[ResultsRow]]]:
    """The rows that share panels. Where several backbones each bear several methods, each has
    panels of its own, and is given with them."""
    rows, families = shown_rows(table), dict[int, list[ResultsRow]]()
    for row in rows:
        families.setdefault(id(table.backbone_of(row) or row), []).append(row)
    large = [each for each in families.values() if 2 < len(each) <= MOST_IN_A_PANEL]
    apart = large if len(large) > 1 else []
    yield from ((table.backbone_of(each[-1]) or each[-1], each) for each in apart)
    taken = {id(row) for each in apart for row in each}
    for batch in batches([row for row in rows if id(row) not in taken], MOST_IN_A_PANEL):
        yield None, batch


def _beside(base: ResultsRow | None, row: ResultsRow) -> str:
    """Its label without what the label of the panels' backbone says."""
    if base is row:
        return "Backbone alone"
    name, bracket, remarks = base.label.partition(" (") if base else ("", "", "")
    if name and row.label.startswith(f"{name}+") and row.label.endswith(bracket + remarks):
        return row.label.removeprefix(name).removesuffix(bracket + remarks)
    return row.label


def _look(table: ResultsTable, base: ResultsRow | None, row: ResultsRow) -> str:
    """A backbone's only method looks like it, but dashed and hollow."""
    plain = table.backbone_of(row)
    is_only = sum(each.backbone == row.backbone for each in table.rows) == 1
    is_twin = plain and is_only and ("+" in row.model) != ("+" in plain.model)
    return plain.label if plain and is_twin else _beside(base, row)


def _styles(bands: Sequence[Band]) -> dict[str, dict[str, Any]]:
    series = [each for band in bands for each in band.series]
    looks, styles = list(dict.fromkeys(each.look for each in series)), {}
    for each in series:
        number = looks.index(each.look)
        colour = COLOURS[number % len(COLOURS)]
        styles[each.label] = {
            "color": colour,
            "marker": MARKERS[number % len(MARKERS)],
            "linestyle": "--" if each.has_context else "-",
            "markerfacecolor": "none" if each.has_context else colour,
        }
    return styles


def _height(bands: Sequence[Band], width: float) -> float:
    band = (1.9 if len(bands) < 3 else 1.45) if width == PAGE else 1.35
    return 0.45 + band * len(bands) + Legend.of(list(_styles(bands)), width).height


def _draw(bands: Sequence[Band], panels: Panels, width: float) -> Figure:
    across, styles = len(panels.labels), _styles(bands)
    has_one_y = len({y for _, y in panels.labels}) == 1
    shared = {"sharex": "col", "sharey": True if has_one_y else "col"}
    figure, grid = new_figure(width, _height(bands, width), len(bands), across, **shared)
    room, has_lines = (width - 0.5) / across, np.size(bands[0].series[0].points[0][0]) > 1
    for line, band in zip(grid, bands, strict=True):
        for each in band.series:
            for axes, (x, y) in zip(line, each.points, strict=True):
                every = max(np.size(x) // 5, 1)
                axes.plot(x, y, **styles[each.label], markevery=every, clip_on=False)
        # The title may run on over the next panel, so the layout must not make room for its width.
        line[0].set_title("\n" * (title := wrapped(band.title, width - 0.6)).count("\n") + " ")
        above = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "baseline"}
        line[0].annotate(title, (0, 1), (0, 4), **above, in_layout=False)
        for axes, (_, y) in zip(line[:1] if has_one_y else line, panels.labels, strict=False):
            axes.set_ylabel(wrapped(y, 1.2))
            axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    for axes, (x, _) in zip(grid[-1], panels.labels, strict=True):
        axes.set_xlabel(wrapped(x, room - 0.1, 3))
        if panels.ticks:
            is_tight = room < 0.55 * len(panels.ticks)
            axes.set_xticks(range(len(panels.ticks)), panels.ticks, rotation=90 * is_tight)
        else:
            axes.locator_params(axis="x", nbins=4 if width == PAGE else 2, steps=[1, 2, 5, 10])
        if panels.is_share:
            axes.set_ylim(-3, 103)
        if panels.from_zero:
            axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    plain: dict[str, Any] = {} if has_lines else {"linestyle": ""}
    handles = [Line2D([], [], **style | plain) for style in styles.values()]
    Legend.of(list(styles), width).draw(figure, handles)
    return figure
