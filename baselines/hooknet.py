"""HookNet (van Rijthoven et al., 2021) with the settings of HookNet-TLS, padded.

The loss is on the target branch alone, so the context branch ends at the hook.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from baselines.registry import register
from baselines.scale import Scale

WIDE_VIEW = 4
WIDTHS = (32, 64, 128, 256, 320)
HOOK_LEVEL = 2
"""After two doublings the context branch's pixels are as large as the target's deepest ones."""


def _block(inputs: int, outputs: int) -> nn.Sequential:
    block = nn.Sequential()
    for width in (inputs, outputs):
        conv = nn.Conv2d(width, outputs, 3, padding=1)
        nn.init.kaiming_normal_(conv.weight)
        block.extend([conv, nn.LeakyReLU(0.1), nn.BatchNorm2d(outputs, eps=1e-3)])
    return block


class Branch(nn.Module):
    """A U with `depth` decoder levels, whose middle is joined by `hooked` further channels."""

    def __init__(self, widths: list[int], depth: int, hooked: int = 0) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_block(a, b) for a, b in pairwise([3, *widths]))
        levels = list(pairwise([widths[-1] + hooked, *widths[-2::-1]]))[:depth]
        self.ups = nn.ModuleList(
            nn.Sequential(
                nn.Upsample(scale_factor=2),
                nn.Conv2d(deeper, width, 3, padding=1),
                nn.LeakyReLU(0.1),
            )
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


@register("hooknet", title="HookNet", bottleneck="target.encoder.4", wide_view=WIDE_VIEW)
class HookNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        widths = [scale.channels(width) for width in WIDTHS]
        self.context = Branch(widths, depth=HOOK_LEVEL)
        self.target = Branch(widths, depth=4, hooked=widths[-1 - HOOK_LEVEL])
        self.head = nn.Conv2d(widths[0], num_classes, 1)

    def forward(self, image: Tensor, wide: Tensor) -> Tensor:
        return self.head(self.target(image, hook=self.context(wide)))
