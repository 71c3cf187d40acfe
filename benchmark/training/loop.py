"""The training loop. It knows no model, method or loss by name."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from baselines.segmenter import Segmenter
from benchmark.console import ProgressCallback
from benchmark.errors import UserError
from benchmark.scoring.results import CHECKPOINT_FILE, ValidationPoint
from benchmark.scoring.training_log import LogLine
from benchmark.training.batches import TrainingBatches, load
from benchmark.training.checkpoints import (
    History,
    Losses,
    State,
    restore_checkpoint,
    save_checkpoint,
    snapshot,
)
from benchmark.training.device import Device
from benchmark.training.hard_negatives import hard_negatives
from benchmark.training.memory import clear_memory, fill_memory
from benchmark.training.monitor import Monitor
from benchmark.training.recipe import HARD_NEGATIVES
from benchmark.training.seeds import STEP, stream
from benchmark.training.step import Step

STANDARDISING_BATCHES = 32
LOG_LINES, MAX_UNLOGGED = 25, 100
"""A run logs at least this many lines, and at least one in so many steps."""


def train(
    model: Segmenter,
    batches: TrainingBatches,
    validate: Callable[[], float],
    device: Device,
    folder: Path,
    progress: ProgressCallback,
    standardise_features: bool = False,
) -> History:
    """Train, or resume from the folder's checkpoint, and leave `model` with its best weights."""
    recipe, checkpoint = batches.recipe, folder / CHECKPOINT_FILE
    take_step, history = Step(model, recipe, device), History()
    best: State = {}
    if checkpoint.exists():
        best, history = restore_checkpoint(checkpoint, model, take_step.optimiser)
    elif standardise_features and model.features:
        model.features.standardise(device.send(batches[n]) for n in range(STANDARDISING_BATCHES))
    # A memory is filled only from weights that a checkpoint holds, so a resumed run has the same.
    started, filled_at = time.monotonic(), history.step
    fill_memory(model, batches.patches, device)
    history.seconds += time.monotonic() - started
    take_step.accelerate(batches[0], batches[1])
    history.execution_mode = ", ".join(take_step.execution_mode)

    # The step that a checkpoint was saved at is validated, and so logged, again.
    logged = history.step - 1 if history.unvalidated else history.step
    with closing(Monitor(folder, logged, recipe.steps, progress)) as monitor:
        for stop in recipe.validation_steps():
            started = time.monotonic()
            if steps := range(history.step, stop):
                if steps.start > filled_at:
                    fill_memory(model, batches.patches, device)
                if recipe.sampling == HARD_NEGATIVES and steps.start:
                    batches.hard = hard_negatives(model, batches, steps, device)
                model.train()
                history.unvalidated = _take_steps(take_step, batches, steps, device, monitor)
                history.seconds += time.monotonic() - started
                started = time.monotonic()
                # Saved first, so that a validation that runs out of memory loses no steps.
                save_checkpoint(checkpoint, model, take_step.optimiser, best, history)
            if history.step == stop and (losses := history.unvalidated):
                history.curve.append(ValidationPoint(step=stop, loss=losses.mean, mf1=validate()))
                history.unvalidated = None
                history.seconds += time.monotonic() - started
                monitor.log(
                    LogLine(stop, losses.last, recipe.rate(stop - 1), history.curve[-1].mf1)
                )
                monitor.advance(stop)
                if history.best.step == stop:
                    best = snapshot(model)
    clear_memory(batches.patches)
    model.load_state_dict(best)
    return history


def _take_steps(
    take_step: Step, batches: TrainingBatches, steps: range, device: Device, monitor: Monitor
) -> Losses:
    recipe, every = batches.recipe, min(max(batches.recipe.steps // LOG_LINES, 1), MAX_UNLOGGED)
    total, logged_total, logged_step = torch.zeros((), device=device.name), 0.0, steps.start
    for step, batch in zip(steps, load(batches, steps, device), strict=True):
        # With a seed for each step, a resumed run needs no saved generator.
        total += take_step(batch, recipe.rate(step), stream(batches.seed, STEP, step))
        # Reading the loss makes the host wait for the device, so it is done seldom.
        if (done := step + 1) % every == 0 or done == steps.stop:
            if not math.isfinite(so_far := total.item()):
                raise UserError(
                    f"The loss diverged between steps {logged_step} and {done}. "
                    "Lower learning_rate."
                )
            last = (so_far - logged_total) / (done - logged_step)
            logged_total, logged_step = so_far, done
            if done < steps.stop:
                monitor.log(LogLine(done, last, recipe.rate(step)))
        monitor.advance(done)
    return Losses(step=steps.stop, mean=logged_total / len(steps), last=last)
