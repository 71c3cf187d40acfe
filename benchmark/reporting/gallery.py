"""Galleries of objects as the image shows them, as labelled, and as predicted.

A result may lack its pictures, and its row is then left out.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from benchmark.reporting.chart import PAGE, Chart, batches, parts
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.series import rows_left_out, shown_rows
from benchmark.reporting.tiles import Band, Tile, draw_bands
from benchmark.scoring import examples, object_list
from benchmark.scoring.examples import Example, load_examples
from benchmark.scoring.object_list import Failure, failures_file, largest, load_failures
from benchmark.scoring.results import examples_file
from benchmark.slides.pyramid import Box
from benchmark.text import first_few

MOST_IN_A_BAND, MOST_IN_A_FIGURE = 6, 12
"""Models."""
MOST_FAILING = 3
"""Rows whose failures are pictured, on each cohort."""
Shown = tuple[str, list[Example]]


def galleries(table: ResultsTable, column: Column) -> Iterator[Chart]:
    """The same few objects under every model."""
    shown, lacking = list[Shown](), list[str]()
    for row in (each for each in shown_rows(table) if each.results(column.name)):
        first = next(run for run in row.runs if run.dataset == column.name)
        file = examples_file(first.folder, table.subset)
        found = load_examples(file) if file.exists() else []
        # Another program's result on all folds at once has chosen among other slides.
        if found and (not shown or _places(found) == _places(shown[0][1])):
            shown.append((row.label, found))
        else:
            lacking.append(row.label)
    left_out = f" No picture of them is stored for {first_few(lacking)}." if lacking else ""
    cohort = table.cohort(column)
    for name, own in parts(f"{table.suite}-{column.name}-regions", shown, MOST_IN_A_FIGURE):
        remarks = {"".join(label.partition(" (")[1:]) for label, _ in own}
        shared = remarks.pop() if len(remarks) == 1 else ""
        own = [(label.removesuffix(shared), found) for label, found in own]
        caption = (
            f"Whole objects in {column.title}{shared}, from each model's first seed"
            f"{' and fold' if cohort.folds else ''}. {examples.RULE} In order, they are on "
            f"{', '.join(each.slide for each in own[0][1])}.{left_out}{rows_left_out(table)}"
        )
        yield Chart(name, caption, partial(_draw_regions, own, cohort.classes), shows_tissue=True)


def failure_galleries(table: ResultsTable, column: Column) -> Iterator[Chart]:
    """The largest missed and false objects of the best row, and of the user's own models."""
    shown = 0
    for row in table.ranked_rows(column):
        run = row.results(column.name)[0].run
        is_wanted = not shown or ((run.plugin or run.is_external) and shown < MOST_FAILING)
        if is_wanted and (failures := _failures(table, row, column)):
            shown += 1
            caption = (
                f"Missed and false objects of {row.label} in {column.title}, from its first seed. "
                f"{object_list.RULE} The frame marks the object, and IoU is its best overlap with "
                "any on the other side: one that is merged or split has no match either. "
                f"In order, they are on {', '.join(each.example.slide for each in failures)}."
            )
            name = f"{table.suite}-{column.name}-failures" + (f"-{shown}" if shown > 1 else "")
            draw = partial(_draw_failures, failures, run.cohort.classes)
            yield Chart(name, caption, draw, shows_tissue=True)


def _places(found: Sequence[Example]) -> list[tuple[str, Box]]:
    return [(each.slide, each.box) for each in found]


def _failures(table: ResultsTable, row: ResultsRow, column: Column) -> list[Failure]:
    folders, _ = next(row.finished(column.name))
    files = [failures_file(folder, table.subset) for folder in folders]
    if not all(file.exists() for file in files):
        return []
    return largest(failure for file in files for failure in load_failures(file))


def _draw_regions(shown: Sequence[Shown], classes: Sequence[str], width: float) -> Figure:
    """On a page the models go across, in bands. In a column they go down."""
    regions, bands = shown[0][1], []
    for own in batches(shown, MOST_IN_A_BAND if width == PAGE else len(shown)):
        rows = [[Tile(each) for each in regions], [Tile(each, each.truth) for each in regions]]
        rows += [[Tile(each, each.prediction) for each in found] for _, found in own]
        band = Band([], ["Image", "Truth", *(label for label, _ in own)], rows)
        bands.append(band.transposed() if width == PAGE else band)
    return draw_bands(bands, classes, width)


def _draw_failures(failures: Sequence[Failure], classes: Sequence[str], width: float) -> Figure:
    titles = [f"{each.kind.capitalize()}, IoU\xa0{each.row['iou']:.2f}" for each in failures]
    tiles = [
        [
            Tile(example, mask, Box(*row["box"]))
            for mask in (None, example.truth, example.prediction)
        ]
        for row, example in failures
    ]
    band = Band(["Image", "Truth", "Predicted"], titles, tiles)
    return draw_bands([band.transposed() if width == PAGE else band], classes, width)
