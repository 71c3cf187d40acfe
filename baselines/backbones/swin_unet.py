"""Swin-UNet (Cao et al., 2022), tiny, with a window of 8 so that it tiles 256 pixels."""

from typing import Any

import torch
from torch import Tensor, nn

from baselines.layers import drop_rates, init_linear, require_full_width, swin_pair
from baselines.registry import Pretrained, register
from baselines.scale import Scale, heads
from gncaf import Bottleneck
from gncaf.pixels import IMAGENET
from gncaf.weights import HubWeights, State


class Expand(nn.Module):
    """Split each token of a channels-last grid into `factor`² tokens of `outputs` channels."""

    def __init__(self, inputs: int, outputs: int, factor: int = 2) -> None:
        super().__init__()
        self.factor = factor
        self.linear = nn.Linear(inputs, factor**2 * outputs, bias=False)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x).unflatten(3, (self.factor, self.factor, -1)).transpose(2, 3)
        return self.norm(x.flatten(3, 4).flatten(1, 2))


def _load_swin_tiny(network: SwinUNet, state: State) -> None:
    """Load the first two blocks of each pretrained stage into both the encoder and the decoder."""
    import timm
    from timm.models.swin_transformer import checkpoint_filter_fn

    require_full_width(network.scale)
    # timm resizes the position tables only for the model of full depth.
    source: Any = timm.create_model(
        "swin_tiny_patch4_window7_224", img_size=network.scale.size, window_size=network.window
    )
    source.load_state_dict(checkpoint_filter_fn(state, source))
    network.embed.load_state_dict(source.patch_embed.state_dict())
    network.norm.load_state_dict(source.norm.state_dict())
    for pairs in (network.encoder, network.decoder):
        for pair, stage in zip(pairs, source.layers, strict=False):
            pair.load_state_dict(stage.blocks[:2].state_dict())
    for merge, stage in zip(network.merges, source.layers[1:], strict=True):
        merge.load_state_dict(stage.downsample.state_dict())


@register(
    "swin-unet",
    title="Swin-UNet",
    bottleneck=Bottleneck("norm", "channels_last"),
    normalisation=IMAGENET,
    pretrained=Pretrained(
        HubWeights(
            "timm/swin_tiny_patch4_window7_224.ms_in1k",
            revision="4cc3a7275b50b53a7bec45f32c236ebe64227cff",
        ),
        _load_swin_tiny,
    ),
)
class SwinUNet(nn.Module):
    def __init__(self, num_classes: int, scale: Scale) -> None:
        from timm.layers import PatchEmbed
        from timm.models.swin_transformer import PatchMerging

        super().__init__()
        self.scale, self.window = scale, max(scale.size // 32, 4)
        widths = [scale.channels(96, at_least=24) << stage for stage in range(4)]

        def pair(stage: int) -> nn.Sequential:
            width, side = widths[stage], scale.size // 4 >> stage
            return swin_pair(width, heads(width, 32), side, self.window, drop_rates(0.2, stage))

        self.embed = PatchEmbed(scale.size, 4, 3, widths[0], nn.LayerNorm, output_fmt="NHWC")
        self.encoder = nn.ModuleList(pair(stage) for stage in range(4))
        self.merges = nn.ModuleList(PatchMerging(width) for width in widths[:3])
        self.norm = nn.LayerNorm(widths[3])
        # The decoder's parts are listed by stage, as the encoder's are, and run in reverse.
        self.expands = nn.ModuleList(Expand(2 * width, width) for width in widths[:3])
        self.joins = nn.ModuleList(nn.Linear(2 * width, width) for width in widths[:3])
        self.decoder = nn.ModuleList(pair(stage) for stage in range(3))
        self.last = nn.Sequential(nn.LayerNorm(widths[0]), Expand(widths[0], widths[0], factor=4))
        self.head = nn.Conv2d(widths[0], num_classes, 1, bias=False)
        if scale.thinning == 1:  # In narrow layers, the published initial weights are too small.
            self.apply(init_linear)

    def forward(self, image: Tensor) -> Tensor:
        x, skips = self.embed(image), []
        for stage in range(3):
            skips.append(x)
            x = self.merges[stage](self.encoder[stage](x))
        x = self.norm(self.encoder[3](x))
        for stage in (2, 1, 0):
            x = torch.cat([self.expands[stage](x), skips[stage]], dim=-1)
            x = self.decoder[stage](self.joins[stage](x))
        return self.head(self.last(x).movedim(-1, 1))
