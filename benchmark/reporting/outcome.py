"""All that a table is made from: its rows and cohorts, and what became of each run."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from benchmark.scoring.metrics import Metric, Scope, mean_scores
from benchmark.scoring.results import HeldOut, Result, Stored
from benchmark.settings import ScaleName


class Column(BaseModel):
    name: str
    title: str


class RunOutcome(BaseModel):
    dataset: str
    seed: int
    folder: Path
    failure: str | None = None
    result: Result | None = None


class RowOutcome(BaseModel):
    label: str
    model: str
    backbone: int | None = None
    """The index of the row that this one improves on."""
    runs: list[RunOutcome] = []

    def results(self, dataset: str) -> list[Result]:
        """One for each seed, or none if any failed: the others alone would be a biased mean."""
        runs = [run for run in self.runs if run.dataset == dataset]
        return (
            [] if any(run.failure for run in runs) else [run.result for run in runs if run.result]
        )

    def score(self, dataset: str, scope: Scope, metric: Metric) -> float | None:
        scores = [mean_scores(result.pooled(scope))[metric] for result in self.results(dataset)]
        return float(np.mean(scores)) if scores else None

    def absence(self, dataset: str) -> str:
        return "failed" if any(run.dataset == dataset for run in self.runs) else "not run"


class Outcome(Stored):
    suite: str
    title: str
    notice: str | None
    drawn: bool
    scale: ScaleName
    part: HeldOut
    seeds: list[int]
    metrics: list[Metric]
    columns: list[Column]
    rows: list[RowOutcome]

    @property
    def name(self) -> str:
        """Demo and validation tables are named apart, so that they never replace a real one."""
        kind = "-demo" if self.drawn else "-demo-scale" if self.scale == "demo" else ""
        return self.suite + kind + ("-validation" if self.part == "validation" else "")

    @property
    def runs(self) -> list[tuple[RowOutcome, RunOutcome]]:
        return [(row, run) for row in self.rows for run in row.runs]
