"""Any registered model behind one interface: a batch of stored patches in, logits or a loss out."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from baselines.registry import Model
from baselines.scale import Scale
from gncaf import GNCAF
from gncaf.pixels import Normalise
from gncaf.weights import load_weights

Batch = Mapping[str, Tensor]
"""`image` and `wide` as (batch, side, side, 3) bytes; `mask`; `neighbours` and `present`."""


class Segmenter(nn.Module):
    def __init__(
        self,
        model: Model,
        num_classes: int,
        scale: Scale,
        *,
        feature_width: int = 1024,
        hops: int = 3,
        graph_width: int = 128,
        start: Path | None = None,
    ) -> None:
        super().__init__()
        architecture = model.architecture
        self.views = ("image", "wide") if architecture.wide_view else ("image",)
        self.context = ("neighbours", "present") if model.gncaf else ()
        self.auxiliary_loss = architecture.auxiliary_loss
        self.normalise = Normalise(architecture.normalisation)
        self.network = architecture.build(num_classes, scale)
        if start and architecture.pretrained:
            load_weights(start, partial(architecture.pretrained.apply, self.network))
        if model.gncaf and architecture.bottleneck:
            example = tuple(torch.zeros(1, 3, scale.size, scale.size) for _ in self.views)
            self.network = GNCAF(
                self.network, architecture.bottleneck, example, feature_width, hops, graph_width
            )

    def forward(self, batch: Batch) -> Tensor:
        return self._run(batch)[0]

    def loss(self, batch: Batch) -> Tensor:
        logits, extras = self._run(batch)
        loss = cross_entropy(logits, batch["mask"])
        if self.auxiliary_loss and self.training:
            loss = loss + self.auxiliary_loss(extras, batch["mask"])
        return loss

    def _run(self, batch: Batch) -> tuple[Tensor, Any]:
        images = [self.normalise(batch[view]) for view in self.views]
        output = self.network(*images, **{name: batch[name] for name in self.context})
        return (output[0], output[1]) if self.auxiliary_loss and self.training else (output, None)


def cross_entropy(logits: Tensor, mask: Tensor) -> Tensor:
    """The mean over pixels whose value is a class. Unlike torch's, it is repeatable on a GPU."""
    classes = torch.arange(logits.shape[1], device=mask.device)
    one_hot = mask[:, None] == classes[:, None, None]
    return -(logits.float().log_softmax(1) * one_hot).sum() / one_hot.sum().clamp(min=1)


def parameter_count(model: Model) -> int:
    """At paper scale, with four classes and UNI's features."""
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in Segmenter(model, 4, Scale()).parameters())
