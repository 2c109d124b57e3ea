"""Callers' arrays and numbers, checked and put into the one form that compiled code takes."""

import hashlib
import math
from collections.abc import Collection, Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

from edgewise.arrays import Doubles, Flags, Indices, Picture
from edgewise.errors import InputError
from edgewise.tracking.data import LAST_FRAME, Detections


def numbers(values: ArrayLike, name: str) -> Doubles:
    """Return a copy: a read-only or strided array would make Numba compile everything again."""
    try:
        return np.asarray(values, np.float64).copy()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def number(value: Any, name: str, *, positive: bool = False) -> float:
    try:
        found = float(value)
    except TypeError, ValueError, OverflowError:
        found = math.nan
    if not (math.isfinite(found) and (found > 0 or not positive)):
        raise InputError(f"{name} must be a {'positive' if positive else 'finite'} number, but is {value!r}")
    return found


def frame_rate(value: Any, name: str = "fps") -> float:
    if not 1e-9 <= (fps := number(value, name, positive=True)) <= 1e9:
        raise InputError(f"{name} must be from 1e-9 to 1e9 frames a second, but is {value!r}")
    return fps


def has_names(rows: Any) -> bool:
    """Tell a data frame from plain rows, without importing pandas or Polars."""
    return hasattr(rows, "columns") and all(isinstance(name, str) for name in rows.columns)


def corners(boxes: ArrayLike) -> Doubles:
    array = numbers(boxes, "boxes")
    if array.shape[1:] == (4,):
        return array
    if array.shape == (0,):
        return array.reshape(0, 4)
    raise InputError(f"boxes must have shape (N, 4), as left, top, right, bottom, but have shape {array.shape}")


def detections(rows: ArrayLike) -> Detections:
    table = numbers(rows, "detections")
    table = table.reshape(0, 5) if table.shape == (0,) else table
    if table.shape[1:] not in ((5,), (6,)):
        raise InputError(
            f"detections must have shape (N, 6), as frame, corners and score, but have shape {table.shape}"
        )
    frames = table[:, 0]
    if not (whole := (frames == np.floor(frames)) & (frames >= 0) & (frames <= LAST_FRAME)).all():
        raise InputError(
            f"row {whole.argmin()}: a frame must be a whole number from 0 to {LAST_FRAME:,}, "
            f"but is {frames[whole.argmin()]}"
        )
    return Detections(
        frames.astype(np.int64), table[:, 1:5].copy(), table[:, 5].copy() if table.shape[1] == 6 else None
    )


def per_box(array: np.ndarray, count: int, name: str) -> Any:
    if array.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), one per box, but have shape {array.shape}")
    return array


def embeddings(vectors: ArrayLike, count: int, width: int = 0) -> np.ndarray:
    """`width` is that of earlier embeddings, if there were any."""
    array = (
        np.asarray(vectors)
        if isinstance(vectors, np.ndarray) and vectors.dtype.kind == "f"
        else numbers(vectors, "embeddings")
    )
    if (count or array.size) and (
        array.ndim != 2 or len(array) != count or array.shape[1] != (width or array.shape[1])
    ):
        raise InputError(
            f"embeddings must have shape ({count}, {width or 'D'}), one row per box, but have shape {array.shape}"
        )
    return array


def picture(frame: ArrayLike) -> Picture:
    array = np.asarray(frame)
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or array.dtype != np.uint8:
        raise InputError(
            f"frame must be a (height, width, 3) picture of bytes, but is {array.dtype} of shape {array.shape}"
        )
    return np.require(array.repeat(3, 2) if array.shape[2] == 1 else array, requirements=["C", "W"])


def image_size(size: Any) -> tuple[float, float] | None:
    if size is None:
        return None
    if np.shape(size) != (2,):
        raise InputError(f"image_size must be (width, height), but is {size!r}")
    return number(size[0], "the image's width", positive=True), number(size[1], "the image's height", positive=True)


def warps(camera_motion: ArrayLike, dimensions: int) -> Doubles:
    """Accept one affine warp or, with three dimensions, a stack of them."""
    array = numbers(camera_motion, "camera_motion")
    if array.ndim == dimensions and array.shape[-2:] == (3, 3) and np.allclose(array[..., 2, :], (0, 0, 1)):
        array = array[..., :2, :].copy()
    if array.ndim != dimensions or array.shape[-2:] != (2, 3):
        each = "" if dimensions == 2 else " for each frame"
        raise InputError(f"camera_motion must be an affine warp of shape (2, 3){each}, but has shape {array.shape}")
    # Plain floats take a tenth of the time of NumPy's calls, for the one warp of a live frame.
    for a, b, x, c, d, y in array.reshape(-1, 6).tolist():
        if not (a * d - b * c > 1e-6 and math.isfinite(a + b + x + c + d + y)):
            raise InputError("camera_motion must be finite, and cannot flatten or mirror the image")
    return array


def _code(label: Any) -> int:
    if isinstance(label, str):
        if label.isascii() and label.isdecimal():
            return _code(int(label))
        return int.from_bytes(
            hashlib.blake2b(normalize("NFKC", label).casefold().encode(), digest_size=8).digest(), signed=True
        )
    if isinstance(label, int | float | np.integer | np.floating) and -(2**63) < label < 2**63 and label == int(label):
        return int(label)
    raise InputError(f"a class must be a whole number or a name, but found {label!r}")


def merged_classes(class_groups: Iterable[Iterable[int | str]]) -> dict[int, int]:
    """Map the code of each grouped class to that of its group's first."""
    merged: dict[int, int] = {}
    for group in class_groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise InputError(f"class_groups must be a list of lists, such as [['car', 'truck']], but holds {group!r}")
        labels = list(group)
        for label in labels:
            if merged.setdefault(_code(label), _code(labels[0])) != _code(labels[0]):
                raise InputError(f"class {label!r} is in two groups")
    return merged


def of_classes(labels: np.ndarray, wanted: Collection[str]) -> Flags:
    """Mark the wanted classes, or all if none is named."""
    return np.isin(groups(labels, len(labels), {}), list(map(_code, wanted))) | (not wanted)


def groups(classes: ArrayLike, count: int, merged: dict[int, int]) -> Indices:
    """Return a number per box, equal where two boxes may share an id."""
    labels = per_box(np.asarray(classes), count, "classes")
    if labels.dtype.kind in "iub" and not merged:
        return labels.astype(np.int64)
    values = labels.tolist()
    codes = {label: merged.get(code := _code(label), code) for label in set(values)}
    return np.array([codes[label] for label in values], np.int64)
