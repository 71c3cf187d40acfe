"""The training loop. It knows no model by name."""

import math
import time
from pathlib import Path

import numpy as np
import torch

from baselines.segmenter import Segmenter
from benchmark.errors import UserError
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import Checkpoint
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
from benchmark.training.inference import Report, count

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
    report: Report,
) -> History:
    """Train, or resume from `checkpoint`, and leave `model` with its best validated weights."""
    betas = settings.adam_beta1, settings.adam_beta2
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate, betas, fused=True)
    batches = TrainingBatches(training, settings, seed)
    best: State = {}
    history = History()
    if checkpoint.exists():
        best, history = restore_checkpoint(checkpoint, model, optimiser)
    elif settings.standardise_features and model.features:
        model.features.standardise(
            device.send(batches[step]) for step in range(STANDARDISING_BATCHES)
        )

    for stop in validation_steps(settings):
        if not (steps := range(history.step, stop)):
            continue
        started, total_loss = time.monotonic(), torch.zeros((), device=device.name)
        model.train()
        for step, batch in zip(steps, load(batches, steps, device), strict=True):
            device.seed(seed << 32 | step + 1)  # So a resumed run needs no saved generator.
            optimiser.param_groups[0]["lr"] = learning_rate(settings, step)
            with device.autocast():
                loss = model.loss(device.send(batch))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total_loss += loss.detach()
            report((step + 1) / settings.steps)
        if not total_loss.isfinite():
            raise UserError(
                f"The loss diverged between steps {steps.start} and {stop}. Lower learning_rate."
            )

        counts = [slide["annotated"] for slide in count(model, validation, device).values()]
        mf1 = mean_scores(np.sum(counts, axis=0))["mF1"]
        history.curve.append(Checkpoint(step=stop, loss=total_loss.item() / len(steps), mf1=mf1))
        history.seconds += time.monotonic() - started
        if history.best.step == stop:
            best = snapshot(model)
        save_checkpoint(checkpoint, model, optimiser, best, history)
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
