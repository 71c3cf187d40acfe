"""Carrying out plans: prepare what they need, do the runs that are left, and gather the tables."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from benchmark.console import say
from benchmark.datasets.card import built_in_card, built_in_names
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.request import find_cards, load_sound_cohorts
from benchmark.reporting.outcome import Column, Outcome, RowOutcome, RunOutcome, read_failure
from benchmark.scoring.results import FAILURE_FILE, HeldOut, demo_notice
from benchmark.suites.estimate import check_pretrained_weights, runs_bytes
from benchmark.suites.identity import with_revision
from benchmark.suites.plan import Choices, Plan, plans_for
from benchmark.suites.prepare import Preparation
from benchmark.training.blueprint import views_of
from benchmark.training.device import Device
from benchmark.training.run import Run
from benchmark.training.sources import IMPORTED
from benchmark.workspace import Workspace


class Machines(Protocol):
    @property
    def at_a_time(self) -> int: ...

    def carry_out(
        self, preparation: Preparation, runs: Sequence[Run], part: HeldOut
    ) -> Iterator[Run]:
        """Yield each run once its folder holds a result or a failure."""


def unfinished(plans: Sequence[Plan]) -> list[Run]:
    """A run that several tables need is listed once."""
    # By name and not by key, since keys need the weights, which a dry run does not fetch.
    runs = {str(run): run for plan in plans for run in plan.runs}
    return [run for run in runs.values() if not run.is_finished(plans[0].choices.part)]


def launch(
    plans: Sequence[Plan], machines: Machines, on_row: Callable[[Outcome, RowOutcome], None]
) -> list[Outcome]:
    """A run that fails is reported and recorded, and the others go on."""
    part, workspace = plans[0].choices.part, plans[0].workspace
    outcomes = [outline(plan) for plan in plans]
    pending = list({run.key: run for run in unfinished(plans)}.values())
    preparation = Preparation.for_runs(pending, part, workspace)
    if pending:
        check_pretrained_weights(pending)
        preparation.fit_on_disk(sum(runs_bytes(pending, machines.at_a_time)))
    for run in pending:
        (run.folder / FAILURE_FILE).unlink(missing_ok=True)
    for plan in plans:  # Stored first, so that `status` and `report` can follow the work.
        outline(plan.widened()).store(workspace)

    left = {run.folder for run in pending}
    waiting = [(outcome, row) for outcome in outcomes for row in outcome.rows if row.runs]

    def gather_finished_rows() -> None:
        for pair in [pair for pair in waiting if left.isdisjoint(r.folder for r in pair[1].runs)]:
            waiting[:] = [each for each in waiting if each is not pair]
            pair[1].gather(part)
            if pending:
                on_row(*pair)

    gather_finished_rows()
    for run in machines.carry_out(preparation, pending, part) if pending else ():
        if not run.is_finished(part):
            say(f"Failed: {run}. {read_failure(run.folder)} ({run.folder / FAILURE_FILE})", "red")
        left.remove(run.folder)
        gather_finished_rows()
    return outcomes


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
            preparation.add_features(
                cohort, "test", with_revision(plan.sources.features(settings, cohort), workspace)
            )
    preparation.fit_on_disk()
    preparation.carry_out(devices)
    return cohorts


def outline(plan: Plan) -> Outcome:
    """The plan's table, with no results in it yet."""
    cards, choices = [cohort.card for cohort in plan.cohorts], plan.choices
    drawn = any(cohort.drawn for cohort in plan.cohorts)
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
    rows = [
        RowOutcome(
            id=row.id,
            label=row.label,
            model=row.model.name,
            backbone=plan.backbone_of(row),
            is_unchanged=row.is_unchanged,
            runs=[
                RunOutcome(dataset=r.cohort.card.name, seed=r.seed, folder=r.folder)
                for r in row.runs
            ],
        )
        for row in plan.rows
    ]
    return Outcome(
        suite=plan.suite.name,
        title=plan.suite.title,
        notice=demo_notice(drawn, choices.scale),
        drawn=drawn,
        scale=choices.scale,
        part=choices.part,
        seeds=plan.seeds,
        metrics=list(plan.suite.metrics),
        across=plan.suite.across,
        authors_labels=list(choices.authors_labels),
        columns=columns,
        rows=rows,
    )
