"""Storing a cohort's patches and features ahead of its runs."""

from collections.abc import Sequence

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.loading import find_cards, load_valid_cohorts
from benchmark.execution.prepare import Preparation
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import plans_for
from benchmark.training.device import Device
from benchmark.training.model_config import views_of
from benchmark.training.settings import EncoderOptions
from benchmark.training.sources import IMPORTED
from benchmark.workspace import Workspace


def prepare(
    options: RunOptions,
    data: Sequence[str],
    splits: Sequence[str],
    workspace: Workspace,
    devices: Sequence[Device],
) -> list[Cohort]:
    """Store what Table 1's models read, with features only if `options` names an encoder."""
    [plan] = plans_for("table1", options, workspace)
    network, recipe, *_ = plan.rows[0].settings
    encoding = EncoderOptions.at(options.scale, options.settings)
    if "encoder" in options.settings and encoding.encoder != IMPORTED:
        plan.sources.encoder(encoding)
        plan.sources.require_all()
    cohorts = load_valid_cohorts(find_cards(data), splits, workspace)
    views = {view for row in plan.rows for view in views_of(row.spec, network).values()}
    preparation = Preparation(workspace)
    for cohort in cohorts:
        preparation.add_patches(cohort, "test", [None, *sorted(views)])
        if "encoder" in options.settings:
            source = plan.sources.features(encoding, recipe.fast, cohort)
            preparation.add_features(cohort, "test", plan.prober.with_revision(source))
    preparation.fit_on_disk()
    preparation.run(devices)
    return cohorts
