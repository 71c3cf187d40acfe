"""From a suite and the user's flags to the runs that fill its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from baselines.plugins import is_built_in, load_plugins
from baselines.registry import Model, find_model, models
from benchmark.console import say
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.request import demo_cards, find_cards, load_sound_cohorts
from benchmark.errors import UserError
from benchmark.scoring.results import HeldOut, demo_notice
from benchmark.settings import CONTEXT_SETTINGS, DEFAULT_SEEDS, SCALES, ScaleName, Settings
from benchmark.suites.suite import Row, Suite, find_suite
from benchmark.training.run import Run
from benchmark.training.sources import IMPORTED, Sources, WeightsFile
from benchmark.workspace import Workspace
from gncaf.encoders import ENCODERS


@dataclass(frozen=True)
class Choices:
    """What the user asked for, beyond the suite and the data."""

    scale: ScaleName
    models: Sequence[str] = ()
    seeds: Sequence[int] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Path] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    part: HeldOut = "test"


@dataclass(frozen=True)
class PlannedRow:
    label: str
    model: Model
    settings: Settings
    chooses_encoder: bool
    runs: list[Run] = field(default_factory=list)


class Plan:
    """Names and settings are checked on construction, before any slide is opened."""

    def __init__(self, suite: Suite, choices: Choices, workspace: Workspace) -> None:
        load_plugins(choices.plugins)
        self.suite, self.choices, self.workspace = suite, choices, workspace
        self.seeds = list(dict.fromkeys(choices.seeds or DEFAULT_SEEDS[choices.scale]))
        self.sources = Sources(choices.weights)
        self.cohorts: list[Cohort] = []
        self.rows = [self._plan_row(row) for row in self._chosen_rows()]
        known = {
            *ENCODERS,
            *(each.architecture.name for each in models() if each.architecture.pretrained),
        }
        for name in choices.weights.keys() - known:
            raise UserError(
                f"--weights: nothing called {name!r} takes weights. Choose from: {', '.join(sorted(known))}."
            )

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    def note_weights(self, imported_features: bool) -> None:
        """Tell `sources` of every file that the rows need, which takes no cohort."""
        for row in self.rows:
            self._start(row)
            imports = row.settings.encoder == IMPORTED or (
                imported_features and not row.chooses_encoder
            )
            if row.model.gncaf and not imports:
                self.sources.encoder(row.settings)

    def add(self, cohort: Cohort) -> None:
        self.cohorts.append(cohort)
        for row in self.rows:
            settings = row.settings
            if cohort.card.features and not row.chooses_encoder:
                settings = settings.changed(
                    {"encoder": IMPORTED, "encoder_size": None}, cohort.card.file
                )
            features = self.sources.features(settings, cohort) if row.model.gncaf else None
            row.runs.extend(
                Run(
                    cohort,
                    row.model.name,
                    seed,
                    self.choices.scale,
                    settings,
                    self._start(row),
                    features,
                    self.choices.plugins,
                    self.workspace,
                )
                for seed in self.seeds
            )

    def backbone_of(self, row: PlannedRow) -> int | None:
        """The index of the row with the same architecture and recipe, but without GNCAF."""

        def host(each: PlannedRow) -> tuple[str, dict[str, Any]]:
            return each.model.architecture.name, each.settings.model_dump(exclude=CONTEXT_SETTINGS)

        plain = (
            i
            for i, other in enumerate(self.rows)
            if not other.model.gncaf and host(other) == host(row)
        )
        return next(plain, None) if row.model.gncaf else None

    def _start(self, row: PlannedRow) -> WeightsFile | None:
        architecture = row.model.architecture
        if not (architecture.pretrained and row.settings.pretrained):
            return None
        return self.sources.start(architecture.name, architecture.pretrained.weights)

    def _chosen_rows(self) -> list[Row]:
        asked = list(dict.fromkeys(find_model(name).name for name in self.choices.models))
        rows = [row for row in self.suite.rows if not asked or find_model(row.model).name in asked]
        if not asked and self.suite.takes_plugins:
            asked = [model.name for model in models() if not is_built_in(model.architecture)]
        listed = {find_model(row.model).name for row in rows}
        return rows + [Row(model=name) for name in asked if name not in listed]

    def _plan_row(self, row: Row) -> PlannedRow:
        model, source = find_model(row.model), f"The suite {self.suite.name}"
        settings = SCALES[self.choices.scale].changed(self.suite.settings, source)
        settings = settings.changed(self.choices.settings, "--set").changed(row.settings, source)
        chooses = any(
            "encoder" in each for each in (self.suite.settings, self.choices.settings, row.settings)
        )
        return PlannedRow(row.label or model.title, model, settings, chooses)


def make_plan(
    suite_name: str,
    choices: Choices,
    data: Sequence[str],
    splits: Sequence[str],
    workspace: Workspace,
    dry_run: bool = False,
) -> Plan:
    """Cheap checks come first: names, then cards, then weights, and only then the slides."""
    plan = Plan(find_suite(suite_name), choices, workspace)
    cards = find_cards(data)
    if notice := demo_notice(not cards, choices.scale):
        say(notice, "bold yellow")
    plan.note_weights(imported_features=bool(cards) and all(card.features for card in cards))
    if not dry_run:
        plan.sources.require_all()
    cards = cards or demo_cards(plan.suite.datasets, workspace, plan.suite.demo_slides)
    for cohort in load_sound_cohorts(cards, splits, workspace, freeze=not dry_run):
        plan.add(cohort)
    return plan
