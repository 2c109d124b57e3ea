"""The fused operations in Triton. A program takes one block of rows through gather, both layers and scatter.

Widths are compile-time constants; `*_LANES` is a width rounded up to a power of two, or the share of a wide layer's
columns that one program takes. An absent tensor is None.
Backward passes compute the hidden layer again, and add to weights and nodes atomically.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from edgewise.kernels import messages

NORMALIZE, RECTIFY, SUMS, POOLS, EPSILON = map(
    tl.constexpr, (messages.NORMALIZE, messages.RECTIFY, messages.SUMS, messages.POOLS, messages.EPSILON)
)
BLOCK, CHUNK = tl.constexpr(32), tl.constexpr(32)
"""Rows to a program, and input columns to a product."""

# Triton cannot read the aliases of a `type` statement.
Pointer: TypeAlias = tl.tensor  # noqa: UP040
Block: TypeAlias = tl.tensor  # noqa: UP040


@triton.jit
def _dot(left: Block, right: Block, PRECISION: tl.constexpr) -> Block:
    if PRECISION == "bf16":
        product = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))
    else:
        product = tl.dot(left, right, input_precision=PRECISION)
    return product


@triton.jit
def _cells(matrix: Pointer, rows: Block, valid: Block, columns: Block, WIDTH: tl.constexpr) -> tuple[Block, Block]:
    return matrix + rows[:, None] * WIDTH + columns[None, :], valid[:, None] & (columns < WIDTH)[None, :]


@triton.jit
def _load(matrix: Pointer, rows: Block, valid: Block, columns: Block, WIDTH: tl.constexpr) -> Block:
    cells, inside = _cells(matrix, rows, valid, columns, WIDTH)
    return tl.load(cells, inside, other=0.0)


@triton.jit
def _store(matrix: Pointer, rows: Block, valid: Block, columns: Block, WIDTH: tl.constexpr, values: Block) -> None:
    cells, inside = _cells(matrix, rows, valid, columns, WIDTH)
    tl.store(cells, values, inside)


@triton.jit
def _add(matrix: Pointer, rows: Block, valid: Block, columns: Block, WIDTH: tl.constexpr, values: Block) -> None:
    cells, inside = _cells(matrix, rows, valid, columns, WIDTH)
    tl.atomic_add(cells, values, inside, sem="relaxed")


@triton.jit
def _relu(values: Block) -> Block:
    """NaN survives."""
    return tl.where(values < 0, 0.0, values)


@triton.jit
def _own_rows(count: int) -> tuple[Block, Block]:
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return rows, rows < count


@triton.jit
def _ends(indices: Pointer, rows: Block, valid: Block, count: int) -> tuple[Block, Block]:
    nodes = tl.load(indices + rows, valid, other=0)
    known = (nodes >= 0) & (nodes < count)
    tl.device_assert(known | ~valid, "an edge points at a node that does not exist")
    return nodes, valid & known


@triton.jit
def _product(
    inputs: Pointer, weights: Pointer, rows: Block, valid: Block, columns: Block,
    INPUTS: tl.constexpr, OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> Block:  # fmt: skip
    sums = tl.zeros((BLOCK, columns.shape[0]), tl.float32)
    for start in range(0, INPUTS, CHUNK):
        chunk = start + tl.arange(0, CHUNK)
        layer = _load(weights, chunk, chunk < INPUTS, columns, OUT)
        sums += _dot(_load(inputs, rows, valid, chunk, INPUTS), layer, PRECISION)
    return sums


@triton.jit
def _bias(layer: Pointer, columns: Block, INPUTS: tl.constexpr, OUT: tl.constexpr) -> Block:
    return tl.load(layer + INPUTS * OUT + columns, columns < OUT, other=0.0)[None, :]


@triton.jit
def _layer(
    inputs: Pointer, context: Pointer, layer: Pointer, rows: Block, valid: Block, columns: Block,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> Block:  # fmt: skip
    sums = _product(inputs, layer, rows, valid, columns, INPUTS, OUT, PRECISION)
    if context is not None:
        sums += _product(context, layer + INPUTS * OUT, rows, valid, columns, CONTEXT, OUT, PRECISION)
    return sums + _bias(layer, columns, INPUTS + CONTEXT, OUT)


@triton.jit
def _through_product(
    d_inputs: Pointer, d_weights: Pointer, inputs: Pointer, weights: Pointer, d_out: Block,
    rows: Block, valid: Block, columns: Block, INPUTS: tl.constexpr, OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    for start in range(0, INPUTS, CHUNK):
        chunk = start + tl.arange(0, CHUNK)
        block = _load(inputs, rows, valid, chunk, INPUTS)
        _add(d_weights, chunk, chunk < INPUTS, columns, OUT, _dot(tl.trans(block), d_out, PRECISION))
        if d_inputs is not None:
            d_block = _dot(d_out, tl.trans(_load(weights, chunk, chunk < INPUTS, columns, OUT)), PRECISION)
            if columns.shape[0] < OUT:  # Other programs have the layer's other columns.
                _add(d_inputs, rows, valid, chunk, INPUTS, d_block)
            else:
                _store(d_inputs, rows, valid, chunk, INPUTS, d_block)


@triton.jit
def _through_bias(d_layer: Pointer, d_out: Block, columns: Block, INPUTS: tl.constexpr, OUT: tl.constexpr) -> None:
    tl.atomic_add(d_layer + INPUTS * OUT + columns, tl.sum(d_out, 0), columns < OUT, sem="relaxed")


@triton.jit
def _through_layer(
    d_inputs: Pointer, d_context: Pointer, d_layer: Pointer, inputs: Pointer, context: Pointer, layer: Pointer,
    d_out: Block, rows: Block, valid: Block, columns: Block,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    _through_bias(d_layer, d_out, columns, INPUTS + CONTEXT, OUT)
    _through_product(d_inputs, d_layer, inputs, layer, d_out, rows, valid, columns, INPUTS, OUT, PRECISION)
    if context is not None:
        d_rest, rest = d_layer + INPUTS * OUT, layer + INPUTS * OUT
        _through_product(d_context, d_rest, context, rest, d_out, rows, valid, columns, CONTEXT, OUT, PRECISION)


@triton.jit
def _own_columns(LANES: tl.constexpr) -> Block:
    return tl.program_id(1) * LANES + tl.arange(0, LANES)


@triton.jit(do_not_specialize=["count"])
def linear(
    out: Pointer, inputs: Pointer, context: Pointer, layer: Pointer, count: int, RECTIFIED: tl.constexpr,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, HIDDEN: tl.constexpr, HIDDEN_LANES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    rows, valid = _own_rows(count)
    columns = _own_columns(HIDDEN_LANES)
    sums = _layer(inputs, context, layer, rows, valid, columns, INPUTS, CONTEXT, HIDDEN, PRECISION)
    _store(out, rows, valid, columns, HIDDEN, _relu(sums) if RECTIFIED else sums)


@triton.jit(do_not_specialize=["count"])
def linear_gradients(
    d_inputs: Pointer, d_context: Pointer, d_layer: Pointer, inputs: Pointer, context: Pointer, layer: Pointer,
    out: Pointer, d_out: Pointer, count: int,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, HIDDEN: tl.constexpr, HIDDEN_LANES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    rows, valid = _own_rows(count)
    columns = _own_columns(HIDDEN_LANES)
    d_sums = _load(d_out, rows, valid, columns, HIDDEN)
    if out is not None:
        d_sums = tl.where(_load(out, rows, valid, columns, HIDDEN) > 0, d_sums, 0.0)
    _through_layer(
        d_inputs, d_context, d_layer, inputs, context, layer, d_sums, rows, valid, columns,
        INPUTS, CONTEXT, HIDDEN, PRECISION,
    )  # fmt: skip


@triton.jit
def _gather(
    hidden: Block, nodes: Pointer, indices: Pointer, count: int, rows: Block, valid: Block,
    HIDDEN: tl.constexpr, STRIDE: tl.constexpr,
) -> Block:  # fmt: skip
    """Nodes may be some columns of a wider matrix, as `project` leaves them."""
    if nodes is not None:
        ends, known = _ends(indices, rows, valid, count)
        units = tl.arange(0, hidden.shape[1])[None, :]
        hidden += tl.load(nodes + ends[:, None] * STRIDE + units, known[:, None] & (units < HIDDEN), other=0.0)
    return hidden


@triton.jit
def _finished(
    hidden: Block, edges: Pointer, second: Pointer, rows: Block, valid: Block,
    HIDDEN: tl.constexpr, OUT: tl.constexpr, OUT_LANES: tl.constexpr,
    RESIDUAL: tl.constexpr, FINISH: tl.constexpr, PRECISION: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """Return the edges, and the factors that normalize them."""
    units, columns = tl.arange(0, hidden.shape[1]), tl.arange(0, OUT_LANES)
    out = _dot(hidden, _load(second, units, units < HIDDEN, columns, OUT), PRECISION)
    out += _bias(second, columns, HIDDEN, OUT)
    if RESIDUAL:
        out += _load(edges, rows, valid, columns, OUT)
    scales = tl.rsqrt(tl.sum(out * out, 1) / OUT + EPSILON)[:, None]
    if FINISH == NORMALIZE:
        out *= scales
    elif FINISH == RECTIFY:
        out = _relu(out)
    return out, scales


@triton.jit
def _pool(
    pools: Pointer, out: Block, indices: Pointer, count: int, rows: Block, valid: Block, OUT: tl.constexpr
) -> None:
    """A pool is two rows to a node. Floats above zero are ordered as their bits are."""
    ends, known = _ends(indices, rows, valid, count)
    _add(pools, 2 * ends, known, tl.arange(0, out.shape[1]), OUT, out)
    peaks, inside = _cells(pools.to(tl.pointer_type(tl.int32)), 2 * ends + 1, known, tl.arange(0, out.shape[1]), OUT)
    tl.atomic_max(peaks, out.to(tl.int32, bitcast=True), inside & (out > 0), sem="relaxed")


@triton.jit(do_not_specialize=["count", "earlier_count", "later_count"])
def step(
    out: Pointer, future: Pointer, past: Pointer,
    edges: Pointer, context: Pointer, earlier: Pointer, later: Pointer, sources: Pointer, targets: Pointer,
    first: Pointer, second: Pointer, count: int, earlier_count: int, later_count: int,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, HIDDEN: tl.constexpr, HIDDEN_LANES: tl.constexpr,
    OUT: tl.constexpr, OUT_LANES: tl.constexpr, EARLIER_STRIDE: tl.constexpr, LATER_STRIDE: tl.constexpr,
    RESIDUAL: tl.constexpr, FINISH: tl.constexpr, GIVES: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    rows, valid = _own_rows(count)
    units, columns = tl.arange(0, HIDDEN_LANES), tl.arange(0, OUT_LANES)
    hidden = _layer(edges, context, first, rows, valid, units, INPUTS, CONTEXT, HIDDEN, PRECISION)
    hidden = _gather(hidden, earlier, sources, earlier_count, rows, valid, HIDDEN, EARLIER_STRIDE)
    hidden = _relu(_gather(hidden, later, targets, later_count, rows, valid, HIDDEN, LATER_STRIDE))
    updated, _ = _finished(hidden, edges, second, rows, valid, HIDDEN, OUT, OUT_LANES, RESIDUAL, FINISH, PRECISION)
    if GIVES == SUMS:
        ends, known = _ends(targets, rows, valid, later_count)
        _add(past, ends, known, columns, OUT, updated)
    else:
        _store(out, rows, valid, columns, OUT, updated)
    if GIVES == POOLS:
        _pool(future, updated, sources, earlier_count, rows, valid, OUT)
        _pool(past, updated, targets, later_count, rows, valid, OUT)


@triton.jit(do_not_specialize=["count", "node_count"])
def count_ties(
    ties: Pointer, out: Pointer, pools: Pointer, indices: Pointer, count: int, node_count: int,
    OUT: tl.constexpr, OUT_LANES: tl.constexpr,
) -> None:  # fmt: skip
    rows, valid = _own_rows(count)
    ends, known = _ends(indices, rows, valid, node_count)
    columns = tl.arange(0, OUT_LANES)
    wins = _load(out, rows, valid, columns, OUT) == _load(pools, 2 * ends + 1, known, columns, OUT)
    cells, inside = _cells(ties, ends, known, columns, OUT)
    tl.atomic_add(cells, 1.0, inside & wins, sem="relaxed")


@triton.jit
def _through_pool(
    out: Block, pools: Pointer, d_pools: Pointer, ties: Pointer, indices: Pointer, count: int,
    rows: Block, valid: Block, OUT: tl.constexpr,
) -> Block:  # fmt: skip
    ends, known = _ends(indices, rows, valid, count)
    columns = tl.arange(0, out.shape[1])
    wins = out == _load(pools, 2 * ends + 1, known, columns, OUT)
    share = _load(d_pools, 2 * ends + 1, known, columns, OUT) / tl.maximum(_load(ties, ends, known, columns, OUT), 1.0)
    return _load(d_pools, 2 * ends, known, columns, OUT) + tl.where(wins, share, 0.0)


@triton.jit
def _scatter(
    d_nodes: Pointer, d_hidden: Block, indices: Pointer, count: int, rows: Block, valid: Block, HIDDEN: tl.constexpr
) -> None:
    if d_nodes is not None:
        ends, known = _ends(indices, rows, valid, count)
        _add(d_nodes, ends, known, tl.arange(0, d_hidden.shape[1]), HIDDEN, d_hidden)


@triton.jit(do_not_specialize=["count", "earlier_count", "later_count"])
def step_gradients(
    d_edges: Pointer, d_context: Pointer, d_earlier: Pointer, d_later: Pointer, d_first: Pointer, d_second: Pointer,
    out: Pointer, future: Pointer, past: Pointer, d_out: Pointer, d_future: Pointer, d_past: Pointer,
    future_ties: Pointer, past_ties: Pointer,
    edges: Pointer, context: Pointer, earlier: Pointer, later: Pointer, sources: Pointer, targets: Pointer,
    first: Pointer, second: Pointer, count: int, earlier_count: int, later_count: int,
    INPUTS: tl.constexpr, CONTEXT: tl.constexpr, HIDDEN: tl.constexpr, HIDDEN_LANES: tl.constexpr,
    OUT: tl.constexpr, OUT_LANES: tl.constexpr, EARLIER_STRIDE: tl.constexpr, LATER_STRIDE: tl.constexpr,
    RESIDUAL: tl.constexpr, FINISH: tl.constexpr, GIVES: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    rows, valid = _own_rows(count)
    units, columns = tl.arange(0, HIDDEN_LANES), tl.arange(0, OUT_LANES)
    hidden = _layer(edges, context, first, rows, valid, units, INPUTS, CONTEXT, HIDDEN, PRECISION)
    hidden = _gather(hidden, earlier, sources, earlier_count, rows, valid, HIDDEN, EARLIER_STRIDE)
    hidden = _relu(_gather(hidden, later, targets, later_count, rows, valid, HIDDEN, LATER_STRIDE))
    updated, scales = _finished(hidden, edges, second, rows, valid, HIDDEN, OUT, OUT_LANES, RESIDUAL, FINISH, PRECISION)

    if GIVES == SUMS:
        ends, known = _ends(targets, rows, valid, later_count)
        d_updated = _load(d_past, ends, known, columns, OUT)
    else:
        d_updated = _load(d_out, rows, valid, columns, OUT)
    if GIVES == POOLS:
        stored = _load(out, rows, valid, columns, OUT)  # Only these very bits are sure to equal the maxima.
        d_updated += _through_pool(stored, future, d_future, future_ties, sources, earlier_count, rows, valid, OUT)
        d_updated += _through_pool(stored, past, d_past, past_ties, targets, later_count, rows, valid, OUT)
    if FINISH == NORMALIZE:
        d_updated = (d_updated - updated * (tl.sum(d_updated * updated, 1) / OUT)[:, None]) * scales
    elif FINISH == RECTIFY:
        d_updated = tl.where(updated > 0, d_updated, 0.0)

    _through_bias(d_second, d_updated, columns, HIDDEN, OUT)
    _add(d_second, units, units < HIDDEN, columns, OUT, _dot(tl.trans(hidden), d_updated, PRECISION))
    d_hidden = _dot(d_updated, tl.trans(_load(second, units, units < HIDDEN, columns, OUT)), PRECISION)
    d_hidden = tl.where(hidden > 0, d_hidden, 0.0)
    _scatter(d_earlier, d_hidden, sources, earlier_count, rows, valid, HIDDEN)
    _scatter(d_later, d_hidden, targets, later_count, rows, valid, HIDDEN)
    _through_layer(
        d_edges, d_context, d_first, edges, context, first, d_hidden, rows, valid, units,
        INPUTS, CONTEXT, HIDDEN, PRECISION,
    )  # fmt: skip
    if RESIDUAL and d_edges is not None:
        tl.debug_barrier()  # Other threads of this program stored these cells.
        _add(d_edges, rows, valid, columns, OUT, d_updated)
