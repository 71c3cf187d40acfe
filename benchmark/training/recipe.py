"""How a model is trained: its loss, optimiser, schedule, sampling and augmentation."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor

from baselines.options import Options
from baselines.training_parts import AFFINE, AUGMENTATIONS, FLIPS, LOSSES, Component
from benchmark.scoring.names import Scope

Indices = NDArray[np.int64]
WARM_UP_SHARE = 0.05
HARD_NEGATIVES = "hard-negatives"


class Recipe(Options):
    """docs/protocol.md explains each setting."""

    loss: str = "cross-entropy"
    optimiser: str = "adam"
    schedule: str = "constant"
    sampling: str = "foreground"
    augmentation: str = FLIPS
    """What follows the flips and rotations, which every patch gets: names joined by "+"."""
    crops: Literal["grid", "anywhere"] = "grid"
    checkpoint_scope: Scope = "annotated"

    steps: int = Field(50_000, ge=1)
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: float = Field(5e-5, gt=0)
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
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

    @field_validator("loss", "optimiser", "schedule", "sampling")
    @classmethod
    def _is_known(cls, name: str, field: ValidationInfo) -> str:
        if name not in (known := COMPONENTS[str(field.field_name)]):
            raise ValueError(f"choose from: {', '.join(known)}")
        return name

    @field_validator("augmentation")
    @classmethod
    def _are_known(cls, setting: str) -> str:
        if not set(names := _augmentations(setting)) <= {AFFINE, *AUGMENTATIONS}:
            raise ValueError(f"join with + any of: {', '.join([FLIPS, AFFINE, *AUGMENTATIONS])}")
        return "+".join(names) or FLIPS

    @property
    def augmentations(self) -> list[str]:
        return _augmentations(self.augmentation)

    @property
    def backgrounds(self) -> int:
        """How many patches of a batch hold no foreground."""
        return int(self.batch_size * (1 - self.foreground_share) + 1e-6)

    @property
    def training_patches(self) -> Literal["pool", "tissue"]:
        return "tissue" if self.sampling == HARD_NEGATIVES or self.crops == "anywhere" else "pool"

    def rate(self, step: int) -> float:
        return SCHEDULES[self.schedule].apply(self, step)

    def validation_steps(self) -> list[int]:
        """Evenly spaced, ending with the last step."""
        count = self.validations
        return sorted({-(-self.steps * (number + 1) // count) for number in range(count)})

    def describe(self, tuned: Mapping[str, Sequence[Any]] | None = None) -> str:
        """Its sentences of a methods paragraph. A `tuned` setting is given as its candidates."""
        values = {name: _OneOf((tuned or {}).get(name, [value])) for name, value in self}
        decay = values["weight_decay"]
        fields = values | {"decay": f", weight decay {decay:g}" if any(decay) else ""}
        words = {
            kind: " or ".join(components[name].words.format_map(fields) for name in values[kind])
            for kind, components in COMPONENTS.items()
            if kind != "loss"  # A plugin's words are no template.
        }
        words["loss"] = " or ".join(LOSSES[name].words for name in values["loss"])
        sentences = [
            "They were trained with {loss} and their own auxiliary losses for {steps:,} steps of "
            "{optimiser} at {schedule}, on batches of {batch_size} flipped and rotated patches, "
            "{sampling}.".format_map(values | words)
        ]
        for name, said in _FURTHER_SENTENCES.items():
            if found := " Or: ".join(filter(None, map(said, values[name]))):
                sentences.append(f"In some candidates: {found}" if len(values[name]) > 1 else found)
        return " ".join(sentences)


class _OneOf(list[Any]):
    def __format__(self, spec: str) -> str:
        return " or ".join(format(each, spec) for each in self)


def _augmentations(setting: str) -> list[str]:
    return [name for name in map(str.strip, setting.split("+")) if name != FLIPS]


def _augmentation_sentence(setting: str) -> str:
    words = [
        "random rotation and zoom (unless the model reads context features)"
        if name == AFFINE
        else AUGMENTATIONS[name].words
        for name in _augmentations(setting)
    ]
    return f"Patches were also augmented by {', then by '.join(words)}." if words else ""


_FURTHER_SENTENCES: dict[str, Callable[[str], str | None]] = {
    "crops": {"anywhere": "Models without context features were given crops off the grid."}.get,
    "augmentation": _augmentation_sentence,
    "checkpoint_scope": {"tissue": "Checkpoints were compared on all validation tissue."}.get,
}


def _adam(
    kind: type[torch.optim.Adam],
    recipe: Recipe,
    parameters: Iterable[Tensor],
    rate: Tensor | float,
    capturable: bool,
) -> torch.optim.Optimizer:
    betas = recipe.adam_beta1, recipe.adam_beta2
    return kind(
        parameters, rate, betas, weight_decay=recipe.weight_decay, fused=True, capturable=capturable
    )


def _cosine(recipe: Recipe, step: int) -> float:
    warm_up = min((step + 1) / (WARM_UP_SHARE * recipe.steps), 1)
    return recipe.learning_rate * warm_up * (1 + math.cos(math.pi * step / recipe.steps)) / 2


def _mostly_foreground(
    recipe: Recipe,
    rng: np.random.Generator,
    foreground: Indices,
    background: Indices,
    _hard: Indices,
) -> list[int]:
    size = recipe.batch_size
    backgrounds = recipe.backgrounds if len(background) else 0
    return [*rng.choice(foreground, size - backgrounds), *rng.choice(background, backgrounds)]


def _with_hard_negatives(
    recipe: Recipe,
    rng: np.random.Generator,
    foreground: Indices,
    background: Indices,
    hard: Indices,
) -> list[int]:
    chosen = _mostly_foreground(recipe, rng, foreground, background, hard)
    for place in range(recipe.batch_size - recipe.backgrounds, recipe.batch_size):
        if len(hard) and rng.random() < 0.5:
            chosen[place] = rng.choice(hard)
    return chosen


BETAS = "betas {adam_beta1} and {adam_beta2}"
OPTIMISERS = {
    "adam": Component(partial(_adam, torch.optim.Adam), f"Adam ({BETAS}{{decay}})"),
    "adamw": Component(partial(_adam, torch.optim.AdamW), f"AdamW ({BETAS}{{decay}})"),
}
SCHEDULES: dict[str, Component[Callable[[Recipe, int], float]]] = {
    "constant": Component(lambda recipe, _: recipe.learning_rate, "a rate of {learning_rate:g}"),
    "cosine": Component(_cosine, "a rate of {learning_rate:g} with warm-up and cosine decay"),
}
FOREGROUND = "{foreground_share:.0%} of them holding foreground"
SAMPLINGS: dict[str, Component[Callable[..., list[int]]]] = {
    "foreground": Component(_mostly_foreground, FOREGROUND),
    HARD_NEGATIVES: Component(
        _with_hard_negatives,
        f"{FOREGROUND} and the rest drawn from all tissue, half of those from the false positives "
        "found after each checkpoint",
    ),
}
COMPONENTS: dict[str, Mapping[str, Component[Any]]] = {
    "loss": LOSSES,
    "optimiser": OPTIMISERS,
    "schedule": SCHEDULES,
    "sampling": SAMPLINGS,
}
