"""The training loop. It knows no model by name."""

import math
import time
from pathlib import Path

import torch

from baselines.segmenter import Segmenter
from benchmark.errors import UserError
from benchmark.inference.model import Predictor, ProgressCallback
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import ValidationPoint
from benchmark.scoring.tally import pooled_annotated
from benchmark.settings import Settings
from benchmark.training.batches import PatchSet, TrainingBatches, load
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

WARM_UP_SHARE = 0.05
STANDARDISING_BATCHES = 32


def train(
    model: Segmenter,
    training: PatchSet,
    validation: PatchSet,
    settings: Settings,
    seed: int,
    device: Device,
    checkpoint: Path,
    report: ProgressCallback,
) -> History:
    """Train, or resume from `checkpoint`, and leave `model` with its best validated weights."""
    take_step, predictor = Step(model, settings, device), Predictor(model, device)
    batches = TrainingBatches(training, settings, seed)
    best: State = {}
    history = History()
    if checkpoint.exists():
        best, history = restore_checkpoint(checkpoint, model, take_step.optimiser)
    elif settings.standardise_features and model.features:
        model.features.standardise(
            device.send(batches[step]) for step in range(STANDARDISING_BATCHES)
        )
    take_step.accelerate(batches[0], batches[1])
    history.execution_mode = ", ".join(take_step.execution_mode)

    for stop in validation_steps(settings):
        if not (steps := range(history.step, stop)):
            continue
        started, total_loss = time.monotonic(), torch.zeros((), device=device.name)
        model.train()
        for step, batch in zip(steps, load(batches, steps, device), strict=True):
            # With a seed for each step, a resumed run needs no saved generator.
            total_loss += take_step(batch, learning_rate(settings, step), stream(seed, STEP, step))
            report((step + 1) / settings.steps)
        if not total_loss.isfinite():
            raise UserError(
                f"The loss diverged between steps {steps.start} and {stop}. Lower learning_rate."
            )

        mf1 = mean_scores(pooled_annotated(predictor.slides(validation, packed=True)))["mF1"]
        history.curve.append(
            ValidationPoint(step=stop, loss=total_loss.item() / len(steps), mf1=mf1)
        )
        history.seconds += time.monotonic() - started
        if history.best.step == stop:
            best = snapshot(model)
        save_checkpoint(checkpoint, model, take_step.optimiser, best, history)
    model.load_state_dict(best)
    return history


def validation_steps(settings: Settings) -> list[int]:
    """Evenly spaced, ending with the last step."""
    return sorted(
        {-(-settings.steps * (n + 1) // settings.validations) for n in range(settings.validations)}
    )


def learning_rate(settings: Settings, step: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warm_up = min((step + 1) / (WARM_UP_SHARE * settings.steps), 1)
    return settings.learning_rate * warm_up * (1 + math.cos(math.pi * step / settings.steps)) / 2
