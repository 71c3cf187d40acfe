"""H2Former (He et al., 2023) for RGB: ResNet-34 stages interleaved with Swin blocks."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from baselines.layers import (
    TransposedUp,
    conv_bn_relu,
    drop_rates,
    require_full_width,
    swin_pair,
)
from baselines.registry import Pretrained, register
from baselines.scale import Scale, heads
from baselines.upsampling import Bilinear2x
from gncaf import Bottleneck
from gncaf.pixels import IMAGENET
from gncaf.weights import HubWeights, State, without


class ChannelAttention(nn.Module):
    """Efficient channel attention, added to its input."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.conv(x.flatten(2).mean(2)[:, None]).sigmoid()
        return x * (1 + gate.view(*x.shape[:2], *[1] * (x.ndim - 2)))


class TokenChannelAttention(ChannelAttention):
    """Channel attention on tokens as the published model computes it.

    That model reads tokens × channels as channels × tokens without transposing, which mixes the
    two. Everyone who runs it gets this function, so it is the one compared here.
    """

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, channels = x.shape
        return super().forward(x.reshape(batch, channels, tokens)).mT


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class MultiScaleConv(nn.Module):
    """Stride-2 convolutions with kernels of 2, 4, 8, …, side by side, then channel attention."""

    def __init__(self, inputs: int, outputs: list[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, width, 2 << index, stride=2, padding=(1 << index) - 1)
            for index, width in enumerate(outputs)
        )
        self.attention = ChannelAttention()

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(torch.cat([conv(x) for conv in self.convs], dim=1))


def _load_resnet34(network: H2Former, state: State) -> None:
    require_full_width(network.scale)
    network.resnet.load_state_dict(without(state, "fc"))


@register(
    "h2former",
    title="H2Former",
    bottleneck=Bottleneck("transformers.3", "channels_last"),
    normalisation=IMAGENET,
    pretrained=Pretrained(
        HubWeights("timm/resnet34.tv_in1k", revision="1b7b21cca82ff974d341713f777bf740c2db38c4"),
        _load_resnet34,
    ),
)
class H2Former(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        from timm.models.resnet import BasicBlock, ResNet

        super().__init__()
        self.scale = scale
        first = scale.channels(64)
        widths = [first << stage for stage in range(4)]
        resnet: Any = ResNet  # Its annotations ask for a block, where it takes a block's class.
        self.resnet = resnet(BasicBlock, (3, 4, 6, 3), num_classes=0, channels=tuple(widths))
        # timm's stem always has 64 channels and a stride of 2.
        self.resnet.conv1 = nn.Conv2d(3, first, 7, padding=3, bias=False)
        self.resnet.bn1 = nn.BatchNorm2d(first)
        self.resnet.layer1 = nn.Sequential(*(BasicBlock(first, first) for _ in range(3)))

        shares = [first // 2, first // 4, first // 8]
        embed = MultiScaleConv(3, [*shares, first - sum(shares)])
        self.merges = nn.ModuleList([nn.Sequential(embed, ChannelNorm(first))])
        self.merges.extend(
            nn.Sequential(ChannelNorm(width), MultiScaleConv(width, [width, width]))
            for width in widths[:3]
        )
        self.transformers = nn.ModuleList()
        for stage, width in enumerate(widths):
            side, window = scale.size // 2 >> stage, max(scale.size // 16, 4)
            pair = swin_pair(width, heads(width, 32), side, window, drop_rates(0.1, stage))
            for block in pair:
                block.mlp = nn.Sequential(block.get_submodule("mlp"), TokenChannelAttention())
            self.transformers.append(pair)

        outputs = [widths[2], widths[1], scale.channels(64, at_least=24)]
        self.decoder = nn.ModuleList(
            TransposedUp(deeper, width, conv_bn_relu(deeper, out, bias=True))
            for (deeper, width), out in zip(pairwise(widths[::-1]), outputs, strict=True)
        )
        self.head = nn.Sequential(Bilinear2x(), nn.Conv2d(outputs[-1], num_classes, 1, bias=False))

    def forward(self, image: Tensor) -> Tensor:
        resnet = self.resnet
        layers = (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)
        x = resnet.maxpool(resnet.act1(resnet.bn1(resnet.conv1(image))))
        skips: list[Tensor] = []
        for layer, merge, transformer in zip(layers, self.merges, self.transformers, strict=True):
            x = layer(x) + merge(x if skips else image)
            x = transformer(x.movedim(1, -1)).movedim(-1, 1)
            skips.append(x)
        for level, skip in zip(self.decoder, skips[-2::-1], strict=True):
            x = level(x, skip)
        return self.head(x)
