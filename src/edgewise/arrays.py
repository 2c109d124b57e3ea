"""Names for the kinds of array that pass between modules, and arithmetic that NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Picture = NDArray[np.uint8]
"""(height, width, 3) red, green and blue."""
type Records = NDArray[Any]
"""A structured array. Compiled code reads its columns as attributes of a row."""
type Record = Any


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
