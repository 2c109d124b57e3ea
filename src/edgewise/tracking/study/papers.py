"""The paper's network as it is usually written: gather both ends, put them beside the edge, and apply whole layers.

It shares no arithmetic with `edgewise.tracking.mpntrack`, so each checks the other.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from edgewise.tracking.graph import Graph
from edgewise.tracking.mpntrack import NEIGHBOURS
from edgewise.tracking.network import Weights

type Stacks = Mapping[str, tuple[Tensor, ...]]
"""Each perceptron's weight and bias in turn, laid out as `torch.nn.Linear` has them."""
PROJECTIONS = {"edge": ("edge_source", "edge_target"), "past": ("past_source",), "future": ("future_target",)}
"""Our layers that are part of one of the paper's. Their biases have no counterpart, and must be zero."""


def stacks(weights: Weights) -> Stacks:
    """Rearrange our weights, or their gradients."""

    def stack(*names: str) -> tuple[Tensor, ...]:
        first, *later = (layer for name in names for layer in weights[name])
        first = torch.cat([*(weights[name][0][:-1] for name in PROJECTIONS.get(names[0], ())), first])
        return tuple(
            part.detach().clone() for layer in (first, *later) for part in (layer[:-1].T.contiguous(), layer[-1])
        )

    return {
        "encode_edges": stack("encode_edges", "encode_edges_more", "encode_edges_last"),
        "encode_nodes": stack("encode_nodes", "encode_nodes_last"),
        **{name: stack(name) for name in ("edge", "past", "future", "node", "answer")},
    }


class Separate:
    """One gather for each end, and one scatter for each direction."""

    def __init__(self, graph: Graph) -> None:
        self.sources, self.targets, self.count = graph.sources, graph.targets, len(graph.detections)

    def gather(self, nodes: Tensor) -> tuple[Tensor, ...]:
        return nodes.index_select(0, self.sources), nodes.index_select(0, self.targets)

    def scatter(self, past: Tensor, future: Tensor) -> tuple[Tensor, ...]:
        empty = past.new_zeros(self.count, past.shape[1])
        return empty.index_add(0, self.targets, past), empty.index_add(0, self.sources, future)


class Grouped(Separate):
    """The thesis's remedy: one gather for both ends, and one scatter for both directions."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.ends = torch.cat([self.sources, self.targets])
        self.receivers = torch.cat([self.targets, self.sources + self.count])

    def gather(self, nodes: Tensor) -> tuple[Tensor, ...]:
        return nodes.index_select(0, self.ends).chunk(2)

    def scatter(self, past: Tensor, future: Tensor) -> tuple[Tensor, ...]:
        empty = past.new_zeros(2 * self.count, past.shape[1])
        return empty.index_add(0, self.receivers, torch.cat([past, future])).chunk(2)


class _SparseProduct(torch.autograd.Function):
    """PyTorch's own backward pass would transpose the sparse matrix at every step."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, transposed: Tensor, rows: Tensor) -> Tensor:
        context.save_for_backward(transposed)
        with torch.autocast(rows.device.type, enabled=False):
            return matrix @ rows

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, context.saved_tensors[0] @ d_out


class Incidence(Separate):
    """The thesis's first attempt: gather and scatter as products with sparse edge-by-node matrices."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        edges = torch.arange(len(self.sources), device=self.sources.device)
        ones, shape = torch.ones(len(edges), device=edges.device), (len(edges), self.count)
        matrices = [
            torch.sparse_coo_tensor(torch.stack([edges, ends]), ones, shape, check_invariants=True)
            for ends in (self.sources, self.targets)
        ]
        with warnings.catch_warnings(action="ignore"):  # That this layout is in beta.
            self.pairs = [(matrix.to_sparse_csr(), matrix.T.to_sparse_csr()) for matrix in matrices]

    def gather(self, nodes: Tensor) -> tuple[Tensor, ...]:
        return tuple(_SparseProduct.apply(*pair, nodes.float()) for pair in self.pairs)

    def scatter(self, past: Tensor, future: Tensor) -> tuple[Tensor, ...]:
        flows = zip(reversed(self.pairs), (past, future), strict=True)
        return tuple(_SparseProduct.apply(*reversed(pair), rows.float()) for pair, rows in flows)


def forward(layers: Stacks, graph: Graph, moves: Separate, steps: int, *, answers: int = 1) -> list[Tensor]:
    def through(name: str, *parts: Tensor) -> Tensor:
        rows, stack = torch.cat(parts, 1) if len(parts) > 1 else parts[0], layers[name]
        for index in range(0, len(stack), 2):
            rows = linear(rows, stack[index], stack[index + 1])
            rows = rows if name == "answer" and index else rows.relu()
        return rows

    edges = first_edges = through("encode_edges", graph.edges)
    first_nodes = through("encode_nodes", graph.detections)
    (earlier, later), logits = moves.gather(torch.cat([first_nodes, first_nodes], 1)), []
    for step in range(steps):
        if step:
            flows = moves.scatter(through("past", earlier, edges), through("future", later, edges))
            nodes = through("node", torch.cat(flows, 1) / NEIGHBOURS)
            earlier, later = moves.gather(torch.cat([first_nodes, nodes], 1))
        edges = through("edge", earlier, later, first_edges, edges)
        if step >= steps - answers:
            logits.append(through("answer", edges))
    return logits
