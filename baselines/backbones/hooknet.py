"""HookNet (van Rijthoven et al., 2021) with the settings of HookNet-TLS, padded.

The loss is on the target branch alone, so the context branch ends at the hook.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from baselines.registry import register
from baselines.scale import Scale
from baselines.upsampling import Nearest2x

WIDE_VIEW = 4
WIDTHS = (32, 64, 128, 256, 320)
HOOK_LEVEL = 2
"""After two doublings the context branch's pixels are as large as the target's deepest ones."""
L2_WEIGHT = 0.001
TRUNCATED_STD = 0.87962566
"""The deviation of a standard normal distribution that is truncated at ±2."""


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    """A convolution with Keras's default initialisation."""
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    nn.init.xavier_uniform_(conv.weight)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv


def _block(inputs: int, outputs: int) -> nn.Sequential:
    block = nn.Sequential()
    for width in (inputs, outputs):
        conv = _conv(width, outputs)
        # Keras's He normal is cut at two deviations, and widened to keep its variance.
        std = math.sqrt(2 / conv.weight[0].numel()) / TRUNCATED_STD
        nn.init.trunc_normal_(conv.weight, std=std, a=-2 * std, b=2 * std)
        block.extend([conv, nn.LeakyReLU(0.1), nn.BatchNorm2d(outputs, eps=1e-3)])
    return block


def l2_penalty(kernels: list[Tensor], _mask: Tensor) -> Tensor:
    return L2_WEIGHT * torch.stack([each.square().sum() for each in kernels]).sum()


class Branch(nn.Module):
    """A U with `depth` decoder levels, whose middle is joined by `hooked` further channels."""

    def __init__(self, widths: list[int], depth: int, hooked: int = 0) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_block(a, b) for a, b in pairwise([3, *widths]))
        levels = list(pairwise([widths[-1] + hooked, *widths[-2::-1]]))[:depth]
        self.ups = nn.ModuleList(
            nn.Sequential(Nearest2x(), _conv(deeper, width), nn.LeakyReLU(0.1))
            for deeper, width in levels
        )
        self.decoder = nn.ModuleList(_block(2 * width, width) for _, width in levels)

    def forward(self, image: Tensor, hook: Tensor | None = None) -> Tensor:
        skips: list[Tensor] = []
        for block in self.encoder:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else image))
        x = skips.pop()
        if hook is not None:
            side = x.shape[-1]
            start = (hook.shape[-1] - side) // 2
            x = torch.cat([hook[..., start : start + side, start : start + side], x], dim=1)
        for up, block in zip(self.ups, self.decoder, strict=True):
            x = block(torch.cat([skips.pop(), up(x)], dim=1))
        return x


@register(
    "hooknet",
    title="HookNet",
    bottleneck="target.encoder.4",
    wide_view=WIDE_VIEW,
    auxiliary_loss=l2_penalty,
    version="2",
)
class HookNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        widths = [scale.channels(width) for width in WIDTHS]
        self.context = Branch(widths, depth=HOOK_LEVEL)
        self.target = Branch(widths, depth=4, hooked=widths[-1 - HOOK_LEVEL])
        self.head = _conv(widths[0], num_classes, 1)
        if scale.thinning == 1:  # Keras's momentum, which is too slow for a short demo run.
            for layer in self.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.momentum = 0.01

    def forward(self, image: Tensor, wide: Tensor) -> Tensor | tuple[Tensor, list[Tensor]]:
        logits = self.head(self.target(image, hook=self.context(wide)))
        if not self.training:
            return logits
        layers = (*self.context.modules(), *self.target.modules())
        return logits, [each.weight for each in layers if isinstance(each, nn.Conv2d)]
