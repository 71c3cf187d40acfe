"""A gallery of whole objects as the image shows them, as labelled, and as predicted."""

import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmark.labels.outlines import Mask
from benchmark.palette import class_colours, painted
from benchmark.reporting.chart import Chart
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.figures import WIDTH, shown_rows
from benchmark.reporting.results_table import Column
from benchmark.reporting.tables import FEW_CLASSES
from benchmark.scoring.examples import RULE, SIDE, Example, load_examples
from benchmark.scoring.results import examples_file

ACROSS = 7
GAP = SIDE // 32
TITLE_ROOM = SIDE // 3
OPACITY = 0.75
MAX_LEGEND_CLASSES = 18
BAR_LENGTHS_UM = (10, 20, 50, 100, 200, 500, 1000, 2000, 5000)


def galleries(analysis: Analysis) -> Iterator[Chart]:
    table = analysis.table
    for column in table.scored_columns:
        shown = []
        for row in shown_rows(analysis):
            # Only finished rows, so that all show the same fold's slides.
            runs = (run for run in row.runs if run.dataset == column.name)
            run = next(runs) if row.results(column.name) else None
            if run and (file := examples_file(run.folder, table.subset)).exists():
                shown.append((row.label, load_examples(file)))
        if shown and shown[0][1]:
            slides = ", ".join(each.slide for each in shown[0][1])
            first = "seed and fold" if table.cohort(column).folds else "seed"
            caption = (
                f"Whole objects in {column.title}, from each model's first {first}. "
                f"{RULE} From the top: {slides}."
            )
            draw = partial(_draw, analysis, column, shown)
            yield Chart(f"{table.suite}-{column.name}-regions", caption, draw)


def _draw(
    analysis: Analysis, column: Column, shown: list[tuple[str, list[Example]]], _width: float
) -> Figure:
    """All the tiles go into one picture, which draws many times faster than an axes for each."""
    classes, regions = analysis.table.cohort(column).classes, shown[0][1]
    strips = [
        ("Image", [each.image for each in regions]),
        ("Truth", [painted(each.image, each.truth, classes, OPACITY) for each in regions]),
        *(
            (label, [painted(e.image, e.prediction, classes, OPACITY) for e in examples])
            for label, examples in shown
        ),
    ]
    across, step = min(len(strips), ACROSS), SIDE + GAP
    band = TITLE_ROOM + step * len(regions)
    sheet = np.full((band * -(-len(strips) // across), step * across, 3), 255, np.uint8)
    width = WIDTH * max(across, 5) / ACROSS
    figure = Figure((width, 0.8 + WIDTH / ACROSS * len(sheet) / step), layout="constrained")
    axes = figure.add_subplot()
    for number, (label, tiles) in enumerate(strips):
        left, top = number % across * step, number // across * band + TITLE_ROOM
        axes.text(left + SIDE / 2, top - GAP, _wrapped(label), ha="center", va="bottom", fontsize=8)
        for place, tile in enumerate(tiles):
            sheet[top + place * step :][:SIDE, left : left + SIDE] = tile
    for place, region in enumerate(regions):
        length = max((each for each in BAR_LENGTHS_UM if each < region.width_um / 2), default=10)
        y = TITLE_ROOM + place * step + SIDE - 2 * GAP
        ends = [2 * GAP, 2 * GAP + SIDE * length / region.width_um]
        axes.plot(ends, [y, y], "k", lw=2.5, solid_capstyle="butt")
        box = {"color": "white", "pad": 0.6, "alpha": 0.8}
        axes.text(2 * GAP, y - 2 * GAP, f"{length} µm", fontsize=7, bbox=box)
    axes.imshow(sheet, interpolation="bilinear")
    axes.set_axis_off()
    masks = [each.truth for each in regions] + [e.prediction for _, each in shown for e in each]
    colours = _legend(classes, masks)
    handles = [Patch(facecolor=colour, edgecolor="grey") for colour in colours.values()]
    figure.legend(handles, list(colours), loc="outside lower center", ncols=6)
    return figure


def _legend(classes: list[str], masks: list[Mask]) -> dict[str, str]:
    """The colours of all classes or, if they are many, of those that the masks show most."""
    colours = class_colours(classes)
    if len(classes) <= FEW_CLASSES:
        return colours
    pixels = np.sum([np.bincount(each.ravel(), minlength=256) for each in masks], axis=0)
    shown = sorted(np.flatnonzero(pixels[1 : len(classes)]) + 1, key=lambda value: -pixels[value])
    return {classes[value]: colours[classes[value]] for value in sorted(shown[:MAX_LEGEND_CLASSES])}


def _wrapped(label: str) -> str:
    return textwrap.fill(label, 22, max_lines=2, placeholder="…", break_on_hyphens=False)
