"""What lies around a patch: its neighbours' stored features, images or embeddings."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.context.method import Neighbourhood, NeighbourSource
from benchmark.datasets.store import Selection, SlidePatches, View, feature_file
from gncaf.encoders.encoder import FINE_CELLS
from gncaf.graph import EMPTY, GridGraph


class Features(NamedTuple):
    key: str
    width: int
    """Of a stored row: the patch's feature, and then the finer ones of its cells."""
    fine_width: int = 0


@dataclass(frozen=True)
class Memory:
    """Embeddings by the model itself, which `benchmark.training.memory` makes."""


@dataclass(frozen=True)
class Context:
    source: NeighbourSource
    neighbourhood: Neighbourhood
    nodes: Features | View | Memory


class Neighbourhoods:
    """The neighbours of a slide's target patches, from the graph of all its tissue."""

    def __init__(self, targets: SlidePatches, selection: Selection, context: Context) -> None:
        self._targets, self._context = targets, context
        self._graph = GridGraph(targets.grid.cells)
        self.memory: NDArray[np.float16] | None = None
        """A row for each patch `within_reach`, while a memory is filled."""
        if isinstance(context.nodes, Features):
            self._features = feature_file(targets.slide, context.nodes.key, context.nodes.width)
        else:
            self.within_reach = SlidePatches(targets.slide, selection, context.neighbourhood.reach)

    def around(self, row: int) -> dict[str, NDArray[Any]]:
        """One target's `neighbours` and any `fine` features, zero at places not `present`."""
        neighbourhood = self._context.neighbourhood
        [places] = self._graph.at([self._targets.indices[row]], neighbourhood.offsets)
        present = places != EMPTY
        found = self._read(places[present])
        neighbours = np.zeros((len(places), *found.shape[1:]), found.dtype)
        neighbours[present] = found
        if not (isinstance(nodes := self._context.nodes, Features) and nodes.fine_width):
            return {"neighbours": neighbours, "present": present}
        width = nodes.width - FINE_CELLS**2 * nodes.fine_width
        fine = neighbours[: neighbourhood.fine_places, width:]
        return {
            "neighbours": neighbours[:, :width],
            "present": present,
            "fine": fine.reshape(len(fine), FINE_CELLS, FINE_CELLS, -1),
        }

    def close(self) -> None:
        if not isinstance(self._context.nodes, Features):
            self.within_reach.close()

    def _read(self, patches: NDArray[np.int64]) -> NDArray[Any]:
        if isinstance(nodes := self._context.nodes, Features):
            return self._features.read(patches)
        rows = np.searchsorted(self.within_reach.indices, patches)
        if isinstance(nodes, View):
            return self.within_reach.read(rows, nodes)
        if self.memory is None:
            raise RuntimeError("The memory is empty. Call fill_memory first.")
        return self.memory[rows]
