"""Any registered model behind one interface: a batch of stored patches in, logits or a loss out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from baselines.context.method import Host
from baselines.context.modules import WithContext
from baselines.losses import IGNORED, Loss, cross_entropy
from baselines.options import Options
from baselines.registry import ModelSpec
from baselines.scale import Scale
from gncaf.encoders import ENCODERS, PatchEncoder
from gncaf.pixels import Normalise
from gncaf.weights import load_weights

FEATURE_WIDTH = 1024
Batch = Mapping[str, Tensor]
"""`image`, `wide` and `window` as (batch, side, side, 3) bytes; `mask`; `neighbours`, `present`,
`offsets` and `fine`."""


class NodeFeatures(nn.Module):
    """Stored or freshly encoded features, shifted and scaled once `standardise` has been called."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, encoder: PatchEncoder | None, fine_width: int = 0) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_() if encoder else None
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.fine: NodeFeatures | None = NodeFeatures(fine_width, None) if fine_width else None

    def forward(self, neighbours: Tensor) -> Tensor:
        if self.encoder:
            neighbours = self.encoder(neighbours.flatten(0, 1)).unflatten(0, neighbours.shape[:2])
        return (neighbours - self.mean) / self.spread

    @torch.no_grad()
    def standardise(self, batches: Iterable[Batch]) -> None:
        own, cells = [], []
        for batch in batches:
            own.append(self(batch["neighbours"][:, :1])[:, 0])
            if self.fine:
                cells.append(batch["fine"][:, 0].flatten(0, 2).clone())
        self._fit(torch.cat(own))
        if self.fine:
            self.fine._fit(torch.cat(cells))

    def _fit(self, features: Tensor) -> None:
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
        fine_width: int = 0,
    ) -> None:
        super().__init__()
        architecture, method = spec.architecture, spec.context
        neighbourhood = spec.neighbourhood(context)
        self.widening, self.has_memory = spec.widening, spec.has_memory
        self.views: tuple[str, ...] = ("window" if self.widening > 1 else "image",)
        self.views += ("wide",) if architecture.wide_view else ()
        self.inputs = tuple(spec.views() if self.widening == 1 else self.views)
        self.auxiliary_loss = architecture.auxiliary_loss
        self.normalise = Normalise(architecture.normalisation)
        widened = replace(scale, size=scale.size * self.widening)
        self.network = architecture.build(num_classes, widened, encoder)
        if pretrained_weights and architecture.pretrained:
            load_weights(pretrained_weights, partial(architecture.pretrained.apply, self.network))
        self.features = None
        if method and method.join and neighbourhood and (bottleneck := architecture.bottleneck):
            fine_width = fine_width if neighbourhood.fine_places else 0
            self.inputs += ("neighbours", "present")
            self.inputs += ("offsets",) if neighbourhood.directed else ()
            self.inputs += ("fine",) if fine_width else ()
            example = tuple(torch.zeros(1, 3, scale.size, scale.size) for _ in self.views)
            if spec.reads_features:
                trained = encoder if fine_tune else None
                self.features = NodeFeatures(feature_width, trained, fine_width)
            host = Host(
                self.network, bottleneck, example, num_classes, scale, feature_width, fine_width
            )
            self.network = method.join(host, context or method.options())

    def forward(self, batch: Batch) -> Tensor:
        return self._run(batch)[0]

    def embed(self, batch: Batch) -> Tensor:
        """What a memory keeps of each patch, as (batch, width). It reads only `views`."""
        assert isinstance(self.network, WithContext)
        return self.network.embed(*(self.normalise(batch[view]) for view in self.views))

    def loss(self, batch: Batch, criterion: Loss = cross_entropy) -> Tensor:
        logits, extras, context_extras = self._run(batch)
        loss = criterion(logits, mask := batch["mask"])
        if self.training and isinstance(self.network, WithContext):
            loss = self.network.with_loss(loss, context_extras, mask)
        if self.training and self.auxiliary_loss:
            if margin := self._margin(mask.shape[-1]):
                mask = nn.functional.pad(mask, (margin,) * 4, value=IGNORED)
            loss = loss + self.auxiliary_loss(extras, mask)
        return loss

    def _run(self, batch: Batch) -> tuple[Tensor, Any, Any]:
        """The logits, and what the backbone and the method give their auxiliary losses."""
        images = [self.normalise(batch[view]) for view in self.views]
        output, context_extras = self.network(*images, **self._context(batch)), None
        if isinstance(self.network, WithContext):
            output, context_extras = output
        has_extras = self.auxiliary_loss and self.training
        logits, extras = (output[0], output[1]) if has_extras else (output, None)
        if isinstance(self.network, WithContext):
            logits = self.network.with_term(logits, context_extras)
        if self.widening > 1:
            margin = self._margin(logits.shape[-1] // self.widening)
            logits = logits[..., margin:-margin, margin:-margin]
        return logits, extras, context_extras

    def _context(self, batch: Batch) -> dict[str, Tensor]:
        context = {name: batch[name] for name in self.inputs if name not in self.views}
        if self.features:
            context["neighbours"] = self.features(batch["neighbours"])
            if self.features.fine:
                context["fine"] = self.features.fine(batch["fine"])
        if "window" in context:
            context["window"] = self.normalise(batch["window"])
        return context

    def _margin(self, side: int) -> int:
        """The pixels by which the backbone's input reaches beyond a patch of this side."""
        return side * (self.widening - 1) // 2


def parameter_count(model: ModelSpec) -> int:
    """The number of parameters at paper scale, with four classes and UNI."""
    with torch.device("meta"):
        encoder = ENCODERS["uni"].build() if model.architecture.accepts("encoder") else None
        segmenter = Segmenter(model, 4, Scale(), encoder=encoder, fine_width=FEATURE_WIDTH)
        return sum(each.numel() for each in segmenter.parameters())
