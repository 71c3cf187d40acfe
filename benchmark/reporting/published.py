"""The paper's own figures, and when ours may be set against them."""

import tomllib
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from benchmark.reporting.document import Line, Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.tables import paper_layout
from benchmark.scoring.names import Metric

FILE = Path(__file__).with_name("published.toml")
UNVERIFIED = "Reported in arXiv 2505.08430, not verified."


class PublishedRow(BaseModel):
    id: str
    label: str
    scores: list[float]
    backbone: str | None = None


class Published(BaseModel):
    title: str
    datasets: list[str]
    metrics: list[Metric]
    across: bool = False
    rows: list[PublishedRow]

    def scores(self, row_id: str, dataset: str) -> list[float] | None:
        start = self.datasets.index(dataset) * len(self.metrics)
        return next(
            (r.scores[start:][: len(self.metrics)] for r in self.rows if r.id == row_id), None
        )

    def table(self, name: str) -> Table:
        ids = [row.id for row in self.rows]
        backbones = {
            index: ids.index(r.backbone) for index, r in enumerate(self.rows) if r.backbone
        }
        body, footer = paper_layout([(row.label, row.scores) for row in self.rows], backbones)
        groups = [(dataset.upper(), list(map(str, self.metrics))) for dataset in self.datasets]
        table = Table(name, self.title, groups, body, footer, caption=UNVERIFIED)
        return table.turned() if self.across else table


@cache
def published() -> dict[str, Published]:
    tables = tomllib.loads(FILE.read_text(encoding="utf-8"))["tables"]
    return {name: Published.model_validate(table) for name, table in tables.items()}


def obstacles(outcome: ResultsTable, column: Column, row: ResultsRow) -> list[str]:
    """Why a row is not comparable with the paper. None if it is."""
    cohort, is_declared = outcome.cohort(column), outcome.has_authors_labels(column)
    tables = published()
    is_ours = outcome.suite not in (*tables, "full", "controls")
    is_elsewhere = all(column.stands_for not in table.datasets for table in tables.values())
    reasons = {
        "it is a demo": outcome.notice,
        "it is not one of the paper's tables": is_ours,
        "it is not a cohort of the paper": is_elsewhere,
        "the labels are not declared to be the authors' (--authors-labels)": not is_declared,
        "the patches are not 256 px at 1 µm/px": (cohort.mpp, cohort.patch_size) != (1, 256),
        "validation slides were scored": outcome.subset != "test",
        "the encoder or the settings were changed": not row.is_unchanged,
    }
    return [reason for reason, holds in reasons.items() if holds]


def beside_published(outcome: ResultsTable) -> list[Table]:
    """A table for each cohort that the paper has too. A demo gets none."""
    paper = published().get(outcome.suite)
    if outcome.notice or not paper:
        return []
    columns = [each for each in outcome.scored_columns if each.stands_for in paper.datasets]
    return [_beside(outcome, column, paper) for column in columns]


def _beside(outcome: ResultsTable, column: Column, paper: Published) -> Table:
    body: list[Line] = []
    reasons: dict[str, None] = {}
    for row in outcome.rows:
        if row.results(column.name) and (theirs := paper.scores(row.id, column.stands_for)):
            reasons |= dict.fromkeys(found := obstacles(outcome, column, row))
            cells: list[float | str] = []
            for metric, reported in zip(paper.metrics, theirs, strict=True):
                ours = row.score(column.name, "annotated", metric) or 0.0
                cells += [reported, ours, "not comparable" if found else f"{ours - reported:+z.2f}"]
            body.append(line(row.label, *cells))
    why = f" Not comparable, since {'; '.join(reasons)}." if reasons else ""
    return Table(
        f"{outcome.suite}-{column.name}-published",
        f"Published beside reproduced: {column.title}",
        [(metric, ["published", "here", "difference"]) for metric in paper.metrics],
        body,
        caption=(
            f"{scope_caption(outcome, 'annotated', column)}{why} The paper's split is not known, "
            "so the test slides differ from its own."
        ),
    )
