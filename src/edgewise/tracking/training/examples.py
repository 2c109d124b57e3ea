"""Labelled graphs, many to a set of arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Floats, Indices, ranges
from edgewise.tracking.graph import Graph

TRACKS, DETECTIONS, EDGES = range(3)


class Targets(NamedTuple):
    links: Floats
    link_weights: Floats
    corrections: Floats
    """(edges, 4) from the detection to the true box, in centre form and in the detection's sizes."""
    correction_weights: Floats
    qualities: Floats
    quality_weights: Floats


TARGET_KINDS = [EDGES] * 4 + [DETECTIONS] * 2
"""What each target has a row for."""
_KINDS = [TRACKS, DETECTIONS, EDGES, EDGES, EDGES, *TARGET_KINDS]
"""And each of a graph's arrays, before those."""


@dataclass(frozen=True)
class Examples:
    """Graphs laid end to end. Edges index nodes within their own graph."""

    graph: Graph
    targets: Targets
    counts: Indices
    """(graphs, 3) tracks, detections and edges."""

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return (*self.graph, *self.targets)

    @classmethod
    def of_arrays(cls, arrays: Sequence[np.ndarray], counts: Indices) -> Examples:
        return cls(Graph(*arrays[: len(Graph._fields)]), Targets(*arrays[len(Graph._fields) :]), counts)

    @classmethod
    def of(cls, graph: Graph, targets: tuple[np.ndarray, ...], counts: Indices | None = None) -> Examples:
        counts = np.array([[len(part) for part in graph[:3]]]) if counts is None else counts
        return cls(graph, Targets(*(target.astype(np.float32) for target in targets)), counts)

    @cached_property
    def _starts(self) -> Indices:
        return self.counts.cumsum(0) - self.counts

    def take(self, graphs: Indices) -> Examples:
        counts = self.counts[graphs]
        rows = list(map(ranges, self._starts[graphs].T, counts.T, strict=True))
        arrays = [array.take(rows[kind], 0) for array, kind in zip(self.arrays, _KINDS, strict=True)]
        return Examples.of_arrays(arrays, counts)

    def as_one_graph(self) -> Graph:
        return connect(self.graph, self.counts)


class Pile:
    """Examples that grow in place. Joining a round's at its end would hold them all twice."""

    def __init__(self, parts: Iterable[Examples] = ()) -> None:
        self._columns = [bytearray() for _ in _KINDS]
        self._counts: list[Indices] = []
        self._like: tuple[np.ndarray, ...] = ()
        for part in parts:
            self.add(part)

    def add(self, examples: Examples) -> None:
        self._like = self._like or examples.arrays
        self._counts.append(examples.counts)
        for column, array, like in zip(self._columns, examples.arrays, self._like, strict=True):
            column += np.ascontiguousarray(array, like.dtype).data

    def whole(self) -> Examples:
        counts = np.concatenate(self._counts)
        rows = [
            np.frombuffer(column, like.dtype).reshape(length, *like.shape[1:])
            for column, like, length in zip(self._columns, self._like, counts.sum(0)[_KINDS], strict=True)
        ]
        return Examples.of_arrays(rows, counts)


def connect(graph: Graph, counts: Indices) -> Graph:
    starts = (counts.cumsum(0) - counts).repeat(counts[:, EDGES], 0)
    return graph._replace(sources=graph.sources + starts[:, TRACKS], targets=graph.targets + starts[:, DETECTIONS])
