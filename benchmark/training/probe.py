"""What a model computes on a fixed batch. It tells a changed model from one that was reworded."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from baselines.augmentations import RANDOM_NUMBERS, Augmentation
from baselines.extensions import Extension
from baselines.losses import IGNORED, Loss
from baselines.segmenter import Batch, Segmenter

Outputs = dict[str, list[float]]
SAMPLED_VALUES = 64
AUGMENTED_BATCHES = 16
"""Of 16 images each, so that a change to a rare branch shows."""
TOLERANCES = {"gradients": 1e-2, "trained": 2e-2}
DEFAULT_TOLERANCE = 1e-4
"""Relative. Other processors round differently, and gradients and training magnify that."""


def initial_outputs(model: nn.Module) -> Outputs:
    return {"weights": _norms(list(model.state_dict().values()))}


def training_outputs(model: Segmenter, batch: Batch) -> Outputs:
    """The loss and gradients of one training pass, the state that it leaves, and the logits."""
    loss = model.train().loss(batch)
    loss.backward()
    with torch.no_grad():
        return {
            "loss": [loss.item()],
            "gradients": _norms(
                [each.grad for each in model.parameters() if each.grad is not None]
            ),
            "buffers": _norms(list(model.buffers())),
            "logits": sampled(model.eval()(batch)),
        }


def recipe_outputs(used: Iterable[Extension], classes: int, side: int) -> Outputs:
    """What any plugins' losses and augmentations give. They also read their files meanwhile."""
    outputs = {}
    for each in used:
        with each.plugin.running():
            if each.setting == "loss":
                values = list(_losses(each.value.apply, classes, side))
            elif each.setting == "augmentation":
                values = list(_changes(each.value.apply, side))
            else:
                continue
        outputs[f"{each.setting} {each.name}"] = torch.cat(values).nan_to_num(-1).tolist()
    return outputs


def _losses(loss: Loss, classes: int, side: int) -> Iterator[Tensor]:
    """The loss and the size of its gradient, with more and more foreground."""
    for share in (0.02, 0.3, 0.9):
        logits = (3 * torch.randn(2, classes, side, side)).requires_grad_()
        mask = (torch.randint(1, classes, (2, side, side)) * (torch.rand(side) < share)).byte()
        mask[:, -1] = IGNORED
        [gradient] = torch.autograd.grad(value := loss(logits, mask), logits)
        yield torch.tensor([value.item(), gradient.norm().item()])


def _changes(augment: Augmentation, side: int) -> Iterator[Tensor]:
    """How far each image is from what it was."""
    images = torch.rand(16, 3, side, side)
    for _ in range(AUGMENTED_BATCHES):
        changed = augment(images.clone(), torch.rand(len(images), RANDOM_NUMBERS))
        yield (changed - images).flatten(1).norm(dim=1)


@torch.no_grad()
def trained_outputs(model: Segmenter, batch: Batch) -> Outputs:
    """Sample the logits, on the CPU and in float32, so that any machine can repeat them."""
    on_host = model if next(model.parameters()).is_cpu else copy.deepcopy(model).cpu()
    return {"trained": sampled(on_host.eval()(batch))}


def sampled(output: Tensor) -> list[float]:
    values = output.flatten()
    places = np.random.default_rng(0).integers(len(values), size=SAMPLED_VALUES)
    return values[places.tolist()].tolist()


def agree(first: Outputs, second: Outputs) -> bool:
    """Whether two sets of outputs differ by no more than rounding."""

    def close(name: str) -> bool:
        ours, theirs = np.array(first[name]), np.array(second[name])
        tolerance = TOLERANCES.get(name, DEFAULT_TOLERANCE)
        # Signed values pass through zero, so their spread sets the scale. Norms stand alone.
        floor = tolerance if name in ("logits", "trained", "features") else 1e-6
        return ours.shape == theirs.shape and np.allclose(
            ours, theirs, tolerance, floor * np.abs(theirs).max(initial=0), equal_nan=True
        )

    return first.keys() == second.keys() and all(map(close, first))


def _norms(tensors: list[Tensor]) -> list[float]:
    return [each.detach().double().norm().item() for each in tensors]
