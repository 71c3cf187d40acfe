"""Recall and precision of objects by their size, for the results that list their objects."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from benchmark.reporting.chart import Chart
from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.series import Panels, Points, series_charts
from benchmark.scoring.metrics import MATCH_IOU, Counts, Scores
from benchmark.scoring.object_list import load_objects
from benchmark.scoring.objects import ObjectRows
from benchmark.text import first_few

LEAST_UM = (50, 100, 200, 400, 800)
"""Where each range of diameters starts. Smaller objects are not counted at all."""
RANGES = [*(f"{a}–{b}" for a, b in pairwise(LEAST_UM)), f"over {LEAST_UM[-1]}"]
SCORES = {"Recall": "labelled", "Precision": "predicted"}
MEANING = (
    "Size is the diameter of a disc of the object's area. Recall is of the labelled objects of a "
    "size and precision of the predicted ones, pooled over seeds. Two match above an IoU of "
    f"{MATCH_IOU}, whatever their class."
)


def by_size(table: ResultsTable) -> Iterator[Chart | Table | str]:
    counts = {
        (row.label, column.name): found
        for column in table.scored_columns
        for row in table.rows
        if (found := _count_row(row, column)) is not None
    }
    if not counts:
        yield "There are no scores by size, since no result here has its list of objects."
        return
    sizes = np.flatnonzero(np.sum(list(counts.values()), axis=(0, 1, 2))).tolist()

    def points(row: ResultsRow, column: Column) -> Points:
        found = counts.get((row.label, column.name))
        return [] if found is None else [(range(len(sizes)), s[sizes]) for s in _shares(found)]

    if sizes:
        labels = [("Diameter (µm)", f"{name} (%)") for name in SCORES]
        panels = Panels(labels, [RANGES[each] for each in sizes], is_share=True)
        caption = f"Recall and precision of objects by their size. {MEANING}"
        yield from series_charts(table, "sizes", caption, panels, points)
    for column in table.scored_columns:
        own = {label: found for (label, name), found in counts.items() if name == column.name}
        if own and np.any(list(own.values())):
            yield _table(table, column, own)


def count_sizes(objects: ObjectRows) -> Counts:
    """For labelled and for predicted objects: the matched and all, in each range of sizes."""
    diameters = 2 * np.sqrt(objects["area_um2"] / math.pi)
    size, is_matched = np.digitize(diameters, LEAST_UM[1:]), objects["matched_stage"] > 0
    return np.array(
        [
            [np.bincount(size[side & which], minlength=len(RANGES)) for which in (is_matched, True)]
            for side in (objects["is_true"], ~objects["is_true"])
        ]
    )


def _count_row(row: ResultsRow, column: Column) -> Counts | None:
    """Over all its seeds and folds; None unless each has its list."""
    listed: list[ObjectRows] = []
    for run in (each for each in row.runs if each.dataset == column.name):
        if not (run.result and run.result.objects):
            return None
        if (slides := load_objects(run.folder, run.result)) is None:
            return None
        listed += slides.values()
    return count_sizes(np.concatenate(listed)) if listed else None


def _shares(counts: Counts) -> Scores:
    matched, whole = counts[:, 0], counts[:, 1]
    return np.where(whole > 0, 100 * matched / np.maximum(whole, 1), np.nan)


def _table(table: ResultsTable, column: Column, counts: dict[str, Counts]) -> Table:
    sizes = np.flatnonzero(np.sum(list(counts.values()), axis=(0, 1, 2))).tolist()
    seeds = {row.label: len(row.results(column.name)) for row in table.rows}
    body, data = [], list[Record]()
    for label, own in counts.items():
        shares = _shares(own)
        body.append(line(label, *("–" if math.isnan(s) else s for s in shares[:, sizes].flat)))
        for size in sizes:
            record: dict[str, float | str] = {"method": label, "cohort": column.name}
            record["least_diameter_um"] = LEAST_UM[size]
            for side, (score, objects) in enumerate(SCORES.items()):
                record[f"{objects}_objects"] = own[side, 1, size] / seeds[label]
                record[score.lower()] = shares[side, size]
            data.append(record)
    label, first = next(iter(counts.items()))
    labelled = [str(each // seeds[label]) for each in first[0, 1, sizes]]
    lacking = [name for name, number in seeds.items() if number and name not in counts]
    return Table(
        f"{table.suite}-{column.name}-sizes",
        f"Objects by size: {column.title}",
        [(f"{name}, by diameter in µm", [RANGES[each] for each in sizes]) for name in SCORES],
        body,
        [line("Labelled objects", *labelled, *[""] * len(sizes))],
        caption=f"{scope_caption(table, 'tissue', column)} {MEANING}"
        + (f" No list of objects is stored for {first_few(lacking)}." if lacking else ""),
        data=data,
    )
