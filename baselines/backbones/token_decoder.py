"""A control: a light decoder on the frozen patch encoder's own tokens, with no neighbours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.layers import conv_bn_relu
from baselines.registry import register
from baselines.scale import Scale
from baselines.upsampling import Bilinear2x, resize_bilinear
from gncaf.encoders import PatchEncoder


@register("token-decoder", title="Frozen encoder + decoder")
class TokenDecoder(nn.Module):
    def __init__(self, num_classes: int, scale: Scale, encoder: PatchEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        tokens = self._tokens(torch.zeros(1, 3, scale.size, scale.size)).shape[1]
        wide, narrow = scale.channels(256), scale.channels(128)
        self.decoder = nn.Sequential(
            *(nn.Conv2d(tokens, wide, 1), Bilinear2x()),
            *(conv_bn_relu(wide, narrow), Bilinear2x()),
            *(conv_bn_relu(narrow, narrow), nn.Conv2d(narrow, num_classes, 1)),
        )

    def forward(self, image: Tensor) -> Tensor:
        return resize_bilinear(self.decoder(self._tokens(image)), (image.shape[2], image.shape[3]))

    def _tokens(self, image: Tensor) -> Tensor:
        resized = functional.interpolate(image, self.encoder.size, mode="bilinear", antialias=True)
        return self.encoder.token_map(255 * resized.movedim(1, -1))
