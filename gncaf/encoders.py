"""Frozen networks that turn a patch into the feature of its graph node."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gncaf.pixels import IMAGENET, Normalisation, Normalise
from gncaf.weights import HubWeights, State, load_weights


@dataclass(frozen=True)
class Encoder:
    architecture: str
    """Its name in timm."""
    weights: HubWeights
    width: int
    size: int = 224
    normalisation: Normalisation = IMAGENET
    options: dict[str, Any] = field(default_factory=dict)

    def network(self) -> nn.Module:
        """The bare architecture, with random weights."""
        import timm

        return timm.create_model(self.architecture, num_classes=0, **self.options)

    def parameter_count(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self.network().parameters())

    def load(self, file: Path) -> nn.Module:
        """A frozen module from (batch, height, width, 3) bytes to (batch, width) features."""
        network = self.network()
        load_weights(file, lambda state: network.load_state_dict(without_classifier(state)))
        return nn.Sequential(Normalise(self.normalisation), network).eval().requires_grad_(False)


def without_classifier(state: State) -> State:
    return {name: value for name, value in state.items() if not name.startswith(("fc.", "head."))}


ENCODERS = {
    "uni": Encoder(
        "vit_large_patch16_224",
        HubWeights("MahmoodLab/UNI", "pytorch_model.bin", gated=True),
        width=1024,
        options={"init_values": 1e-5, "dynamic_img_size": True},
    ),
    "resnet18": Encoder("resnet18", HubWeights("timm/resnet18.a1_in1k"), width=512),
}
