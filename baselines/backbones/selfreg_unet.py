"""SelfReg-UNet (Zhu et al., 2024): a bilinear UNet with two losses on its own feature maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.layers import UNetEncoder, double_conv
from baselines.registry import register
from baselines.scale import Scale
from baselines.upsampling import Bilinear2x

LOSS_WEIGHT = 0.015
Maps = tuple[list[Tensor], list[Tensor]]
"""The encoder's maps without the first, and the decoder's."""


def semantic_consistency(features: Tensor, teacher: Tensor) -> Tensor:
    """The distance between random channels of a map and of the last decoder map."""
    pooled = functional.avg_pool2d(teacher.detach(), teacher.shape[-1] // features.shape[-1])
    count = min(features.shape[1], teacher.shape[1])

    def random_channels(x: Tensor) -> Tensor:
        return x.index_select(1, torch.rand(x.shape[1], device=x.device).argsort()[:count])

    return functional.mse_loss(random_channels(features), random_channels(pooled))


def internal_distillation(features: Tensor) -> Tensor:
    """The distance between the more and the less active half of a map's channels."""
    activity = functional.normalize(features.detach().flatten(2), dim=2).mean(dim=(0, 2))
    order, half = activity.argsort(descending=True), len(activity) // 2
    # The middle one of an odd number of channels is in neither half.
    halves = torch.cat([order[:half], order[-half:]])
    stronger, weaker = features.index_select(1, halves).chunk(2, dim=1)
    return functional.mse_loss(stronger, weaker)


def self_regularisation(maps: Maps, _mask: Tensor) -> Tensor:
    encoded, (*decoded, teacher) = maps
    terms = (
        [internal_distillation(features) for features in encoded],
        [internal_distillation(features) for features in decoded],
        [semantic_consistency(features, teacher) for features in encoded + decoded],
    )
    return LOSS_WEIGHT * torch.stack([torch.stack(term).mean() for term in terms]).sum()


@register(
    "selfreg-unet",
    title="SelfReg-UNet",
    bottleneck="bottleneck",
    auxiliary_loss=self_regularisation,
)
class SelfRegUNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        self.encoder = UNetEncoder(scale, widths=(64, 128, 256, 512, 512))
        self.bottleneck = nn.Identity()  # Apart from the encoder, whose map is regularised unfused.
        self.up = Bilinear2x()
        skips = self.encoder.widths[-2::-1]
        self.decoder = nn.ModuleList(
            double_conv(2 * skip, skip, outputs)
            for skip, outputs in zip(skips, [*skips[1:], skips[-1]], strict=True)
        )
        self.head = nn.Conv2d(skips[-1], num_classes, 1)

    def forward(self, image: Tensor) -> Tensor | tuple[Tensor, Maps]:
        encoded = self.encoder(image)
        x, decoded = self.bottleneck(encoded[-1]), []
        for level, skip in zip(self.decoder, encoded[-2::-1], strict=True):
            x = level(torch.cat([skip, self.up(x)], dim=1))
            decoded.append(x)
        logits = self.head(x)
        return (logits, (encoded[1:], decoded)) if self.training else logits
