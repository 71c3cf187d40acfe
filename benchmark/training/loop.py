"""The training loop. It knows no model, method or loss by name."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from baselines.segmenter import Segmenter
from benchmark.console import ProgressCallback
from benchmark.errors import UserError
from benchmark.scoring.results import CHECKPOINT_FILE, ValidationPoint
from benchmark.training.batches import TrainingBatches, load
from benchmark.training.checkpoints import (
    History,
    State,
    restore_checkpoint,
    save_checkpoint,
    snapshot,
)
from benchmark.training.device import Device
from benchmark.training.seeds import STEP, stream
from benchmark.training.step import Step

STANDARDISING_BATCHES = 32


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
    take_step.accelerate(batches[0], batches[1])
    history.execution_mode = ", ".join(take_step.execution_mode)

    for stop in recipe.validation_steps():
        if not (steps := range(history.step, stop)):
            continue
        started, total_loss = time.monotonic(), torch.zeros((), device=device.name)
        model.train()
        for step, batch in zip(steps, load(batches, steps, device), strict=True):
            # With a seed for each step, a resumed run needs no saved generator.
            total_loss += take_step(batch, recipe.rate(step), stream(batches.seed, STEP, step))
            progress((step + 1) / recipe.steps)
        if not total_loss.isfinite():
            raise UserError(
                f"The loss diverged between steps {steps.start} and {stop}. Lower learning_rate."
            )

        loss = total_loss.item() / len(steps)
        history.curve.append(ValidationPoint(step=stop, loss=loss, mf1=validate()))
        history.seconds += time.monotonic() - started
        if history.best.step == stop:
            best = snapshot(model)
        save_checkpoint(checkpoint, model, take_step.optimiser, best, history)
    model.load_state_dict(best)
    return history
