"""From a suite and the user's flags to the runs that fill its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from baselines.plugins import load_plugins
from baselines.registry import ModelSpec, find_model, models
from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.loading import demo_cards, find_cards, load_valid_cohorts
from benchmark.errors import UserError
from benchmark.execution.run import Run
from benchmark.experiment.identity import identify
from benchmark.experiment.suite import Row, Suite, find_suite
from benchmark.reporting.results_table import check_declared
from benchmark.scoring.results import HeldOut, demo_notice
from benchmark.settings import (
    DEFAULT_SEEDS,
    ENCODER_SETTINGS,
    GNCAF_SETTINGS,
    SCALES,
    ScaleName,
    Settings,
)
from benchmark.text import some
from benchmark.training.model_config import ModelConfig
from benchmark.training.sources import IMPORTED, Sources, WeightsFile
from benchmark.workspace import Workspace
from gncaf.encoders import ENCODERS


@dataclass(frozen=True)
class RunOptions:
    """What the user asked for, beyond the suite and the data."""

    scale: ScaleName
    models: Sequence[str] = ()
    rows: Sequence[str] = ()
    seeds: Sequence[int] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Path] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    subset: HeldOut = "test"
    authors_labels: Sequence[str] = ()


@dataclass(frozen=True)
class PlannedRow:
    id: str
    template: str
    model: ModelSpec
    settings: Settings
    own_settings: Settings
    """As they would be without the user's changes."""
    chooses_encoder: bool
    runs: list[Run] = field(default_factory=list)

    @property
    def label(self) -> str:
        ran = dict.fromkeys(
            run.blueprint.encoder.label for run in self.runs if run.blueprint.encoder
        )
        return self.template.replace("{encoder}", " / ".join(ran) or self.settings.encoder)

    @property
    def is_unchanged(self) -> bool:
        """Whether its models read the very settings that the suite gives them."""
        if any(run.cohort.card.features for run in self.runs):
            return False  # They bring a grid of their own.
        plans = [run.blueprint for run in self.runs]
        return all(
            each.recipe == replace(each, settings=self.own_settings).recipe
            and not any(file.is_users for file in each.weights)
            for each in plans
        )

    def settings_for(self, card: Card | None) -> Settings:
        """A card's imported features serve GNCAF unless an encoder was chosen."""
        if card and card.features and self.model.variant and not self.chooses_encoder:
            return self.settings.changed({"encoder": IMPORTED, "encoder_size": None}, card.file)
        return self.settings


class Plan:
    """One table. Names and settings are checked on construction, before any slide is opened."""

    def __init__(
        self, suite: Suite, choices: RunOptions, sources: Sources, workspace: Workspace
    ) -> None:
        self.suite, self.choices, self.sources, self.workspace = suite, choices, sources, workspace
        self.seeds = list(dict.fromkeys(choices.seeds or DEFAULT_SEEDS[choices.scale]))
        self.cohorts: list[Cohort] = []
        self.rows = [self._plan_row(row) for row in self._chosen_rows()]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    def note_weights(self, card: Card | None = None) -> None:
        """Tell `sources` of every file that the rows need, which takes no slide."""
        for row in self.rows:
            self._start(row)
            if row.model.uses_encoder and (settings := row.settings_for(card)).encoder != IMPORTED:
                self.sources.encoder(settings)

    def add(self, cohorts: Sequence[Cohort]) -> None:
        self.cohorts += cohorts
        places = [(row, cohort) for cohort in cohorts for row in self.rows]
        blueprints = identify([self._blueprint(*place) for place in places], self.workspace)
        for (row, cohort), blueprint in zip(places, blueprints, strict=True):
            row.runs.extend(
                Run(cohort, blueprint, seed, self.choices.scale, self.workspace)
                for seed in self.seeds
            )

    def _blueprint(self, row: PlannedRow, cohort: Cohort) -> ModelConfig:
        settings = row.settings_for(cohort.card)
        encoder = self.sources.features(settings, cohort) if row.model.uses_encoder else None
        if encoder and encoder.encoder and settings.encoder_size:
            settings = settings.model_copy(update={"encoder_size": encoder.size})
        return ModelConfig(row.model, len(cohort.card.classes), settings, self._start(row), encoder)

    def widened(self) -> "Plan":
        """With the suite's other rows too, where they are finished, so that a table can be
        filled in by several commands."""
        if not (self.choices.models or self.choices.rows):
            return self
        whole = Plan(
            self.suite, replace(self.choices, models=(), rows=()), self.sources, self.workspace
        )
        asked = [row.template for row in self.rows]
        whole.rows = [
            row
            for row in whole.rows
            if row.template in asked
            or all(self.workspace.runs(c.card.name, row.model.name).exists() for c in self.cohorts)
        ]
        whole.add(self.cohorts)
        whole.rows = [
            row
            for row in whole.rows
            if row.template in asked
            or all(run.is_finished(self.choices.subset) for run in row.runs)
        ]
        listed = {row.template for row in whole.rows}
        whole.rows += [row for row in self.rows if row.template not in listed]
        return whole

    def backbone_of(self, row: PlannedRow) -> int | None:
        """The index of the row with the same architecture and recipe, but without GNCAF."""

        def host(each: PlannedRow) -> tuple[str, dict[str, Any]]:
            recipe = each.settings.model_dump(exclude=ENCODER_SETTINGS | GNCAF_SETTINGS)
            return each.model.architecture.name, recipe

        plain = (
            i
            for i, other in enumerate(self.rows)
            if not other.model.variant and host(other) == host(row)
        )
        return next(plain, None) if row.model.variant else None

    def _start(self, row: PlannedRow) -> WeightsFile | None:
        architecture = row.model.architecture
        if not (architecture.pretrained and row.settings.pretrained):
            return None
        return self.sources.start(architecture.name, architecture.pretrained.weights)

    def _chosen_rows(self) -> list[Row]:
        if self.choices.rows and self.choices.models:
            raise UserError("Choose rows with --models or with --rows, not with both.")
        if self.choices.rows:
            return [
                self._named_row(name) for name in dict.fromkeys(map(str.lower, self.choices.rows))
            ]
        asked = list(dict.fromkeys(find_model(name).name for name in self.choices.models))
        rows = [row for row in self.suite.rows if not asked or find_model(row.model).name in asked]
        if not asked and self.suite.takes_plugins:
            asked = [
                each.name for each in models() if each.architecture.plugin and not each.is_control
            ]
        listed = {find_model(row.model).name for row in rows}
        return rows + [Row(model=name) for name in asked if name not in listed]

    def _named_row(self, name: str) -> Row:
        rows = {row.id: row for row in self.suite.rows}
        if len(named := [row for row in self.suite.rows if row.id == name.lower()]) > 1:
            labels = some(repr(row.label or row.model) for row in named)
            raise UserError(
                f"--rows: {name!r} could be any of {labels}. Give each row a label that starts "
                "with a word of its own."
            )
        if name.lower() not in rows:
            raise UserError(
                f"--rows: {self.suite.name} has no row {name!r}. Choose from: {', '.join(rows)}."
            )
        return rows[name.lower()]

    def _plan_row(self, row: Row) -> PlannedRow:
        model, suite = find_model(row.model), f"The suite {self.suite.name}"
        layers = [
            (self.suite.settings, suite),
            (self.choices.settings, "--set"),
            (row.settings, suite),
        ]
        layers += [(row.demo, suite)] * (self.choices.scale == "demo")
        layers += [({"deterministic": False}, model.name)] * (not model.architecture.deterministic)
        settings = own_settings = SCALES[self.choices.scale]
        for changes, source in layers:
            settings = settings.changed(changes, source)
            if changes is not self.choices.settings:
                own_settings = own_settings.changed(changes, source)
        own = ", ".join(f"{name}={value}" for name, value in row.settings.items())
        label = row.label or (f"{model.title} ({own})" if own else model.title)
        chooses_encoder = any("encoder" in changes for changes, _ in layers)
        return PlannedRow(row.id, label, model, settings, own_settings, chooses_encoder)


def plans_for(suite_name: str, choices: RunOptions, workspace: Workspace) -> list[Plan]:
    """One plan for each table of the suite, with no cohorts yet."""
    load_plugins(choices.plugins)
    suite, sources = find_suite(suite_name), Sources(choices.weights)
    plans = [Plan(table, choices, sources, workspace) for table in suite.parts]
    known = {*ENCODERS, *(row.settings.encoder.lower() for plan in plans for row in plan.rows)}
    known |= {each.architecture.name for each in models() if each.architecture.pretrained}
    for name in choices.weights.keys() - known:
        raise UserError(
            f"--weights: nothing called {name!r} takes weights. Choose from: "
            f"{', '.join(sorted(known))}."
        )
    return plans


def make_plans(
    suite_name: str,
    choices: RunOptions,
    data: Sequence[str],
    splits: Sequence[str],
    workspace: Workspace,
    dry_run: bool = False,
) -> list[Plan]:
    """Cheap checks come first: names, then cards, then weights, and only then the slides."""
    plans, cards = plans_for(suite_name, choices, workspace), find_cards(data)
    if notice := demo_notice(not cards, choices.scale):
        say(notice, "bold yellow")
    if not cards:
        wanted = list(dict.fromkeys(name for plan in plans for name in plan.suite.datasets))
        cards = demo_cards(wanted, workspace, plans[0].suite.demo_slides)
    check_declared(
        choices.authors_labels, [n for card in cards for n in (card.name, card.stands_for)]
    )
    pairs = [(plan, card) for card in cards for plan in _tables_for(card, plans)]
    for plan, card in pairs:
        plan.note_weights(card)
    if not dry_run:
        plans[0].sources.require_all()
    cohorts = {
        each.card.name: each for each in load_valid_cohorts(cards, splits, workspace, not dry_run)
    }
    for plan in plans:
        plan.add([cohorts[card.name] for each, card in pairs if each is plan])
    return plans


def _tables_for(card: Card, plans: list[Plan]) -> list[Plan]:
    """Those that list the cohort; if none does, those with the first table's cohorts."""
    listing = [plan for plan in plans if {card.name, card.stands_for} & set(plan.suite.datasets)]
    return listing or [plan for plan in plans if plan.suite.datasets == plans[0].suite.datasets]
