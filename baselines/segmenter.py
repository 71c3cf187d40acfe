"""Any registered model behind one interface: a batch of stored patches in, logits or a loss out."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from baselines.losses import Loss, cross_entropy
from baselines.options import Options
from baselines.registry import ModelSpec
from baselines.scale import Scale
from gncaf.encoders import ENCODERS, PatchEncoder
from gncaf.pixels import Normalise
from gncaf.weights import load_weights

FEATURE_WIDTH = 1024
Batch = Mapping[str, Tensor]
"""`image` and `wide` as (batch, side, side, 3) bytes; `mask`; `neighbours` and `present`."""


class NodeFeatures(nn.Module):
    """Stored or freshly encoded features, shifted and scaled once `standardise` has been called."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, encoder: PatchEncoder | None) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_() if encoder else None
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, neighbours: Tensor) -> Tensor:
        if self.encoder:
            neighbours = self.encoder(neighbours.flatten(0, 1)).unflatten(0, neighbours.shape[:2])
        return (neighbours - self.mean) / self.spread

    @torch.no_grad()
    def standardise(self, batches: Iterable[Batch]) -> None:
        features = torch.cat([self(batch["neighbours"][:, :1])[:, 0] for batch in batches])
        self.mean.copy_(features.mean(0))
        self.spread.copy_(features.var(0).mean().sqrt().clamp(min=1e-6))


class Segmenter(nn.Module):
    """A registered network with its normalisation, context method and losses.

    With `fine_tune`, `neighbours` holds images, and `encoder` is trained too.
    """

    def __init__(
        self,
        spec: ModelSpec,
        num_classes: int,
        scale: Scale,
        context: Options | None = None,
        feature_width: int = FEATURE_WIDTH,
        *,
        pretrained_weights: Path | None = None,
        encoder: PatchEncoder | None = None,
        fine_tune: bool = False,
    ) -> None:
        super().__init__()
        architecture, method = spec.architecture, spec.context
        self.views = ("image", "wide") if architecture.wide_view else ("image",)
        self.inputs = (*self.views, "neighbours", "present") if method else self.views
        self.auxiliary_loss = architecture.auxiliary_loss
        self.normalise = Normalise(architecture.normalisation)
        self.network = architecture.build(num_classes, scale, encoder)
        if pretrained_weights and architecture.pretrained:
            load_weights(pretrained_weights, partial(architecture.pretrained.apply, self.network))
        self.features = None
        if method and (bottleneck := architecture.bottleneck):
            example = tuple(torch.zeros(1, 3, scale.size, scale.size) for _ in self.views)
            options = context or method.options()
            self.features = NodeFeatures(feature_width, encoder if fine_tune else None)
            self.network = method.join(self.network, bottleneck, example, feature_width, options)

    def forward(self, batch: Batch) -> Tensor:
        return self._run(batch)[0]

    def loss(self, batch: Batch, criterion: Loss = cross_entropy) -> Tensor:
        logits, extras = self._run(batch)
        loss = criterion(logits, batch["mask"])
        if self.auxiliary_loss and self.training:
            loss = loss + self.auxiliary_loss(extras, batch["mask"])
        return loss

    def _run(self, batch: Batch) -> tuple[Tensor, Any]:
        images = [self.normalise(batch[view]) for view in self.views]
        if self.features:
            neighbours = self.features(batch["neighbours"])
            output = self.network(*images, neighbours=neighbours, present=batch["present"])
        else:
            output = self.network(*images)
        return (output[0], output[1]) if self.auxiliary_loss and self.training else (output, None)


def parameter_count(model: ModelSpec) -> int:
    """The number of parameters at paper scale, with four classes and UNI."""
    with torch.device("meta"):
        encoder = ENCODERS["uni"].build() if model.architecture.accepts("encoder") else None
        return sum(
            each.numel() for each in Segmenter(model, 4, Scale(), encoder=encoder).parameters()
        )
