"""What a model computes on a fixed batch. It tells a changed model from one that was reworded."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from baselines.segmenter import Batch, Segmenter

Outputs = dict[str, list[float]]
SAMPLED_VALUES = 64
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


@torch.no_grad()
def trained_outputs(model: Segmenter, batch: Batch) -> Outputs:
    """Sample the logits, on the CPU and in float32, so that any machine can repeat them."""
    on_host = model if next(model.parameters()).is_cpu else copy.deepcopy(model).cpu()
    return {"trained": sampled(on_host.eval()(batch))}


def sampled(output: Tensor) -> list[float]:
    values = output.flatten()
    return values[np.random.default_rng(0).integers(len(values), size=SAMPLED_VALUES)].tolist()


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
