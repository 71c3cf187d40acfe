"""What a context method tells the benchmark about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from baselines.options import Options
from baselines.scale import Scale
from gncaf import Bottleneck
from gncaf.graph import diamond, square

NeighbourSource = Literal["around", "none", "elsewhere"]
"""The patch's own neighbours; none; or those of a patch on another slide."""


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
class Host:
    """The backbone that a method joins, and the sizes of what the method is given."""

    backbone: nn.Module
    bottleneck: Bottleneck
    example: tuple[Tensor, ...]
    """One batch of the backbone's inputs."""
    num_classes: int
    scale: Scale
    feature_width: int
    fine_width: int
    """0 if there are no finer features."""


@dataclass(frozen=True)
class ContextMethod[MethodOptions: Options]:
    """Registering one gives backbones the model `backbone+name`."""

    name: str
    title: str
    options: type[MethodOptions]
    describe: Callable[[MethodOptions, str], str]
    """Writes its sentence of a methods paragraph, given a description of the features."""
    neighbourhood: Callable[[MethodOptions], Neighbourhood] | None = None
    """None if it reads no features."""
    join: Callable[[Host, MethodOptions], nn.Module] | None = None
    """Wraps a backbone that has a bottleneck; the result also takes the context, by keyword.
    With None, the backbone runs on the window by itself, and is scored at the centre."""
    window: int = 1
    """It sees a square so many patches wide, at the patch's resolution."""
    memory: bool = False
    """Its neighbours' features are the backbone's own bottleneck, averaged, and no frozen
    encoder's. `join` must then return a `WithContext`."""
    neighbours: NeighbourSource = "around"
    control_for: str | None = None
    """The method whose network it shares, if it is a control."""
    is_default: bool = False
    """Whether a plugin's backbone is tested and tabled with it, unasked."""
