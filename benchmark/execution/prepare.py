"""Storing, once, the patches and features that the planned runs will read.

Patches need no torch, which takes seconds to import, so what does need it is imported late.
"""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from rich.filesize import decimal

from benchmark.console import say
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.splits import Subset
from benchmark.datasets.store import (
    ExtractionJob,
    Selection,
    SlidePatches,
    View,
    feature_file,
    fill_slide,
    imported_features,
)
from benchmark.errors import UserError
from benchmark.parallel import cores, for_each
from benchmark.scoring.results import HeldOut
from benchmark.workspace import Workspace

if TYPE_CHECKING:
    from benchmark.experiment.config import Run
    from benchmark.training.device import Device
    from benchmark.training.model_config import ModelConfig
    from benchmark.training.sources import FeatureSource

OPTIONAL_DISK_SHARE = 0.5
Selections = tuple[Selection, Selection]
"""The patches that training reads of the training and of the validation slides."""
PAPER_SELECTIONS: Selections = "pool", "annotated"
NARROWEST_FIRST = "annotated", "pool", "tissue"


@dataclass
class Preparation:
    """What is needed and not stored yet, with its size in bytes.

    Cohorts may share slides, as folds do. Each slide's files are then listed once.
    """

    workspace: Workspace
    required: list[tuple[ExtractionJob, int]] = field(default_factory=list)
    optional: list[tuple[ExtractionJob, int]] = field(default_factory=list)
    """Held-out patches, which can also be read from the slides."""
    features: list[tuple[FeatureSource, list[IndexedSlide]]] = field(default_factory=list)

    @classmethod
    def for_runs(cls, runs: Sequence[Run], subset: HeldOut, workspace: Workspace) -> Preparation:
        preparation = cls(workspace)
        groups = defaultdict(list)
        for config in (run.config for run in runs):
            selections = config.recipe.training_patches, config.recipe.checkpoint_scope
            groups[id(config.cohort), selections].append(config)
        for (_, selections), configs in groups.items():
            models = [each.model for each in configs]
            preparation.add_models(configs[0].cohort, subset, models, selections)
        return preparation

    def add_patches(
        self,
        cohort: Cohort,
        subset: HeldOut,
        views: Sequence[View | None],
        reach: int = 0,
        selections: Selections = PAPER_SELECTIONS,
    ) -> None:
        def job_for(slide: IndexedSlide, selection: Selection) -> ExtractionJob:
            if reach and len(SlidePatches(slide, selection, reach)) == slide.index.patches:
                return ExtractionJob(slide, "tissue", views)
            return ExtractionJob(slide, selection, views, reach)

        def unfilled(slides: Subset, selection: Selection) -> list[tuple[ExtractionJob, int]]:
            jobs = (job_for(slide, selection) for slide in cohort.subset(slides))
            return [part for job in jobs for part in job.unfilled()]

        required = unfilled("train", selections[0]) + unfilled("validation", selections[1])
        # A wider selection holds a narrower one, and as the later it takes its place.
        required = sorted(
            self.required + required, key=lambda part: NARROWEST_FIRST.index(part[0].selection)
        )
        whole = {_view_of(job) for job, _ in required if job.selection == "tissue"}
        self.required = list(
            {
                (_view_of(job), 0 if _view_of(job) in whole else job.reach): (job, size)
                for job, size in required
            }.values()
        )
        optional = self.optional + unfilled(subset, "tissue")
        self.optional = list({_view_of(job): (job, size) for job, size in optional}.values())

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
        listed = next((known for each, known in self.features if _alike(each, source)), None)
        if listed is not None:
            known = {slide.index.pixels_key for slide in listed}
            listed += [slide for slide in slides if slide.index.pixels_key not in known]
        elif slides:
            self.features.append((source, list(slides)))

    def add_models(
        self, cohort: Cohort, subset: HeldOut, models: Sequence[ModelConfig], selections: Selections
    ) -> None:
        from benchmark.training.model_config import views_of

        views = {view for model in models for view in views_of(model.spec, model.network).values()}
        self.add_patches(cohort, subset, [None, *sorted(views)], 0, selections)
        frozen = [model.frozen_encoder for model in models if model.frozen_encoder]
        for source in {
            (each.name, each.size, each.fast, each.width): each for each in frozen
        }.values():
            self.add_features(cohort, subset, source)
        for size, reach in {
            (m.encoder.size, m.reach) for m in models if m.encoder and m.fine_tunes
        }:
            self.add_patches(cohort, subset, [View(size)], reach, selections)
        for view, reach in {
            (view, model.reach)
            for model in models
            for name, view in views_of(model.spec, model.network).items()
            if model.spec.has_memory and name != "window"
        }:
            self.add_patches(cohort, subset, [view], reach, selections)

    def shards(self, count: int) -> list[Preparation]:
        """At most `count` parts that can be run side by side."""
        places = {slide: number % count for number, slide in enumerate(self._jobs_by_slide())}
        shards = [
            Preparation(
                self.workspace,
                [part for part in self.required if places[part[0].slide.index.key] == number],
                [part for part in self.optional if places[part[0].slide.index.key] == number],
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
        """On top of the required ones."""
        more = sum(size for _, size in self.patches) - sum(size for _, size in self.required)
        return max(more, 0)  # One file of all a slide's patches may replace two of some.

    @property
    def patches(self) -> list[tuple[ExtractionJob, int]]:
        """What will be written. All of a slide's patches make a file of some of them needless."""
        whole = {_view_of(job) for job, _ in self.optional}
        return [part for part in self.required if _view_of(part[0]) not in whole] + self.optional

    def fit_on_disk(self, runs_bytes: int = 0, quietly: bool = False) -> None:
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
            if not quietly:
                say("The disk is short, so each run will read held-out patches from the slides.")
            self.optional = []

    def run(self, devices: Sequence[Device]) -> None:
        unstored = self._jobs_by_slide()
        if self.features:
            self._encode(devices, unstored)
        for_each("Storing patches", fill_slide, list(unstored.values()))

    def _jobs_by_slide(self) -> dict[str, list[ExtractionJob]]:
        jobs = defaultdict(list)
        for job, _ in self.patches:
            jobs[job.slide.index.key].append(job)
        return jobs

    def _encode(self, devices: Sequence[Device], unstored: dict[str, list[ExtractionJob]]) -> None:
        """Slides whose patches it stores on the way are taken out of `unstored`."""
        from benchmark.training.features import encode_slides
        from benchmark.training.jobs import Job, run_jobs
        from benchmark.training.single_pass import store_and_encode

        jobs, readers = [], sum(max(device.loaders, 1) for device in devices)
        for source, slides in self.features:
            if source.encoder is None:
                checked = [each for each in slides if not each.draft_for]
                for_each("Importing features", partial(_import, source), checked)
                continue
            # A single pass has one reader for a slide. It must not leave most cores idle.
            joined = unstored.keys() & {each.index.key for each in slides}
            if 2 * min(readers, len(joined)) < cores():
                joined = set()
            passes = [unstored.pop(name) for name in sorted(joined)]
            # A draft is encoded only in the pass that tests its tiles.
            others = [s for s in slides if s.index.key not in joined and not s.draft_for]
            for shard in range(count := len(devices)):
                label = f"{source.name} on {slides[0].card.name}, part {shard + 1}"
                if mine := passes[shard::count]:
                    jobs.append(
                        Job(f"{label}, with patches", partial(store_and_encode, mine, source))
                    )
                if rest := others[shard::count]:
                    jobs.append(Job(label, partial(encode_slides, rest, source)))
        for index, failure in run_jobs("Encoding patches", jobs, devices):
            if failure:
                raise UserError(f"Encoding failed ({jobs[index].label}): {failure.message}")


def _view_of(job: ExtractionJob) -> tuple[object, ...]:
    return job.slide.index.key, *job.views


def _alike(one: FeatureSource, other: FeatureSource) -> bool:
    """Whether their keys are equal. Those need the weights, which a dry run does not fetch."""
    return replace(one, encoder=None) == replace(other, encoder=None)


def _import(source: FeatureSource, slide: IndexedSlide) -> None:
    feature_file(slide, source.key, source.width).write(imported_features(slide))
