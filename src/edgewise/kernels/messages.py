"""One message-passing step, fused: each block of edges goes through gather, both layers and scatter while in L1."""

import math

from edgewise.arrays import Floats, Indices
from edgewise.kernels.compiler import kernel, part
from edgewise.kernels.dense import BLOCK, LINEAR, RELU, check_layers, matrix, output_layer, zeros
from edgewise.kernels.tile import add_product
from edgewise.kernels.vector import LANES, add, broadcast, load, maximum, multiply, store, total

PLAIN, NORMALIZE, RECTIFY = range(3)
"""How a step finishes each edge: as it is, scaled to a root mean square of one, or through a ReLU."""
EPSILON = 1e-5
"""Added to a row's mean square before it is normalized."""


@part
def check_indices(indices: Indices, count: int, limit: int) -> None:
    if len(indices) != count:
        raise ValueError("every edge needs one index at each end")
    for edge in range(count):
        if not 0 <= indices[edge] < limit:
            raise IndexError("an edge points at a node that does not exist")


@part
def check_step(
    edges: Floats,
    earlier: Floats,
    later: Floats,
    sources: Indices,
    targets: Indices,
    first: Floats,
    second: Floats,
    residual: bool,
) -> None:
    check_layers(edges.shape[1], first, second, edges.shape[1] if residual else -1)
    if earlier.shape[1] != first.shape[1] or later.shape[1] != first.shape[1]:
        raise ValueError("node states must be as wide as the hidden layer")
    check_indices(sources, len(edges), len(earlier))
    check_indices(targets, len(edges), len(later))


@part
def gathered_layer(
    hidden: Floats, edges: Floats, earlier: Floats, later: Floats, sources: Indices, targets: Indices, first: Floats
) -> None:
    for edge in range(len(edges)):
        source, target = sources[edge], targets[edge]
        for column in range(0, hidden.shape[1], LANES):
            ends = add(load(earlier, source, column), load(later, target, column))
            store(hidden, edge, column, add(ends, load(first, len(first) - 1, column)))
    add_product(hidden, edges, first, RELU)


@part
def normalize_rows(rows: Floats, scales: Floats) -> None:
    """Scale each row to a root mean square of one, and note its factor in the one row of `scales`."""
    for row in range(len(rows)):
        squares = broadcast(0)
        for column in range(0, rows.shape[1], LANES):
            values = load(rows, row, column)
            squares = add(squares, multiply(values, values))
        scales[0, row] = total(squares)
    for row in range(len(rows)):
        scales[0, row] = 1 / math.sqrt(scales[0, row] / rows.shape[1] + EPSILON)
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            store(rows, row, column, multiply(load(rows, row, column), broadcast(scales[0, row])))


@part
def _pool(pools: Floats, edges: Floats, nodes: Indices) -> None:
    """Scatter edges into two rows per node: their sum, then their maximum."""
    for edge in range(len(edges)):
        row = 2 * nodes[edge]
        for column in range(0, edges.shape[1], LANES):
            values = load(edges, edge, column)
            store(pools, row, column, add(load(pools, row, column), values))
            store(pools, row + 1, column, maximum(values, load(pools, row + 1, column)))


@kernel
def pass_messages(
    edges: Floats,
    earlier: Floats,
    later: Floats,
    sources: Indices,
    targets: Indices,
    first: Floats,
    second: Floats,
    residual: bool,
    finish: int,
) -> tuple[Floats, Floats, Floats]:
    """See `edgewise.nn.pass_messages`."""
    check_step(edges, earlier, later, sources, targets, first, second, residual)
    width = second.shape[1]
    out, scratch, scales = matrix(len(edges), width), matrix(BLOCK, first.shape[1]), matrix(1, BLOCK)
    future, past = zeros(2 * len(earlier), width), zeros(2 * len(later), width)
    for start in range(0, len(edges), BLOCK):
        stop = min(start + BLOCK, len(edges))
        hidden, block, updated = scratch[: stop - start], edges[start:stop], out[start:stop]
        gathered_layer(hidden, block, earlier, later, sources[start:stop], targets[start:stop], first)
        output_layer(updated, hidden, second, block, residual, RELU if finish == RECTIFY else LINEAR)
        if finish == NORMALIZE:
            normalize_rows(updated, scales)
        _pool(future, updated, sources[start:stop])
        _pool(past, updated, targets[start:stop])
    return out, future.reshape(len(earlier), 2 * width), past.reshape(len(later), 2 * width)
