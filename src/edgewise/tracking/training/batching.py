"""Batches over the graphs of all ranks. Each rank keeps the graphs that it built, and brings those of each batch."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgewise.arrays import Doubles, Indices
from edgewise.kernels.threads import ahead
from edgewise.nn.hardware import Hardware
from edgewise.nn.packing import Shapes, deal, padded, padded_indices
from edgewise.nn.ranks import Ranks
from edgewise.tracking.graph import Graph
from edgewise.tracking.training.examples import DETECTIONS, EDGES, TARGET_KINDS, TRACKS, Examples, Targets


class Shard(NamedTuple):
    """One rank's examples for one network."""

    examples: Examples
    clips: Indices
    """Each graph's clip, which orders the graphs alike for any number of ranks."""


class _Summary(NamedTuple):
    clips: Indices
    edges: Indices
    totals: Doubles
    """(graphs, 3) the weight of each graph's detections, of its edges, and of its true edges."""
    empty: Examples


def _summary(shard: Shard) -> _Summary:
    targets, counts = shard.examples.targets, shard.examples.counts
    columns = (
        (targets.quality_weights, DETECTIONS),
        (targets.link_weights, EDGES),
        (targets.link_weights * targets.links, EDGES),
    )
    totals = [
        np.bincount(np.arange(len(counts)).repeat(counts[:, kind]), weights, len(counts)) for weights, kind in columns
    ]
    return _Summary(shard.clips, counts[:, EDGES], np.stack(totals, 1), shard.examples.take(shard.clips[:0]))


def _weighed(targets: Targets, totals: Doubles, *, balanced: bool) -> Targets:
    """Make sums into means over the whole batch: per detection where those are judged, and otherwise per edge."""
    detections, edges, true_edges = totals.tolist()
    scale = 1 / (detections or edges or 1)
    balance = np.where(targets.links > 0, np.float32((edges - true_edges) / max(true_edges, 1)), 1) if balanced else 1
    return targets._replace(
        link_weights=targets.link_weights * balance * scale,
        correction_weights=targets.correction_weights * scale,
        quality_weights=targets.quality_weights * scale,
    )


def pad(graph: Graph, targets: Targets, shape: Indices) -> tuple[Graph, Targets]:
    ends = (
        padded_indices(indices, shape[EDGES], len(graph[kind]), shape[kind])
        for indices, kind in ((graph.sources, TRACKS), (graph.targets, DETECTIONS))
    )
    return Graph(*map(padded, graph[:3], shape, strict=True), *ends), Targets(
        *map(padded, targets, shape[TARGET_KINDS], strict=True)
    )


class Batcher:
    """Serves one network, round after round, so that its shapes stay the same."""

    def __init__(self, edges: int, hardware: Hardware, ranks: Ranks, *, balanced: bool) -> None:
        """Where `balanced`, a batch's true edges together weigh as much as its false ones."""
        self._edges, self._hardware, self._ranks, self._balanced = edges, hardware, ranks, balanced
        self.shapes = Shapes()

    def batches(
        self, rng: np.random.Generator, shard: Shard | None, epochs: int
    ) -> tuple[int, Generator[list[Tensor]]]:
        """Return how many there are, and this rank's part of each, which a thread prepares ahead."""
        gathered = self._ranks.gather(shard and _summary(shard))
        summaries = {rank: summary for rank, summary in enumerate(gathered) if summary is not None}
        if not summaries:
            return 0, (batch for batch in list[list[Tensor]]())
        clips, edges, totals, empty = zip(*summaries.values(), strict=True)
        own = [
            np.arange(len(part)) if rank == self._ranks.own else np.full(len(part), -1)
            for rank, part in zip(summaries, clips, strict=True)
        ]
        order = np.argsort(np.concatenate(clips), kind="stable")
        all_edges, all_totals, local = (np.concatenate(parts)[order] for parts in (edges, totals, own))
        dealt = [graphs for _ in range(epochs) for graphs in deal(rng, all_edges, self._edges)]
        plan = [(local[graphs][local[graphs] >= 0], all_totals[graphs].sum(0)) for graphs in dealt]
        return len(plan), ahead(self._prepare(shard.examples if shard else empty[0], plan))

    def _prepare(self, examples: Examples, plan: list[tuple[Indices, Doubles]]) -> Generator[list[Tensor]]:
        counts = np.array([examples.counts[graphs].sum(0) for graphs, _ in plan])
        shapes = self.shapes.assign(counts) if self._hardware.fixed_shapes else [None] * len(plan)
        for (graphs, totals), shape in zip(plan, shapes, strict=True):
            batch = examples.take(graphs)
            graph, targets = batch.as_one_graph(), _weighed(batch.targets, totals, balanced=self._balanced)
            if shape is not None:
                graph, targets = pad(graph, targets, shape)
            yield [self._hardware.staged(torch.from_numpy(array)) for array in (*graph, *targets)]
