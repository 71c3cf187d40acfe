"""Scores laid out as the paper lays them out, in a form that every format can write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmark.errors import some
from benchmark.reporting.outcome import Outcome, RowOutcome
from benchmark.scoring.metrics import SCOPES, Scope, class_scores, detection_f1, mean_of_present
from benchmark.settings import departures

SCOPE_MEANINGS: dict[Scope, str] = {
    "annotated": "patches that hold labelled foreground",
    "tissue": "all tissue patches",
}
TCGA_REMARKS = {True: ", pretrained on TCGA", False: "", None: ", not known to be free of TCGA"}


class Cell(NamedTuple):
    value: float | str
    best: bool = False
    arrow: bool = False

    def __str__(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:.2f}"


class Line(NamedTuple):
    label: str
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    title: str
    scope: Scope
    groups: list[tuple[str, list[str]]]
    """Each cohort's title, and the headings of its columns."""
    body: list[Line]
    footer: list[Line]

    @property
    def headings(self) -> list[str]:
        return [f"{group} {heading}" for group, headings in self.groups for heading in headings]


def score_table(outcome: Outcome, scope: Scope) -> Table:
    backbones = {
        index: row.backbone for index, row in enumerate(outcome.rows) if row.backbone is not None
    }
    columns = [
        ranked(
            [
                _or(row.score(column.name, scope, metric), row.absence(column.name))
                for row in outcome.rows
            ],
            backbones,
        )
        for column in outcome.columns
        for metric in outcome.metrics
    ]
    labels = [row.label for row in outcome.rows] + ["Best improvement (%)", "The same, in points"]
    lines = [
        Line(label, list(cells))
        for label, cells in zip(labels, zip(*columns, strict=True), strict=True)
    ]
    groups = [(column.title, list(map(str, outcome.metrics))) for column in outcome.columns]
    title = f"Scope {scope}: {SCOPE_MEANINGS[scope]}"
    return Table(title, scope, groups, lines[:-2], lines[-2:] if backbones else [])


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


def class_tables(outcome: Outcome, scope: Scope) -> list[Table]:
    """For each cohort that ran: F1 by class, without background, and for foreground as one."""
    tables = []
    for column in outcome.columns:
        if results := [result for row in outcome.rows for result in row.results(column.name)]:
            headings = [*results[0].run.cohort.classes, "mean without background", "any foreground"]
            body = [
                Line(row.label, _class_cells(row, column.name, scope, len(headings)))
                for row in outcome.rows
            ]
            tables.append(
                Table(f"F1 by class, scope {scope}", scope, [(column.title, headings)], body, [])
            )
    return tables


def all_tables(outcome: Outcome) -> list[Table]:
    by_class = [table for scope in SCOPES for table in class_tables(outcome, scope)]
    return [score_table(outcome, scope) for scope in SCOPES] + by_class


def notes(outcome: Outcome) -> list[str]:
    """What a reader must know to judge the figures."""
    records = [(row, run.result.run) for row, run in outcome.runs if run.result]
    seeds = ", ".join(map(str, outcome.seeds))
    lines = [
        f"Percent, from pixels pooled over the {outcome.part} slides; "
        "the mean over classes includes "
        f"background. {outcome.scale.capitalize()} scale; "
        + (f"mean of seeds {seeds}." if len(outcome.seeds) > 1 else f"seed {seeds}.")
    ]
    for cohort in {record.cohort.name: record.cohort for _, record in records}.values():
        held_out = sum(part == outcome.part for _, part in cohort.split.values())
        lines.append(
            f"{cohort.title}: {held_out} {outcome.part} slides of {len(cohort.split)}; "
            f"split {cohort.split_hash}."
        )

    remarks: dict[str, dict[str, None]] = {}
    for row, record in records:
        changed = departures(record.settings, outcome.scale)
        for remark in (
            record.encoder and f"Encoder {record.encoder}{TCGA_REMARKS[record.encoder_saw_tcga]}",
            changed and f"Not the default recipe ({changed})",
            record.still_improving and "Still improving at the last step",
        ):
            if remark:
                remarks.setdefault(remark, {})[row.label] = None
    for remark, labels in remarks.items():
        lines.append(
            f"{remark}: {'all rows' if len(labels) == len(outcome.rows) else some(labels, 16)}."
        )
    return lines + [
        f"Failed: {row.label} on {run.dataset}, seed {run.seed}."
        for row, run in outcome.runs
        if run.failure
    ]


def _class_cells(row: RowOutcome, dataset: str, scope: Scope, count: int) -> list[Cell]:
    if not (matrices := [result.pooled(scope) for result in row.results(dataset)]):
        return [Cell(row.absence(dataset))] * count
    by_class = class_scores(matrices)["mF1"]
    by_seed = np.column_stack(
        [by_class, mean_of_present(by_class[:, 1:]), list(map(detection_f1, matrices))]
    )
    return [
        Cell("absent" if np.isnan(score) else score)
        for score in mean_of_present(by_seed.T).tolist()
    ]


def _or(score: float | None, otherwise: str) -> float | str:
    return otherwise if score is None else score
