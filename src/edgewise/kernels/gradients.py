"""Backward passes of the fused operations. Hidden layers are computed again per block, and never stored."""

import numpy as np

from edgewise.arrays import Floats, Indices
from edgewise.kernels.compiler import kernel, part
from edgewise.kernels.dense import BLOCK, LINEAR, add_rows, check_perceptron, hidden_layer, matrix, output_layer, zeros
from edgewise.kernels.messages import NORMALIZE, RECTIFY, check_step, gathered_layer, normalize_rows
from edgewise.kernels.tile import add_product
from edgewise.kernels.vector import LANES, add, broadcast, divide, equal, greater, load, maximum, multiply, store, total


@part
def _check_shape(array: Floats, rows: int, columns: int) -> None:
    if array.shape != (rows, columns):
        raise ValueError("a gradient must have the shape of its output")


@part
def _transpose(weights: Floats) -> Floats:
    out = matrix(weights.shape[1], weights.shape[0])
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = weights[column, row]
    return out


@part
def _scatter_add(nodes: Floats, rows: Floats, indices: Indices) -> None:
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            store(nodes, indices[row], column, add(load(nodes, indices[row], column), load(rows, row, column)))


@part
def _through_layer(d_layer: Floats, d_inputs: Floats, inputs: Floats, transposed: Floats, d_out: Floats) -> None:
    """Add a block's gradient to a layer's weights and to its inputs, unless `d_inputs` has no rows."""
    add_product(d_layer, inputs.T, d_out, LINEAR)
    if len(d_inputs):
        add_product(d_inputs, d_out, transposed, LINEAR)


@part
def _add_to_bias(d_layer: Floats, d_out: Floats) -> None:
    for column in range(0, d_out.shape[1], LANES):
        sums = load(d_layer, len(d_layer) - 1, column)
        for row in range(len(d_out)):
            sums = add(sums, load(d_out, row, column))
        store(d_layer, len(d_layer) - 1, column, sums)


@part
def _through_relu(d_out: Floats, out: Floats) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            active = greater(load(out, row, column), broadcast(0))
            store(d_out, row, column, multiply(load(d_out, row, column), active))


@part
def _back_to_hidden(d_first: Floats, d_second: Floats, hidden: Floats, transposed: Floats, d_out: Floats) -> Floats:
    """Go back through the second layer and the ReLU, adding to both biases on the way."""
    d_hidden = zeros(len(hidden), hidden.shape[1])
    _through_layer(d_second, d_hidden, hidden, transposed, d_out)
    _through_relu(d_hidden, hidden)
    _add_to_bias(d_second, d_out)
    _add_to_bias(d_first, d_hidden)
    return d_hidden


@kernel
def perceptron_gradients(
    rows: Floats, context: Floats, first: Floats, second: Floats, residual: bool, d_out: Floats, for_rows: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the gradients of `rows` (empty unless `for_rows`), `context`, `first` and `second`."""
    check_perceptron(rows, context, first, second, residual)
    _check_shape(d_out, len(rows), second.shape[1])
    width = rows.shape[1]
    d_rows, d_context = zeros(len(rows) * for_rows, width), zeros(len(context), context.shape[1])
    d_first, d_second = zeros(len(first), first.shape[1]), zeros(len(second), second.shape[1])
    to_rows, to_context, to_hidden = _transpose(first[:width]), _transpose(first[width:-1]), _transpose(second[:-1])
    scratch = matrix(BLOCK, first.shape[1])
    for start in range(0, len(rows), BLOCK):
        block = slice(start, min(start + BLOCK, len(rows)))
        hidden = scratch[: block.stop - start]
        hidden_layer(hidden, rows[block], context[block], first)
        d_hidden = _back_to_hidden(d_first, d_second, hidden, to_hidden, d_out[block])
        _through_layer(d_first, d_rows[block], rows[block], to_rows, d_hidden)
        if context.shape[1]:
            _through_layer(d_first[width:], d_context[block], context[block], to_context, d_hidden)
    if residual and for_rows:
        add_rows(d_rows, d_out)
    return d_rows, d_context, d_first, d_second


@part
def _add_pool_gradient(d_out: Floats, out: Floats, nodes: Indices, pools: Floats, d_pools: Floats) -> None:
    """Edges that tie for a node's maximum share its gradient."""
    shape = (2 * len(pools), out.shape[1])
    ties, pools, d_pools = zeros(len(pools), out.shape[1]), pools.reshape(shape), d_pools.reshape(shape)
    for edge in range(len(out)):
        node = nodes[edge]
        for column in range(0, out.shape[1], LANES):
            wins = equal(load(out, edge, column), load(pools, 2 * node + 1, column))
            store(ties, node, column, add(load(ties, node, column), wins))
    for edge in range(len(out)):
        node = nodes[edge]
        for column in range(0, out.shape[1], LANES):
            wins = equal(load(out, edge, column), load(pools, 2 * node + 1, column))
            share = divide(wins, maximum(load(ties, node, column), broadcast(1)))
            d_pool = add(load(d_pools, 2 * node, column), multiply(share, load(d_pools, 2 * node + 1, column)))
            store(d_out, edge, column, add(load(d_out, edge, column), d_pool))


@part
def _through_normalization(d_out: Floats, out: Floats, scales: Floats) -> None:
    for row in range(len(out)):
        along = broadcast(0)
        for column in range(0, out.shape[1], LANES):
            along = add(along, multiply(load(d_out, row, column), load(out, row, column)))
        along = broadcast(-total(along) / out.shape[1])
        for column in range(0, out.shape[1], LANES):
            across = add(load(d_out, row, column), multiply(along, load(out, row, column)))
            store(d_out, row, column, multiply(across, broadcast(scales[0, row])))


@kernel
def message_gradients(
    edges: Floats,
    earlier: Floats,
    later: Floats,
    sources: Indices,
    targets: Indices,
    first: Floats,
    second: Floats,
    residual: bool,
    finish: int,
    outputs: tuple[Floats, Floats, Floats],
    d_outputs: tuple[Floats, Floats, Floats],
    for_edges: bool,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return the gradients of `edges` (empty unless `for_edges`), `earlier`, `later`, `first` and `second`."""
    check_step(edges, earlier, later, sources, targets, first, second, residual)
    width = second.shape[1]
    for arrays in (outputs, d_outputs):
        _check_shape(arrays[0], len(edges), width)
        _check_shape(arrays[1], len(earlier), 2 * width)
        _check_shape(arrays[2], len(later), 2 * width)
    out, d_out = outputs[0], np.copy(d_outputs[0])
    _add_pool_gradient(d_out, out, sources, outputs[1], d_outputs[1])
    _add_pool_gradient(d_out, out, targets, outputs[2], d_outputs[2])

    d_edges = zeros(len(edges) * for_edges, edges.shape[1])
    d_earlier, d_later = zeros(len(earlier), first.shape[1]), zeros(len(later), first.shape[1])
    d_first, d_second = zeros(len(first), first.shape[1]), zeros(len(second), width)
    to_edges, to_hidden = _transpose(first[:-1]), _transpose(second[:-1])
    scratch, unscaled, scales = matrix(BLOCK, first.shape[1]), matrix(BLOCK, width), matrix(1, BLOCK)
    for start in range(0, len(edges), BLOCK):
        block = slice(start, min(start + BLOCK, len(edges)))
        hidden = scratch[: block.stop - start]
        gathered_layer(hidden, edges[block], earlier, later, sources[block], targets[block], first)
        if finish == RECTIFY:
            _through_relu(d_out[block], out[block])
        elif finish == NORMALIZE:
            output_layer(unscaled[: len(hidden)], hidden, second, edges[block], residual, LINEAR)
            normalize_rows(unscaled[: len(hidden)], scales)
            _through_normalization(d_out[block], out[block], scales)
        d_hidden = _back_to_hidden(d_first, d_second, hidden, to_hidden, d_out[block])
        _through_layer(d_first, d_edges[block], edges[block], to_edges, d_hidden)
        _scatter_add(d_earlier, d_hidden, sources[block])
        _scatter_add(d_later, d_hidden, targets[block])
    if residual and for_edges:
        add_rows(d_edges, d_out)
    return d_edges, d_earlier, d_later, d_first, d_second
