"""Tables of scores, and the tables that add detail to them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from benchmark.reporting.document import Cell, Line, Table, line
from benchmark.reporting.methods import notes, scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.scoring.metrics import (
    MATCH_IOU,
    MIN_OBJECT_UM2,
    absent_classes,
    class_scores,
    detection_f1,
    mean_of_present,
    object_scores,
)
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.results import Result
from benchmark.text import first_few

LEGEND = "↑ marks the largest gain over the same backbone, relative to that backbone's score."
UM2_PER_CM2 = 1e8
FEW_CLASSES = 8
"""More do not fit side by side in a table or a small panel."""


def score_table(table: ResultsTable, scope: Scope) -> Table:
    def scores(row: ResultsRow) -> list[float | str]:
        cells = [(column.name, metric) for column in table.columns for metric in table.metrics]
        return [row.absence(n) if (s := row.score(n, scope, m)) is None else s for n, m in cells]

    backbones = {i: row.backbone for i, row in enumerate(table.rows) if row.backbone is not None}
    legend = f"Bold marks the best score. {LEGEND}" if backbones else "Bold marks the best score."
    return Table(
        f"{table.suite}-{scope}",
        f"{table.title}{'' if table.title.endswith('?') else '.'} Scope {scope}",
        [(column.title, list(map(str, table.metrics))) for column in table.columns],
        *ranked_lines([(row.label, scores(row)) for row in table.rows], backbones),
        caption=f"{scope_caption(table, scope)} {legend}",
    )


def score_notes(table: ResultsTable) -> list[str]:
    """The notes below the score tables."""
    absent = (note for column in table.scored_columns for note in _absent_notes(table, column))
    return [*notes(table), *absent]


def _absent_notes(table: ResultsTable, column: Column) -> Iterator[str]:
    """Which classes the means leave out, and which rows predict them anyway."""
    classes = table.cohort(column).classes
    rows = [(row.label, results) for row in table.rows if (results := row.results(column.name))]
    for scope in SCOPES:
        pooled = [(label, sum(each.pooled(scope) for each in results)) for label, results in rows]
        if absent := [classes[index] for index in absent_classes(pooled[0][1])]:
            predicting = [
                f"{label} ({100 * pixels / np.sum(counts):.3g}% of pixels)"
                for label, counts in pooled
                if (pixels := sum(absent_classes(counts).values()))
            ]
            yield (
                f"{column.title}, scope {scope}. Not in the truth, and so in no mean: "
                f"{first_few(absent)}. Predicted all the same, "
                "at the cost of the true class's recall, "
                f"by: {first_few(predicting, len(predicting)) or 'no row'}."
            )


def ranked_lines(
    rows: Sequence[tuple[str, Sequence[float | str]]], backbones: Mapping[int, int]
) -> tuple[list[Line], list[Line]]:
    """A table's body with its marks, and its footer of best improvements."""
    columns = [ranked(column, backbones) for column in zip(*(s for _, s in rows), strict=True)]
    labels = [label for label, _ in rows] + ["Best improvement (%)", "In points"]
    lines = list(map(Line, labels, zip(*columns, strict=True)))
    return lines[:-2], lines[-2:] if backbones else []


def ranked(scores: Sequence[float | str], backbones: Mapping[int, int]) -> list[Cell]:
    """A column with its best score and largest relative gain marked, then that gain twice: in
    percent of the backbone's score, and in points."""
    known = {index: score for index, score in enumerate(scores) if not isinstance(score, str)}
    gains = {
        row: (100 * (known[row] / known[backbone] - 1), known[row] - known[backbone])
        for row, backbone in backbones.items()
        if row in known and known.get(backbone)
    }
    winner = max(gains, key=gains.__getitem__, default=None)
    best = max(known.values(), default=None)
    cells = [
        Cell(score, score == best, index == winner and gains[index][0] > 0)
        for index, score in enumerate(scores)
    ]
    return cells + [Cell(gain) for gain in (("–", "–") if winner is None else gains[winner])]


def class_tables(table: ResultsTable, column: Column) -> list[Table]:
    """One table or, if its classes are too many to go across, one for each scope with them down."""
    classes = table.cohort(column).classes
    name, title = f"{table.suite}-{column.name}-classes", f"F1 by class: {column.title}"

    def by_class(scopes: Sequence[Scope], name: str, title: str, labels: Sequence[str]) -> Table:
        def scores(result: Result) -> list[float]:
            cells: list[float] = []
            for counts in map(result.pooled, scopes):
                f1 = class_scores(counts)["mF1"]
                cells += [*f1, float(mean_of_present(f1[1:])), detection_f1(counts)]
            return cells

        return Table(
            name,
            title,
            [(scope, [*labels, "mean fg", "any fg"]) for scope in scopes],
            _means_over_seeds(table, column, scores),
            caption=(
                f"{scope_caption(table, None, column)} Mean fg leaves out background; any fg "
                "takes all other classes as one. A dash is a class that the truth lacks."
            ),
        )

    if len(classes) <= FEW_CLASSES:
        return [by_class(SCOPES, name, title, classes)]
    numbered = [f"{number}: {each}" for number, each in enumerate(classes)]
    return [
        replace(
            by_class([scope], f"{name}-{scope}", f"{title}. Scope {scope}", numbered).transposed(),
            corner="Class",
        )
        for scope in SCOPES
    ]


def object_table(table: ResultsTable, column: Column) -> Table:
    classes = table.cohort(column).classes[1:]

    def scores(result: Result) -> list[float]:
        matches = np.sum(list(result.objects.values()), axis=0)
        tissue = result.pooled("tissue").sum() * result.cohort.mpp**2 / UM2_PER_CM2
        return [matches[1:].sum(), *object_scores(matches).values(), matches[0].sum() / tissue]

    return Table(
        f"{table.suite}-{column.name}-objects",
        f"Objects: {column.title}",
        [("", ["labelled", *object_scores(np.zeros((2, 2))), "false per cm²"])],
        [
            Line(label, [Cell(f"{cells[0].value:.0f}"), *cells[1:]])
            for label, cells in _means_over_seeds(table, column, scores)
        ],
        caption=(
            f"{scope_caption(table, 'tissue', column)} An object is a connected region of "
            f"{first_few(classes)}, of at least {MIN_OBJECT_UM2:,} µm². Two match above an IoU of "
            f"{MATCH_IOU}, whatever their stage. Right stage is a share of the matches; "
            "false detections are per cm² of tissue patches."
        ),
    )


def _means_over_seeds(
    table: ResultsTable, column: Column, scores: Callable[[Result], list[float]]
) -> list[Line]:
    lines = []
    for row in table.rows:
        if results := row.results(column.name):
            means = mean_of_present(np.transpose([scores(each) for each in results])).tolist()
            lines.append(line(row.label, *("–" if math.isnan(each) else each for each in means)))
    return lines
