"""Names for the kinds of array that pass between modules, and arithmetic that NumPy lacks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Picture: TypeAlias = NDArray[np.uint8]
"""(height, width, 3) red, green and blue."""
Records: TypeAlias = NDArray[Any]
"""A structured array. Compiled code reads its columns as attributes of a row."""
Record: TypeAlias = Any


def ranges(starts: Indices, counts: Indices) -> Indices:
    """Join `arange(start, start + count)` for each start and count."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


def sigmoid(logits: NDArray[np.floating]) -> Doubles:
    return 0.5 + 0.5 * np.tanh(logits / 2, dtype=np.float64)


def previous_with_same(keys: Indices) -> Indices:
    """Return the last earlier row with each row's key, or -1."""
    order, previous = np.argsort(keys, kind="stable"), np.full(len(keys), -1)
    same = np.diff(keys[order]) == 0
    previous[order[1:][same]] = order[:-1][same]
    return previous
