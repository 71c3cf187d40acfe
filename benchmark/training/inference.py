"""A trained model's counts on held-out slides, at the card's resolution."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from baselines.segmenter import Segmenter
from benchmark.errors import UserError
from benchmark.scoring.metrics import SCOPES, Counts, Scope, confusion
from benchmark.training.batches import SCORING_BATCH, PatchSet, ScoringBatches, load
from benchmark.training.device import Device

Report = Callable[[float], None]
"""Takes the share of a job that is done."""


@torch.inference_mode()
def predict(model: Segmenter, batch: dict[str, Tensor], side: int, device: Device) -> Tensor:
    """Each pixel's class, as (batch, side, side) bytes on the host."""
    with device.autocast():
        logits = model(device.send({name: batch[name] for name in model.inputs}))
    if not logits.isfinite().all():
        raise UserError("The model diverged: its output is not finite. Lower learning_rate.")
    logits = logits.float().contiguous(memory_format=torch.channels_last)
    if logits.shape[-1] != side:
        logits = torch.nn.functional.interpolate(logits, side, mode="bilinear")
    return logits.max(dim=1).indices.byte().cpu()


def count(
    model: Segmenter, patches: PatchSet, device: Device, report: Report = lambda _: None
) -> dict[str, dict[Scope, Counts]]:
    """One confusion matrix for each slide and scope."""
    model.eval()
    card = patches.slides[0].slide.card
    classes = len(card.classes)
    totals = {
        scope: np.zeros((len(patches.slides), classes, classes), np.int64) for scope in SCOPES
    }
    for scope in SCOPES:
        totals[scope][:, :, 0] = [each.slide.survey.missed for each in patches.slides]

    batches = ScoringBatches(patches)
    for number, batch in enumerate(load(batches, range(len(batches)), device)):
        predicted = predict(model, batch, card.patch_size, device).numpy()
        indices = range(number * SCORING_BATCH, len(patches))
        for index, truth, prediction in zip(
            indices, batch["mask"].numpy(), predicted, strict=False
        ):
            matrix = confusion(truth, prediction, classes)
            totals["tissue"][patches.slide_of[index]] += matrix
            if patches.foreground[index]:
                totals["annotated"][patches.slide_of[index]] += matrix
        report((number + 1) / len(batches))
    patches.close()
    return {
        each.slide.entry.id: {scope: totals[scope][index] for scope in SCOPES}
        for index, each in enumerate(patches.slides)
    }
