"""Upsampling whose gradient is both repeatable and fast on a GPU.

There the deterministic gradient of `interpolate` sorts one index for each value, which takes
longer than the rest of a step. These forms give the same map by copies and matrix products.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Nearest2x(nn.Module):
    """Doubling, by repeating each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return double_nearest(x)


class Bilinear2x(nn.Module):
    """Bilinear doubling."""

    def __init__(self, align_corners: bool = True) -> None:
        super().__init__()
        self.align_corners = align_corners

    def forward(self, x: Tensor) -> Tensor:
        return resize_bilinear(x, (2 * x.shape[-2], 2 * x.shape[-1]), self.align_corners)


def double_nearest(x: Tensor) -> Tensor:
    return double_by_copies(x) if x.is_cuda else functional.interpolate(x, scale_factor=2)


def resize_bilinear(x: Tensor, size: tuple[int, int], align_corners: bool = False) -> Tensor:
    if x.is_cuda:
        return resize_by_matrices(x, size, align_corners)
    return functional.interpolate(x, size, mode="bilinear", align_corners=align_corners)


def double_by_copies(x: Tensor) -> Tensor:
    """The result is channels-last, as the convolutions around it are."""
    copies = x.movedim(1, -1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return copies.flatten(3, 4).flatten(1, 2).movedim(-1, 1)


def resize_by_matrices(x: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    def weights(old: int, new: int) -> Tensor:
        if align_corners:
            places = torch.linspace(0, old - 1, new, device=x.device)
        else:
            centres = torch.arange(new, device=x.device) + 0.5
            places = (centres * old / new - 0.5).clamp(0, old - 1)
        distance = (places[:, None] - torch.arange(old, device=x.device)).abs()
        return (1 - distance).clamp(min=0).to(x.dtype)

    return weights(x.shape[-2], size[0]) @ x @ weights(x.shape[-1], size[1]).T


def replace_upsampling(network: nn.Module) -> nn.Module:
    """Put these forms in place of the network's nearest and bilinear `nn.Upsample` by two."""
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Upsample and layer.scale_factor in (2, (2, 2)):
            if layer.mode == "nearest":
                network.set_submodule(name, Nearest2x())
            elif layer.mode == "bilinear":
                network.set_submodule(name, Bilinear2x(bool(layer.align_corners)))
    return network
