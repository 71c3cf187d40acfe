"""What lies around a patch: the stored features of its neighbours, or their images."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.context.method import NeighbourSource
from benchmark.datasets.store import Selection, SlidePatches, View, feature_file
from gncaf.graph import EMPTY, GridGraph


class Features(NamedTuple):
    key: str
    width: int


@dataclass(frozen=True)
class Context:
    source: NeighbourSource
    reach: int
    nodes: Features | View


class Neighbourhoods:
    """The neighbours of a slide's target patches, from the graph of all its tissue."""

    def __init__(self, targets: SlidePatches, selection: Selection, context: Context) -> None:
        self._targets, self._context = targets, context
        self._graph = GridGraph(targets.grid.cells)
        if isinstance(context.nodes, View):
            self._images = SlidePatches(targets.slide, selection, context.reach)
        else:
            self._features = feature_file(targets.slide, *context.nodes)

    def around(self, row: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The diamond of one target, zero at its empty places, and which places are filled."""
        [places] = self._graph.neighbourhoods([self._targets.indices[row]], self._context.reach)
        present = places != EMPTY
        if isinstance(view := self._context.nodes, View):
            found = self._images.read(np.searchsorted(self._images.indices, places[present]), view)
        else:
            found = self._features.read(places[present])
        neighbours = np.zeros((len(places), *found.shape[1:]), found.dtype)
        neighbours[present] = found
        return neighbours, present

    def close(self) -> None:
        if isinstance(self._context.nodes, View):
            self._images.close()
