"""What a context method tells the benchmark about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from torch import Tensor, nn

from baselines.options import Options
from gncaf import Bottleneck

MethodOptions = TypeVar("MethodOptions", bound=Options)
NeighbourSource = Literal["around", "none", "elsewhere"]
"""The patch's own neighbours; none; or those of a patch on another slide."""


@dataclass(frozen=True)
class ContextMethod(Generic[MethodOptions]):
    """Registering one gives every backbone with a bottleneck the model `backbone+name`."""

    name: str
    title: str
    options: type[MethodOptions]
    reach: Callable[[MethodOptions], int]
    """The steps on the patch grid within which it needs features."""
    join: Callable[[nn.Module, Bottleneck, tuple[Tensor, ...], int, MethodOptions], nn.Module]
    """Wraps a backbone, given its bottleneck, example inputs and the features' width. The
    result takes the backbone's inputs, `neighbours` and `present`."""
    describe: Callable[[MethodOptions, str], str]
    """Writes its sentence of a methods paragraph, given a description of the features."""
    neighbours: NeighbourSource = "around"
    control_for: str | None = None
    """The method whose network it shares, if it is a control."""
