"""The encoders that have a name here, and any other from timm, the hub or a folder."""

import json
from functools import cache, partial
from typing import Any

from gncaf.encoders.encoder import Encoder
from gncaf.encoders.networks import ConchNetwork, TimmNetwork, TransformersNetwork, uni2_network
from gncaf.pixels import CLIP, Normalisation
from gncaf.weights import HubWeights, WeightsError

PYTORCH_FILE = ("pytorch_model.bin",)
EITHER_FILE = ("model.safetensors", *PYTORCH_FILE)
CONFIG_FILES = NETWORK_CONFIG, PIXELS_CONFIG = "config.json", "preprocessor_config.json"
PHIKON_V2 = {
    "model_type": "dinov2",
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "patch_size": 16,
    "image_size": 224,
}

ENCODERS = {
    "uni": Encoder(
        partial(TimmNetwork, "vit_large_patch16_224", init_values=1e-5, dynamic_img_size=True),
        HubWeights(
            "MahmoodLab/UNI",
            PYTORCH_FILE,
            gated=True,
            revision="b55a5ec6cade1a39edfe6534189a9b8ca7a022f0",
        ),
        pretrained_on_tcga=False,
        known_width=1024,
        stride=16,
    ),
    "uni2-h": Encoder(
        uni2_network,
        HubWeights(
            "MahmoodLab/UNI2-h",
            PYTORCH_FILE,
            gated=True,
            revision="d517a8dd47902dd7c308b3c36f63bce47e7b9a43",
        ),
        pretrained_on_tcga=False,
        known_width=1536,
        stride=14,
    ),
    "conch": Encoder(
        ConchNetwork,
        HubWeights(
            "MahmoodLab/conch",
            PYTORCH_FILE,
            gated=True,
            revision="f9ca9f877171a28ade80228fb195ac5d79003357",
        ),
        size=448,
        normalisation=CLIP,
        pretrained_on_tcga=False,
        known_width=512,
        stride=16,
    ),
    "phikon-v2": Encoder(
        partial(TransformersNetwork, PHIKON_V2),
        HubWeights("owkin/phikon-v2"),
        pretrained_on_tcga=True,
        known_width=1024,
        stride=16,
    ),
    "resnet18": Encoder(
        partial(TimmNetwork, "resnet18"),
        HubWeights("timm/resnet18.a1_in1k", revision="491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        pretrained_on_tcga=False,
        known_width=512,
        stride=1,
    ),
    "resnet34": Encoder(
        partial(TimmNetwork, "resnet34"),
        HubWeights("timm/resnet34.a1_in1k", revision="0e8757122c4c09b15fb9300c0fd09b3fe89e28bf"),
        pretrained_on_tcga=False,
        known_width=512,
        stride=1,
    ),
}


def encoder_name(given: str) -> str:
    """The catalogue's name for an encoder, however it is spelled; otherwise `given`."""
    bare = given.removeprefix("timm:").removeprefix("hf-hub:").lower()
    if bare in ENCODERS:
        return bare
    named = (n for n, each in ENCODERS.items() if bare == each.weights.repository.lower())
    return next(named, given)


def find_encoder(name: str) -> Encoder:
    """Find an encoder by its name here or in timm, its hub id, or a folder with a hub model."""
    return ENCODERS.get(encoder_name(name)) or _uncatalogued(name)


@cache
def _uncatalogued(name: str) -> Encoder:
    bare = name.removeprefix("timm:").removeprefix("hf-hub:")
    try:
        return _from_repository(bare) if "/" in bare else _from_timm(bare)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise WeightsError(
            f"{name!r} is not an encoder that can be built ({error}). Choose from "
            f"{', '.join(ENCODERS)}, or give a timm name, a hub id or a folder."
        ) from error


def _from_timm(name: str) -> Encoder:
    import timm

    published = timm.get_pretrained_cfg(name)
    if published is None or not published.hf_hub_id:
        raise ValueError("timm has no pretrained model of that name")
    weights = HubWeights(published.hf_hub_id, EITHER_FILE)
    return _timm_encoder(name, published.to_dict(), {}, weights)


def _from_repository(repository: str) -> Encoder:
    def read(file: str) -> dict[str, Any]:
        return json.loads(HubWeights(repository, (file,)).fetch().read_bytes())

    config, weights = read(NETWORK_CONFIG), HubWeights(repository, EITHER_FILE)
    if "model_type" not in config:
        options = config.get("model_args", {}) | {
            key: config[key] for key in ("global_pool",) if key in config
        }
        return _timm_encoder(
            config["architecture"], config.get("pretrained_cfg", config), options, weights
        )
    pixels = read(PIXELS_CONFIG)
    size = pixels.get("crop_size") or pixels["size"]
    return Encoder(
        partial(TransformersNetwork, config),
        weights,
        size if isinstance(size, int) else min(size.values()),
        Normalisation(tuple(pixels["image_mean"]), tuple(pixels["image_std"])),
    )


def _timm_encoder(
    architecture: str, published: dict[str, Any], options: dict[str, Any], weights: HubWeights
) -> Encoder:
    normalisation = Normalisation(tuple(published["mean"]), tuple(published["std"]))
    return Encoder(
        partial(TimmNetwork, architecture, **options),
        weights,
        published["input_size"][-1],
        normalisation,
    )
