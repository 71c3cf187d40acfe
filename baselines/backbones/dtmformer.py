"""DTMFormer (Wang et al., 2024): a transformer that merges its tokens into clusters and back.

Dense tokens lie on a square grid, one for each 8 × 8 pixels. Merged tokens are clusters of them.
Cluster membership is a one-hot matrix, so that every shape is static.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.layers import conv_bn_relu, init_linear
from baselines.losses import IGNORED
from baselines.registry import register
from baselines.scale import Scale, heads
from baselines.upsampling import Bilinear2x, Nearest2x, double_nearest

CELL = 8
KEY_SIDE = 4
"""Reduced attention reads a 4 × 4 summary of the grid."""
TOKENS_PER_CLUSTER = 8
MAIN_ROUNDS = 3
LOSS_WEIGHT = 0.3


def to_map(tokens: Tensor) -> Tensor:
    return tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))


def to_tokens(grid: Tensor) -> Tensor:
    return grid.flatten(2).mT


def _init(module: nn.Module) -> None:
    init_linear(module)
    if isinstance(module, nn.Conv2d) and module.bias is not None:
        fan_out = math.prod(module.kernel_size) * module.out_channels // module.groups
        nn.init.normal_(module.weight, std=math.sqrt(2 / fan_out))
        nn.init.zeros_(module.bias)


def _depthwise(width: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, padding=1, groups=width).apply(_init)


def _channel_scale(width: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(width).uniform_(-1, 1))


@dataclass
class Clusters:
    members: Tensor
    """One-hot (batch, dense tokens, clusters)."""

    def spread(self, merged: Tensor) -> Tensor:
        return self.members @ merged

    def mean(self, dense: Tensor, weight: Tensor | float = 1.0) -> Tensor:
        weighted = self.members * weight
        return (weighted / (weighted.sum(1, keepdim=True) + 1e-6)).mT @ dense

    def to_half_map(self, merged: Tensor) -> Tensor:
        """Merged tokens as a map of half the dense grid's side."""
        return functional.avg_pool2d(to_map(self.spread(merged)), 2)

    def from_half_map(self, half_map: Tensor) -> Tensor:
        return self.mean(to_tokens(double_nearest(half_map)))


@torch.no_grad()
def density_peaks(tokens: Tensor, attention: Tensor, saliency: Tensor, noisy: bool) -> Clusters:
    """Centres are tokens that are dense, far from any denser one, and salient."""
    _, count, width = tokens.shape
    places = torch.arange(count, device=tokens.device)
    with torch.autocast("cpu" if tokens.is_meta else tokens.device.type, enabled=False):
        tokens, attention = tokens.float(), attention.float().sum(1)
        distance = 0.8 * torch.cdist(tokens, tokens) + 0.2 * torch.cdist(attention, attention)
        distance = distance / math.sqrt(width)
        density = (-distance.topk(5, largest=False).values.square().mean(-1)).exp()
        if noisy:
            density = density + 1e-6 * torch.rand_like(density)
        # Ties go to the earlier token. Otherwise every token of blank glass would be a peak.
        own, other = density[..., None], density[:, None]
        denser = (other > own) | ((other == own) & (places < places[:, None]))
        isolation = torch.where(denser, distance, distance.amax((1, 2), keepdim=True)).amin(-1)
        centres = (density * isolation + saliency).topk(count // TOKENS_PER_CLUSTER).indices

        to_centres = distance.gather(2, centres[:, None].expand(-1, count, -1))
        is_centre = places[:, None] == centres[:, None]
        nearest = to_centres.masked_fill(is_centre, -1).argmin(-1, keepdim=True)
        return Clusters((nearest == torch.arange(centres.shape[1], device=tokens.device)).float())


class Attention(nn.Module):
    """Attention to a map, reduced by `stride` if one is given; also returns its probabilities."""

    def __init__(self, width: int, stride: int | None) -> None:
        super().__init__()
        self.heads = heads(width, 64)
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.output = nn.Linear(width, width)
        self.reduce = nn.Conv2d(width, width, stride, stride) if stride else nn.Identity()
        self.norm = nn.LayerNorm(width) if stride else nn.Identity()
        self.apply(_init)

    def forward(
        self, x: Tensor, source: Tensor, bias: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        keys_values = self.key_value(self.norm(to_tokens(self.reduce(source)))).chunk(2, dim=-1)
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), *keys_values)
        )
        probabilities = (query @ key.mT / math.sqrt(query.shape[-1]) + bias).softmax(-1)
        return self.output((probabilities @ value).transpose(1, 2).flatten(2)), probabilities


class Block(nn.Module):
    """The layers common to dense and merged blocks."""

    def __init__(self, width: int, stride: int | None) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, stride)
        self.widen = nn.Linear(width, 4 * width).apply(_init)
        self.depthwise = _depthwise(4 * width)
        self.narrow = nn.Sequential(nn.GELU(), nn.Linear(4 * width, width)).apply(_init)


class DenseBlock(Block):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm1(x)
        attended, probabilities = self.attention(normed, to_map(normed))
        x = x + attended
        hidden = self.depthwise(to_map(self.widen(self.norm2(x))))
        return x + self.narrow(to_tokens(hidden)), probabilities


class MergedBlock(Block):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__(width, stride)
        self.stride = stride
        self.gamma = _channel_scale(4 * width)

    def forward(
        self, z: Tensor, clusters: Clusters, unmerged: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """The first block after a merge reads `unmerged`: the dense tokens and their scores."""
        normed = self.norm1(z)
        if unmerged:
            dense, scores = unmerged
            source = functional.avg_pool2d(to_map(self.norm1(dense)), 2)
            bias = functional.avg_pool2d(to_map(scores), 2 * self.stride).flatten(2)[:, None]
            z = z + self.attention(normed, source, bias)[0]
        else:
            z = z + self.attention(normed, clusters.to_half_map(normed))[0]
        hidden = self.widen(self.norm2(z))
        mixed = clusters.from_half_map(self.depthwise(clusters.to_half_map(hidden)))
        return z + self.narrow(self.gamma * hidden + mixed)


class Round(nn.Module):
    """Dense blocks, a merge and merged blocks. The first round has one of each, unreduced."""

    def __init__(self, width: int, side: int, first: bool) -> None:
        super().__init__()
        blocks, wide = range(1 if first else 2), 2 * width
        self.dense = nn.ModuleList(
            DenseBlock(width, None if first else side // KEY_SIDE) for _ in blocks
        )
        self.dense_norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, wide, bias=False)
        self.local = nn.Sequential(nn.Conv2d(width, wide, 3, 2, 1), Nearest2x())
        self.merge_norm = nn.LayerNorm(wide)
        self.score = nn.Linear(wide, 1)
        self.merged = nn.ModuleList(
            MergedBlock(wide, max(side // 2 // KEY_SIDE, 1)) for _ in blocks
        )
        self.merged_norm = nn.LayerNorm(wide)

    def forward(self, x: Tensor, saliency: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The dense tokens, each one's merged token, and the saliency, computed if not given."""
        for block in self.dense:
            x, attention = block(x)
        if saliency is None:
            received = attention[:, :2].float().sum((1, 2))
            received = received - received.amin(1, keepdim=True)
            saliency = received / (received.amax(1, keepdim=True) + 1e-6)
        x = self.dense_norm(x)

        y = self.merge_norm(self.project(x) + to_tokens(self.local(to_map(x))))
        scores = self.score(y)
        clusters = density_peaks(y, attention, saliency, noisy=self.training)
        z = clusters.mean(y, weight=scores.float().exp())
        for index, block in enumerate(self.merged):
            z = block(z, clusters, None if index else (y, scores))
        return x, clusters.spread(self.merged_norm(z)), saliency


class Recover(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_dense, self.from_merged = nn.Linear(width, width), nn.Linear(2 * width, width)
        self.mix = nn.Linear(width, width).apply(_init)
        self.gamma = _channel_scale(width)
        self.depthwise = _depthwise(width)
        self.output = nn.Sequential(nn.GELU(), nn.Linear(width, width)).apply(_init)

    def forward(self, dense: Tensor, merged: Tensor) -> Tensor:
        hidden = self.mix(self.from_dense(dense) + self.from_merged(merged))
        return self.output(self.gamma * hidden + to_tokens(self.depthwise(to_map(hidden))))


def saliency_loss(saliency: Tensor, mask: Tensor) -> Tensor:
    """Train saliency to mark the cells that hold foreground, skipping those that are ignored."""

    def in_any_pixel(pixels: Tensor) -> Tensor:
        return functional.max_pool2d(pixels[:, None].float(), CELL).flatten(1)

    known = in_any_pixel(mask != IGNORED)
    target = in_any_pixel((mask != IGNORED) & (mask > 0))
    errors = functional.smooth_l1_loss(saliency, target, reduction="none")
    return LOSS_WEIGHT * (errors * known).sum() / known.sum().clamp(min=1)


@register(
    "dtmformer",
    title="DTMFormer",
    bottleneck="bottleneck",
    auxiliary_loss=saliency_loss,
    version="2",
)
class DTMFormer(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        width = scale.channels(256)
        middle, last = (scale.channels(channels, at_least=32) for channels in (128, 32))
        self.embed = nn.Conv2d(3, width, CELL, CELL)
        self.first = Round(width, scale.size // CELL, first=True)
        self.main = Round(width, scale.size // CELL, first=False)
        self.recover = Recover(width)
        self.bottleneck = nn.Identity()  # A bottleneck must run once, unlike `recover`.
        self.decoder = nn.Sequential(
            nn.Conv2d(width, middle, 1),
            *(conv_bn_relu(middle, last), Bilinear2x()),
            *(conv_bn_relu(last, last), Bilinear2x()),
            *(nn.Conv2d(last, num_classes, 1), Bilinear2x()),
        )
        if scale.thinning > 1:  # In narrow layers, the published initial weights are too small.
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.normal_(layer.weight, std=layer.in_features**-0.5)

    def forward(self, image: Tensor) -> Tensor | tuple[Tensor, Tensor | None]:
        x, saliency = to_tokens(self.embed(image)), None
        for stage in (self.first, *[self.main] * MAIN_ROUNDS):
            dense, merged, saliency = stage(x, saliency)
            x = self.recover(dense, merged)
        logits = self.decoder(self.bottleneck(to_map(x)))
        return (logits, saliency) if self.training else logits
