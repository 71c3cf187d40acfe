"""Backbones and context methods, and the registry of built-in and plugin models."""

from baselines.backbones import (  # noqa: F401 (importing an architecture registers it)
    attention_unet,
    dtmformer,
    h2former,
    hooknet,
    selfreg_unet,
    swin_unet,
    token_decoder,
    transunet,
    unet,
)
from baselines.backbones.mmseg_adapter import register_mmseg
from baselines.backbones.monai_adapter import register_monai
from baselines.context import context_map, memory_attention, wide  # noqa: F401 (as above)
from baselines.context.gncaf import register_aggregator, register_fusion
from baselines.context.modules import register_context
from baselines.encoders import register_encoder
from baselines.registry import Pretrained, register
from baselines.scale import Scale
from baselines.training_parts import register_augmentation, register_loss
from gncaf import Bottleneck

__all__ = [
    "Bottleneck",
    "Pretrained",
    "Scale",
    "register",
    "register_aggregator",
    "register_augmentation",
    "register_context",
    "register_encoder",
    "register_fusion",
    "register_loss",
    "register_mmseg",
    "register_monai",
]
