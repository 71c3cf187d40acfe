"""The losses and augmentations that a recipe can name, built in or from a plugin."""

from collections.abc import Callable
from dataclasses import dataclass

from baselines.augmentations import Augmentation, stain
from baselines.extensions import RegistryError, choices, extend
from baselines.losses import Loss, cross_entropy, dice_cross_entropy

FLIPS, AFFINE = "flips-rotations", "affine"
"""The augmentations that move pixels, which the benchmark does itself."""


@dataclass(frozen=True)
class Component[Function]:
    apply: Function
    words: str
    """For the methods paragraph."""


LOSSES: dict[str, Component[Loss]] = choices("loss")
LOSSES["cross-entropy"] = Component(cross_entropy, "cross-entropy")
LOSSES["dice-cross-entropy"] = Component(dice_cross_entropy, "Dice loss plus cross-entropy")
AUGMENTATIONS: dict[str, Component[Augmentation]] = choices("augmentation")
AUGMENTATIONS["stain"] = Component(stain, "random amounts of haematoxylin and eosin")


def register_loss(name: str, *, words: str | None = None) -> Callable[[Loss], Loss]:
    """Register `loss(logits, mask)`, for `--set loss=name`. It must ignore the mask value 255.

    Args:
        words: What a methods paragraph calls it.

    Example:
        >>> @register_loss("halved", words="half the cross-entropy")
        ... def halved(logits: Tensor, mask: Tensor) -> Tensor:
        ...     return cross_entropy(logits, mask) / 2
    """
    return _registering("loss", name, words)


def register_augmentation(
    name: str, *, words: str | None = None
) -> Callable[[Augmentation], Augmentation]:
    """Register `augment(images, random)`, for `--set augmentation=name`. It must move no pixel.

    `images` is (batch, 3, height, width) and `random` is (batch, 16), both in [0, 1]. Each view of
    a patch gets the same `random`.

    Args:
        words: What a methods paragraph calls it.

    Example:
        >>> @register_augmentation("dim", words="random dimming")
        ... def dim(images: Tensor, random: Tensor) -> Tensor:
        ...     return images * (1 - 0.2 * random[:, :1, None, None])
    """
    if name in (FLIPS, AFFINE):
        raise RegistryError(f"The augmentation name {name!r} is taken.")
    return _registering("augmentation", name, words)


def _registering(setting: str, name: str, words: str | None) -> Callable[[Loss], Loss]:
    def add(function: Loss) -> Loss:
        extend(setting, name, Component(function, words or f"the {setting} {name}"), function)
        return function

    return add
