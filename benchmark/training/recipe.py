"""How a model is trained: its loss, optimiser, schedule, sampling and augmentation."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor

from baselines.losses import Loss, cross_entropy
from baselines.options import Options

Function = TypeVar("Function")
Indices = NDArray[np.int64]
Images = dict[str, NDArray[Any]]
WARM_UP_SHARE = 0.05


class Recipe(Options):
    """docs/protocol.md explains each setting."""

    loss: str = "cross-entropy"
    optimiser: str = "adam"
    schedule: str = "constant"
    sampling: str = "foreground"
    augmentation: str = "flips-rotations"

    steps: int = Field(50_000, ge=1)
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: float = Field(5e-5, gt=0)
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    foreground_share: float = Field(0.75, gt=0, le=1)
    validations: int = Field(20, ge=1)
    deterministic: bool = True
    fast: bool = True

    demo: ClassVar[Mapping[str, Any]] = {
        "steps": 500,
        "batch_size": 32,
        "validations": 3,
        "schedule": "cosine",
        "learning_rate": 7e-4,
        "adam_beta1": 0.6,
        "adam_beta2": 0.95,
    }

    @field_validator("loss", "optimiser", "schedule", "sampling", "augmentation")
    @classmethod
    def _is_known(cls, name: str, field: ValidationInfo) -> str:
        if name not in (known := COMPONENTS[str(field.field_name)]):
            raise ValueError(f"choose from: {', '.join(known)}")
        return name

    def rate(self, step: int) -> float:
        return SCHEDULES[self.schedule].apply(self, step)

    def validation_steps(self) -> list[int]:
        """Evenly spaced, ending with the last step."""
        count = self.validations
        return sorted({-(-self.steps * (number + 1) // count) for number in range(count)})

    def describe(self) -> str:
        """Its sentence of a methods paragraph."""
        words = {
            kind: components[getattr(self, kind)].words.format_map(self.model_dump())
            for kind, components in COMPONENTS.items()
        }
        return (
            "They were trained with {loss} and their own auxiliary losses for {steps:,} steps of "
            "{optimiser} at {schedule}, on batches of {batch} {augmentation}, {sampling}."
        ).format(**words, steps=self.steps, batch=self.batch_size)


@dataclass(frozen=True)
class Component(Generic[Function]):
    apply: Function
    words: str
    """For the methods paragraph. It may name the recipe's settings in braces."""


def _adam(
    recipe: Recipe, parameters: Iterable[Tensor], rate: Tensor | float, capturable: bool
) -> torch.optim.Optimizer:
    betas = recipe.adam_beta1, recipe.adam_beta2
    return torch.optim.Adam(parameters, rate, betas, fused=True, capturable=capturable)


def _cosine(recipe: Recipe, step: int) -> float:
    warm_up = min((step + 1) / (WARM_UP_SHARE * recipe.steps), 1)
    return recipe.learning_rate * warm_up * (1 + math.cos(math.pi * step / recipe.steps)) / 2


def _mostly_foreground(
    recipe: Recipe, rng: np.random.Generator, foreground: Indices, background: Indices
) -> list[int]:
    size = recipe.batch_size
    backgrounds = int(size * (1 - recipe.foreground_share) + 1e-6) if len(background) else 0
    return [*rng.choice(foreground, size - backgrounds), *rng.choice(background, backgrounds)]


LOSSES: dict[str, Component[Loss]] = {"cross-entropy": Component(cross_entropy, "cross-entropy")}
OPTIMISERS = {"adam": Component(_adam, "Adam (betas {adam_beta1} and {adam_beta2})")}
SCHEDULES: dict[str, Component[Callable[[Recipe, int], float]]] = {
    "constant": Component(lambda recipe, _: recipe.learning_rate, "a rate of {learning_rate:g}"),
    "cosine": Component(_cosine, "a rate of {learning_rate:g} with warm-up and cosine decay"),
}
SAMPLINGS = {
    "foreground": Component(_mostly_foreground, "{foreground_share:.0%} of them holding foreground")
}
AUGMENTATIONS: dict[str, Component[Callable[[Images, np.random.Generator], Images]]] = {
    "flips-rotations": Component(lambda images, _: images, "flipped and rotated patches")
}
"""What follows the flips and rotations, which every sample gets together with its context."""
COMPONENTS: dict[str, Mapping[str, Component[Any]]] = {
    "loss": LOSSES,
    "optimiser": OPTIMISERS,
    "schedule": SCHEDULES,
    "sampling": SAMPLINGS,
    "augmentation": AUGMENTATIONS,
}
