"""Averaging a model over the four flips of each patch."""

import torch
from torch import Tensor

from benchmark.inference.model import ModelPredictor, Output
from benchmark.training.symmetries import flip_and_rotate

FLIPS = {0: (), 4: (2,), 6: (3,), 2: (2, 3)}
"""Each as a symmetry of the square, and as the axes of the logits that it reverses."""


class FlippingPredictor(ModelPredictor):
    """Any context is flipped with its patch."""

    def start(self, batch: dict[str, Tensor], side: int, patches: int = 0) -> Output:
        arrays, outputs = {name: value.numpy() for name, value in batch.items()}, []
        for symmetry in FLIPS:
            flipped = flip_and_rotate(arrays, symmetry, axis=1)
            tensors = {name: torch.from_numpy(value.copy()) for name, value in flipped.items()}
            outputs.append(super().start(tensors, side, patches))
        restored = [
            out.logits.flip(axes) for out, axes in zip(outputs, FLIPS.values(), strict=True)
        ]
        logits = torch.stack(restored).log_softmax(2).logsumexp(0)
        is_finite = torch.stack([each.is_finite for each in outputs]).all()
        return Output(logits, logits.max(dim=1).indices.byte(), is_finite)
