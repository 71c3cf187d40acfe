"""Any encoder-decoder of mmsegmentation as a model, from its mmengine config.

SegFormer-B0, UPerNet and DeepLabV3+ come registered, with random initial weights.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from baselines.losses import cross_entropy
from baselines.registry import RegistryError, register
from baselines.scale import Scale
from gncaf import Bottleneck
from gncaf.pixels import IMAGENET, Normalisation

Config = dict[str, Any]
AuxiliaryOutputs = list[tuple[float, Tensor]]
LAST_MAP = Bottleneck("model.backbone", index=-1)
BATCH_NORM = {"type": "BN"}


class EncoderDecoder(nn.Module):
    """mmsegmentation's own backbone, neck and heads, without its data handling or losses."""

    def __init__(self, config: Config, num_classes: int) -> None:
        from mmengine import ConfigDict
        from mmengine.model import revert_sync_batchnorm
        from mmseg.registry import MODELS
        from mmseg.utils import register_all_modules

        super().__init__()
        register_all_modules()
        config = ConfigDict(_without_checkpoints(config) | {"data_preprocessor": None})
        aux_heads = _as_list(config.get("auxiliary_head"))
        for head in (config["decode_head"], *aux_heads):
            head.update(num_classes=num_classes, out_channels=num_classes)
        self.aux_weights = [
            _as_list(head.get("loss_decode", {}))[0].get("loss_weight", 1.0) for head in aux_heads
        ]
        model = MODELS.build(config)
        model.init_weights()
        self.model: Any = revert_sync_batchnorm(model)

    def forward(self, image: Tensor) -> Tensor | tuple[Tensor, AuxiliaryOutputs]:
        maps = self.model.extract_feat(image)

        def logits(head: Any) -> Tensor:
            return functional.interpolate(
                head(maps), image.shape[-2:], mode="bilinear", align_corners=head.align_corners
            )

        if not self.training:
            return logits(self.model.decode_head)
        aux = map(logits, _as_list(getattr(self.model, "auxiliary_head", None)))
        return logits(self.model.decode_head), list(zip(self.aux_weights, aux, strict=True))


def register_mmseg(
    name: str,
    config: Path | str | Callable[[Scale], Config],
    *,
    random_start: bool = False,
    **declarations: Any,
) -> None:
    """Register an mmsegmentation model.

    `config` is a config file, or a function that gives the `model` section for a scale.

    A checkpoint that the config names is never loaded, since mmengine would unpickle it: declare
    `pretrained=`, or accept `random_start=True`. `declarations` are those of `register`.
    """
    declared: Config = {
        "bottleneck": LAST_MAP,
        "normalisation": IMAGENET,
        "auxiliary_loss": _auxiliary_loss,
    }
    # The gradient of adaptive pooling, which many heads use, has no deterministic GPU form.
    declared |= {"requires": "mmseg", "deterministic": False}
    if not callable(config):
        from mmengine import Config as ConfigFile

        file, section = config, ConfigFile.fromfile(config).to_dict()["model"]
        if section != _without_checkpoints(section) and not (
            random_start or "pretrained" in declarations
        ):
            raise RegistryError(
                f"{file} names a checkpoint, which is not loaded. "
                "Pass pretrained= or random_start=True."
            )
        if (pixels := section.get("data_preprocessor") or {}).get("mean"):
            declared["normalisation"] = Normalisation(
                *(tuple(v / 255 for v in pixels[k]) for k in ("mean", "std"))
            )
        declared["version"] = repr(section)

    @register(name, **declared | declarations)
    def build(num_classes: int, scale: Scale) -> nn.Module:
        return EncoderDecoder(config(scale) if callable(config) else section, num_classes)


def _auxiliary_loss(outputs: AuxiliaryOutputs, mask: Tensor) -> Tensor:
    return sum(
        (weight * cross_entropy(logits, mask) for weight, logits in outputs),
        mask.new_zeros(()).float(),
    )


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, list | tuple | nn.ModuleList):
        return list(items)
    return [] if items is None else [items]


def _without_checkpoints(config: Any) -> Any:
    if not isinstance(config, dict):
        return copy.deepcopy(config)
    return {
        key: None
        if value and (key == "pretrained" or (key == "init_cfg" and "checkpoint" in str(value)))
        else _without_checkpoints(value)
        for key, value in config.items()
    }


def _segformer_b0(scale: Scale) -> Config:
    first, multiples = scale.channels(32), [1, 2, 5, 8]
    return {
        "type": "EncoderDecoder",
        "backbone": {
            "type": "MixVisionTransformer",
            "embed_dims": first,
            "num_layers": [2] * 4,
            "num_heads": multiples,
            "drop_path_rate": 0.1,
        },
        "decode_head": {
            "type": "SegformerHead",
            "in_channels": [first * multiple for multiple in multiples],
            "in_index": [0, 1, 2, 3],
            "channels": scale.channels(256),
            "norm_cfg": BATCH_NORM,
        },
    }


def _on_resnet50(scale: Scale, head: Config, **backbone: Any) -> Config:
    base = scale.channels(64)
    return {
        "type": "EncoderDecoder",
        "backbone": {
            "type": "ResNetV1c",
            "depth": 50,
            "stem_channels": base,
            "base_channels": base,
            "contract_dilation": True,
            "norm_cfg": BATCH_NORM,
            **backbone,
        },
        "decode_head": {"channels": 8 * base, "norm_cfg": BATCH_NORM, **head},
        "auxiliary_head": {
            "type": "FCNHead",
            "in_channels": 16 * base,
            "in_index": 2,
            "channels": 4 * base,
            "num_convs": 1,
            "concat_input": False,
            "norm_cfg": BATCH_NORM,
            "loss_decode": {"type": "CrossEntropyLoss", "loss_weight": 0.4},
        },
    }


def _upernet(scale: Scale) -> Config:
    widths = [4 * scale.channels(64) << stage for stage in range(4)]
    return _on_resnet50(
        scale, {"type": "UPerHead", "in_channels": widths, "in_index": [0, 1, 2, 3]}
    )


def _deeplabv3plus(scale: Scale) -> Config:
    head = {
        "type": "DepthwiseSeparableASPPHead",
        "in_channels": 32 * scale.channels(64),
        "in_index": 3,
        "dilations": [1, *(max(rate * scale.size // 256, 2) for rate in (12, 24, 36))],
        "c1_in_channels": 4 * scale.channels(64),
        "c1_channels": scale.channels(48),
    }
    return _on_resnet50(scale, head, dilations=(1, 1, 2, 4), strides=(1, 2, 1, 1))


register_mmseg("segformer-b0", _segformer_b0, title="SegFormer-B0")
register_mmseg("upernet", _upernet, title="UPerNet")
register_mmseg("deeplabv3plus", _deeplabv3plus, title="DeepLabV3+")
