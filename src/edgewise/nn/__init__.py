"""The operations that networks are written in. Each takes NumPy arrays or tensors, and returns the same kind.

Arrays are C-contiguous float32 with int64 indices, run on one thread, and never import PyTorch. Tensors go through
custom operators with fused backward passes where there are kernels for them, and otherwise through plain PyTorch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import numpy as np

from edgewise.errors import InputError
from edgewise.kernels import dense, messages
from edgewise.kernels.messages import EDGES, NORMALIZE, PLAIN, POOLS, RECTIFY, SUMS

__all__ = [
    "NORMALIZE",
    "PLAIN",
    "RECTIFY",
    "Layers",
    "backend",
    "linear",
    "pass_messages",
    "perceptron",
    "project",
    "sum_messages",
    "update_edges",
]

type Array = Any
"""A NumPy array or a tensor."""
type Layers = tuple[Array, ...]
"""Each layer is an (inputs + 1, outputs) matrix whose last row is the bias. The fused operations take two."""
type Backend = Literal["auto", "reference", "triton"]

_NOTHING = np.empty((0, 0), np.float32)


@contextmanager
def backend(name: Backend) -> Iterator[None]:
    """Choose what tensors run on, in every thread, until the block ends.

    Args:
        name: `auto` is the Numba kernels for float32 on the CPU and the reference elsewhere. `reference` is plain
            PyTorch everywhere. `triton` adds the Triton kernels on CUDA, which have not yet run on a real GPU.
    """
    from edgewise.nn import operators

    if name not in get_args(Backend.__value__):
        raise InputError(f"the backend must be one of {', '.join(get_args(Backend.__value__))}, but is {name!r}")
    before = operators.choose(name)
    try:
        yield
    finally:
        operators.choose(before)


def linear(layer: Array, rows: Array, context: Array | None = None, *, rectify: bool = False) -> Array:
    """One dense layer over `[rows, context]`, with or without a ReLU."""
    if isinstance(rows, np.ndarray):
        return dense.linear(_NOTHING, rows, _NOTHING if context is None else context, layer, rectify)
    return _operations(rows).linear(rows, context, layer, rectify)


def project(layers: Layers, rows: Array, context: Array | None = None) -> list[Array]:
    """Put the same rows through several layers, each without a ReLU."""
    if isinstance(rows, np.ndarray):
        return [linear(layer, rows, context) for layer in layers]
    return _operations(rows).project(rows, context, layers)


def perceptron(layers: Layers, rows: Array, context: Array | None = None, *, residual: bool = False) -> Array:
    """`second(relu(first([rows, context])))`, plus `rows` where there is a residual."""
    first, second = layers
    if isinstance(rows, np.ndarray):
        return dense.perceptron(rows, _NOTHING if context is None else context, first, second, residual)
    return _operations(rows).step(rows, context, None, None, None, None, first, second, 0, residual, PLAIN, EDGES)[0]


def update_edges(
    layers: Layers,
    edges: Array,
    earlier: Array,
    later: Array,
    sources: Array,
    targets: Array,
    context: Array | None = None,
    *,
    residual: bool = False,
    finish: int = PLAIN,
) -> Array:
    """Give each edge `second(relu(first([edge, context]) + earlier[source] + later[target]))`.

    Nodes arrive already projected to the hidden width, since projecting before the gather costs one product per node
    instead of one per edge.

    Args:
        edges: (edges, inputs).
        earlier: (nodes, hidden) the nodes that `sources` index.
        later: (nodes, hidden) the nodes that `targets` index; these may be the same nodes.
        residual: Add each edge's input to its output.
        finish: Then leave each edge PLAIN, NORMALIZE it to a root mean square of one, or RECTIFY it.
    """
    return _step(layers, edges, context, earlier, later, sources, targets, later.shape[0], residual, finish, EDGES)[0]


def pass_messages(
    layers: Layers,
    edges: Array,
    earlier: Array,
    later: Array,
    sources: Array,
    targets: Array,
    *,
    residual: bool = False,
    finish: int = PLAIN,
) -> tuple[Array, Array, Array]:
    """Update edges that point forward in time, as `update_edges`, and pool each node's future and past separately.

    Returns:
        The new edges, (edges, width); each earlier node's future; and each later node's past. A pool is
        (nodes, 2 * width): the sum of the node's edges, then their maximum or zero, whichever is greater.
    """
    return _step(layers, edges, None, earlier, later, sources, targets, later.shape[0], residual, finish, POOLS)


def sum_messages(
    layers: Layers,
    edges: Array,
    nodes: Array,
    senders: Array,
    receivers: Array,
    count: int | None = None,
    *,
    finish: int = PLAIN,
) -> Array:
    """Sum `second(relu(first(edge) + nodes[sender]))` at each edge's receiver. No message is ever stored.

    Args:
        count: How many receivers there are, if they are not `nodes`.
    """
    count = nodes.shape[0] if count is None else count
    return _step(layers, edges, None, nodes, None, senders, receivers, count, False, finish, SUMS)[2]


def _step(
    layers: Layers,
    edges: Array,
    context: Array | None,
    earlier: Array,
    later: Array | None,
    sources: Array,
    targets: Array,
    count: int,
    residual: bool,
    finish: int,
    gives: int,
) -> tuple[Array, Array, Array]:
    first, second = layers
    if finish not in (PLAIN, NORMALIZE, RECTIFY):
        raise ValueError(f"finish must be PLAIN, NORMALIZE or RECTIFY, but is {finish!r}")
    if not isinstance(edges, np.ndarray):
        return _operations(edges).step(
            edges, context, earlier, later, sources, targets, first, second, count, residual, finish, gives
        )
    context, later = (
        _NOTHING if context is None else context,
        np.empty((count, 0), np.float32) if later is None else later,
    )
    return messages.step(
        _NOTHING, edges, context, earlier, later, sources, targets, first, second, residual, finish, gives
    )


def _operations(rows: Any) -> Any:
    """A symbol of `edgewise.nn.export` brings its own."""
    if hasattr(rows, "operations"):
        return rows.operations
    from edgewise.nn import operators

    return operators
