"""Any 2D network of MONAI as a model; DynUNet and SegResNet come registered."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from baselines.registry import register
from baselines.scale import Scale
from baselines.upsampling import replace_upsampling

Arguments = Mapping[str, Any]


def register_monai(
    name: str,
    network: str,
    arguments: Arguments | Callable[[Scale], Arguments],
    **declarations: Any,
) -> None:
    """Register the class `network` of `monai.networks.nets`. `declarations` go to `register`."""

    @register(name, **declarations)
    def build(num_classes: int, scale: Scale) -> nn.Module:
        from monai.networks import nets

        own = arguments(scale) if callable(arguments) else arguments
        return replace_upsampling(
            getattr(nets, network)(spatial_dims=2, in_channels=3, out_channels=num_classes, **own)
        )


register_monai(
    "dynunet",
    "DynUNet",
    lambda scale: {
        "kernel_size": [3] * 5,
        "strides": [1, 2, 2, 2, 2],
        "upsample_kernel_size": [2] * 4,
        "filters": [scale.channels(width) for width in (32, 64, 128, 256, 512)],
    },
    title="DynUNet",
    bottleneck="bottleneck",
)
register_monai(
    "segresnet",
    "SegResNet",
    lambda scale: {
        "init_filters": scale.channels(32),
        "norm": ("group", {"num_groups": scale.channels(32) // 4}),
    },
    title="SegResNet",
    bottleneck="down_layers.3",
)
