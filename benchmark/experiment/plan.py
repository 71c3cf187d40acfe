"""From a suite and the user's options to the runs that fill its tables."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from baselines.extensions import extensions
from baselines.plugins import load_plugins
from baselines.registry import ModelSpec, find_model, models, usual_forms
from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.loading import demo_cards, find_cards, load_valid_cohorts
from benchmark.errors import UserError
from benchmark.experiment.config import Run, RunConfig
from benchmark.experiment.identity import Prober
from benchmark.experiment.options import RunOptions
from benchmark.experiment.search import grid_of, tuned
from benchmark.experiment.suite import Row, Suite, find_suite
from benchmark.recipes import recipe_settings
from benchmark.reporting.results_table import Cell, cells_of, check_declared
from benchmark.scoring.folds import NO_VALIDATION
from benchmark.scoring.results import demo_notice
from benchmark.text import first_few, format_settings
from benchmark.training.model_config import ModelConfig
from benchmark.training.settings import Settings, check_settings
from benchmark.training.sources import IMPORTED, Sources, WeightsFile
from benchmark.workspace import Workspace
from gncaf.encoders import ENCODERS, encoder_name

DEFAULT_SEEDS = {"paper": (0, 1, 2), "demo": (0,)}


@dataclass(frozen=True)
class PlannedRow:
    id: str
    template: str
    """Its label, in which `{encoder}` stands for the encoder that runs."""
    spec: ModelSpec
    settings: Settings
    suite_settings: Settings
    """The settings without the user's changes."""
    chooses_encoder: bool
    runs: list[Run] = field(default_factory=list)

    @property
    def label(self) -> str:
        encoders = (run.config.model.encoder for run in self.runs)
        ran = " / ".join(dict.fromkeys(each.label for each in encoders if each))
        return self.template.replace("{encoder}", ran or self.settings.values().get("encoder", ""))

    @property
    def is_unchanged(self) -> bool:
        """Whether it runs with the suite's settings, the published weights and the usual grid."""
        return all(
            config.settings == self.suite_settings
            and not config.cohort.card.features
            and not any(file.is_users for file in config.model.weights)
            for config in (run.config for run in self.runs)
        )

    @property
    def cells(self) -> set[Cell]:
        return cells_of((run.config.cohort.card.name, run.folder) for run in self.runs)

    def settings_for(self, card: Card | None) -> Settings:
        """A card's imported features serve a context method, unless an encoder was chosen."""
        if card and card.features and self.spec.reads_features and not self.chooses_encoder:
            return self.settings.with_encoder(IMPORTED, None)
        return self.settings


class Plan:
    """One table. Names and settings are checked on construction, before any slide is opened."""

    def __init__(self, suite: Suite, options: RunOptions, sources: Sources, prober: Prober) -> None:
        self.suite = suite.under(options.recipe)
        self.options, self.sources, self.prober = options, sources, prober
        self.workspace = prober.workspace
        self.seeds = list(dict.fromkeys(options.seeds or DEFAULT_SEEDS[options.scale]))
        self.cohorts: list[Cohort] = []
        self.rows = [self._plan_row(row) for row in self._chosen_rows()]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    def register_weights(self, card: Card | None = None) -> None:
        """Tell `sources` of every file that the rows need, without opening a slide."""
        for row in self.rows:
            self._pretrained_weights(row)
            if (encoding := row.settings_for(card).encoding) and encoding.encoder != IMPORTED:
                self.sources.encoder(encoding)

    def add(self, cohorts: Sequence[Cohort]) -> None:
        self.cohorts += cohorts
        places = [(row, cohort) for cohort in cohorts for row in self.rows]
        inference = self.options.inference
        configs = self.prober.identify([self._model(*place) for place in places])
        for (row, cohort), model in zip(places, configs, strict=True):
            recipe, scale = row.settings.recipe, self.options.scale
            for seed in self.seeds:
                config = RunConfig(cohort, model, recipe, seed, scale, inference=inference)
                row.runs.append(Run(tuned(config, self.options.tune), self.workspace))

    def with_other_rows(self, started: Set[Cell]) -> Plan:
        """The plan plus the suite's other rows that are finished or `started`, so that a table
        can be filled in by several commands."""
        if not (self.options.models or self.options.rows):
            return self
        options = self.options.model_copy(update={"models": [], "rows": []})
        whole = Plan(self.suite, options, self.sources, self.prober)
        asked = {row.template: row for row in self.rows}
        order = [row.template for row in whole.rows] + list(asked)
        whole.rows = [
            row
            for row in whole.rows
            if row.template not in asked
            and any(self.workspace.runs(c.card.name, row.spec.name).exists() for c in self.cohorts)
        ]
        whole.add(self.cohorts)
        kept = [
            row
            for row in whole.rows
            if all(run.is_finished(options.subset) for run in row.runs)
            or not started.isdisjoint(row.cells)
        ]
        whole.rows = sorted(kept + self.rows, key=lambda row: order.index(row.template))
        return whole

    def backbone_of(self, row: PlannedRow) -> int | None:
        """The index of the row with the same architecture and recipe, but without context."""

        def backbone(each: PlannedRow) -> tuple[object, ...]:
            return each.spec.architecture.name, each.settings.network, each.settings.recipe

        plain = (
            index
            for index, other in enumerate(self.rows)
            if not other.spec.context and backbone(other) == backbone(row)
        )
        return next(plain, None) if row.spec.context else None

    def _model(self, row: PlannedRow, cohort: Cohort) -> ModelConfig:
        settings, source = row.settings_for(cohort.card), None
        if encoding := settings.encoding:
            if encoding.encoder == IMPORTED and self.options.inference != "grid":
                raise UserError(
                    f"{cohort.card.name} has imported features, which cannot be made for windows "
                    "between its patches. Add --encoder NAME, or use --inference grid."
                )
            source = self.sources.features(encoding, settings.recipe.fast, cohort)
            if source.encoder and encoding.encoder_size:
                settings = settings.with_encoder(encoding.encoder, source.size)
        network, _, encoding, context = settings
        classes, weights = len(cohort.card.classes), self._pretrained_weights(row)
        spec = row.spec.using(settings.values())
        config = ModelConfig(spec, classes, network, encoding, context, source, weights)
        return config.with_finer_features()

    def _pretrained_weights(self, row: PlannedRow) -> WeightsFile | None:
        architecture = row.spec.architecture
        if not (architecture.pretrained and row.settings.network.pretrained):
            return None
        return self.sources.pretrained(architecture.name, architecture.pretrained.weights)

    def _chosen_rows(self) -> list[Row]:
        if self.options.rows and self.options.models:
            raise UserError("Choose rows with --models or with --rows, not with both.")
        if self.options.rows:
            return list(map(self._named_row, dict.fromkeys(map(str.lower, self.options.rows))))
        asked = list(dict.fromkeys(find_model(name).name for name in self.options.models))
        rows = [row for row in self.suite.rows if not asked or find_model(row.model).name in asked]
        if not asked:
            rows += self._plugins_ablations()
            asked = self._plugins_models() if self.suite.takes_plugins else []
        listed = {find_model(row.model).name for row in rows}
        return rows + [Row(model=name) for name in asked if name not in listed]

    def _plugins_models(self) -> list[str]:
        """Plugins' backbones, and their methods on each backbone that has a row with context."""
        listed = [find_model(row.model) for row in self.suite.rows]
        paired = {spec.architecture.name for spec in listed if spec.context}
        return [
            form.name
            for spec in models()
            if not spec.context
            for form in usual_forms(spec.architecture)
            if spec.architecture.plugin or (form.extensions and spec.name in paired)
        ]

    def _plugins_ablations(self) -> list[Row]:
        """The suite's last model, with each value that a plugin adds to one of its settings."""
        return [
            Row(model=self.suite.rows[-1].model, settings={each.setting: each.name})
            for each in extensions()
            if each.setting in self.suite.plugin_settings
        ]

    def _named_row(self, name: str) -> Row:
        if not (named := [row for row in self.suite.rows if row.id == name]):
            ids = ", ".join(dict.fromkeys(row.id for row in self.suite.rows))
            raise UserError(f"--rows: {self.suite.name} has no row {name!r}. Choose from: {ids}.")
        if len(named) > 1:
            raise UserError(
                f"--rows: {name!r} could be any of "
                f"{first_few(repr(r.label or r.model) for r in named)}."
                " Give each row a label that starts with a word of its own."
            )
        return named[0]

    def _plan_row(self, row: Row) -> PlannedRow:
        """A row's settings win over the user's, which win over the suite's and the recipe's."""
        spec, scale = find_model(row.model), self.options.scale
        own = row.settings | (row.demo if scale == "demo" else {})
        if not spec.architecture.deterministic:
            own |= {"deterministic": False}
        for changes in (self.suite.settings, own):
            check_settings(changes, f"The suite {self.suite.name}")
        grid_of(self.options.tune, self.options.settings | own)
        changes = {**self.suite.settings, **self.options.settings, **own}
        recipe = recipe_settings(row.recipe or self.options.recipe, scale)
        settings = Settings.of(spec, scale, recipe | changes)
        declared = recipe_settings(row.recipe, scale) | self.suite.settings | own
        suite_settings = Settings.of(spec, scale, declared)
        label = f"{spec.title} ({format_settings(row.changes)})" if row.changes else spec.title
        template = row.label or label
        return PlannedRow(row.id, template, spec, settings, suite_settings, "encoder" in changes)


def plans_for(suite: str, options: RunOptions, workspace: Workspace) -> list[Plan]:
    """One plan for each table of the suite, with no cohorts yet."""
    load_plugins(options.plugins)
    check_settings(options.settings, "--set")
    sources, prober = Sources(options.weights), Prober(workspace)
    plans = [Plan(table, options, sources, prober) for table in find_suite(suite).parts]
    known = {*ENCODERS, *(m.architecture.name for m in models() if m.architecture.pretrained)}
    encodings = (row.settings.encoding for plan in plans for row in plan.rows)
    known |= {each.encoder.lower() for each in encodings if each}
    known.add(str(options.settings.get("encoder", "uni")).lower())
    for name in options.weights:
        if encoder_name(name).lower() not in known:
            choices = ", ".join(sorted(known))
            raise UserError(
                f"--weights: nothing called {name!r} takes weights. Choose from: {choices}."
            )
    return plans


def make_plans(
    suite: str,
    options: RunOptions,
    workspace: Workspace,
    dry_run: bool = False,
) -> list[Plan]:
    """Cheap checks come first: names, then cards, then weights, and only then the slides."""
    plans, cards = plans_for(suite, options, workspace), find_cards(options.data, workspace)
    if notice := demo_notice(options.is_synthetic, options.scale):
        say(notice, "bold yellow")
    if not cards:
        wanted = list(dict.fromkeys(name for plan in plans for name in plan.suite.datasets))
        cards = demo_cards(wanted, workspace, plans[0].suite.demo_slides)
    check_declared(options.authors_labels, [n for c in cards for n in (c.name, c.stands_for)])
    for card in cards:
        for plan in _plans_with(card, plans):
            plan.register_weights(card)
    if not dry_run:
        plans[0].sources.require_all()
    if options.folds and options.validate_only:
        raise UserError(NO_VALIDATION)
    cohorts = load_valid_cohorts(cards, options.split, workspace, not dry_run, options.folds)
    if options.validate_only and any(cohort.folds for cohort in cohorts):
        raise UserError(NO_VALIDATION)
    for plan in plans:
        plan.add([each for each in cohorts if plan in _plans_with(each.card, plans)])
    return plans


def _plans_with(card: Card, plans: list[Plan]) -> list[Plan]:
    """The plans that list the cohort; if none does, those with the first table's cohorts."""
    listing = [plan for plan in plans if {card.name, card.stands_for} & set(plan.suite.datasets)]
    return listing or [plan for plan in plans if plan.suite.datasets == plans[0].suite.datasets]
