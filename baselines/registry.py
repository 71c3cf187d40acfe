"""What each model is called, how it is built, and what it asks of the training loop."""

import importlib.util
import inspect
import pickle
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
from torch import Tensor, nn

from baselines.context.method import ContextMethod, Neighbourhood, NeighbourSource
from baselines.extensions import (
    Extension,
    check_name,
    choices,
    extend,
    extensions,
    plugin_of,
    remove_extensions,
)
from baselines.extensions import RegistryError as RegistryError
from baselines.options import Options
from baselines.scale import Scale
from baselines.user_code import Plugin
from gncaf import Bottleneck
from gncaf.encoders import PatchEncoder
from gncaf.pixels import UNIT, Normalisation
from gncaf.weights import HubWeights, State

SHUFFLED = "shuffled"


def parameters_of(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Annotations are not evaluated, since they may name what only a type checker imports."""
    return inspect.signature(factory, annotation_format=Format.STRING).parameters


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
        return argument in parameters_of(self.factory)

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
    extensions: tuple[Extension, ...] = ()
    """What it takes from plugins, besides its architecture."""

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
    def has_memory(self) -> bool:
        return bool(self.context and self.context.memory)

    @property
    def reads_features(self) -> bool:
        """Whether it reads a patch encoder's features."""
        return bool(self.context and self.context.neighbourhood) and not self.has_memory

    @property
    def uses_encoder(self) -> bool:
        return self.reads_features or self.architecture.accepts("encoder")

    @property
    def widening(self) -> int:
        """How many patches wide the backbone's own input is."""
        return self.context.window if self.context and not self.context.join else 1

    def views(self) -> dict[str, tuple[int, int]]:
        """Each image that it takes: its pixels and its field of view, as multiples of a patch's."""
        views = {"image": (1, 1)}
        if zoom := self.architecture.wide_view:
            views["wide"] = self.widening, self.widening * zoom
        if self.context and (window := self.context.window) > 1:
            views["window"] = window, window
        return views

    def neighbourhood(self, options: Options | None = None) -> Neighbourhood | None:
        if not (self.context and self.context.neighbourhood):
            return None
        return self.context.neighbourhood(options or self.context.options())

    @property
    def plugins(self) -> list[Plugin]:
        """The plugins that it uses, each once, starting with the backbone's."""
        found = self.architecture.plugin, *(each.plugin for each in self.extensions)
        return list(dict.fromkeys(filter(None, found)))

    @contextmanager
    def running(self) -> Iterator[None]:
        """A context manager within which its plugins' own modules can be imported."""
        with ExitStack() as stack:
            for plugin in reversed(self.plugins):
                stack.enter_context(plugin.running())
            yield

    def using(self, settings: Mapping[str, Any]) -> ModelSpec:
        """The model, with the plugins of its context method and of the values of `settings`."""
        named = {**settings, "context": self.context and self.context.name}
        return replace(self, extensions=extensions(named))

    def with_plugins(self, plugins: Sequence[Plugin]) -> ModelSpec:
        """The model, with these in place of its `plugins`."""
        new: dict[Any, Plugin] = dict(zip(self.plugins, plugins, strict=True))
        return ModelSpec(
            replace(self.architecture, plugin=new.get(self.architecture.plugin)),
            self.context,
            tuple(replace(each, plugin=new[each.plugin]) for each in self.extensions),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling its extensions registers them, so its method can then be found by name."""
        return _from_parts, (self.architecture, self.context and self.context.name, self.extensions)


_ARCHITECTURES: dict[str, Architecture] = {}
_CONTEXTS: dict[str, ContextMethod[Any]] = choices("context")
_CONTROLS: dict[str, NeighbourSource] = {"self": "none", SHUFFLED: "elsewhere"}


def register[Factory: Callable[..., nn.Module]](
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
        check_name(name, "model")
        plugin = plugin_of(factory)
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


def add_context(method: ContextMethod[Any], source: Callable[..., object]) -> None:
    """Register a method and, if it reads features, two controls with its very parameters."""
    extend("context", method.name, method, source)
    for suffix, neighbours in _CONTROLS.items() if method.neighbourhood else ():
        names: dict[str, Any] = {n: f"{getattr(method, n)}-{suffix}" for n in ("name", "title")}
        control = replace(method, **names, neighbours=neighbours, control_for=method.name)
        extend("context", control.name, control, source)


def unregister(plugin: Plugin) -> None:
    remove_extensions(plugin)
    for name, each in list(_ARCHITECTURES.items()):
        if each.plugin and each.plugin.is_copy_of(plugin):
            del _ARCHITECTURES[name]


def context_methods() -> list[ContextMethod[Any]]:
    return sorted(_CONTEXTS.values(), key=lambda method: not method.is_default)


def forms_of(architecture: Architecture) -> list[ModelSpec]:
    """The architecture alone, and with each context method that can join it."""
    methods = [each for each in context_methods() if architecture.bottleneck or not each.join]
    return [ModelSpec(architecture, method).using({}) for method in (None, *methods)]


def usual_forms(architecture: Architecture) -> list[ModelSpec]:
    """The architecture alone, with the default method and with those of plugins."""
    return [
        each
        for each in forms_of(architecture)
        if not each.is_control and (not each.context or each.context.is_default or each.extensions)
    ]


def models() -> list[ModelSpec]:
    """Every model whose library is installed."""
    return [m for each in _ARCHITECTURES.values() if each.is_installed for m in forms_of(each)]


def find_model(name: str) -> ModelSpec:
    backbone, plus, method = (name := name.strip().lower()).partition("+")
    architecture = _ARCHITECTURES.get(backbone)
    if not architecture or (plus and method not in _CONTEXTS):
        methods = ", ".join(f"+{each}" for each in sorted(_CONTEXTS))
        raise RegistryError(
            f"No model is called {name!r}. Choose from: {_choices()}; "
            f"with a bottleneck, also {methods}."
        )
    if method and _CONTEXTS[method].join and not architecture.bottleneck:
        raise RegistryError(f"{backbone} names no bottleneck, so there is no {name}.")
    if not architecture.is_installed:
        extra = ": pip install '.[mmseg]'" if architecture.requires == "mmseg" else ""
        raise RegistryError(f"{name} needs {architecture.requires}. Install it{extra}.")
    return ModelSpec(architecture, _CONTEXTS.get(method)).using({})


def _choices() -> str:
    return ", ".join(_ARCHITECTURES)


def _from_parts(
    architecture: Architecture, context: str | None, used: tuple[Extension, ...]
) -> ModelSpec:
    return ModelSpec(architecture, _CONTEXTS[context] if context else None, used)


def _from_script(fields: bytes, plugin: Plugin) -> Architecture:
    with plugin.running():
        return Architecture(**pickle.loads(fields) | {"plugin": plugin})


def _from_registry(name: str, plugin: Plugin | None) -> Architecture:
    from baselines.plugins import load

    if plugin and not (name in _ARCHITECTURES and _ARCHITECTURES[name].plugin is plugin):
        load(plugin)
    return _ARCHITECTURES[name]
