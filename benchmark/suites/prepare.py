"""Storing, once, the patches and features that the planned runs will read."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from benchmark.console import say
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.imported import read_features
from benchmark.datasets.splits import Part
from benchmark.datasets.store import Order, Selection, View, feature_rows
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.parallel import for_each
from benchmark.scoring.results import HeldOut
from benchmark.suites.jobs import Job, run_jobs
from benchmark.training.device import Device
from benchmark.training.features import encode_slides
from benchmark.training.run import Run, graph_options
from benchmark.training.sources import FeatureSource
from benchmark.workspace import Workspace

OPTIONAL_DISK_SHARE = 0.5


@dataclass
class Preparation:
    """What is needed and not stored yet, with its size in bytes."""

    workspace: Workspace
    required: list[tuple[Order, int]] = field(default_factory=list)
    optional: list[tuple[Order, int]] = field(default_factory=list)
    """Held-out patches, which can also be read from the slides."""
    features: list[tuple[FeatureSource, list[SurveyedSlide]]] = field(default_factory=list)

    def add_patches(
        self, cohort: Cohort, part: HeldOut, views: Sequence[View | None], reach: int = 0
    ) -> None:
        def unfilled(slides: Part, selection: Selection) -> list[tuple[Order, int]]:
            orders = (Order(slide, selection, views, reach) for slide in cohort.part(slides))
            return [(order, size) for order in orders if (size := order.bytes_to_write())]

        self.required += unfilled("train", "pool") + unfilled("validation", "annotated")
        self.optional += unfilled(part, "tissue")

    def add_features(self, cohort: Cohort, part: HeldOut, source: FeatureSource) -> None:
        slides = (
            cohort.slides if part == "test" else cohort.part("train") + cohort.part("validation")
        )
        if not source.weights or source.weights.is_at_hand:
            slides = [
                each
                for each in slides
                if not feature_rows(each, source.key, source.width).is_complete()
            ]
        self.features += [(source, slides)] if slides else []

    def add_runs(self, cohort: Cohort, part: HeldOut, runs: Sequence[Run]) -> None:
        self.add_patches(
            cohort, part, [None, *sorted({view for run in runs for view in run.views.values()})]
        )
        in_context = [
            (run.encoder, run.settings) for run in runs if run.encoder and run.model.variant
        ]
        frozen = {
            (source.name, source.size): source
            for source, each in in_context
            if not each.fine_tune_encoder
        }
        for source in frozen.values():
            self.add_features(cohort, part, source)
        for size, reach in {
            (source.size, graph_options(each).reach)
            for source, each in in_context
            if each.fine_tune_encoder
        }:
            self.add_patches(cohort, part, [View(size)], reach)

    @property
    def required_bytes(self) -> int:
        features = sum(
            4 * source.width * s.survey.patches for source, slides in self.features for s in slides
        )
        return features + sum(size for _, size in self.required)

    @property
    def optional_bytes(self) -> int:
        return sum(size for _, size in self.optional)

    def carry_out(self, devices: Sequence[Device]) -> None:
        self.workspace.cache.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(self.workspace.cache).free
        if self.required_bytes > free:
            raise UserError(
                f"Patches and features need {self.required_bytes / 1e9:.1f} GB, and "
                f"{self.workspace.cache} has "
                f"{free / 1e9:.1f} GB free. Make room, or put them elsewhere with --cache DIR."
            )
        orders = self.required + self.optional
        if self.optional_bytes > OPTIONAL_DISK_SHARE * (free - self.required_bytes):
            say("The disk is short, so held-out patches will be read from the slides for each run.")
            orders = self.required
        self._encode(devices)
        for_each("Storing patches", Order.fill, [order for order, _ in orders])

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


def _import(source: FeatureSource, slide: SurveyedSlide) -> None:
    assert slide.entry.features
    feature_rows(slide, source.key, source.width).write(read_features(slide.entry.features))
