"""UNet (Ronneberger et al., 2015), in its usual padded form with batch normalisation."""

from itertools import pairwise

from torch import Tensor, nn

from baselines.layers import TransposedUp, UNetEncoder, double_conv
from baselines.registry import register
from baselines.scale import Scale


@register("unet", title="UNet", bottleneck="encoder.levels.4")
class UNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        self.encoder = UNetEncoder(scale)
        widths = self.encoder.widths[::-1]
        self.decoder = nn.ModuleList(
            TransposedUp(deeper, width, double_conv(2 * width, width, width))
            for deeper, width in pairwise(widths)
        )
        self.head = nn.Conv2d(widths[-1], num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        *skips, x = self.encoder(image)
        for level in self.decoder:
            x = level(x, skips.pop())
        return self.head(x)
