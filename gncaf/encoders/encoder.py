"""The description of an encoder, and the module that it builds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gncaf.encoders.networks import Network
from gncaf.pixels import IMAGENET, Normalisation, Normalise
from gncaf.weights import HubWeights, load_weights

FINE_CELLS = 2
"""Finer features divide each side of a patch into this many cells."""
CHUNK = 100
"""The most images whose activations a GPU holds. A batch of neighbourhoods has hundreds."""


class PatchEncoder(nn.Module):
    """Takes (batch, size, size, 3) pixels from 0 to 255.

    It stays in evaluation mode, even when fine-tuned: the empty places of a neighbourhood must
    not enter any batch statistics.
    """

    def __init__(self, network: Network, normalisation: Normalisation, size: int) -> None:
        super().__init__()
        self.network, self.normalise, self.size = network, Normalise(normalisation), size
        self.eval().requires_grad_(False)

    def train(self, mode: bool = True) -> PatchEncoder:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.is_cuda and len(pixels) > CHUNK:
            return self.in_chunks(pixels)
        return self._features(pixels)

    def in_chunks(self, pixels: Tensor) -> Tensor:
        """Encode in chunks, to save memory. Each is computed again in the backward pass."""
        chunks = pixels.split(CHUNK)
        if not torch.is_grad_enabled():
            return torch.cat([self._features(each) for each in chunks])
        # Nothing is random in evaluation mode, and a CUDA graph cannot save the generator.
        again = partial(checkpoint, self._features, use_reentrant=False, preserve_rng_state=False)
        return torch.cat([again(each) for each in chunks])

    def _features(self, pixels: Tensor) -> Tensor:
        return self.network(self.normalise(pixels))

    def with_finer_features(self, pixels: Tensor) -> Tensor:
        """Each patch's feature, and then those of its cells, row by row, from an earlier map."""
        features, earlier = self.network.with_earlier_map(self.normalise(pixels))
        cells = nn.functional.adaptive_avg_pool2d(earlier, FINE_CELLS)
        return torch.cat([features, cells.movedim(1, -1).flatten(1).to(features.dtype)], dim=1)

    def token_map(self, pixels: Tensor) -> Tensor:
        return self.network.token_map(self.normalise(pixels))


@dataclass(frozen=True)
class Encoder:
    network: Callable[[], Network]
    weights: HubWeights
    size: int = 224
    normalisation: Normalisation = IMAGENET
    pretrained_on_tcga: bool | None = None
    """None where it is not known."""
    known_width: int | None = None
    stride: int | None = None
    """Where it is known: the network takes any size that is a multiple of this."""
    has_finer_features: bool = True
    has_fixed_size: bool = False

    @cached_property
    def width(self) -> int:
        if self.known_width:
            return self.known_width
        with torch.device("meta"):
            return self.build()(torch.zeros(1, self.size, self.size, 3)).shape[1]

    @cached_property
    def fine_width(self) -> int:
        """The width of a cell's feature, or 0 if the network gives no earlier map."""
        if self.has_finer_features:
            # Not every network of timm's has `forward_intermediates`.
            with torch.device("meta"), suppress(AttributeError):
                row = self.build().with_finer_features(torch.zeros(1, self.size, self.size, 3))
                return (row.shape[1] - self.width) // FINE_CELLS**2
        return 0

    def fitting_size(self, wanted: int) -> int:
        """The smallest input size from `wanted` on that the network takes, or else its own."""
        if self.has_fixed_size:
            return self.size
        if self.stride or wanted == self.size:
            return wanted + -wanted % (self.stride or 1)
        with torch.device("meta"):
            encoder = self.build()
            for size in range(wanted, wanted + 32):
                with suppress(AssertionError, RuntimeError, ValueError):
                    encoder(torch.zeros(1, size, size, 3))
                    return size
        return self.size

    def parameter_count(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self.network().parameters())

    def build(self, size: int | None = None) -> PatchEncoder:
        """Build the encoder with random weights."""
        return PatchEncoder(self.network(), self.normalisation, size or self.size)

    def load(self, file: Path | None = None, size: int | None = None) -> PatchEncoder:
        """Build it with the weights in `file`, or those from the hub. Every tensor must match."""
        encoder = self.build(size)
        load_weights(file or self.weights.fetch(), encoder.network.load_published)
        return encoder
