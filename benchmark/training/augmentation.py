"""The pixel work of augmentation. It runs within the step, so that no loader holds a GPU back."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from baselines.losses import IGNORED
from baselines.training_parts import AFFINE, AUGMENTATIONS
from benchmark.training.recipe import Recipe
from benchmark.training.symmetries import PICTURES

AFFINE_SHARE, MAX_ZOOM, MAX_ANGLE = 0.3, 1.25, math.pi / 4
"""With the flips and right angles that come first, this reaches every angle."""


def augment(batch: dict[str, Tensor], recipe: Recipe) -> dict[str, Tensor]:
    """The batch as its own `random` numbers change it. All views of a patch change alike."""
    if "random" not in batch:
        return batch
    mask = batch["mask"]
    names = [name for name in PICTURES if name in batch and name != "mask"]
    views = {name: batch[name].permute(0, 3, 1, 2) / 255 for name in names}
    for name, random in zip(recipe.augmentations, batch["random"].unbind(1), strict=True):
        if name != AFFINE:
            change = AUGMENTATIONS[name].apply
            views = {view: change(images, random).clamp(0, 1) for view, images in views.items()}
        elif "neighbours" not in batch:  # Stored features could not follow.
            views = {view: _warp(images, random) for view, images in views.items()}
            mask = _warp_mask(mask, random)
    pixels = {
        n: (255 * v).round().byte().permute(0, 2, 3, 1).contiguous() for n, v in views.items()
    }
    return batch | pixels | {"mask": mask}


def _warp(images: Tensor, random: Tensor) -> Tensor:
    return grid_sample(images, _sources(random, images.shape[-1]), "bilinear", "reflection", False)


def _warp_mask(mask: Tensor, random: Tensor) -> Tensor:
    """What comes from beyond the patch, where the image is mirrored, is ignored."""
    sources = _sources(random, mask.shape[-1])
    warped = grid_sample(mask[:, None].float() - IGNORED, sources, "nearest", "zeros", False)
    return (warped[:, 0] + IGNORED).to(mask.dtype)


def _sources(random: Tensor, side: int) -> Tensor:
    """Where each pixel comes from, after a rotation and a zoom about the centre."""
    angle, zoom = ((2 * random[:, 1:3] - 1) * (random[:, :1] < AFFINE_SHARE)).T[..., None, None]
    angle, zoom = MAX_ANGLE * angle, (math.log(MAX_ZOOM) * zoom).exp()
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    x = (2 * torch.arange(side, device=random.device) + 1) / side - 1
    return torch.stack([cos * x - sin * x[:, None], sin * x + cos * x[:, None]], -1)
