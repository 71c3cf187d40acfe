"""Attention-UNet (Oktay et al., 2018), in the 2D form that comparisons commonly run."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from baselines.layers import UNetEncoder, conv_bn_relu, double_conv
from baselines.registry import register
from baselines.scale import Scale
from baselines.upsampling import Nearest2x


def _project(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))


class GatedUp(nn.Module):
    """A decoder level in which the deeper map decides how much of the skip passes."""

    def __init__(self, deeper: int, width: int) -> None:
        super().__init__()
        self.up = nn.Sequential(Nearest2x(), conv_bn_relu(deeper, width, bias=True))
        self.from_signal = _project(width, width // 2)
        self.from_skip = _project(width, width // 2)
        self.gate = nn.Sequential(nn.ReLU(), _project(width // 2, 1), nn.Sigmoid())
        self.merge = double_conv(2 * width, width, width, bias=True)

    def forward(self, deeper: Tensor, skip: Tensor) -> Tensor:
        signal = self.up(deeper)
        gate = self.gate(self.from_signal(signal) + self.from_skip(skip))
        return self.merge(torch.cat([gate * skip, signal], dim=1))


@register("attention-unet", title="Attention-UNet", bottleneck="encoder.levels.4")
class AttentionUNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        self.encoder = UNetEncoder(scale, bias=True)
        widths = self.encoder.widths[::-1]
        self.decoder = nn.ModuleList(GatedUp(deeper, width) for deeper, width in pairwise(widths))
        self.head = nn.Conv2d(widths[-1], num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        *skips, x = self.encoder(image)
        for level in self.decoder:
            x = level(x, skips.pop())
        return self.head(x)
