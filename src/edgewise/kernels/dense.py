"""A two-layer perceptron over rows, a block at a time so that the hidden layer stays in L1.

A layer is one (inputs + 1, outputs) matrix whose last row is the bias.
"""

import numpy as np

from edgewise.arrays import Floats
from edgewise.kernels.compiler import kernel, part
from edgewise.kernels.tile import add_product
from edgewise.kernels.vector import LANES, add, load, store

BLOCK = 48
"""Rows in flight: a whole number of tiles on every host."""
CACHE_LINE = 64
RELU, LINEAR = 0.0, -np.inf


@part
def matrix(rows: int, columns: int) -> Floats:
    """Start on a cache line, so that a vector seldom straddles two."""
    room = np.empty(rows * columns + CACHE_LINE // 4, np.float32)
    start = -np.intp(room.ctypes.data) % CACHE_LINE // 4
    return room[start : start + rows * columns].reshape(rows, columns)


@part
def zeros(rows: int, columns: int) -> Floats:
    out = matrix(rows, columns)
    out.fill(0)
    return out


@part
def check_layers(inputs: int, first: Floats, second: Floats, residual_width: int) -> None:
    """`residual_width` is negative where there is no residual."""
    if first.shape[0] != inputs + 1:
        raise ValueError("the first layer needs one row per input column, and one for its bias")
    if second.shape[0] != first.shape[1] + 1:
        raise ValueError("the second layer needs one row per hidden column, and one for its bias")
    if residual_width >= 0 and residual_width != second.shape[1]:
        raise ValueError("a residual needs an output as wide as the input")


@part
def fill_bias(out: Floats, layer: Floats) -> None:
    for column in range(0, out.shape[1], LANES):
        bias = load(layer, len(layer) - 1, column)
        for row in range(len(out)):
            store(out, row, column, bias)


@part
def add_rows(out: Floats, rows: Floats) -> None:
    for row in range(len(rows)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, add(load(out, row, column), load(rows, row, column)))


@part
def hidden_layer(hidden: Floats, rows: Floats, context: Floats, first: Floats) -> None:
    fill_bias(hidden, first)
    if context.shape[1]:
        add_product(hidden, context, first[rows.shape[1] :], LINEAR)
    add_product(hidden, rows, first, RELU)


@part
def output_layer(out: Floats, hidden: Floats, second: Floats, rows: Floats, residual: bool, floor: float) -> None:
    fill_bias(out, second)
    if residual:
        add_rows(out, rows)
    add_product(out, hidden, second, floor)


@part
def check_perceptron(rows: Floats, context: Floats, first: Floats, second: Floats, residual: bool) -> None:
    check_layers(rows.shape[1] + context.shape[1], first, second, rows.shape[1] if residual else -1)
    if context.shape[1] and len(context) != len(rows):
        raise ValueError("the context needs one row per input row")


@kernel
def linear(rows: Floats, layer: Floats, rectify: bool) -> Floats:
    if len(layer) != rows.shape[1] + 1:
        raise ValueError("the layer needs one row per input column, and one for its bias")
    out = matrix(len(rows), layer.shape[1])
    for start in range(0, len(rows), BLOCK):
        fill_bias(out[start : start + BLOCK], layer)
        add_product(out[start : start + BLOCK], rows[start : start + BLOCK], layer, RELU if rectify else LINEAR)
    return out


@kernel
def perceptron(rows: Floats, context: Floats, first: Floats, second: Floats, residual: bool) -> Floats:
    """See `edgewise.nn.perceptron`. A `context` of width zero stands for none."""
    check_perceptron(rows, context, first, second, residual)
    out, scratch = matrix(len(rows), second.shape[1]), matrix(BLOCK, first.shape[1])
    for start in range(0, len(rows), BLOCK):
        stop = min(start + BLOCK, len(rows))
        hidden, block = scratch[: stop - start], rows[start:stop]
        hidden_layer(hidden, block, context[start:stop], first)
        output_layer(out[start:stop], hidden, second, block, residual, LINEAR)
    return out
