"""The operations that networks are written in. Each takes NumPy arrays or tensors, and returns the same kind.

Values are C-contiguous float32 and indices are int64. Arrays never import PyTorch.
"""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from edgewise.kernels import dense, messages

Array = TypeVar("Array", bound=Any)

_NO_CONTEXT = np.empty((0, 0), np.float32)


class Layers(NamedTuple, Generic[Array]):
    """A two-layer perceptron. Each layer is an (inputs + 1, outputs) matrix whose last row is the bias."""

    first: Array
    second: Array


def perceptron(layers: Layers[Array], rows: Array, context: Array | None = None, *, residual: bool = False) -> Array:
    """`second(relu(first([rows, context])))`, plus `rows` where there is a residual."""
    if isinstance(rows, np.ndarray):
        return dense.perceptron(rows, _NO_CONTEXT if context is None else context, *layers, residual)  # type: ignore[return-value]
    return _for_tensor(rows).perceptron(rows, rows[:, :0] if context is None else context, *layers, residual)


def pass_messages(
    layers: Layers[Array],
    edges: Array,
    earlier: Array,
    later: Array,
    sources: Array,
    targets: Array,
    *,
    residual: bool = False,
    normalize: bool = False,
) -> tuple[Array, Array, Array]:
    """Update edges that point forward in time, and pool each node's future and past separately.

    An edge becomes `second(relu(first(edge) + earlier[source] + later[target]))`. Nodes arrive already projected to
    the hidden width, since projecting before the gather costs one product per node instead of one per edge.

    Args:
        edges: (edges, inputs).
        earlier: (nodes, hidden) the nodes that `sources` index.
        later: (nodes, hidden) the nodes that `targets` index; these may be the same nodes.
        residual: Add each edge's input to its output.
        normalize: Then scale each edge to a root mean square of one.

    Returns:
        The new edges, (edges, width); each earlier node's future; and each later node's past. A pool is
        (nodes, 2 * width): the sum of the node's edges, then their maximum or zero, whichever is greater.
    """
    step = messages.pass_messages if isinstance(edges, np.ndarray) else _for_tensor(edges).pass_messages
    return step(edges, earlier, later, sources, targets, *layers, residual, normalize)  # type: ignore[return-value]


def _for_tensor(tensor: Any) -> Any:
    from edgewise.nn import autograd, reference

    return autograd if autograd.supports(tensor) else reference
