"""Carrying out a plan: prepare what it needs, do the runs that are left, and gather the table."""

from collections.abc import Callable, Sequence
from functools import partial

from benchmark.console import say
from benchmark.datasets.card import built_in_card, built_in_names
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.request import find_cards, load_sound_cohorts
from benchmark.errors import UserError
from benchmark.reporting.outcome import Column, Outcome, RowOutcome, RunOutcome
from benchmark.scoring.results import Result, demo_notice, result_file
from benchmark.storage import publish_text
from benchmark.suites.jobs import Job, run_jobs
from benchmark.suites.plan import Choices, Plan, PlannedRow, plans_for
from benchmark.suites.prepare import Preparation
from benchmark.training.device import Device
from benchmark.training.inference import Report
from benchmark.training.run import Run, views_of
from benchmark.training.sources import IMPORTED
from benchmark.workspace import Workspace

FAILURE_FILE = "failure.txt"


def preparation_for(plan: Plan, runs: Sequence[Run]) -> Preparation:
    preparation = Preparation(plan.workspace)
    for name, cohort in {run.cohort.card.name: run.cohort for run in runs}.items():
        own = [run for run in runs if run.cohort.card.name == name]
        preparation.add_runs(cohort, plan.choices.part, own)
    return preparation


def prepare_only(
    choices: Choices,
    data: Sequence[str],
    splits: Sequence[str],
    workspace: Workspace,
    devices: Sequence[Device],
) -> list[Cohort]:
    """Store what Table 1's models read, with features only if `choices` names an encoder."""
    [plan] = plans_for("table1", choices, workspace)
    settings = plan.rows[0].settings
    if settings.encoder != IMPORTED and "encoder" in choices.settings:
        plan.sources.encoder(settings)
        plan.sources.require_all()
    cohorts = load_sound_cohorts(find_cards(data), splits, workspace)
    views = [view for row in plan.rows for view in views_of(row.model, row.settings).values()]
    preparation = Preparation(workspace)
    for cohort in cohorts:
        preparation.add_patches(cohort, "test", [None, *sorted(set(views))])
        if "encoder" in choices.settings:
            preparation.add_features(cohort, "test", plan.sources.features(settings, cohort))
    preparation.carry_out(devices)
    return cohorts


def launch(
    plan: Plan,
    find_devices: Callable[[], list[Device]],
    on_row: Callable[[Outcome, RowOutcome], None],
) -> Outcome:
    """A run that fails is reported and recorded, and the others go on."""
    part = plan.choices.part
    pending = list({run.key: run for run in plan.runs if not run.is_finished(part)}.values())
    outcome = _empty_outcome(plan)
    failures: dict[str, str] = {}
    unfinished = {run.key for run in pending}

    def gather_finished_rows() -> None:
        for row, gathered in zip(plan.rows, outcome.rows, strict=True):
            if not gathered.runs and unfinished.isdisjoint(run.key for run in row.runs):
                gathered.runs.extend(_gather(plan, row, failures))
                if pending:
                    on_row(outcome, gathered)

    if pending:
        devices = find_devices()
        _try_pretrained_starts(pending, devices)
        preparation_for(plan, pending).carry_out(devices)
        gather_finished_rows()
        jobs = [Job(str(run), partial(run.execute, part)) for run in pending]
        for index, failure in run_jobs(f"{len(jobs)} runs", jobs, devices):
            run = pending[index]
            unfinished.remove(run.key)
            (run.folder / FAILURE_FILE).unlink(missing_ok=True)
            if failure:
                failures[run.key] = failure.message
                say(f"Failed: {run}. {failure.message} ({run.folder / FAILURE_FILE})", "red")
                publish_text(run.folder / FAILURE_FILE, f"{failure.message}\n\n{failure.trace}")
            gather_finished_rows()
    gather_finished_rows()
    return outcome


def _try_pretrained_starts(runs: Sequence[Run], devices: Sequence[Device]) -> None:
    """A wrong file should stop the command now, not when its model's turn comes."""
    starts = {run.start.name: run for run in runs if run.start}
    jobs = [Job(name, partial(_load_start, run)) for name, run in starts.items()]
    for index, failure in run_jobs("Trying pretrained weights", jobs, devices):
        if failure:
            raise UserError(
                f"The pretrained start of {jobs[index].label} cannot be loaded. {failure.message}"
            )


def _load_start(run: Run, _device: Device, _report: Report) -> None:
    run.build()


def _empty_outcome(plan: Plan) -> Outcome:
    drawn = any(cohort.drawn for cohort in plan.cohorts)
    given = [Column(name=each.card.name, title=each.card.title) for each in plan.cohorts]
    covered = {name for each in plan.cohorts for name in (each.card.name, each.card.extends)}
    absent = [
        Column(name=name, title=built_in_card(name).title if name in built_in_names() else name)
        for name in plan.suite.datasets
        if name not in covered
    ]
    return Outcome(
        suite=plan.suite.name,
        title=plan.suite.title,
        notice=demo_notice(drawn, plan.choices.scale),
        drawn=drawn,
        scale=plan.choices.scale,
        part=plan.choices.part,
        seeds=plan.seeds,
        metrics=list(plan.suite.metrics),
        columns=given + absent,
        rows=[
            RowOutcome(label=row.label, model=row.model.name, backbone=plan.backbone_of(row))
            for row in plan.rows
        ],
    )


def _gather(plan: Plan, row: PlannedRow, failures: dict[str, str]) -> list[RunOutcome]:
    return [
        RunOutcome(
            dataset=run.cohort.card.name,
            seed=run.seed,
            folder=run.folder,
            failure=failures.get(run.key),
            result=None
            if run.key in failures
            else Result.load(result_file(run.folder, plan.choices.part)),
        )
        for run in row.runs
    ]
