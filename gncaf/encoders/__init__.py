"""Pretrained networks that turn a patch into the feature of its graph node."""

from gncaf.encoders.catalogue import ENCODERS, encoder_name, find_encoder
from gncaf.encoders.encoder import Encoder, PatchEncoder

__all__ = ["ENCODERS", "Encoder", "PatchEncoder", "encoder_name", "find_encoder"]
