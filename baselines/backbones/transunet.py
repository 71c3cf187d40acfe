"""TransUNet (Chen et al., 2021): R50-ViT-B/16 with three skips."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.layers import conv_bn_relu, double_conv, require_full_width
from baselines.registry import Pretrained, register
from baselines.scale import Scale, heads
from baselines.upsampling import Bilinear2x
from gncaf import Bottleneck
from gncaf.pixels import HALF
from gncaf.weights import HubWeights, State, under


def _resnet_width(scale: Scale, at_paper_scale: int) -> int:
    """A layer's width at this scale, rounded as timm's ResNetV2 rounds it."""
    from timm.layers import make_divisible

    return int(make_divisible(scale.channels(at_paper_scale)))


def _resnet(scale: Scale) -> Any:
    """timm's ResNetV2, with the padding, groups and epsilons of TransUNet's own."""
    from timm.layers import GroupNormAct, StdConv2d
    from timm.models.resnetv2 import ResNetV2

    stem = _resnet_width(scale, 64)
    resnet: Any = ResNetV2(
        layers=[3, 4, 9],
        channels=tuple(_resnet_width(scale, width) for width in (256, 512, 1024)),
        stem_chs=stem,
        num_classes=0,
        global_pool="",
        preact=False,
        conv_layer=partial(StdConv2d, eps=1e-5),
        norm_layer=partial(GroupNormAct, num_groups=math.gcd(32 // scale.thinning, stem), eps=1e-6),
    )
    resnet.stem.pool = nn.Identity()  # It is applied after the stem's skip is taken.
    for stage in resnet.stages:
        shortcut = stage.blocks[0].downsample
        width = shortcut.norm.num_channels
        shortcut.norm = nn.GroupNorm(width, width)
    return resnet


def _transformer(width: int) -> nn.Sequential:
    from timm.models.vision_transformer import Block

    norm: Any = partial(nn.LayerNorm, eps=1e-6)
    blocks = [Block(width, heads(width, 64), qkv_bias=True, norm_layer=norm) for _ in range(12)]
    for block in blocks:
        block.mlp.drop1 = block.mlp.drop2 = nn.Dropout(0.1)  # timm's rate also hits the attention.
    return nn.Sequential(*blocks, norm(width))


def _load_hybrid_vit(network: TransUNet, state: State) -> None:
    require_full_width(network.scale)
    network.resnet.load_state_dict(under(state, "patch_embed.backbone"))
    network.embed.load_state_dict(under(state, "patch_embed.proj"))
    network.transformer[:-1].load_state_dict(under(state, "blocks"))
    network.transformer[-1].load_state_dict(under(state, "norm"))
    grid = state["pos_embed"][:, 1:].unflatten(1, (14, 14)).movedim(-1, 1)
    grid = functional.interpolate(grid, network.side, mode="bilinear", align_corners=True)
    network.positions.data.copy_(grid.flatten(2).mT)


@register(
    "transunet",
    title="TransUNet",
    bottleneck=Bottleneck("transformer", "tokens", own_attention=True),
    normalisation=HALF,
    pretrained=Pretrained(HubWeights("timm/vit_base_r50_s16_224.orig_in21k"), _load_hybrid_vit),
)
class TransUNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        super().__init__()
        channels, width = scale.channels, scale.channels(768)
        self.scale, self.side = scale, scale.size // 16
        self.resnet = _resnet(scale)
        self.embed = nn.Conv2d(_resnet_width(scale, 1024), width, 1)
        self.positions = nn.Parameter(torch.zeros(1, self.side**2, width))
        self.dropout = nn.Dropout(0.1)
        self.transformer = _transformer(width)
        self.bridge = conv_bn_relu(width, channels(512))
        self.up = Bilinear2x()
        widths = [channels(each, at_least=16) for each in (512, 256, 128, 64, 16)]
        self.decoder = nn.ModuleList(
            double_conv(deeper + _resnet_width(scale, skip), out, out)
            for (deeper, out), skip in zip(pairwise(widths[:4]), (512, 256, 64), strict=True)
        )
        self.last = double_conv(widths[3], widths[4], widths[4])
        self.head = nn.Conv2d(widths[4], num_classes, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        stem = self.resnet.stem(image)
        first = self.resnet.stages[0](functional.max_pool2d(stem, 3, stride=2))
        second = self.resnet.stages[1](first)
        # The unpadded pool leaves the first stage one pixel short.
        skips = [stem, functional.pad(first, (0, 1, 0, 1)), second]

        tokens = self.embed(self.resnet.stages[2](second)).flatten(2).mT
        tokens = self.transformer(self.dropout(tokens + self.positions))

        x = self.bridge(tokens.mT.unflatten(2, (self.side, self.side)))
        for level in self.decoder:
            x = level(torch.cat([self.up(x), skips.pop()], dim=1))
        return self.head(self.last(self.up(x)))
