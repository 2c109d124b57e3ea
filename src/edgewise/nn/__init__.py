"""The operations that networks are written in. Each takes NumPy arrays or tensors, and returns the same kind.

Values are C-contiguous float32 and indices are int64. Arrays never import PyTorch.
"""

from typing import Any, TypeAlias

import numpy as np

from edgewise.kernels import dense, messages
from edgewise.kernels.messages import NORMALIZE, PLAIN, RECTIFY

__all__ = ["NORMALIZE", "PLAIN", "RECTIFY", "Layers", "concatenate", "linear", "pass_messages", "perceptron"]

Array: TypeAlias = Any
"""A NumPy array or a tensor."""

_NO_CONTEXT = np.empty((0, 0), np.float32)


Layers: TypeAlias = tuple[Array, ...]
"""Each layer is an (inputs + 1, outputs) matrix whose last row is the bias. The fused operations take two."""


def linear(layer: Array, rows: Array, *, rectify: bool = False) -> Array:
    """One dense layer, with or without a ReLU."""
    if isinstance(rows, np.ndarray):
        return dense.linear(rows, layer, rectify)
    from edgewise.nn import reference

    return reference.linear(rows, layer, rectify)


def concatenate(*parts: Array) -> Array:
    """Put matrices side by side."""
    if isinstance(parts[0], np.ndarray):
        return np.hstack(parts)
    from edgewise.nn import reference

    return reference.concatenate(parts)


def perceptron(layers: Layers, rows: Array, context: Array | None = None, *, residual: bool = False) -> Array:
    """`second(relu(first([rows, context])))`, plus `rows` where there is a residual."""
    first, second = layers
    if isinstance(rows, np.ndarray):
        return dense.perceptron(rows, _NO_CONTEXT if context is None else context, first, second, residual)
    return _for_tensor(rows).perceptron(rows, rows[:, :0] if context is None else context, first, second, residual)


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
    """Update edges that point forward in time, and pool each node's future and past separately.

    An edge becomes `second(relu(first(edge) + earlier[source] + later[target]))`. Nodes arrive already projected to
    the hidden width, since projecting before the gather costs one product per node instead of one per edge.

    Args:
        edges: (edges, inputs).
        earlier: (nodes, hidden) the nodes that `sources` index.
        later: (nodes, hidden) the nodes that `targets` index; these may be the same nodes.
        residual: Add each edge's input to its output.
        finish: Then leave each edge PLAIN, NORMALIZE it to a root mean square of one, or RECTIFY it.

    Returns:
        The new edges, (edges, width); each earlier node's future; and each later node's past. A pool is
        (nodes, 2 * width): the sum of the node's edges, then their maximum or zero, whichever is greater.
    """
    first, second = layers
    step = messages.pass_messages if isinstance(edges, np.ndarray) else _for_tensor(edges).pass_messages
    return step(edges, earlier, later, sources, targets, first, second, residual, finish)


def _for_tensor(tensor: Any) -> Any:
    from edgewise.nn import autograd, reference

    return autograd if autograd.supports(tensor) else reference
