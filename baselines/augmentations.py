"""Augmentations that change colours and move no pixel. They run on the device, a batch at once."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Augmentation = Callable[[Tensor, Tensor], Tensor]
"""Takes (batch, 3, height, width) images and (batch, RANDOM_NUMBERS) numbers, all in [0, 1]."""
RANDOM_NUMBERS = 16

STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
"""The optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001)."""
STAIN_GAIN, STAIN_SHIFT = 0.1, 0.05


def stain(images: Tensor, random: Tensor) -> Tensor:
    """Scale and shift the amount of each stain (Tellez et al. 2018)."""
    mix, unmix = _stain_matrices(images.device)
    gain, shift = 1 + STAIN_GAIN * (2 * random[:, :3] - 1), STAIN_SHIFT * (2 * random[:, 3:6] - 1)
    density = -images.clamp(min=1 / 255).log().permute(0, 2, 3, 1).flatten(1, 2)
    density = torch.baddbmm(shift[:, None] @ mix, density, unmix * gain[:, None] @ mix)
    return (-density).exp().unflatten(1, images.shape[2:]).permute(0, 3, 1, 2)


@cache
def _stain_matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    """Kept on the device, since a captured step cannot copy from the host."""
    mix = torch.tensor(STAINS)
    return mix.to(device), mix.inverse().to(device)
