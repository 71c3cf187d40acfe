"""A plugin's own patch encoder."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn

from baselines.extensions import extend, in_own_plugin
from gncaf.encoders import Encoder
from gncaf.encoders.networks import Network
from gncaf.pixels import IMAGENET, Normalisation
from gncaf.weights import HubWeights, State


class _OwnNetwork(Network):
    def __init__(self, model: nn.Module, width: int) -> None:
        super().__init__()
        self.model, self.width = model, width

    def forward(self, images: Tensor) -> Tensor:
        if (features := self.model(images)).shape != (len(images), self.width):
            raise ValueError(
                f"The encoder gives {tuple(features.shape)}, and not (batch, {self.width})."
            )
        return features

    def token_map(self, images: Tensor) -> Tensor:
        raise ValueError("A plugin's encoder has no tokens to decode. Choose another --encoder.")

    def load_published(self, state: State) -> None:
        self.model.load_state_dict(state)


def register_encoder[Factory: Callable[..., nn.Module]](
    name: str,
    *,
    width: int,
    weights: HubWeights | Path | str,
    size: int = 224,
    stride: int | None = None,
    normalisation: Normalisation = IMAGENET,
    pretrained_on_tcga: bool | None = None,
) -> Callable[[Factory], Factory]:
    """Register `factory()`, whose network maps images to (batch, `width`), for `--encoder name`.

    Args:
        weights: The file of its state dict, or where the hub has it.
        size: The side of its input, in pixels.
        stride: If given, it takes any size that is a multiple of this.

    Example:
        >>> @register_encoder("mine", width=384, weights="/models/mine.safetensors")
        ... def mine() -> nn.Module: ...
    """
    if not isinstance(weights, HubWeights):
        file = Path(weights).absolute()
        weights = HubWeights(str(file.parent), (file.name,))

    def add(factory: Factory) -> Factory:
        build = in_own_plugin(factory)
        encoder = Encoder(
            lambda: _OwnNetwork(build(), width),
            weights,
            size,
            normalisation,
            pretrained_on_tcga,
            width,
            stride,
            has_finer_features=False,
            has_fixed_size=not stride,
        )
        extend("encoder", name, encoder, factory)
        return factory

    return add
