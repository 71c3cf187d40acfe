"""Storing a cohort's patches and features ahead of its runs."""

from importlib import metadata

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.loading import draft_cohorts, find_cards, load_valid_cohorts
from benchmark.datasets.store import View
from benchmark.execution.prepare import PAPER_SELECTIONS, Preparation
from benchmark.experiment.options import RunOptions
from benchmark.workspace import Workspace

# Asking the models for these would import torch, which takes as long as storing a slide.
TABLE1_VIEWS = {"paper": [View(256), View(256, 4)], "demo": [View(32), View(32, 4)]}
PLUGIN_ENTRY_POINTS = "gncaf_bench.models"


def prepare(
    options: RunOptions,
    workspace: Workspace,
    device: str | None = None,
    gpus: str | None = None,
) -> list[Cohort]:
    """Store what Table 1's models read, with features only if `options` names an encoder.

    Returns one cohort for each card, however many folds it has.
    """
    views, devices, encoding = TABLE1_VIEWS[options.scale], [], None
    selections, splits = PAPER_SELECTIONS, options.split
    plain = RunOptions(scale=options.scale, data=options.data, split=splits, folds=options.folds)
    if options != plain or device or gpus or metadata.entry_points(group=PLUGIN_ENTRY_POINTS):
        from benchmark.experiment.plan import plans_for
        from benchmark.training.device import choose_devices
        from benchmark.training.model_config import views_of
        from benchmark.training.settings import EncoderOptions
        from benchmark.training.sources import IMPORTED

        devices = choose_devices(device, options.scale == "demo", gpus=gpus)
        [plan] = plans_for("table1", options, workspace)
        network, recipe, *_ = plan.rows[0].settings
        selections = recipe.training_patches, recipe.checkpoint_scope
        views = sorted({view for row in plan.rows for view in views_of(row.spec, network).values()})
        if "encoder" in options.settings:
            encoding = EncoderOptions.at(options.scale, options.settings)
            if encoding.encoder != IMPORTED:
                plan.sources.encoder(encoding)
                plan.sources.require_all()

    def needed_by(cohorts: list[Cohort]) -> Preparation:
        preparation = Preparation(workspace)
        for cohort in cohorts:
            preparation.add_patches(cohort, "test", [None, *views], 0, selections)
            if encoding:
                source = plan.sources.features(encoding, recipe.fast, cohort)
                preparation.add_features(cohort, "test", plan.prober.with_revision(source))
        return preparation

    # Storing the patches tests their tiles. The check then has only damaged slides left to do.
    cards = find_cards(options.data, workspace)
    draft = needed_by(draft_cohorts(cards, splits, workspace, options.folds))
    draft.fit_on_disk(quietly=True)
    draft.run(devices)
    cohorts = load_valid_cohorts(cards, splits, workspace, folds=options.folds)
    preparation = needed_by(cohorts)
    preparation.fit_on_disk()
    preparation.run(devices)
    return list({cohort.card.name: cohort for cohort in cohorts}.values())
