"""Running plans: prepare what they need, do the runs that are left, and gather the tables."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from benchmark.console import say
from benchmark.datasets.card import built_in_card, built_in_names
from benchmark.errors import UserError
from benchmark.execution.estimate import check_pretrained_weights, runs_bytes
from benchmark.execution.local import record_failure
from benchmark.execution.prepare import Preparation
from benchmark.execution.tuning import adopt_winner, untried
from benchmark.experiment.config import Run
from benchmark.experiment.plan import Plan
from benchmark.experiment.search import candidates_of
from benchmark.experiment.suite import Suite
from benchmark.leaderboard.rows import require_fit, stored_rows
from benchmark.parallel import Failure
from benchmark.reporting.experiments import Experiment, experiments
from benchmark.reporting.results_table import (
    Column,
    ResultsRow,
    ResultsTable,
    RunEntry,
    read_failure,
    with_remark,
)
from benchmark.scoring.cohorts import describe_cohort
from benchmark.scoring.results import FAILURE_FILE, HeldOut, demo_notice
from benchmark.text import counted


class Executor(Protocol):
    @property
    def at_a_time(self) -> int: ...

    def run(self, preparation: Preparation, runs: Sequence[Run], subset: HeldOut) -> Iterator[Run]:
        """Yield each run once its folder holds a result or a failure."""


def unfinished(plans: Sequence[Plan]) -> list[Run]:
    """The runs that have no result yet. One that several tables need is listed once."""
    # By name and not by key, since keys need the weights, which a dry run does not fetch.
    runs = {str(run): run for plan in plans for run in plan.runs}
    return [run for run in runs.values() if not run.is_finished(plans[0].options.subset)]


def store_experiment(suite: Suite, plans: Sequence[Plan], name: str | None) -> Experiment:
    workspace, options = plans[0].workspace, plans[0].options.describe()
    asked = Experiment(
        suite=suite.name, title=suite.title, options=options, tables=list(map(empty_table, plans))
    )
    earlier = [each for each in experiments(workspace) if each.default_name == asked.default_name]
    started = {cell for each in earlier for cell in each.started_cells}
    asked.tables = [empty_table(plan.with_other_rows(started)) for plan in plans]
    asked.store(workspace, name)
    return asked


def check_added_rows(plans: Sequence[Plan]) -> None:
    """Refuse, before anything is trained, a stored row that will not fit its table."""
    for plan in (each for each in plans if each.suite.add and each.cohorts):
        table, described = empty_table(plan), map(describe_cohort, plan.cohorts)
        cohorts = [each.pooled() if each.folds else each for each in described]
        for path in table.add:
            for row in stored_rows(path, table.subset):
                require_fit(row, table, cohorts)


def launch(plans: Sequence[Plan], executor: Executor) -> list[ResultsTable]:
    """Do the unfinished runs and return the tables. If a run fails, the others go on."""
    subset = plans[0].options.subset
    tables = [empty_table(plan) for plan in plans]
    pending = list({run.config.key: run for run in unfinished(plans)}.values())
    for run in pending:
        (run.folder / FAILURE_FILE).unlink(missing_ok=True)
    left = {run.folder for run in pending}
    waiting = [(table, row) for table in tables for row in table.rows if row.runs]

    def gather_finished_rows() -> None:
        for pair in [pair for pair in waiting if left.isdisjoint(r.folder for r in pair[1].runs)]:
            waiting[:] = [each for each in waiting if each is not pair]
            pair[1].gather(subset)
            if pending:
                say(_summary(*pair))

    gather_finished_rows()
    for run in _search_and_run(pending, subset, executor):
        if not run.is_finished(subset):
            say(f"Failed: {run}. {read_failure(run.folder)} ({run.folder / FAILURE_FILE})", "red")
        left.remove(run.folder)
        gather_finished_rows()
    return tables


def _search_and_run(runs: Sequence[Run], subset: HeldOut, executor: Executor) -> Iterator[Run]:
    """Yield each run as it ends. Any candidates go first, and see no test slide."""
    if candidates := untried(runs):
        say(f"Trying {counted(len(candidates), 'candidate')} on validation slides.")
        list(_run(candidates, "validation", executor))
    ready = []
    for run in runs:
        try:
            adopt_winner(run.training)
            ready.append(run)
        except UserError as error:
            record_failure(run, Failure(str(error)))
            yield run
    yield from _run(ready, subset, executor) if ready else ()


def _run(runs: Sequence[Run], subset: HeldOut, executor: Executor) -> Iterator[Run]:
    preparation = Preparation.for_runs(runs, subset, runs[0].workspace)
    check_pretrained_weights(runs)
    preparation.fit_on_disk(sum(runs_bytes(runs, executor.at_a_time)))
    for run in runs:
        (run.folder / FAILURE_FILE).unlink(missing_ok=True)
    return executor.run(preparation, runs, subset)


def empty_table(plan: Plan) -> ResultsTable:
    """The plan's table, with no results in it yet."""
    cards, options = {c.card.name: c.card for c in plan.cohorts}.values(), plan.options
    synthetic = any(cohort.synthetic for cohort in plan.cohorts)
    covered = {name for card in cards for name in (card.name, card.stands_for)}
    columns = [Column(name=c.name, title=c.title, stands_for=c.stands_for) for c in cards] + [
        Column(
            name=name,
            title=built_in_card(name).title if name in built_in_names() else name,
            stands_for=name,
        )
        for name in plan.suite.datasets
        if name not in covered
    ]
    inference = "" if options.inference == "grid" else f"inference={options.inference}"
    rows = [
        ResultsRow(
            id=row.id,
            label=with_remark(row.label, inference),
            written=row.template,
            model=row.spec.name,
            backbone=plan.backbone_of(row),
            is_unchanged=row.is_unchanged and not (options.tune or inference),
            runs=[_entry(r) for r in row.runs],
        )
        for row in plan.rows
    ]
    return ResultsTable(
        suite=plan.suite.name,
        study=plan.suite.study,
        title=plan.suite.title,
        notice=demo_notice(synthetic, options.scale),
        synthetic=synthetic,
        scale=options.scale,
        subset=options.subset,
        seeds=plan.seeds,
        metrics=list(plan.suite.metrics),
        across=plan.suite.across,
        authors_labels=list(options.authors_labels),
        comparisons=list(plan.suite.comparisons),
        add=list(plan.suite.add),
        columns=columns,
        rows=rows,
    )


def _entry(run: Run) -> RunEntry:
    cohort, seed = run.config.cohort, run.config.seed
    candidates = [each.folder.name for each in candidates_of(run)]
    return RunEntry(
        dataset=cohort.card.name,
        seed=seed,
        fold=cohort.fold,
        folder=run.folder,
        candidates=candidates,
    )


def _summary(table: ResultsTable, row: ResultsRow) -> str:
    def scores(dataset: str) -> str:
        if not row.results(dataset):
            return row.absence(dataset)
        return " ".join(f"{m} {row.score(dataset, 'annotated', m):5.2f}" for m in table.metrics)

    width = max(len(each.label) for each in table.rows)
    ran = dict.fromkeys(run.dataset for run in row.runs)
    cells = [row.label.ljust(width), *(f"{dataset}: {scores(dataset)}" for dataset in ran)]
    if table.notice:
        cells.append("(demo)")
    if table.subset == "validation":
        cells.append("(validation)")
    return "  ".join(cells)
