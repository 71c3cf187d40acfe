"""All that a table is made from: its rows and cohorts, and each run's result or failure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, PrivateAttr, ValidationError

from benchmark.errors import UserError, explain
from benchmark.reporting.caveats import method_caveats, resampled
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.compact import compact
from benchmark.scoring.folds import pool_folds
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.names import METRICS, Metric, Scope
from benchmark.scoring.results import FAILURE_FILE, HeldOut, Result, RunRecord, read_result
from benchmark.scoring.stored import DamagedError, Stored
from benchmark.settings import ScaleName
from benchmark.studies.comparison import Comparison, rows_called
from benchmark.text import first_few, format_settings

Cell = frozenset[Path]
"""The folders of the runs that one score of a table is made from."""


class Column(BaseModel):
    name: str
    title: str
    stands_for: str


class RunEntry(BaseModel):
    dataset: str
    seed: int
    folder: Path
    fold: int | None = None
    candidates: list[str] = []
    """For a tuned run, the names of its candidates' folders, which lie beside its own."""
    failure: str | None = Field(None, exclude=True)
    result: Result | None = Field(None, exclude=True)

    def gather(self, subset: HeldOut) -> None:
        """Read its result or, if it has none, any failure."""
        try:
            self.result = compact(read_result(self.folder, subset))
        except FileNotFoundError:
            self.failure = read_failure(self.folder)
        except DamagedError as error:
            self.failure = read_failure(self.folder) or f"{error} `run` scores it again."


class ResultsRow(BaseModel):
    id: str
    label: str
    model: str
    backbone: int | None = None
    """The index of the row that this one improves on."""
    is_unchanged: bool = False
    """Whether it ran with the settings that its suite gives it."""
    written: str | None = None
    """Its label as its suite writes it, with no encoder or inference filled in."""
    is_added: bool = False
    """Whether it is a stored result or a board's entry, and not a row of the suite."""
    is_from_board: bool = False
    """If so, its results hold no objects, curves or pictures."""
    runs: list[RunEntry] = []
    _pooled: dict[tuple[str, int], Result] = PrivateAttr(default_factory=dict)

    @property
    def names(self) -> tuple[str | None, ...]:
        """What a comparison may call it."""
        return self.written, self.label, self.id

    @property
    def cells(self) -> set[Cell]:
        return cells_of((run.dataset, run.folder) for run in self.runs)

    def gather(self, subset: HeldOut) -> None:
        self._pooled.clear()
        for run in self.runs:
            run.gather(subset)

    def results(self, dataset: str) -> list[Result]:
        """One for each seed, or none if any is missing: the others would be a biased mean."""
        if not all(run.result for run in self.runs if run.dataset == dataset):
            return []
        return [result for _, result in self.finished(dataset)]

    def finished(self, dataset: str | None = None) -> Iterator[tuple[list[Path], Result]]:
        """The result of each cohort and seed that has one, with its folds pooled, and its runs."""
        groups: dict[tuple[str, int], list[RunEntry]] = defaultdict(list)
        for run in self.runs:
            if dataset in (None, run.dataset):
                groups[run.dataset, run.seed].append(run)
        for place, runs in groups.items():
            if len(results := [run.result for run in runs if run.result]) < len(runs):
                continue
            if runs[0].fold and place not in self._pooled:
                self._pooled[place] = compact(pool_folds(results))
            yield [run.folder for run in runs], self._pooled.get(place, results[0])

    def trainings(self, dataset: str) -> list[RunRecord]:
        """The record of each finished seed and fold."""
        return [run.result.run for run in self.runs if run.result and run.dataset == dataset]

    def seed_scores(self, dataset: str, scope: Scope, metric: Metric = "mF1") -> list[float]:
        return [mean_scores(result.pooled(scope))[metric] for result in self.results(dataset)]

    def score(self, dataset: str, scope: Scope, metric: Metric) -> float | None:
        scores = self.seed_scores(dataset, scope, metric)
        return float(np.mean(scores)) if scores else None

    def absence(self, dataset: str) -> str:
        failed = any(run.failure for run in self.runs if run.dataset == dataset)
        return "failed" if failed else "not run"


class ResultsTable(Stored):
    """Stored inside an `Experiment`; in release 0.1.0, alone."""

    suite: str
    study: Path | None = None
    """The folder of a user's study. A built-in study is found by the name of its suite."""
    title: str
    notice: str | None
    synthetic: bool = Field(alias="drawn")
    scale: ScaleName
    subset: HeldOut = Field(alias="part")
    seeds: list[int]
    metrics: Sequence[Metric] = METRICS
    across: bool = False
    authors_labels: list[str] = Field(default_factory=list)
    """The datasets whose labels the user has declared to be those of the study's authors."""
    comparisons: list[Comparison] = Field(default_factory=list)
    """Those that were asked for. Without any, each row gets one."""
    add: list[Path] = Field(default_factory=list)
    """Stored results and boards' entries that its suite adds as rows when it is rendered."""
    columns: list[Column]
    rows: list[ResultsRow]

    @property
    def suffix(self) -> str:
        """Ends the names of demo and validation tables, so that they replace no real one."""
        kind = "-demo" if self.synthetic else "-demo-scale" if self.scale == "demo" else ""
        return f"{kind}-validation" if self.subset == "validation" else kind

    @property
    def name(self) -> str:
        return self.suite + self.suffix

    @property
    def runs(self) -> list[tuple[ResultsRow, RunEntry]]:
        return [(row, run) for row in self.rows for run in row.runs]

    @property
    def records(self) -> list[tuple[ResultsRow, RunRecord]]:
        return [(row, run.result.run) for row, run in self.runs if run.result]

    @property
    def given_columns(self) -> list[Column]:
        """The cohorts that were given or, if none was, the suite's own."""
        given = {run.dataset for _, run in self.runs}
        return [each for each in self.columns if each.name in given] or self.columns

    @property
    def scored_columns(self) -> list[Column]:
        return [each for each in self.columns if any(row.results(each.name) for row in self.rows)]

    @property
    def resampled(self) -> str:
        """What the intervals are over, for a caption."""
        return resampled([self.cohort(each) for each in self.scored_columns], self.subset)

    @property
    def noise(self) -> str:
        """What the intervals count, for a caption."""
        seeds = {len(row.results(c.name)) for row in self.rows for c in self.scored_columns} - {0}
        if seeds <= {1}:
            return f"{self.resampled} alone"
        return f"{self.resampled} and{', where there are several,' if 1 in seeds else ''} seeds"

    def rows_called(self, name: str) -> list[ResultsRow]:
        """The suite's rows come first, so that adding a row changes none of its comparisons."""
        for rows in ([row for row in self.rows if not row.is_added], self.rows):
            if places := rows_called(name, [row.names for row in rows]):
                return [rows[place] for place in places]
        return []

    def rows_of(self, comparison: Comparison) -> tuple[ResultsRow, ResultsRow] | None:
        """Its two rows, unless one of them is not here."""
        found = self.rows_called(comparison.row), self.rows_called(comparison.against)
        return (found[0][0], found[1][0]) if all(len(each) == 1 for each in found) else None

    def caveats(self, only: Column | None = None) -> str:
        """The sentences that must go with its scores, each after a space."""
        found = []
        for column in [only] if only else self.scored_columns:
            models = [row.model for row in self.rows if row.results(column.name)]
            found += method_caveats(models, self.cohort(column))
        return "".join(f" {each}" for each in dict.fromkeys(found))

    def cohort(self, column: Column) -> CohortRecord:
        """The cohort of one of the `scored_columns`."""
        return next(result.cohort for row in self.rows for result in row.results(column.name))

    def ranked_rows(self, column: Column) -> list[ResultsRow]:
        """The rows that have a score, from the highest mF1 on all tissue."""
        rows = [row for row in self.rows if row.results(column.name)]
        return sorted(rows, key=lambda row: -(row.score(column.name, "tissue", "mF1") or 0))

    def backbone_of(self, row: ResultsRow) -> ResultsRow | None:
        return None if row.backbone is None else self.rows[row.backbone]

    def has_authors_labels(self, column: Column) -> bool:
        return not {column.name, column.stands_for}.isdisjoint(self.authors_labels)


def cells_of(runs: Iterable[tuple[str, Path]]) -> set[Cell]:
    """A row's cells, from the dataset and the folder of each of its runs."""
    folders: dict[str, set[Path]] = defaultdict(set)
    for dataset, folder in runs:
        folders[dataset].add(folder)
    return set(map(frozenset, folders.values()))


def table_of(suite: str, title: str, scored: Sequence[tuple[Path, Result]]) -> ResultsTable:
    """A table of results on one cohort that no plan asked for. Seeds of a model share a row."""
    first = scored[0][1]
    cohort, rows = first.cohort, dict[str, ResultsRow]()
    results = [result for _, result in scored]
    labels = _labels(results)
    for folder, result in scored:
        run, label = result.run, labels[result.kind]
        row = rows.setdefault(result.kind, ResultsRow(id=run.model, label=label, model=run.model))
        if twin := next((each for each in row.runs if each.seed == run.seed), None):
            raise UserError(
                f"{twin.folder} and {folder} are both seed {run.seed} of {row.label}, and would "
                "count as two seeds. Give only one of their runs."
            )
        row.runs.append(RunEntry(dataset=cohort.name, seed=run.seed, folder=folder, result=result))
    return ResultsTable(
        suite=suite,
        title=title,
        notice=next(filter(None, (each.notice for each in results)), None),
        synthetic=any(each.cohort.synthetic or each.run.cohort.synthetic for each in results),
        scale="demo" if any(each.run.scale == "demo" for each in results) else "paper",
        subset=first.subset,
        seeds=sorted({each.run.seed for each in results}),
        columns=[
            Column(
                name=cohort.name,
                title=f"tested on {cohort.title}" if first.tested_on else cohort.title,
                stands_for=cohort.stands_for,
            )
        ],
        rows=list(rows.values()),
    )


def _labels(results: Sequence[Result]) -> dict[str, str]:
    """A label for each kind of result, which does not depend on their order."""
    kinds = {each.kind: each for each in reversed(results)}
    labels = {}
    for kind, result in kinds.items():
        namesakes = [each.run for each in kinds.values() if _title(each) == _title(result)]
        changes = result.run.changes_among(namesakes)
        labels[kind] = with_remark(_title(result), format_settings(changes))
    uses = Counter(labels.values())  # One label fits several if only their code or slides differ.
    return {
        kind: f"{label} (run {kinds[kind].run.public_key[:6]})" if uses[label] > 1 else label
        for kind, label in labels.items()
    }


def _title(result: Result) -> str:
    run = result.run
    title = f"{run.title}, trained on {run.cohort.title}" if result.tested_on else run.title
    return f"{title}, fold {run.cohort.fold}" if run.cohort.fold else title


def with_remark(label: str, remark: str) -> str:
    """The label with a remark in its brackets, which it gets if it has none."""
    if not remark:
        return label
    return f"{label[:-1]}, {remark})" if label.endswith(")") else f"{label} ({remark})"


def compare_only(asked: Sequence[str], tables: Sequence[ResultsTable]) -> None:
    """Put `--compare` in place of the comparisons of each table that has the rows it names."""
    try:
        comparisons = list(map(Comparison.model_validate, asked))
    except ValidationError as error:
        raise UserError(f"--compare: {explain(error)}.") from None
    for each in comparisons:
        if not any(table.rows_of(each) for table in tables):
            labels = first_few({row.label: 0 for table in tables for row in table.rows}, 40)
            raise UserError(
                f"--compare {str(each)!r}: no table has exactly one row of each name. "
                f"The rows are: {labels}."
            )
    for table in tables:
        table.comparisons = list(filter(table.rows_of, comparisons)) or table.comparisons


def check_declared(authors_labels: Sequence[str], datasets: Sequence[str]) -> None:
    if unknown := [name for name in authors_labels if name not in datasets]:
        choices = ", ".join(dict.fromkeys(datasets))
        raise UserError(
            f"--authors-labels: no cohort is called {unknown[0]!r}. Choose from: {choices}."
        )


def read_failure(folder: Path) -> str | None:
    file = folder / FAILURE_FILE
    return file.read_text(encoding="utf-8").partition("\n")[0] if file.exists() else None
