"""Layers that several architectures share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from baselines.registry import RegistryError
from baselines.scale import Scale

UNET_WIDTHS = (64, 128, 256, 512, 1024)


def conv_bn_relu(inputs: int, outputs: int, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def double_conv(inputs: int, middle: int, outputs: int, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(conv_bn_relu(inputs, middle, bias), conv_bn_relu(middle, outputs, bias))


class UNetEncoder(nn.Module):
    """Double convolutions with a pooling between each two; returns every level, finest first."""

    def __init__(self, scale: Scale, widths: tuple[int, ...] = UNET_WIDTHS, bias: bool = False):
        super().__init__()
        self.widths = [scale.channels(width) for width in widths]
        self.levels = nn.ModuleList(
            double_conv(inputs, outputs, outputs, bias)
            for inputs, outputs in pairwise([3, *self.widths])
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for level in self.levels:
            maps.append(level(nn.functional.max_pool2d(maps[-1], 2) if maps else image))
        return maps


class TransposedUp(nn.Module):
    """A decoder level: halve the channels while doubling the side, join the skip, and `merge`."""

    def __init__(self, inputs: int, outputs: int, merge: nn.Module) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(inputs, outputs, 2, stride=2)
        self.merge = merge

    def forward(self, deeper: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([skip, self.up(deeper)], dim=1))


def init_linear(module: nn.Module) -> None:
    """The usual initialisation of a transformer's linear layers, for `Module.apply`."""
    if isinstance(module, nn.Linear):
        nn.init.trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def require_full_width(scale: Scale) -> None:
    """Refuse pretrained weights for a thinned network."""
    if scale.thinning > 1:
        raise RegistryError(
            f"Pretrained weights do not fit a model with thinning={scale.thinning}. "
            "Add --set pretrained=false, or use thinning=1."
        )


def swin_pair(width: int, heads: int, side: int, window: int, drop: list[float]) -> nn.Sequential:
    """Two Swin blocks on a channels-last grid; timm drops the shift if one window covers it."""
    from timm.models.swin_transformer import SwinTransformerBlock

    return nn.Sequential(
        *(
            SwinTransformerBlock(
                width, (side, side), heads, window_size=window, shift_size=shift, drop_path=rate
            )
            for shift, rate in zip((0, window // 2), drop, strict=True)
        )
    )


def drop_rates(deepest: float, stage: int) -> list[float]:
    """Stochastic depth for one of four pairs of blocks, rising evenly from 0 to `deepest`."""
    return [deepest * block / 7 for block in (2 * stage, 2 * stage + 1)]
