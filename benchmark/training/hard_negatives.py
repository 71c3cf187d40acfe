"""Finding the background that a model takes for foreground."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from baselines.segmenter import Segmenter
from benchmark.training.batches import SCORING_BATCH, TrainingBatches, load
from benchmark.training.device import Device
from benchmark.training.recipe import Indices
from benchmark.training.seeds import MINING, stream

SEARCHED_SHARE = 0.25
"""Of the patches that the coming steps train on, which bounds the cost."""
HARD_SHARE = 0.25


@torch.no_grad()
def hard_negatives(
    model: Segmenter, batches: TrainingBatches, steps: range, device: Device
) -> Indices:
    """Of a sample of the background patches, those with the most false foreground.

    It follows from the seed, the step and the weights, so a resumed run finds the same ones.
    """
    rng = np.random.default_rng(stream(batches.seed, MINING, steps.start))
    count = math.ceil(SEARCHED_SHARE * len(steps) * batches.recipe.batch_size)
    searched = np.sort(rng.permutation(batches.background)[:count])
    if not len(searched):
        return searched
    model.eval()
    errors = []
    numbers = range(math.ceil(len(searched) / SCORING_BATCH))
    for batch in map(device.send, load(_InOrder(batches, searched), numbers, device)):
        with device.autocast():
            classes = model(batch).max(dim=1).indices
        errors.append(((classes > 0) & (batch["mask"] == 0)).sum((1, 2)))
    wrong = torch.cat(errors).cpu().numpy()[: len(searched)]
    worst = np.argsort(-wrong, kind="stable")[: math.ceil(HARD_SHARE * len(searched))]
    return searched[worst[wrong[worst] > 0]]


class _InOrder(Dataset[dict[str, Tensor]]):
    def __init__(self, batches: TrainingBatches, indices: Indices) -> None:
        self._batches, self._indices = batches, indices

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        own = self._indices[number * SCORING_BATCH : (number + 1) * SCORING_BATCH]
        return self._batches.unaugmented(np.resize(own, SCORING_BATCH))
