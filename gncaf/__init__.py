"""GNCAF: a graph network over neighbouring patches that informs any segmenter."""

from gncaf.aggregators import GraphOptions
from gncaf.graph import GridGraph
from gncaf.wrapper import GNCAF, Bottleneck

__all__ = ["GNCAF", "Bottleneck", "GraphOptions", "GridGraph"]
