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
from typing import Any, TypeVar

import cloudpickle
from torch import Tensor, nn

from baselines.context.method import ContextMethod
from baselines.scale import Scale
from baselines.user_code import Plugin, running_plugin
from gncaf import Bottleneck
from gncaf.encoders import PatchEncoder
from gncaf.pixels import UNIT, Normalisation
from gncaf.weights import HubWeights, State

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])


class RegistryError(Exception):
    """A model's name is unknown, malformed or taken."""


@dataclass(frozen=True)
class Pretrained:
    """Pretrained weights: where they are, and how they go into the built network."""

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
        """Pickle by name and plugin; or by value, if a script or notebook defined the model."""
        if self.plugin and not self.plugin.module:
            return _from_script, (cloudpickle.dumps(vars(self) | {"plugin": None}), self.plugin)
        return _from_registry, (self.name, self.plugin)

    def running(self) -> AbstractContextManager[None]:
        """A context manager within which its plugin's own modules can be imported."""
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
    """An architecture, alone or with a context method: one row of a table."""

    architecture: Architecture
    context: ContextMethod[Any] | None = None

    @property
    def name(self) -> str:
        return self.architecture.name + (f"+{self.context.name}" if self.context else "")

    @property
    def title(self) -> str:
        return self.architecture.title + (f"+{self.context.title}" if self.context else "")

    @property
    def is_control(self) -> bool:
        return bool(self.context and self.context.control_for)

    @property
    def uses_encoder(self) -> bool:
        return bool(self.context) or self.architecture.accepts("encoder")

    def with_plugin(self, plugin: Plugin) -> "ModelSpec":
        return replace(self, architecture=replace(self.architecture, plugin=plugin))


_ARCHITECTURES: dict[str, Architecture] = {}
_CONTEXTS: dict[str, ContextMethod[Any]] = {}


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

    Naming the `bottleneck` also gives it every context method, as `name+method`. docs/models.md
    explains the other declarations.

    Example:
        >>> @register("my-net", bottleneck="encoder")
        ... def my_net(num_classes: int) -> nn.Module: ...
    """

    def add(factory: Factory) -> Factory:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
            raise RegistryError(
                f"{name!r} cannot name a model: use lower-case letters, digits, '.', '_' and '-'. "
                "Any text can be its title=."
            )
        plugin = running_plugin.get() or _calling_script(factory)
        earlier = _ARCHITECTURES[name].plugin if name in _ARCHITECTURES else None
        if earlier and plugin and not (earlier.module or plugin.module):  # A cell, run again.
            unregister(earlier)
        if name in _ARCHITECTURES:
            raise RegistryError(f"The name {name!r} is taken. Registered: {_choices()}.")
        _ARCHITECTURES[name] = Architecture(
            name=name,
            title=title or name,
            factory=factory,
            bottleneck=Bottleneck(bottleneck) if isinstance(bottleneck, str) else bottleneck,
            normalisation=normalisation,
            wide_view=wide_view,
            auxiliary_loss=auxiliary_loss,
            pretrained=pretrained,
            # Built-in models are pretrained on ImageNet at most. A plugin may load anything.
            pretrained_on_tcga=pretrained_on_tcga if plugin else bool(pretrained_on_tcga),
            deterministic=deterministic,
            requires=requires,
            version=version,
            plugin=plugin,
        )
        return factory

    return add


def add_context(method: ContextMethod[Any]) -> None:
    if _CONTEXTS.setdefault(method.name, method) is not method:
        raise RegistryError(f"The name {method.name!r} is taken by another context method.")


def unregister(plugin: Plugin) -> None:
    for name in [name for name, each in _ARCHITECTURES.items() if each.plugin is plugin]:
        del _ARCHITECTURES[name]


def context_methods() -> list[ContextMethod[Any]]:
    return list(_CONTEXTS.values())


def forms_of(architecture: Architecture) -> list[ModelSpec]:
    """The architecture alone, and with each context method if it names a bottleneck."""
    methods = context_methods() if architecture.bottleneck else []
    return [ModelSpec(architecture, method) for method in (None, *methods)]


def models() -> list[ModelSpec]:
    """Every model whose library is installed."""
    return [m for each in _ARCHITECTURES.values() if each.is_installed for m in forms_of(each)]


def find_model(name: str) -> ModelSpec:
    backbone, plus, method = (name := name.strip().lower()).partition("+")
    architecture = _ARCHITECTURES.get(backbone)
    if not architecture or (plus and method not in _CONTEXTS):
        methods = ", ".join(f"+{each}" for each in _CONTEXTS)
        raise RegistryError(
            f"No model is called {name!r}. Choose from: {_choices()}; "
            f"with a bottleneck, also {methods}."
        )
    if method and not architecture.bottleneck:
        raise RegistryError(f"{backbone} names no bottleneck, so there is no {name}.")
    if not architecture.is_installed:
        extra = ": pip install '.[mmseg]'" if architecture.requires == "mmseg" else ""
        raise RegistryError(f"{name} needs {architecture.requires}. Install it{extra}.")
    return ModelSpec(architecture, _CONTEXTS.get(method))


def _choices() -> str:
    return ", ".join(_ARCHITECTURES)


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

    if plugin and not (name in _ARCHITECTURES and _ARCHITECTURES[name].plugin is plugin):
        load(plugin)
    return _ARCHITECTURES[name]
