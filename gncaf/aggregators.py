"""From a neighbourhood of patch features to one context vector."""

import torch
from torch import Tensor, nn

from gncaf.graph import GridGraph, diamond


class SoftmaxAggregator(nn.Module):
    """Graph layers with softmax aggregation; the target's state at every depth feeds the output."""

    edges: Tensor

    def __init__(self, feature_width: int, out_width: int, hops: int, width: int) -> None:
        from torch_geometric.nn import DeepGCNLayer, GENConv

        super().__init__()
        self.register_buffer("edges", torch.from_numpy(GridGraph(diamond(hops)).edges()), False)
        self.embed = nn.Sequential(nn.Linear(feature_width, width), nn.ReLU(), nn.Dropout(0.25))
        self.layers = nn.ModuleList()
        for depth in range(hops):
            layer = GENConv(width, width, aggr="softmax", learn_t=True, num_layers=2, norm="layer")
            if depth > 0:
                layer = DeepGCNLayer(layer, nn.LayerNorm(width), nn.ReLU(), "res", dropout=0.1)
            self.layers.append(layer)
        joined = width * (hops + 1)
        self.output = nn.Sequential(
            nn.Linear(joined, joined), nn.ReLU(), nn.Dropout(0.25), nn.Linear(joined, out_width)
        )

    def forward(self, neighbours: Tensor, present: Tensor) -> Tensor:
        """Map (batch, places, features) and the (batch, places) that exist to (batch, out)."""
        batch, places = present.shape
        dummy = batch * places
        first = torch.arange(0, dummy, places, device=present.device)
        # Rerouting the edges of empty places, where filtering would drop them, keeps shapes static.
        real = present[:, self.edges[0]] & present[:, self.edges[1]]
        edges = torch.where(real, self.edges[:, None] + first[:, None], dummy).flatten(1)
        nodes = nn.functional.pad(neighbours.flatten(0, 1), (0, 0, 0, 1))
        context: Tensor = self.output(self.propagate(nodes, edges)[:dummy:places])
        return context

    def propagate(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """Every node's states at all depths, side by side, on any graph."""
        states = [self.embed(nodes)]
        for layer in self.layers:
            states.append(layer(states[-1], edges))
        return torch.cat(states, dim=1)
