"""The disk and the hours that runs will take, from a few timed steps of each model."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import Selection, SlidePatches, View
from benchmark.errors import UserError
from benchmark.execution.prepare import Preparation
from benchmark.experiment.config import Run, RunConfig
from benchmark.experiment.search import candidates_of
from benchmark.inference.model import ModelPredictor
from benchmark.parallel import cores
from benchmark.scoring.names import WINDOWS_A_PATCH
from benchmark.scoring.results import HeldOut
from benchmark.storage import key
from benchmark.training.batches import SCORING_BATCH, Inputs
from benchmark.training.device import Device, helper_cpus
from benchmark.training.features import BATCH as ENCODING_BATCH
from benchmark.training.features import SlideEncoder
from benchmark.training.jobs import Job, run_jobs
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


class Timing(NamedTuple):
    start: float
    step: float
    patch: float
    embedding: float = 0.0
    """Of one patch, for a memory."""


class RunsBytes(NamedTuple):
    weights: int
    checkpoints: int
    """At most, and only while they train."""


def check_pretrained_weights(runs: Sequence[Run]) -> None:
    """Make a wrong file of weights an error now, and not when its model's turn comes."""
    runs = [run for run in runs if run.config.model.pretrained_weights]
    failures = _for_each_model("Loading weights", _load, runs, helper_cpus())
    for run, failure in zip(runs, failures, strict=True):
        if failure:
            name = run.config.model.spec.architecture.name
            raise UserError(f"The pretrained weights of {name} cannot be loaded. {failure.message}")


def runs_bytes(runs: Sequence[Run], at_a_time: int) -> RunsBytes:
    new = sorted(run.config.model.identity.bytes for run in runs if _trains(run))
    encoders = {
        run.workspace.encoder(file.record.sha256): file.path.stat().st_size
        for run in runs
        if (source := run.config.model.frozen_encoder)
        and (file := source.weights)
        and file.is_cached
    }
    unkept = sum(size for copy, size in encoders.items() if not copy.exists())
    return RunsBytes(sum(new) + unkept, CHECKPOINT_COPIES * sum(new[-at_a_time:]))


def hours(
    preparation: Preparation, runs: Sequence[Run], subset: HeldOut, devices: Sequence[Device]
) -> float:
    """Until all is done. A run that was interrupted is counted whole."""
    timings = _for_each_model("Timing models", _time_model, runs, devices)
    ends = [0.0] * len(devices)
    for run, timing in zip(runs, timings, strict=True):
        if isinstance(timing, Timing):
            ends[ends.index(min(ends))] += _run_seconds(run, subset, timing)
    return (_preparing_seconds(preparation, devices) + max(ends)) / 3600


def _trains(run: Run) -> bool:
    """A tuned run does not, since it takes the weights of a candidate."""
    return not (run.is_trained or candidates_of(run))


def _for_each_model(
    title: str,
    work: Callable[[RunConfig, Device, ProgressCallback], object],
    runs: Sequence[Run],
    devices: Sequence[Device],
) -> list[Any]:
    """A value or a `Failure` for each run. Runs of one model and recipe share theirs."""
    kinds = [key(run.config.model.spec.name, run.config.settings.values()) for run in runs]
    examples = {kind: run.config for kind, run in zip(kinds, runs, strict=True)}
    jobs = [Job(each.model.spec.name, partial(work, each)) for each in examples.values()]
    values = {list(examples)[index]: value for index, value in run_jobs(title, jobs, devices)}
    return [values[kind] for kind in kinds]


def _load(config: RunConfig, _device: Device, _progress: ProgressCallback) -> None:
    config.model.build()


def _time_model(config: RunConfig, device: Device, _progress: ProgressCallback) -> Timing:
    started, recipe, side = time.monotonic(), config.recipe, config.cohort.card.patch_size
    device = device.set_up(recipe, config.model.network.thinning)
    model = device.place(config.model.build(pretrained=False))
    is_slow = device.name == "cpu" and config.model.network.thinning == 1
    training, scoring = (
        config.model.example_batch(SMALL_BATCH if is_slow else size)
        for size in (recipe.batch_size, SCORING_BATCH)
    )
    step, predictor = Step(model, recipe, device), ModelPredictor(model, Inputs({}), device)
    step.accelerate(training, training)
    start = time.monotonic() - started
    stepping = _seconds(lambda: step(training, 0.0, 0).item()) / len(training["mask"])
    predicting = _seconds(lambda: predictor.start(scoring, side).classes.cpu())
    loading = 0 if device.loaders else LOADING_SECONDS
    patch = predicting / len(scoring["mask"]) + loading + COUNTING_SECONDS

    @torch.no_grad()
    def embed() -> None:
        with device.autocast():
            model.embed(device.send({view: scoring[view] for view in model.views})).cpu()

    embedding = _seconds(embed) / len(scoring["mask"]) if model.has_memory else 0.0
    return Timing(start, (stepping + loading) * recipe.batch_size, patch, embedding)


def _seconds(work: Callable[[], object]) -> float:
    """The median time of a call. The first, which warms up, is left out."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < TIMED_SECONDS:
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return float(np.median(times[1:]))


def _run_seconds(run: Run, subset: HeldOut, timing: Timing) -> float:
    recipe, cohort = run.config.recipe, run.config.cohort
    batches = sum(-(-slide.index.patches // SCORING_BATCH) for slide in cohort.subset(subset))
    batches *= WINDOWS_A_PATCH[run.config.inference]
    seconds = timing.start + (timing.patch + timing.embedding) * batches * SCORING_BATCH
    if _trains(run):
        validation = cohort.subset("validation")
        patches = sum(len(SlidePatches(each, recipe.checkpoint_scope)) for each in validation)
        padded = -(-patches // SCORING_BATCH) * SCORING_BATCH
        seconds += timing.step * recipe.steps
        seconds += timing.patch * padded * len(recipe.validation_steps())
        if timing.embedding:
            reach = run.config.model.reach
            embedded = _embedded(cohort.subset("train"), recipe.training_patches, reach)
            embedded += _embedded(validation, recipe.checkpoint_scope, reach)
            seconds += timing.embedding * embedded * len(recipe.validation_steps())
    return seconds


def _embedded(slides: Sequence[IndexedSlide], selection: Selection, reach: int) -> int:
    """The patches of one pass that fills a memory, with those that pad its batches."""
    counts = (len(SlidePatches(slide, selection, reach)) for slide in slides)
    return SCORING_BATCH * sum(-(-count // SCORING_BATCH) for count in counts)


def _preparing_seconds(preparation: Preparation, devices: Sequence[Device]) -> float:
    seconds, by_byte = 0.0, dict[object, float]()
    for job, size in preparation.patches:
        if (kind := (job.slide.card.name, *job.views)) not in by_byte:
            patches = SlidePatches(job.slide, "tissue")
            row_bytes = sum(patches.rows(view).row_bytes for view in job.views)
            by_byte[kind] = sum(_reading(job.slide, view) for view in job.views) / row_bytes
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


def _time_encoder(source: FeatureSource, device: Device, _progress: ProgressCallback) -> float:
    encoder = SlideEncoder(source, device, pretrained=False)
    count = SMALL_BATCH if device.name == "cpu" and source.size > 128 else ENCODING_BATCH
    images = torch.zeros(count, source.size, source.size, 3, dtype=torch.uint8)
    return _seconds(lambda: encoder.features(images).cpu()) / count
