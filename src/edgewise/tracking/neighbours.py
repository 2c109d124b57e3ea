"""The nearest boxes to each of a set of boxes, without looking at all pairs.

Boxes are cut into horizontal bands of equal count and sorted by x in each. Unlike a grid, bands adapt to crowds and
ignore outliers.
"""

import math
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Indices
from edgewise.kernels.assignment import integers
from edgewise.kernels.compiler import inline, part
from edgewise.tracking.boxes import HEIGHT, WIDTH, Box, X, Y, area, box_at

SMALLEST_BAND = 64
WIDTH_WEIGHT, HEIGHT_WEIGHT = 0.5, 1.5


class Bands(NamedTuple):
    order: Indices
    """The input row of each sorted box."""
    boxes: Doubles
    groups: Indices
    spans: Doubles
    """(bands, 2) the least and the greatest y of each band."""
    size: int


class Neighbours(NamedTuple):
    rows: Indices
    """(queries, most) nearest first, then -1."""
    distances: Doubles
    """Squared, in units of the query's own size."""


@part
def _sort(order: Indices, boxes: Doubles, axis: int) -> None:
    # Shell sort: Numba's own argsort takes longer to compile than this whole module.
    gap = len(order)
    while gap > 1:
        gap = gap // 3 + 1
        for slot in range(gap, len(order)):
            row = order[slot]
            while slot >= gap and boxes[order[slot - gap], axis] > boxes[row, axis]:
                order[slot] = order[slot - gap]
                slot -= gap
            order[slot] = row


@part
def sort_into_bands(boxes: Doubles, groups: Indices) -> Bands:
    count = len(boxes)
    size = max(SMALLEST_BAND, int(math.sqrt(count)))
    order, sorted_groups = np.empty(count, np.int64), np.empty(count, np.int64)
    sorted_boxes, spans = np.empty((count, 4), np.float64), np.empty(((count + size - 1) // size, 2), np.float64)
    for row in range(count):
        order[row] = row
    if count > size:
        _sort(order, boxes, Y)
    for band in range(len(spans)):
        _sort(order[band * size : (band + 1) * size], boxes, X)
        least, greatest = np.inf, -np.inf
        for slot in range(band * size, min((band + 1) * size, count)):
            sorted_groups[slot] = groups[order[slot]]
            for axis in range(4):
                sorted_boxes[slot, axis] = boxes[order[slot], axis]
            least, greatest = min(least, sorted_boxes[slot, Y]), max(greatest, sorted_boxes[slot, Y])
        spans[band, 0], spans[band, 1] = least, greatest
    return Bands(order, sorted_boxes, sorted_groups, spans, size)


@inline
def _first_at_least(table: Doubles, column: int, value: float, start: int, stop: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        below = table[middle, column] < value
        start, stop = middle + 1 if below else start, stop if below else middle
    return start


@inline
def size_distance(box: Box, other: Box) -> float:
    wider = 2 * (box[WIDTH] - other[WIDTH]) / (box[WIDTH] + other[WIDTH])
    taller = 2 * (box[HEIGHT] - other[HEIGHT]) / (box[HEIGHT] + other[HEIGHT])
    return WIDTH_WEIGHT * wider * wider + HEIGHT_WEIGHT * taller * taller


@part
def nearest(bands: Bands, queries: Doubles, groups: Indices, reaches: Doubles, most: int) -> Neighbours:
    """Find up to `most` boxes of each query's group, nearer than its reach in position and size together."""
    order, boxes, box_groups, spans, size = bands
    rows = integers(len(queries) * most, -1).reshape(len(queries), most)
    distances = np.empty((len(queries), most), np.float64)
    for query in range(len(queries)):
        box, group = box_at(queries, query), groups[query]
        unit, limit, found = 1 / area(box), reaches[query] * reaches[query], 0
        home = _first_at_least(spans, 1, box[Y], 0, len(spans))
        for band_step in range(1, -2, -2):
            band = home + min(band_step, 0)
            while 0 <= band < len(spans):
                rise = max(0.0, max(spans[band, 0] - box[Y], box[Y] - spans[band, 1]))
                if rise * rise * unit >= limit:
                    break
                start, stop = band * size, min((band + 1) * size, len(boxes))
                middle = _first_at_least(boxes, X, box[X], start, stop)
                for step in range(1, -2, -2):
                    slot = middle + min(step, 0)
                    while start <= slot < stop:
                        other = box_at(boxes, slot)
                        run, drop = other[X] - box[X], other[Y] - box[Y]
                        if run * run * unit >= limit:
                            break
                        distance = (run * run + drop * drop) * unit + size_distance(box, other)
                        if distance < limit and box_groups[slot] == group:
                            rank, found = min(found, most - 1), min(found + 1, most)
                            while rank and distances[query, rank - 1] > distance:
                                distances[query, rank] = distances[query, rank - 1]
                                rows[query, rank] = rows[query, rank - 1]
                                rank -= 1
                            distances[query, rank], rows[query, rank] = distance, order[slot]
                            if found == most:
                                limit = distances[query, most - 1]
                        slot += step
                band += band_step
    return Neighbours(rows, distances)
