"""What each model is called, how it is built, and what it asks of the training loop."""

import importlib.util
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import cloudpickle
from torch import Tensor, nn

from baselines.scale import Scale
from baselines.user_code import Plugin, running_plugin
from gncaf import Bottleneck
from gncaf.encoders import PatchEncoder
from gncaf.pixels import UNIT, Normalisation
from gncaf.weights import HubWeights, State

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])
Variant = Literal["gncaf", "gncaf-self", "gncaf-shuffled"]
"""GNCAF, and two controls with the same parameters: no neighbours, and another patch's."""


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
    pretrained_on_tcga: bool | None
    deterministic: bool
    requires: str | None
    version: str
    plugin: Plugin | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process runs the plugin's pinned code, or is sent what a script defined."""
        if self.plugin and not self.plugin.module:
            return _from_script, (cloudpickle.dumps(vars(self) | {"plugin": None}), self.plugin)
        return _from_registry, (self.name, self.plugin)

    def running(self) -> AbstractContextManager[None]:
        """The context in which its code finds its own modules."""
        return self.plugin.running() if self.plugin else nullcontext()

    @property
    def is_installed(self) -> bool:
        return not self.requires or importlib.util.find_spec(self.requires) is not None

    def accepts(self, argument: str) -> bool:
        return argument in inspect.signature(self.factory).parameters

    def build(
        self, num_classes: int, scale: Scale, encoder: PatchEncoder | None = None
    ) -> nn.Module:
        offered = {"scale": scale, "encoder": encoder}
        with self.running():
            return self.factory(
                num_classes, **{name: offered[name] for name in offered if self.accepts(name)}
            )


@dataclass(frozen=True)
class ModelSpec:
    """An architecture, alone or with GNCAF: one row of a table."""

    architecture: Architecture
    variant: Variant | None = None

    @property
    def name(self) -> str:
        return self.architecture.name + (f"+{self.variant}" if self.variant else "")

    @property
    def title(self) -> str:
        return self.architecture.title + (
            f"+{self.variant.replace('gncaf', 'GNCAF')}" if self.variant else ""
        )

    @property
    def is_control(self) -> bool:
        return self.variant not in (None, "gncaf")

    @property
    def uses_encoder(self) -> bool:
        return bool(self.variant) or self.architecture.accepts("encoder")

    def with_plugin(self, plugin: Plugin) -> "ModelSpec":
        return replace(self, architecture=replace(self.architecture, plugin=plugin))


_MODELS: dict[str, ModelSpec] = {}


def register(
    name: str,
    *,
    title: str | None = None,
    bottleneck: Bottleneck | str | None = None,
    normalisation: Normalisation = UNIT,
    wide_view: int | None = None,
    auxiliary_loss: Callable[[Any, Tensor], Tensor] | None = None,
    pretrained: Pretrained | None = None,
    pretrained_on_tcga: bool | None = None,
    deterministic: bool = True,
    requires: str | None = None,
    version: str = "",
) -> Callable[[Factory], Factory]:
    """Register `factory(num_classes[, scale][, encoder])`, whose network maps images to logits.

    Naming the `bottleneck` also registers `name+gncaf` and its controls. docs/models.md explains
    the other declarations.
    """

    def add(factory: Factory) -> Factory:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
            raise RegistryError(
                f"{name!r} cannot name a model: use lower-case letters, digits, '.', '_' and '-'. "
                "Any text can be its title=."
            )
        plugin = running_plugin.get() or _calling_script(factory)
        earlier = _MODELS[name].architecture.plugin if name in _MODELS else None
        if earlier and plugin and not (earlier.module or plugin.module):  # A cell, run again.
            unregister(earlier)
        if name in _MODELS:
            raise RegistryError(f"The name {name!r} is taken. Registered: {_choices()}.")
        architecture = Architecture(
            name=name,
            title=title or name,
            factory=factory,
            bottleneck=Bottleneck(bottleneck) if isinstance(bottleneck, str) else bottleneck,
            normalisation=normalisation,
            wide_view=wide_view,
            auxiliary_loss=auxiliary_loss,
            pretrained=pretrained,
            # Built-in models start from ImageNet at most. A plugin may load anything.
            pretrained_on_tcga=pretrained_on_tcga if plugin else bool(pretrained_on_tcga),
            deterministic=deterministic,
            requires=requires,
            version=version,
            plugin=plugin,
        )
        for variant in (None, *get_args(Variant)) if bottleneck else (None,):
            model = ModelSpec(architecture, variant)
            _MODELS[model.name] = model
        return factory

    return add


def unregister(plugin: Plugin) -> None:
    for name in [name for name, model in _MODELS.items() if model.architecture.plugin is plugin]:
        del _MODELS[name]


def models() -> list[ModelSpec]:
    """Every model whose library is installed."""
    return [model for model in _MODELS.values() if model.architecture.is_installed]


def find_model(name: str) -> ModelSpec:
    name = name.strip().lower()
    if name not in _MODELS:
        host = _MODELS.get(name.partition("+")[0])
        if host and not host.architecture.bottleneck:
            raise RegistryError(f"{host.name} names no bottleneck, so there is no {name}.")
        variants = ", ".join(f"+{variant}" for variant in get_args(Variant))
        raise RegistryError(
            f"No model is called {name!r}. Choose from: {_choices()}; "
            f"with a bottleneck, also {variants}."
        )
    if not (architecture := _MODELS[name].architecture).is_installed:
        extra = ": pip install '.[mmseg]'" if architecture.requires == "mmseg" else ""
        raise RegistryError(f"{name} needs {architecture.requires}. Install it{extra}.")
    return _MODELS[name]


def _choices() -> str:
    return ", ".join(name for name, model in _MODELS.items() if not model.variant)


def _calling_script(factory: Callable[..., object]) -> Plugin | None:
    """A plugin for code that calls `register` by itself. None while the built-in models load."""
    if not hasattr(sys.modules["baselines"], "__all__"):
        return None
    script = getattr(sys.modules["__main__"], "__file__", "script")
    plugin = Plugin("", Path(script).resolve().parent)
    with suppress(OSError, TypeError):  # The probe batch tells apart what has no source.
        plugin.sources[Path("<factory>")] = inspect.getsource(factory).encode()
    return plugin


def _from_script(fields: bytes, plugin: Plugin) -> Architecture:
    with plugin.running():
        return Architecture(**pickle.loads(fields) | {"plugin": plugin})


def _from_registry(name: str, plugin: Plugin | None) -> Architecture:
    from baselines.plugins import load

    if plugin and not (name in _MODELS and _MODELS[name].architecture.plugin is plugin):
        load(plugin)
    return _MODELS[name].architecture
