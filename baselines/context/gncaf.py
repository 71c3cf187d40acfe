"""GNCAF, and two controls with its parameters: no neighbours, and another patch's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from baselines.context.method import ContextMethod
from baselines.options import Options
from baselines.registry import add_context
from gncaf import GNCAF, Bottleneck, GraphOptions
from gncaf.aggregators import Aggregation
from gncaf.fusion import Fusion


class GNCAFOptions(Options):
    aggregation: Aggregation = "softmax"
    hops: int = Field(3, ge=1, le=15)
    graph_width: int = Field(128, ge=8, le=4096)
    graph_dropout: bool = True
    fusion: Fusion = "attention"

    demo: ClassVar[Mapping[str, Any]] = {"graph_width": 64, "graph_dropout": False}

    @property
    def graph(self) -> GraphOptions:
        return GraphOptions(self.aggregation, self.hops, self.graph_width, self.graph_dropout)


def _join(
    backbone: nn.Module,
    bottleneck: Bottleneck,
    example: tuple[Tensor, ...],
    feature_width: int,
    options: GNCAFOptions,
) -> nn.Module:
    return GNCAF(backbone, bottleneck, example, feature_width, options.graph, options.fusion)


def _describe(options: GNCAFOptions, features: str) -> str:
    return (
        f"GNCAF gathered {features} over {options.hops} hops of the 4-connected graph of tissue "
        f"patches, with {options.aggregation} aggregation of width {options.graph_width}, and "
        f"fused them into the bottleneck by {options.fusion}."
    )


METHOD = ContextMethod("gncaf", "GNCAF", GNCAFOptions, lambda o: o.graph.reach, _join, _describe)
_CONTROL = replace(METHOD, control_for=METHOD.name)
add_context(METHOD)
add_context(replace(_CONTROL, name="gncaf-self", title="GNCAF-self", neighbours="none"))
add_context(
    replace(_CONTROL, name="gncaf-shuffled", title="GNCAF-shuffled", neighbours="elsewhere")
)
