"""What each model is called, how it is built, and what it asks of the training loop."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from baselines.scale import Scale
from gncaf import Bottleneck
from gncaf.pixels import UNIT, Normalisation
from gncaf.weights import HubWeights, State

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])
WITH_GNCAF = "+gncaf"


class RegistryError(Exception):
    """A model's name is unknown, malformed or taken."""


@dataclass(frozen=True)
class Pretrained:
    """A pretrained start: where its weights are, and how they go into the built network."""

    weights: HubWeights
    apply: Callable[[Any, State], None]


@dataclass(frozen=True)
class Architecture:
    name: str
    title: str
    factory: Callable[..., nn.Module]
    bottleneck: Bottleneck | None
    normalisation: Normalisation
    wide_view: int | None
    auxiliary_loss: Callable[[Any, Tensor], Tensor] | None
    pretrained: Pretrained | None
    origin: str
    """The module that registered it."""

    def build(self, num_classes: int, scale: Scale) -> nn.Module:
        if "scale" in inspect.signature(self.factory).parameters:
            return self.factory(num_classes, scale=scale)
        return self.factory(num_classes)


@dataclass(frozen=True)
class Model:
    """An architecture, alone or with GNCAF: one row of a table."""

    architecture: Architecture
    gncaf: bool

    @property
    def name(self) -> str:
        return self.architecture.name + WITH_GNCAF * self.gncaf

    @property
    def title(self) -> str:
        return self.architecture.title + WITH_GNCAF.upper() * self.gncaf


_MODELS: dict[str, Model] = {}


def register(
    name: str,
    *,
    title: str | None = None,
    bottleneck: Bottleneck | str | None = None,
    normalisation: Normalisation = UNIT,
    wide_view: int | None = None,
    auxiliary_loss: Callable[[Any, Tensor], Tensor] | None = None,
    pretrained: Pretrained | None = None,
) -> Callable[[Factory], Factory]:
    """Register `factory(num_classes[, scale])`, whose network maps images to logits.

    Naming the `bottleneck` also registers `name+gncaf`. With `wide_view=4` the network takes a
    second image of the same size that spans four times the width. With `auxiliary_loss`, it
    returns `(logits, extras)` while training, and `auxiliary_loss(extras, mask)` joins the loss.
    """
    origin = sys._getframe(1).f_globals["__name__"]

    def add(factory: Factory) -> Factory:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
            raise RegistryError(
                f"{name!r} cannot name a model: use lower-case letters, digits, '.', '_' and '-'. "
                "Any text can be its title=."
            )
        if name in _MODELS:
            raise RegistryError(f"The name {name!r} is taken. Registered: {', '.join(_MODELS)}.")
        place = Bottleneck(bottleneck) if isinstance(bottleneck, str) else bottleneck
        architecture = Architecture(
            name,
            title or name,
            factory,
            place,
            normalisation,
            wide_view,
            auxiliary_loss,
            pretrained,
            origin,
        )
        for gncaf in (False, True) if place else (False,):
            model = Model(architecture, gncaf)
            _MODELS[model.name] = model
        return factory

    return add


def models() -> list[Model]:
    return list(_MODELS.values())


def find_model(name: str) -> Model:
    try:
        return _MODELS[name.strip().lower()]
    except KeyError:
        raise RegistryError(
            f"No model is called {name!r}. Choose from: {', '.join(_MODELS)}."
        ) from None
