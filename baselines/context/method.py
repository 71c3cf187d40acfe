"""What a context method tells the benchmark about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from baselines.options import Options
from gncaf import Bottleneck
from gncaf.graph import diamond, square

MethodOptions = TypeVar("MethodOptions", bound=Options)
NeighbourSource = Literal["around", "none", "elsewhere"]
"""The patch's own neighbours; none; or those of a patch on another slide."""
FINE_CELLS = 2
"""Finer features divide each side of a patch into this many cells."""


@dataclass(frozen=True)
class Neighbourhood:
    """The places around a patch whose features a method reads."""

    hops: int
    square: bool = False
    """All within `hops` columns and rows, and not only those within `hops` steps."""
    fine_hops: int | None = None
    """The hops within which it also reads finer features."""
    directed: bool = True
    """Whether it tells directions apart, and so gets offsets and follows flips and rotations."""

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Each place's (column, row), nearest first."""
        return self._within(self.hops)

    @cached_property
    def fine_places(self) -> int:
        """How many of the first places have finer features."""
        return 0 if self.fine_hops is None else len(self._within(min(self.fine_hops, self.hops)))

    @property
    def reach(self) -> int:
        """The steps to its farthest place."""
        return 2 * self.hops if self.square else self.hops

    def _within(self, hops: int) -> NDArray[np.int64]:
        return square(hops) if self.square else diamond(hops)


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
