"""Geometry of single boxes in centre form: x, y, width, height."""

from typing import Any

from edgewise.arrays import Doubles
from edgewise.kernels.compiler import inline

type Box = Any
"""Four numbers, as a tuple or an array."""
X, Y, WIDTH, HEIGHT = range(4)


def to_centres(corners: Doubles) -> Doubles:
    """Turn rows of left, top, right, bottom into centre form."""
    centres = corners.copy()
    centres[:, 2:] -= corners[:, :2]
    centres[:, :2] += centres[:, 2:] / 2
    return centres


def to_corners(centres: Doubles) -> Doubles:
    corners = centres.copy()
    corners[:, :2] -= centres[:, 2:] / 2
    corners[:, 2:] += corners[:, :2]
    return corners


@inline
def box_at(boxes: Any, row: int) -> Box:
    """Read one row of a matrix as a tuple, which stays in registers."""
    return boxes[row, X], boxes[row, Y], boxes[row, WIDTH], boxes[row, HEIGHT]


@inline
def from_corners(corners: Doubles, row: int) -> Box:
    left, top, right, bottom = box_at(corners, row)
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


@inline
def box_of(box: Any) -> Box:
    return box[X], box[Y], box[WIDTH], box[HEIGHT]


@inline
def area(box: Box) -> float:
    return box[WIDTH] * box[HEIGHT]


@inline
def bottom(box: Box) -> float:
    """Of two overlapping things that stand on the ground, the one whose bottom is lower is in front."""
    return box[Y] + box[HEIGHT] / 2


@inline
def _shared(centre: float, size: float, other_centre: float, other_size: float) -> float:
    return max(0.0, min((size + other_size) / 2 - abs(centre - other_centre), min(size, other_size)))


@inline
def intersection(box: Box, other: Box) -> float:
    return _shared(box[X], box[WIDTH], other[X], other[WIDTH]) * _shared(box[Y], box[HEIGHT], other[Y], other[HEIGHT])


@inline
def iou(box: Box, other: Box) -> float:
    shared = intersection(box, other)
    return shared / (area(box) + area(other) - shared)
