"""Charts of the confusion matrices of a table's best row and of its backbone."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmark.reporting.chart import (
    COLUMN,
    PAGE,
    Chart,
    batches,
    new_figure,
    parts,
    width_of,
    wrapped,
)
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.results_table import Column
from benchmark.scoring.metrics import Counts

MOST_SMALL, MOST_NUMBERED, MOST_NAMED = 4, 8, 16
"""Classes. With the first, a matrix fits a quarter of a page, and otherwise half."""
CAPTION = (
    "Confusion of the best model and of its backbone, pooled over seeds: pixels of all tissue, and "
    "objects. Shading is the share of a row. For objects, “none” is a missed or a false detection."
)


class Matrix(NamedTuple):
    title: str
    cohort: str
    counts: Counts
    names: list[str]
    is_objects: bool


def confusion_charts(analysis: Analysis) -> Iterator[Chart]:
    table = analysis.table
    is_small = all(len(table.cohort(each).classes) <= MOST_SMALL for each in table.scored_columns)
    for name, own in parts(f"{table.suite}-confusion", table.scored_columns, 2 if is_small else 1):
        draw = partial(_draw, [list(_matrices(analysis, each)) for each in own], is_small)
        yield Chart(name, CAPTION, draw, (PAGE, COLUMN) if is_small else (PAGE,))


def _matrices(analysis: Analysis, column: Column) -> Iterator[Matrix]:
    table = analysis.table
    best, classes = table.ranked_rows(column)[0], table.cohort(column).classes
    rows = [row for row in (table.backbone_of(best), best) if row and row.results(column.name)]
    for row in rows:
        pixels = np.sum([each.pooled("tissue") for each in row.results(column.name)], axis=0)
        yield Matrix(row.label, column.title, pixels, classes, False)
    for row in rows:
        slides = [counts for each in row.results(column.name) for counts in each.objects.values()]
        if slides:  # A board's entry has none.
            yield Matrix(row.label, column.title, np.sum(slides, 0), ["none", *classes[1:]], True)


def _draw(cohorts: Sequence[Sequence[Matrix]], is_small: bool, width: float) -> Figure:
    across = min(4 if is_small and width == PAGE else 2, max(map(len, cohorts)))
    lines = [line for matrices in cohorts for line in batches(matrices, across)]
    room = (width - 1.2) / across
    height = (2.1 if width == PAGE else 1.75) if is_small else 3.2
    figure, grid = new_figure(width, height * len(lines), len(lines), across)
    for panels, line in zip(grid, lines, strict=True):
        for place, (axes, matrix) in enumerate(zip(panels, line, strict=False)):
            unit = "objects" if matrix.is_objects else "% of pixels"
            axes.set_title(f"{wrapped(matrix.title, room, 3)}\n{unit}")
            _draw_matrix(axes, matrix, place == 0 or line[place - 1].names != matrix.names, room)
        panels[0].set_ylabel(f"{wrapped(line[0].cohort, 1.2, 1)}\nTruth")
        for axes in panels[len(line) :]:
            axes.remove()
    return figure


def _draw_matrix(axes: Any, matrix: Matrix, is_first: bool, room: float) -> None:
    """A class is named down the side, with the number by which it goes across."""
    counts, names, places = matrix.counts, matrix.names, range(len(matrix.names))
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    is_large = len(names) > MOST_NAMED
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=100, rasterized=is_large)
    axes.invert_yaxis()
    axes.grid(visible=False)
    if len(names) <= MOST_NUMBERED:
        for (y, x), number in np.ndenumerate(counts if matrix.is_objects else shares):
            text, colour = f"{number:.0f}", "white" if shares[y, x] > 55 else "black"
            if number >= 1000 and width_of([text]) > 0.9 * room / len(names):
                text = f"{number / 1000:.0f}k"
            axes.text(x, y, text, ha="center", va="center", color=colour, in_layout=False)
    if is_large:
        axes.set_xlabel("Predicted class, by its number in the table of classes")
        return
    axes.set(xticks=places, xlabel="Predicted", yticks=[])
    if is_first:
        lines = 2 if len(names) <= MOST_NUMBERED else 1
        axes.set_yticks(places, [f"{wrapped(n, 0.7, lines)} ({i})" for i, n in enumerate(names)])
