"""The disk and the hours that runs will take, from a short rehearsal of each model."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches, View
from benchmark.errors import UserError
from benchmark.execution.jobs import Job, run_jobs
from benchmark.execution.prepare import Preparation
from benchmark.execution.run import Run
from benchmark.inference.model import Predictor, ProgressCallback
from benchmark.parallel import cores
from benchmark.scoring.results import HeldOut
from benchmark.storage import key
from benchmark.training.batches import SCORING_BATCH
from benchmark.training.device import Device, choose_devices
from benchmark.training.features import BATCH as ENCODING_BATCH
from benchmark.training.features import SlideEncoder
from benchmark.training.loop import validation_steps
from benchmark.training.model_config import ModelConfig
from benchmark.training.sources import FeatureSource
from benchmark.training.step import Step

TIMED_SECONDS = 1.0
SMALL_BATCH = 2
"""A CPU's time for a large model follows the batch, so a small one tells it sooner."""
CHECKPOINT_COPIES = 8
"""The weights, the best weights and two moments; twice over while a checkpoint is replaced."""
SAMPLED_PATCHES = 32
LOADING_SECONDS, COUNTING_SECONDS = 1e-4, 3e-4
"""For one stored patch. Beside a model's own time they matter only at demo scale."""


class Pace(NamedTuple):
    start: float
    step: float
    patch: float


class RunsBytes(NamedTuple):
    weights: int
    checkpoints: int
    """At most, and only while they train."""


def check_pretrained_weights(runs: Sequence[Run]) -> None:
    """Make a wrong file of weights an error now, and not when its model's turn comes."""
    started = [run for run in runs if run.blueprint.start]
    cpus = choose_devices("cpu", small_models=True)[:4]
    for run, failure in zip(
        started, _for_each_model("Loading weights", _load, started, cpus), strict=True
    ):
        if failure and run.blueprint.start:
            name = run.blueprint.start.name
            raise UserError(f"The pretrained start of {name} cannot be loaded. {failure.message}")


def runs_bytes(runs: Sequence[Run], at_a_time: int) -> RunsBytes:
    new = sorted(
        run.blueprint.identity.bytes
        for run in runs
        if run.blueprint.identity and not run.is_trained
    )
    encoders = {
        run.workspace.encoder(file.record.sha256): file.path.stat().st_size
        for run in runs
        if (source := run.blueprint.frozen_encoder) and (file := source.weights) and file.is_cached
    }
    unkept = sum(size for copy, size in encoders.items() if not copy.exists())
    return RunsBytes(sum(new) + unkept, CHECKPOINT_COPIES * sum(new[-at_a_time:]))


def hours(
    preparation: Preparation, runs: Sequence[Run], subset: HeldOut, devices: Sequence[Device]
) -> float:
    """Until all is done. A run that was interrupted is counted whole."""
    paces = _for_each_model("Timing models", _time_model, runs, devices)
    ends = [0.0] * len(devices)
    for run, pace in zip(runs, paces, strict=True):
        if isinstance(pace, Pace):
            ends[ends.index(min(ends))] += _run_seconds(run, subset, pace)
    return (_preparing_seconds(preparation, devices) + max(ends)) / 3600


def _for_each_model(
    title: str,
    work: Callable[[ModelConfig, int, Device, ProgressCallback], object],
    runs: Sequence[Run],
    devices: Sequence[Device],
) -> list[Any]:
    """A value or a `Failure` for each run. Runs of one model and recipe share theirs."""
    kinds = [key(run.blueprint.model_name, run.blueprint.recipe) for run in runs]
    examples = dict(zip(kinds, runs, strict=True))
    jobs = [
        Job(run.blueprint.model_name, partial(work, run.blueprint, run.cohort.card.patch_size))
        for run in examples.values()
    ]
    values = {list(examples)[index]: value for index, value in run_jobs(title, jobs, devices)}
    return [values[kind] for kind in kinds]


def _load(blueprint: ModelConfig, _side: int, _device: Device, _report: ProgressCallback) -> None:
    blueprint.build()


def _time_model(
    blueprint: ModelConfig, side: int, device: Device, _report: ProgressCallback
) -> Pace:
    started, settings = time.monotonic(), blueprint.settings
    device = device.set_up(settings)
    model = device.place(blueprint.build(pretrained=False))
    is_slow = device.name == "cpu" and settings.thinning == 1
    training, scoring = (
        blueprint.example_batch(SMALL_BATCH if is_slow else size)
        for size in (settings.batch_size, SCORING_BATCH)
    )
    step, predictor = Step(model, settings, device), Predictor(model, device)
    step.accelerate(training, training)
    start = time.monotonic() - started
    stepping = _seconds(lambda: step(training, 0.0, 0).item()) / len(training["mask"])
    predicting = _seconds(lambda: predictor.start(scoring, side).classes.cpu())
    loading = 0 if device.loaders else LOADING_SECONDS
    patch = predicting / len(scoring["mask"]) + loading + COUNTING_SECONDS
    return Pace(start, (stepping + loading) * settings.batch_size, patch)


def _seconds(work: Callable[[], object]) -> float:
    """The median time of a call. The first, which warms up, is left out."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < TIMED_SECONDS:
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return float(np.median(times[1:]))


def _run_seconds(run: Run, subset: HeldOut, pace: Pace) -> float:
    settings = run.blueprint.settings
    batches = sum(-(-slide.index.patches // SCORING_BATCH) for slide in run.cohort.subset(subset))
    seconds = pace.start + pace.patch * batches * SCORING_BATCH
    if not run.is_trained:
        validation = run.cohort.subset("validation")
        annotated = sum(len(SlidePatches(each, "annotated")) for each in validation)
        padded = -(-annotated // SCORING_BATCH) * SCORING_BATCH
        seconds += pace.step * settings.steps
        seconds += pace.patch * padded * len(validation_steps(settings))
    return seconds


def _preparing_seconds(preparation: Preparation, devices: Sequence[Device]) -> float:
    seconds, by_byte = 0.0, dict[object, float]()
    for order, size in preparation.required + preparation.optional:
        if (kind := (order.slide.card.name, *order.views)) not in by_byte:
            patches = SlidePatches(order.slide, "tissue")
            row_bytes = sum(patches.rows(view).row_bytes for view in order.views)
            by_byte[kind] = sum(_reading(order.slide, view) for view in order.views) / row_bytes
        seconds += size * by_byte[kind] / cores()
    for source, slides in preparation.features:
        if source.encoder:
            [(_, encoding)] = run_jobs(
                "Timing", [Job(source.name, partial(_time_encoder, source))], devices
            )
            reading = _reading(max(slides, key=lambda each: each.index.patches), View(source.size))
            loaders, encoding = devices[0].loaders, encoding if isinstance(encoding, float) else 0.0
            each = max(encoding, reading / loaders) if loaders else encoding + reading
            seconds += each * sum(slide.index.patches for slide in slides) / len(devices)
    return seconds


def _reading(slide: IndexedSlide, view: View | None) -> float:
    with closing(SlidePatches(slide, "tissue")) as patches:
        first, times = max(len(patches) // 2 - SAMPLED_PATCHES, 0), []
        for row in range(len(patches))[first : first + 2 * SAMPLED_PATCHES]:
            started = time.monotonic()
            patches.extract(row, view)
            times.append(time.monotonic() - started)
    return float(np.mean(times[len(times) // 2 :] or 0))


def _time_encoder(source: FeatureSource, device: Device, _report: ProgressCallback) -> float:
    encoder = SlideEncoder(source, device, pretrained=False)
    count = SMALL_BATCH if device.name == "cpu" and source.size > 128 else ENCODING_BATCH
    images = torch.zeros(count, source.size, source.size, 3, dtype=torch.uint8)
    return _seconds(lambda: encoder.features(images).cpu()) / count
