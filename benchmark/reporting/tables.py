"""Tables of scores, and the tables that add detail to them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from benchmark.reporting.document import Cell, Line, Record, Table, line
from benchmark.reporting.methods import notes, scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.scoring.metrics import (
    MATCH_IOU,
    MIN_OBJECT_UM2,
    Counts,
    absent_classes,
    class_scores,
    detection_f1,
    mean_of_present,
    object_scores,
)
from benchmark.scoring.names import CLASS_METRICS, SCOPES, Scope
from benchmark.scoring.results import Result
from benchmark.text import first_few

LEGEND = "↑ marks the largest gain over the same backbone, relative to that backbone's score."
UM2_PER_CM2 = 1e8
OBJECT_COLUMNS = {
    "labelled": "labelled",
    "recall": "recall",
    "false per cm²": "false_per_cm2",
    "precision": "precision",
    "F1": "F1",
    "right stage": "right_stage",
}
"""Each one's heading, and its name in the CSV file."""
FEW_CLASSES = 8
"""More do not fit side by side in a table or a small panel."""


def score_table(table: ResultsTable, scope: Scope) -> Table:
    columns = table.given_columns

    def scores(row: ResultsRow) -> list[float | str]:
        cells = [(column.name, metric) for column in columns for metric in table.metrics]
        return [row.absence(n) if (s := row.score(n, scope, m)) is None else s for n, m in cells]

    backbones = {i: row.backbone for i, row in enumerate(table.rows) if row.backbone is not None}
    legend = f"Bold marks the best score. {LEGEND}" if backbones else "Bold marks the best score."
    return Table(
        f"{table.suite}-{scope}",
        f"{table.title}{'' if table.title.endswith('?') else '.'} Scope {scope}",
        [(column.title, list(map(str, table.metrics))) for column in columns],
        *ranked_lines([(row.label, scores(row)) for row in table.rows], backbones),
        caption=f"{scope_caption(table, scope)} {legend}",
        data=[_score_record(table, row, each, scope) for each in columns for row in table.rows],
    )


def _score_record(table: ResultsTable, row: ResultsRow, column: Column, scope: Scope) -> Record:
    results, backbone = row.results(column.name), table.backbone_of(row)
    scores = {metric: row.score(column.name, scope, metric) for metric in table.metrics}
    gains: dict[str, float | None] = {}
    for metric, own in scores.items():
        base = backbone.score(column.name, scope, metric) if backbone else None
        gain = _gain(own, base) if own is not None and base else (None, None)
        gains |= dict(zip((f"{metric}_gain_percent", f"{metric}_gain_points"), gain, strict=True))
    foreground = _mean([_foreground(each.pooled(scope)) for each in results] or [[np.nan] * 2])
    return {
        **place_of(row, column, scope),
        "status": "done" if results else row.absence(column.name),
        "seeds": len(results),
        **{str(metric): score for metric, score in scores.items()},
        **dict(zip(("mF1_without_background", "foreground_F1"), foreground, strict=True)),
        "backbone": backbone.label if backbone else None,
        **gains,
    }


def place_of(row: ResultsRow, column: Column, scope: Scope) -> Record:
    """The first columns of a CSV file, by which files can be joined."""
    return {"method": row.label, "cohort": column.name, "scope": scope}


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
    lines = list(map(Line, labels, zip(*columns, strict=True), strict=bool(rows)))
    return lines[:-2], lines[-2:] if backbones else []


def ranked(scores: Sequence[float | str], backbones: Mapping[int, int]) -> list[Cell]:
    """A column with its best score and largest relative gain marked, then that gain twice: in
    percent of the backbone's score, and in points."""
    known = {index: score for index, score in enumerate(scores) if not isinstance(score, str)}
    gains = {
        row: _gain(known[row], known[backbone])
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
    rows = [(row, results) for row in table.rows if (results := row.results(column.name))]

    def by_class(scopes: Sequence[Scope], name: str, title: str, labels: Sequence[str]) -> Table:
        body, data = [], list[Record]()
        for row, results in rows:
            cells: list[float] = []
            for scope in scopes:
                counts = [each.pooled(scope) for each in results]
                scores = {CLASS_METRICS[m]: _mean(s) for m, s in class_scores(counts).items()}
                cells += [*scores["F1"], *_mean(list(map(_foreground, counts)))]
                data += [
                    {**place_of(row, column, scope), "class": each}
                    | {metric: values[number] for metric, values in scores.items()}
                    for number, each in enumerate(classes)
                ]
            body.append(line(row.label, *map(_or_dash, cells)))
        return Table(
            name,
            title,
            [(scope, [*labels, "mean fg", "any fg"]) for scope in scopes],
            body,
            caption=(
                f"{scope_caption(table, None, column)} Mean fg leaves out background; any fg "
                "takes all other classes as one. A dash is a class that the truth lacks."
            ),
            data=data,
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
    """Its body is empty if all the rows are from a board, whose entries hold no objects."""
    body, data, without = [], list[Record](), []
    for row in (each for each in table.rows if each.results(column.name)):
        if not all(each.objects for each in row.results(column.name)):
            without.append(row.label)
            continue
        labelled, *means = _mean(list(map(_object_scores, row.results(column.name))))
        body.append(line(row.label, f"{labelled:.0f}", *map(_or_dash, means)))
        values = zip(OBJECT_COLUMNS.values(), (round(labelled), *means), strict=True)
        data.append({**place_of(row, column, "tissue"), **dict(values)})
    left_out = f" A board holds no objects, so there are none for {first_few(without)}."
    return Table(
        f"{table.suite}-{column.name}-objects",
        f"Objects: {column.title}",
        [("", list(OBJECT_COLUMNS))],
        body,
        caption=(
            f"{scope_caption(table, 'tissue', column)} An object is a connected region of "
            f"{first_few(table.cohort(column).classes[1:])}, of at least {MIN_OBJECT_UM2:,} µm². "
            f"Two match above an IoU of {MATCH_IOU}, whatever their stage. Right stage is a share "
            "of the matches; false detections are per cm² of tissue patches."
            + (left_out if without else "")
        ),
        data=data,
    )


def _object_scores(result: Result) -> list[float]:
    matches = np.sum(list(result.objects.values()), axis=0)
    tissue = result.pooled("tissue").sum() * result.cohort.mpp**2 / UM2_PER_CM2
    scores = {"labelled": matches[1:].sum(), "false per cm²": matches[0].sum() / tissue}
    scores |= object_scores(matches)
    return [float(scores[name]) for name in OBJECT_COLUMNS]


def _foreground(counts: Counts) -> list[float]:
    """The mean F1 without background, and the F1 of any foreground."""
    return [float(mean_of_present(class_scores(counts)["mF1"][1:])), detection_f1(counts)]


def _gain(score: float, backbone: float) -> tuple[float, float]:
    """In percent of the backbone's score, and in points."""
    return 100 * (score / backbone - 1), score - backbone


def _mean(by_seed: ArrayLike) -> list[float]:
    """Each score's mean over the seeds that have one."""
    return list(map(float, mean_of_present(np.transpose(by_seed))))


def _or_dash(score: float) -> float | str:
    return "–" if math.isnan(score) else score
