"""Storing, once, the patches and features that the planned runs will read."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from benchmark.console import say
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.imported import read_features
from benchmark.datasets.store import Order, View, feature_rows
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.parallel import for_each
from benchmark.scoring.results import HeldOut
from benchmark.suites.jobs import Job, run_jobs
from benchmark.training.device import Device
from benchmark.training.features import encode_slides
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

    def add(
        self, cohort: Cohort, views: Iterable[View], sources: Iterable[FeatureSource], part: HeldOut
    ) -> None:
        wanted = sorted(set(views))
        training, validation = cohort.part("train"), cohort.part("validation")
        orders = [Order(slide, "pool", wanted) for slide in training]
        orders += [Order(slide, "annotated", wanted) for slide in validation]
        self.required += _unfilled(orders)
        self.optional += _unfilled(Order(slide, "tissue", wanted) for slide in cohort.part(part))
        slides = cohort.slides if part == "test" else training + validation
        for source in {(each.name, each.size): each for each in sources}.values():
            unknown = source.weights and not source.weights.is_at_hand
            todo = [
                s
                for s in slides
                if unknown or not feature_rows(s, source.key, source.width).is_complete()
            ]
            self.features += [(source, todo)] if todo else []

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
                f"Patches and features need {self.required_bytes / 1e9:.1f} GB, and {self.workspace.cache} has "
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


def _unfilled(orders: Iterable[Order]) -> list[tuple[Order, int]]:
    return [(order, size) for order in orders if (size := order.bytes_to_write())]


def _import(source: FeatureSource, slide: SurveyedSlide) -> None:
    assert slide.entry.features
    feature_rows(slide, source.key, source.width).write(read_features(slide.entry.features))
