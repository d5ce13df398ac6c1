"""The names under which other modules import the graph cache."""

from bitraster._graph.cache import graph_of
from bitraster._graph.signature import Signature as Outline

__all__ = ["Outline", "graph_of"]
