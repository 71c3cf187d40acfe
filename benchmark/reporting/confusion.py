"""Charts of the confusion matrices of a table's best row and of its backbone."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import QuadMesh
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
    "objects. Shading is the share of a row. Among objects, column 0 holds the missed and row 0 "
    "the false."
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
            yield Matrix(row.label, column.title, np.sum(slides, 0), classes, True)


def _draw(cohorts: Sequence[Sequence[Matrix]], is_small: bool, width: float) -> Figure:
    across = min(4 if is_small and width == PAGE else 2, max(map(len, cohorts)))
    lines = [line for matrices in cohorts for line in batches(matrices, across)]
    margin, height = (0.7, 2.1 if width == PAGE else 1.75) if is_small else (1.2, 3.0)
    room = (width - margin - 0.65) / across
    figure, grid = new_figure(width, height * len(lines), len(lines), across)
    for panels, line in zip(grid, lines, strict=True):
        meshes = [_draw_matrix(axes, each, room) for axes, each in zip(panels, line, strict=False)]
        panels[0].set_ylabel(f"{wrapped(line[0].cohort, 1.2, 1)}\nTruth")
        if len(names := line[0].names) <= MOST_NAMED:
            texts = (wrapped(each, margin, 1 + (len(names) <= MOST_NUMBERED)) for each in names)
            panels[0].set_yticks(range(len(names)), [f"{t} ({n})" for n, t in enumerate(texts)])
        if len(names) > MOST_NUMBERED:
            figure.colorbar(meshes[0], ax=panels, label="Share of the row (%)")
        for axes in panels[len(line) :]:
            axes.remove()
    return figure


def _draw_matrix(axes: Any, matrix: Matrix, room: float) -> QuadMesh:
    """Classes go across by their numbers. `room` is its width, in inches."""
    counts, size = matrix.counts, len(matrix.counts)
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    colours = {"cmap": "Blues", "vmin": 0, "vmax": 100, "rasterized": size > MOST_NAMED}
    mesh = axes.pcolormesh(range(size), range(size), shares, **colours)
    unit = "objects" if matrix.is_objects else "% of pixels"
    axes.set(title=f"{wrapped(matrix.title, room, 3)}\n{unit}", xlabel="Predicted")
    axes.invert_yaxis()
    axes.grid(visible=False)
    if size <= MOST_NAMED:
        axes.set(xticks=range(0, size, 1 if size <= 10 else 2), yticks=[])
    if size <= MOST_NUMBERED:
        for (y, x), number in np.ndenumerate(counts if matrix.is_objects else shares):
            text, colour = f"{number:.0f}", "white" if shares[y, x] > 55 else "black"
            if number >= 1000 and width_of([text]) > 0.85 * room / size:
                text = f"{number / 1000:.0f}k"
            axes.text(x, y, text, ha="center", va="center", color=colour, in_layout=False)
    return mesh
