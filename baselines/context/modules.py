"""Context methods that are one module, which rewrites the tokens of a bottleneck."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field, create_model
from torch import Tensor, nn

from baselines.context.method import ContextMethod, Host, Neighbourhood
from baselines.extensions import RegistryError, choices, in_own_plugin
from baselines.options import Options
from baselines.registry import add_context, parameters_of
from baselines.upsampling import resize_bilinear

MAX_HOPS = 15


class _AtBottleneck(Exception):
    """Ends a backbone's forward pass early, and carries the bottleneck's output."""


class WithContext(nn.Module):
    """A backbone whose bottleneck passes through a method's module."""

    def __init__(self, host: Host, method: nn.Module, memory: bool) -> None:
        super().__init__()
        self.memory = memory
        self.backbone, self.bottleneck, self.method = host.backbone, host.bottleneck, method
        self._context: tuple[tuple[Tensor, ...], dict[str, Tensor]] = ((), {})
        self._extras: Any = None
        layer = self.backbone.get_submodule(self.bottleneck.path)
        if self.bottleneck.own_attention:
            layer.register_forward_pre_hook(self._join_input)
        else:
            layer.register_forward_hook(self._join)

    def forward(
        self, *images: Tensor, neighbours: Tensor, present: Tensor, offsets: Tensor, **more: Tensor
    ) -> tuple[Any, Any]:
        """The backbone's output, and whatever the method returned besides its tokens."""
        # Standardising has moved the zeros of empty places.
        if (fine := more.get("fine")) is not None:
            more["fine"] = fine * present[:, : fine.shape[1], None, None, None]
        self._context = (neighbours * present[..., None], present, offsets), more
        output = self.backbone(*images)
        extras, self._extras, self._context = self._extras, None, ((), {})
        return output, extras

    def embed(self, *images: Tensor) -> Tensor:
        """The mean of the tokens that the method would get. Nothing after them is computed."""

        def stop(_: nn.Module, inputs: tuple[Any, ...], *output: Any) -> None:
            raise _AtBottleneck((output or inputs)[0])

        layer = self.backbone.get_submodule(self.bottleneck.path)
        is_input = self.bottleneck.own_attention
        register: Any = layer.register_forward_pre_hook if is_input else layer.register_forward_hook
        try:
            with register(stop, prepend=True):
                self.backbone(*images)
        except _AtBottleneck as reached:
            return _mean(self.bottleneck.tokens(reached.args[0]))
        raise ValueError(f"The bottleneck {self.bottleneck.path!r} did not run.")

    def with_term(self, logits: Tensor, extras: Any) -> Tensor:
        if not (term_of := getattr(self.method, "logits", None)):
            return logits
        if (term := term_of(extras)).shape[2:] not in (logits.shape[2:], (1, 1)):
            term = resize_bilinear(term, (logits.shape[2], logits.shape[3]))
        return logits + term

    def with_loss(self, loss: Tensor, extras: Any, mask: Tensor) -> Tensor:
        own = getattr(self.method, "auxiliary_loss", None)
        return loss + own(extras, mask) if own else loss

    def _join(self, _: nn.Module, __: Any, output: Any) -> Any:
        tokens, ((neighbours, *places), more) = self.bottleneck.tokens(output), self._context
        if self.memory:
            # The patch's own place is live. Example batches have one channel, which stands for all.
            around = neighbours[:, 1:].float().expand(-1, -1, tokens.shape[2])
            neighbours = torch.cat([_mean(tokens)[:, None], around], dim=1)
        joined = self.method(tokens, neighbours, *places, **more)
        if isinstance(joined, tuple):
            joined, self._extras = joined
        if joined.shape != tokens.shape:
            raise ValueError(
                f"The context method returns {tuple(joined.shape)}, and must return the shape "
                f"of its tokens, {tuple(tokens.shape)}."
            )
        return self.bottleneck.replace(output, joined)

    def _join_input(self, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._join(layer, None, inputs[0]), *inputs[1:]


def _mean(tokens: Tensor) -> Tensor:
    return tokens.float().mean(1)


class _ModuleOptions(Options):
    _method: ClassVar[str]
    hops: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class is made when its method is registered, so it is found through the method."""
        return _options_of, (self._method, self.model_dump())


def _options_of(method: str, values: Mapping[str, Any]) -> Options:
    return choices("context")[method].options.model_construct(**values)


def register_context[Factory: Callable[..., nn.Module]](
    name: str,
    *,
    hops: int,
    title: str | None = None,
    square: bool = False,
    fine_hops: int | None = None,
    window: int = 1,
    memory: bool = False,
    settings: Mapping[str, bool | int | float | str] | None = None,
    description: str = "{title} read {features} within {hops} hops of each patch.",
) -> Callable[[Factory], Factory]:
    """Register a module as `+name`, `+name-self` and `+name-shuffled` for every backbone.

    docs/context.md lists what else its constructor and `forward` can ask for.

    Args:
        hops: It reads the patches within this many steps. `--set hops=` changes it.
        title: Its name in tables.
        square: It reads all within `hops` columns and rows.
        fine_hops: It also gets `fine`, the finer features of the patches within these hops.
        window: It also gets `window`, the image of a square so many patches wide.
        memory: `neighbours` holds the backbone's own tokens, averaged over each patch, and no
            frozen encoder is used.
        settings: Further arguments of its constructor, with defaults that `--set` changes.
        description: Its sentence of a methods paragraph. Braces name settings and `features`.

    Example:
        >>> @register_context("mine", hops=2)
        ... class Mine(nn.Module):
        ...     def __init__(self, feature_width: int, width: int): ...
        ...     def forward(self, tokens, neighbours, present, offsets): ...
    """
    if not (1 <= hops <= MAX_HOPS and window >= 1 and (fine_hops or 0) >= 0):
        raise RegistryError(
            f"{name}: hops must be from 1 to {MAX_HOPS}, fine_hops from 0 and window from 1."
        )
    if memory and fine_hops is not None:
        raise RegistryError(f"{name}: a memory has no finer features. Leave out fine_hops.")
    own = dict(settings or {})
    fields: dict[str, Any] = {each: (type(value), value) for each, value in own.items()}
    fields["hops"] = int, Field(hops, ge=1, le=MAX_HOPS)
    options = create_model("MethodOptions", __base__=_ModuleOptions, **fields)
    options._method = name

    def neighbourhood(chosen: _ModuleOptions) -> Neighbourhood:
        return Neighbourhood(chosen.hops, square, fine_hops)

    def describe(chosen: _ModuleOptions, features: str) -> str:
        return description.format(title=title or name, features=features, **chosen.model_dump())

    try:
        describe(options.at("paper"), "")
    except (KeyError, IndexError, ValueError) as error:
        raise RegistryError(f"{name}: braces in a description must name settings.") from error

    def add(factory: Factory) -> Factory:
        build, accepted = in_own_plugin(factory), parameters_of(factory)

        def join(host: Host, chosen: _ModuleOptions) -> nn.Module:
            _, tokens, width = host.bottleneck.measure(host.backbone, host.example)
            offered = {
                "tokens": tokens,
                "fine_width": host.fine_width,
                "num_classes": host.num_classes,
                "scale": host.scale,
                "hops": chosen.hops,
                "offsets": torch.tensor(neighbourhood(chosen).offsets),
            }
            asked = {each: offered[each] for each in offered if each in accepted}
            asked |= {each: getattr(chosen, each) for each in own}
            feature_width = width if memory else host.feature_width
            return WithContext(host, build(feature_width, width, **asked), memory)

        method = ContextMethod(
            name, title or name, options, describe, neighbourhood, join, window, memory
        )
        add_context(method, factory)
        return factory

    return add
