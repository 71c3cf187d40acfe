"""Storing, once, the patches and features that the planned runs will read."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from rich.filesize import decimal

from benchmark.console import say
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.splits import Subset
from benchmark.datasets.store import ExtractionJob, Selection, View, feature_file, imported_features
from benchmark.errors import UserError
from benchmark.experiment.config import Run
from benchmark.parallel import for_each
from benchmark.scoring.results import HeldOut
from benchmark.training.device import Device
from benchmark.training.features import encode_slides
from benchmark.training.jobs import Job, run_jobs
from benchmark.training.model_config import ModelConfig, views_of
from benchmark.training.sources import FeatureSource
from benchmark.workspace import Workspace

OPTIONAL_DISK_SHARE = 0.5


@dataclass
class Preparation:
    """What is needed and not stored yet, with its size in bytes."""

    workspace: Workspace
    required: list[tuple[ExtractionJob, int]] = field(default_factory=list)
    optional: list[tuple[ExtractionJob, int]] = field(default_factory=list)
    """Held-out patches, which can also be read from the slides."""
    features: list[tuple[FeatureSource, list[IndexedSlide]]] = field(default_factory=list)

    @classmethod
    def for_runs(cls, runs: Sequence[Run], subset: HeldOut, workspace: Workspace) -> "Preparation":
        preparation = cls(workspace)
        for cohort in {id(run.config.cohort): run.config.cohort for run in runs}.values():
            models = [run.config.model for run in runs if run.config.cohort is cohort]
            preparation.add_models(cohort, subset, models)
        return preparation

    def add_patches(
        self, cohort: Cohort, subset: HeldOut, views: Sequence[View | None], reach: int = 0
    ) -> None:
        def unfilled(slides: Subset, selection: Selection) -> list[tuple[ExtractionJob, int]]:
            jobs = (
                ExtractionJob(slide, selection, views, reach) for slide in cohort.subset(slides)
            )
            return [(job, size) for job in jobs if (size := job.bytes_to_write())]

        self.required += unfilled("train", "pool") + unfilled("validation", "annotated")
        self.optional += unfilled(subset, "tissue")

    def add_features(self, cohort: Cohort, subset: HeldOut, source: FeatureSource) -> None:
        slides = (
            cohort.slides
            if subset == "test"
            else cohort.subset("train") + cohort.subset("validation")
        )
        if not source.weights or source.weights.is_cached:
            slides = [
                each
                for each in slides
                if not feature_file(each, source.key, source.width).is_complete()
            ]
        self.features += [(source, slides)] if slides else []

    def add_models(self, cohort: Cohort, subset: HeldOut, models: Sequence[ModelConfig]) -> None:
        views = {view for model in models for view in views_of(model.spec, model.network).values()}
        self.add_patches(cohort, subset, [None, *sorted(views)])
        frozen = [model.frozen_encoder for model in models if model.frozen_encoder]
        for source in {(each.name, each.size, each.fast): each for each in frozen}.values():
            self.add_features(cohort, subset, source)
        for size, reach in {
            (m.encoder.size, m.reach) for m in models if m.encoder and m.fine_tunes
        }:
            self.add_patches(cohort, subset, [View(size)], reach)

    def shards(self, count: int) -> list["Preparation"]:
        """At most `count` parts that can be run side by side."""
        shards = [
            Preparation(
                self.workspace,
                self.required[number::count],
                self.optional[number::count],
                [
                    (source, mine)
                    for source, slides in self.features
                    if (mine := slides[number::count])
                ],
            )
            for number in range(count)
        ]
        return [each for each in shards if each.required or each.optional or each.features]

    @property
    def required_bytes(self) -> int:
        features = sum(
            4 * source.width * s.index.patches for source, slides in self.features for s in slides
        )
        return features + sum(size for _, size in self.required)

    @property
    def optional_bytes(self) -> int:
        return sum(size for _, size in self.optional)

    def fit_on_disk(self, runs_bytes: int = 0) -> None:
        """Refuse work that would fill a disk, and give up the optional patches if it is short."""
        root, cache = self.workspace.root, self.workspace.cache
        for folder in (root, cache):
            folder.mkdir(parents=True, exist_ok=True)
        shared = root.stat().st_dev == cache.stat().st_dev
        for folder, needed in (
            (root, runs_bytes),
            (cache, self.required_bytes + shared * runs_bytes),
        ):
            if (spare := shutil.disk_usage(folder).free - needed) < 0:
                raise UserError(
                    f"The work needs {decimal(needed)} in {folder}, which has "
                    f"{decimal(spare + needed)} free. "
                    "Make room, or choose other places with --workdir DIR and --cache DIR."
                )
        if self.optional_bytes > OPTIONAL_DISK_SHARE * spare:
            say("The disk is short, so held-out patches will be read from the slides for each run.")
            self.optional = []

    def run(self, devices: Sequence[Device]) -> None:
        self._encode(devices)
        for_each(
            "Storing patches",
            ExtractionJob.fill,
            [job for job, _ in self.required + self.optional],
        )

    def _encode(self, devices: Sequence[Device]) -> None:
        jobs = []
        for source, slides in self.features:
            if source.encoder is None:
                for_each("Importing features", partial(_import, source), slides)
                continue
            shards = min(len(devices), len(slides))
            for shard in range(shards):
                label = f"{source.name} on {slides[0].card.name}, part {shard + 1}"
                jobs.append(Job(label, partial(encode_slides, slides[shard::shards], source)))
        for index, failure in run_jobs("Encoding patches", jobs, devices):
            if failure:
                raise UserError(f"Encoding failed ({jobs[index].label}): {failure.message}")


def _import(source: FeatureSource, slide: IndexedSlide) -> None:
    feature_file(slide, source.key, source.width).write(imported_features(slide))
