"""GNCAF as a context method, with the aggregators and fusions that plugins add to it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, get_args

from pydantic import Field, ValidationInfo, field_validator
from torch import nn

from baselines.context.method import ContextMethod, Host, Neighbourhood
from baselines.extensions import choices, extend, in_own_plugin
from baselines.options import Options
from baselines.registry import add_context
from gncaf import GNCAF, GraphOptions
from gncaf.aggregators import Aggregation
from gncaf.fusion import Fusion

choices("aggregation").update({name: name for name in get_args(Aggregation)})
choices("fusion").update({name: name for name in get_args(Fusion)})


class GNCAFOptions(Options):
    aggregation: str = "softmax"
    hops: int = Field(3, ge=1, le=15)
    graph_width: int = Field(128, ge=8, le=4096)
    graph_dropout: bool = True
    fusion: str = "attention"

    demo: ClassVar[Mapping[str, Any]] = {"graph_width": 64, "graph_dropout": False}

    @field_validator("aggregation", "fusion")
    @classmethod
    def _is_known(cls, name: str, field: ValidationInfo) -> str:
        if name not in (known := choices(str(field.field_name))):
            raise ValueError(f"choose from: {', '.join(known)}")
        return name

    @property
    def graph(self) -> GraphOptions:
        aggregation = choices("aggregation")[self.aggregation]
        return GraphOptions(aggregation, self.hops, self.graph_width, self.graph_dropout)


def register_aggregator[Factory: Callable[..., nn.Module]](
    name: str,
) -> Callable[[Factory], Factory]:
    """Register a module for GNCAF's `--set aggregation=name`, and a row of Table 2.

    Example:
        >>> @register_aggregator("max")
        ... class Max(nn.Module):
        ...     def __init__(self, feature_width: int, width: int, options: GraphOptions): ...
        ...     def forward(self, neighbours, present): ...  # (batch, width)
    """
    return _registering("aggregation", name)


def register_fusion[Factory: Callable[..., nn.Module]](name: str) -> Callable[[Factory], Factory]:
    """Register a module for GNCAF's `--set fusion=name`, and a row of Table 2.

    Example:
        >>> @register_fusion("add")
        ... class Add(nn.Module):
        ...     def __init__(self, tokens: int, width: int): ...
        ...     def forward(self, tokens, context): ...  # (batch, tokens, width)
    """
    return _registering("fusion", name)


def _registering[Factory: Callable[..., nn.Module]](
    setting: str, name: str
) -> Callable[[Factory], Factory]:
    def add(factory: Factory) -> Factory:
        extend(setting, name, in_own_plugin(factory), factory)
        return factory

    return add


def _neighbourhood(options: GNCAFOptions) -> Neighbourhood:
    return Neighbourhood(options.graph.reach, directed=False)


def _join(host: Host, options: GNCAFOptions) -> nn.Module:
    graph, fusion = options.graph, choices("fusion")[options.fusion]
    return GNCAF(host.backbone, host.bottleneck, host.example, host.feature_width, graph, fusion)


def _describe(options: GNCAFOptions, features: str) -> str:
    return (
        f"GNCAF gathered {features} over {options.hops} hops of the 4-connected graph of tissue "
        f"patches, with {options.aggregation} aggregation of width {options.graph_width}, and "
        f"fused them into the bottleneck by {options.fusion}."
    )


add_context(
    ContextMethod(
        "gncaf", "GNCAF", GNCAFOptions, _describe, _neighbourhood, _join, is_default=True
    ),
    GNCAF,
)
