"""The textbook training loop, against which the fast one is checked and timed."""

import torch
from torch import Tensor

from baselines.segmenter import Segmenter
from benchmark.training.device import Device
from benchmark.training.recipe import Recipe


def plain_layout(model: Segmenter, device: Device) -> Segmenter:
    """Move the model to the device, with weights and images in PyTorch's default memory layout."""
    model.normalise.register_forward_hook(lambda _, __, image: image.contiguous())
    return model.to(device.name)


class PlainStep:
    """Unfused Adam, nothing compiled or captured, and float32 unless `device` has bfloat16."""

    def __init__(self, model: Segmenter, recipe: Recipe, device: Device) -> None:
        self._model, self._device = plain_layout(model, device).train(), device
        betas = recipe.adam_beta1, recipe.adam_beta2
        self.optimiser = torch.optim.Adam(model.parameters(), betas=betas)

    def __call__(self, batch: dict[str, Tensor], rate: float, seed: int) -> Tensor:
        self._device.seed(seed)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.zero_grad()
        with self._device.autocast():
            loss = self._model.loss(self._device.send(batch))
        loss.backward()
        self.optimiser.step()
        return loss.detach()
