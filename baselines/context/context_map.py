"""The context map: convolutions over the grid of patch features, which keep its geometry."""

import math

import torch
from torch import Tensor, nn

from baselines.context.modules import register_context
from baselines.scale import Scale
from baselines.upsampling import resize_bilinear

CHANNELS, DROPOUT = 64, 0.3


class TissueNorm(nn.Module):
    """Batch normalisation whose statistics come from the cells that hold tissue."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.full((channels,), v)) for v in (1.0, 0.0))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, cells: Tensor, tissue: Tensor) -> Tensor:
        cells, mean, variance = cells.float(), self.mean, self.variance
        if self.training:
            shares = tissue / tissue.sum()
            mean = (cells * shares).sum((0, 1, 2))
            variance = ((cells - mean).square() * shares).sum((0, 1, 2))
            self.mean.lerp_(mean.detach(), 0.1)
            self.variance.lerp_(variance.detach(), 0.1)
        return torch.addcmul(self.bias, cells - mean, self.weight * (variance + 1e-5).rsqrt())


class Layer(nn.Module):
    """A residual 3 × 3 convolution on (batch, rows, columns, channels), zero off the tissue."""

    def __init__(self, padding: int) -> None:
        super().__init__()
        self.kept = slice(None) if padding else slice(1, -1)
        self.convolve = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=padding, bias=False)
        self.norm = TissueNorm(CHANNELS)

    def forward(self, cells: Tensor, tissue: Tensor) -> tuple[Tensor, Tensor]:
        change = self.convolve(cells.movedim(3, 1)).movedim(1, 3)
        cells, tissue = cells[:, self.kept, self.kept], tissue[:, self.kept, self.kept]
        return (cells + self.norm(change, tissue).relu()) * tissue, tissue


@register_context(
    "context-map",
    title="Context map",
    hops=3,
    square=True,
    fine_hops=1,
    description="The context map laid {features} within {hops} rows and columns on their grid, "
    "convolved them, and added the part over the patch to the bottleneck and the logits.",
)
class ContextMap(nn.Module):
    order: Tensor
    to_tokens: Tensor
    to_pixels: Tensor

    def __init__(
        self,
        feature_width: int,
        width: int,
        tokens: int,
        fine_width: int,
        num_classes: int,
        scale: Scale,
        hops: int,
        offsets: Tensor,
    ) -> None:
        super().__init__()
        if (side := math.isqrt(tokens)) ** 2 != tokens:
            raise ValueError(f"The context map needs a square bottleneck, not {tokens} tokens.")
        self.side = 2 * hops + 1
        self.register_buffer("order", _row_by_row(offsets), persistent=False)
        self.register_buffer("inner", _row_by_row(offsets[:9]), persistent=False)
        self.register_buffer("to_tokens", _over_patch(side), persistent=False)
        self.register_buffer("to_pixels", _over_patch(scale.size), persistent=False)
        self.project = nn.Linear(feature_width, CHANNELS)
        self.drop = nn.Dropout(DROPOUT)
        # Only the central 3 × 3 cells are read, so each later layer can lose a ring.
        self.layers = nn.ModuleList(Layer(padding=int(depth == 0)) for depth in range(hops))
        self.project_fine = nn.Linear(fine_width, CHANNELS) if fine_width else None
        self.last = Layer(padding=0)
        self.output, self.head = nn.Linear(CHANNELS, width), nn.Linear(CHANNELS, num_classes)

    def forward(
        self,
        tokens: Tensor,
        neighbours: Tensor,
        present: Tensor,
        _offsets: Tensor,
        fine: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        grid = (self.side, self.side)
        tissue = present[:, self.order, None].unflatten(1, grid).float()
        cells = self.drop(self.project(neighbours))[:, self.order].unflatten(1, grid) * tissue
        for layer in self.layers:
            cells, tissue = layer(cells, tissue)
        cells = resize_bilinear(cells.movedim(3, 1), (6, 6)).movedim(1, 3)
        tissue = _tiled(tissue[:, :, :, None, None].expand(-1, -1, -1, 2, 2, -1))
        if self.project_fine:
            quarters = self.drop(self.project_fine(fine))
            cells = cells + _tiled(quarters[:, self.inner].unflatten(1, (3, 3)))
        cells, _ = self.last(cells * tissue, tissue)
        under = _resampled(self.output(cells), self.to_tokens)
        return tokens + under.flatten(2).mT, cells

    def logits(self, cells: Tensor) -> Tensor:
        return _resampled(self.head(cells), self.to_pixels)


def _row_by_row(offsets: Tensor) -> Tensor:
    return (offsets[:, 1] * len(offsets) + offsets[:, 0]).argsort()


def _tiled(cells: Tensor) -> Tensor:
    """(batch, rows, columns, 2, 2, channels) as one grid that is twice as fine."""
    return cells.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _over_patch(side: int) -> Tensor:
    """Weights that interpolate 4 cells at `side` points across the middle 2: the patch."""
    centres = 0.5 + 2 * (torch.arange(side) + 0.5) / side
    return (1 - (centres[:, None] - torch.arange(4)).abs()).clamp(min=0)


def _resampled(cells: Tensor, weights: Tensor) -> Tensor:
    """(batch, 4, 4, channels) to (batch, channels, side, side)."""
    return weights @ cells.movedim(3, 1) @ weights.T
