"""From a neighbourhood of patch features to one context vector.

Each aggregator maps `neighbours` (batch, places, features) and `present` (batch, places), laid
out on a diamond of `reach` hops, to (batch, out_width).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from gncaf.fusion import attention_layer
from gncaf.graph import GridGraph, diamond

Aggregation = Literal["softmax", "gcn", "add", "mean", "attention"]
AggregatorFactory = Callable[[int, int, "GraphOptions"], nn.Module]
"""Builds an aggregator from the widths of the features and of its output, and the options."""


@dataclass(frozen=True)
class GraphOptions:
    aggregation: Aggregation | AggregatorFactory = "softmax"
    hops: int = 3
    width: int = 128
    dropout: bool = True
    """Patch-GCN's rates: 0.25 around the graph layers, and 0.1 between them."""

    @property
    def reach(self) -> int:
        """The equation's GCN needs the degrees of the outermost patches, and so one ring more."""
        return self.hops + 1 if self.aggregation == "gcn" else self.hops

    def build(self, feature_width: int, out_width: int) -> nn.Module:
        if self.hops < 1:
            raise ValueError("GNCAF needs at least one hop. With none, it is the backbone alone.")
        if callable(self.aggregation):
            return self.aggregation(feature_width, out_width, self)
        kind = {"softmax": SoftmaxAggregator, "gcn": GCNAggregator}.get(
            self.aggregation, PoolingAggregator
        )
        return kind(feature_width, out_width, self).apply(_preserve_variance)

    def embedding(self, inputs: int, outputs: int) -> nn.Sequential:
        dropout = nn.Dropout(0.25 if self.dropout else 0.0)
        return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), dropout)

    def output(self, inputs: int, outputs: int) -> nn.Sequential:
        hidden = self.width * (self.hops + 1)
        return nn.Sequential(*self.embedding(inputs, hidden), nn.Linear(hidden, outputs))


class GraphAggregator(nn.Module):
    """Graph layers on a batch of diamonds. The target's state at every depth feeds the output."""

    edges: Tensor
    output: nn.Module

    def __init__(self, options: GraphOptions) -> None:
        super().__init__()
        edges = torch.from_numpy(GridGraph(diamond(options.reach)).edges())
        self.register_buffer("edges", edges, persistent=False)

    def forward(self, neighbours: Tensor, present: Tensor) -> Tensor:
        batch, places = present.shape
        dummy = batch * places
        first = torch.arange(0, dummy, places, device=present.device)
        # Rerouting the edges of empty places, where filtering would drop them, keeps shapes static.
        real = present[:, self.edges[0]] & present[:, self.edges[1]]
        edges = torch.where(real, self.edges[:, None] + first[:, None], dummy).flatten(1)
        nodes = nn.functional.pad(neighbours.flatten(0, 1), (0, 0, 0, 1))
        return self.output(self.propagate(nodes, edges)[:dummy:places])

    def propagate(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """Every node's states at all depths, side by side, on any graph."""
        raise NotImplementedError


class SoftmaxAggregator(GraphAggregator):
    """The paper's implementation note: softmax aggregation, here as Patch-GCN has it."""

    def __init__(self, feature_width: int, out_width: int, options: GraphOptions) -> None:
        from torch_geometric.nn import DeepGCNLayer, GENConv

        super().__init__(options)
        width = options.width
        self.embed = options.embedding(feature_width, width)
        self.layers = nn.ModuleList()
        for depth in range(options.hops):
            layer = GENConv(width, width, aggr="softmax", learn_t=True, num_layers=2, norm="layer")
            if depth > 0:
                dropout = 0.1 if options.dropout else 0.0
                layer = DeepGCNLayer(layer, nn.LayerNorm(width), nn.ReLU(), "res", dropout)
            self.layers.append(layer)
        self.output = options.output(width * (options.hops + 1), out_width)

    def propagate(self, nodes: Tensor, edges: Tensor) -> Tensor:
        states = [self.embed(nodes)]
        for layer in self.layers:
            states.append(layer(states[-1], edges))
        return torch.cat(states, dim=1)


class GCNAggregator(GraphAggregator):
    """The paper's equation: X ← ReLU(D^-½ (A + I) D^-½ X W), with the raw feature as depth 0."""

    def __init__(self, feature_width: int, out_width: int, options: GraphOptions) -> None:
        super().__init__(options)
        widths = [feature_width] + [options.width] * options.hops
        self.layers = nn.ModuleList(nn.Linear(a, b, bias=False) for a, b in pairwise(widths))
        self.output = options.output(sum(widths), out_width)

    def propagate(self, nodes: Tensor, edges: Tensor) -> Tensor:
        source, destination = edges
        ones = torch.ones(len(source), device=nodes.device)
        scale = torch.ones(len(nodes), device=nodes.device).index_add(0, destination, ones).rsqrt()
        states = [nodes]
        for layer in self.layers:
            sent = layer(states[-1]) * scale[:, None]
            states.append((sent.index_add(0, destination, sent[source]) * scale[:, None]).relu())
        return torch.cat(states, dim=1)


class PoolingAggregator(nn.Module):
    """No graph layers: the patches within K steps of the target are pooled once."""

    adjacency: Tensor

    def __init__(self, feature_width: int, out_width: int, options: GraphOptions) -> None:
        super().__init__()
        self.options = options
        places = torch.from_numpy(diamond(options.hops))
        touching = (places[:, None] - places).abs().sum(-1) <= 1
        self.register_buffer("adjacency", touching.float(), persistent=False)
        self.embed = options.embedding(feature_width, options.width)
        if options.aggregation == "attention":
            self.attention = attention_layer(options.width)
        self.output = options.output(options.width, out_width)

    def forward(self, neighbours: Tensor, present: Tensor) -> Tensor:
        # Steps are taken over tissue, so a patch across a gap is out of reach, as in a graph layer.
        reached = (torch.arange(present.shape[1], device=present.device) == 0).expand_as(present)
        for _ in range(self.options.hops):
            reached = (reached.float() @ self.adjacency > 0) & present
        states = self.embed(neighbours)
        if self.options.aggregation == "attention":
            target = states[:, :1]
            read, _ = self.attention(target, states, states, ~reached, need_weights=False)
            return self.output((target + read)[:, 0])
        total = (states * reached[..., None]).sum(1)
        is_mean = self.options.aggregation == "mean"
        return self.output(total / reached.sum(1, keepdim=True) if is_mean else total)


def _preserve_variance(module: nn.Module) -> None:
    """He initialisation. With PyTorch's default, differences between patches fade with depth."""
    if isinstance(module, nn.Linear):
        nn.init.kaiming_normal_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
