"""What each built-in model computes at fixed weights, against stored values.

The baselines were compared with their authors' code, and these values keep them equal to it.
After a deliberate change, `python tests/baselines/test_pinned.py CASE...` stores those cases again.
"""

import json
import sys
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from baselines import Scale
from baselines.context.gncaf import GNCAFOptions
from baselines.registry import find_model
from baselines.segmenter import Segmenter
from gncaf import GraphOptions
from gncaf.encoders import ENCODERS
from gncaf.graph import diamond

STORED = Path(__file__).parents[1] / "stored" / "pinned-models.json"
CLASSES, BATCH, FEATURES = 4, 2, 48
BASELINES = [
    *("unet", "attention-unet", "hooknet", "dtmformer"),
    *("selfreg-unet", "transunet", "swin-unet", "h2former"),
]
TOLERANCE = 1e-4
"""Of the largest value. SSE and AVX kernels differ by up to 6e-6."""
THIN = {"size": 32, "thinning": 8}
CASES = {
    **{name: (name, THIN) for name in [*BASELINES, "token-decoder"]},
    **{f"{name}+gncaf": (f"{name}+gncaf", THIN) for name in BASELINES},
    **{
        f"unet+gncaf,{setting}={kind}": ("unet+gncaf", THIN | {setting: kind})
        for setting, kinds in {
            "aggregation": ("gcn", "add", "mean", "attention"),
            "fusion": ("attention-without-residual", "concatenate", "multiply"),
        }.items()
        for kind in kinds
    },
    **{f"{name}+gncaf,full": (f"{name}+gncaf", {"size": 64, "thinning": 1}) for name in BASELINES},
}
# NumPy promises never to change the stream of RandomState. The length is prime.
NOISE = np.random.RandomState(0).standard_normal(100_003).astype(np.float32)


def build(name, size, thinning, aggregation="softmax", fusion="attention"):
    encoder = ENCODERS["resnet18"].build(64) if name == "token-decoder" else None
    context, scale = GNCAFOptions(aggregation=aggregation, fusion=fusion), Scale(size, thinning)
    return Segmenter(find_model(name), CLASSES, scale, context, FEATURES, encoder=encoder)


def noise(name, *shape):
    """Normal numbers that depend on the name and the shape alone."""
    return torch.from_numpy(np.resize(np.roll(NOISE, zlib.crc32(name.encode())), shape))


def fix_weights(model):
    """By name, so that a renamed tensor, which stored weights would not fit, shows too."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        values = noise(name, *tensor.shape)
        if tensor.ndim > 1:
            tensor.copy_(values.mul_(tensor[0].numel() ** -0.5))
        else:
            is_factor = name.endswith(("weight", "running_var", "spread", ".t"))
            tensor.copy_(0.1 * values + is_factor)


def fixed_batch(size, aggregation):
    def image(name):
        coarse = noise(name, BATCH, size // 8, 1, size // 8, 1, 3)
        fine = noise(f"fine {name}", BATCH, size // 8, 8, size // 8, 8, 3)
        return (128 + 50 * coarse + 25 * fine).clamp(0, 255).byte().view(BATCH, size, size, 3)

    places, mask = len(diamond(GraphOptions(aggregation).reach)), image("image")[..., 0] // 64
    mask[0, : size // 2], mask[:, -1] = 0, 255
    return {
        "image": image("image"),
        "wide": image("wide"),
        "mask": mask,
        "neighbours": noise("neighbours", BATCH, places, FEATURES),
        "present": torch.arange(BATCH * places).view(BATCH, places) % places % 7 != 3,
    }


@torch.no_grad()
def outputs(model, batch):
    """Random projections of the logits, to each of which every pixel adds."""
    logits = model.eval()(batch)
    logits = logits - (means := logits.mean((2, 3), keepdim=True))
    directions = noise("directions", 12, logits.numel()) / logits.numel() ** 0.5
    return {
        "means": means.flatten().tolist(),
        "logits": (directions.to(logits) @ logits.flatten()).tolist(),
    }


def losses(model, batch):
    """Of three steps, with nothing random: a dropout scales by its rate instead.

    Adam, or single precision, would magnify the rounding by which processors differ.
    """

    def drop(x, p, training, *_):
        return x * (1 - p * training)

    model.double().train()
    batch = batch | {"neighbours": batch["neighbours"].double()}
    rng, optimiser, found = np.random.RandomState(0), torch.optim.SGD(model.parameters(), 0.01), []
    with (
        mock.patch("torch.nn.functional.dropout", drop),
        mock.patch("timm.layers.drop.drop_path", drop),
        mock.patch("torch.rand", lambda *shape, **_: torch.from_numpy(rng.rand(*shape))),
        mock.patch("torch.rand_like", torch.zeros_like),
        mock.patch("torch.Tensor.float", torch.Tensor.double),
    ):
        for _ in range(3):
            optimiser.zero_grad()
            (loss := model.loss(batch)).backward()
            optimiser.step()
            found.append(loss.item())
        return {"losses": found, "trained": outputs(model, batch)["means"]}


def measure(case):
    name, settings = CASES[case]
    fix_weights(model := build(name, **settings))
    batch = fixed_batch(settings["size"], settings.get("aggregation", "softmax"))
    return outputs(model, batch) | (losses(model, batch) if settings["thinning"] > 1 else {})


@pytest.mark.parametrize("case", CASES)
def test_a_model_computes_what_is_stored(case):
    stored, found = json.loads(STORED.read_text())[case], measure(case)
    assert found.keys() == stored.keys()
    for kind, values in stored.items():
        tolerance = TOLERANCE * np.abs(values).max()
        np.testing.assert_allclose(found[kind], values, rtol=0, atol=tolerance, err_msg=kind)


if __name__ == "__main__":
    pins = json.loads(STORED.read_text())
    for case in sys.argv[1:]:
        pins[case] = {k: [float(f"{x:.7g}") for x in v] for k, v in measure(case).items()}
    lines = (f"{json.dumps(case)}: {json.dumps(pins[case])}" for case in CASES)
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
