"""Overlapping boxes of two lists, for all frames at once, and the best matching among them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from edgewise.arrays import Doubles, Flags, Indices, ranges
from edgewise.tracking.data import Boxes, areas

EPSILON = float(np.finfo(np.float64).eps)
"""The slack that TrackEval gives its thresholds."""
CHUNK = 1 << 17


@dataclass(frozen=True)
class Pairs:
    """Each pair of boxes that overlap in a frame. Both lists are sorted by frame, and so are the pairs."""

    left: Boxes
    right: Boxes
    rows: Indices
    columns: Indices
    shared: Doubles
    ious: Doubles

    def take(self, kept: Flags) -> Self:
        return replace(
            self, rows=self.rows[kept], columns=self.columns[kept], shared=self.shared[kept], ious=self.ious[kept]
        )

    def between(self, left: Flags, right: Flags) -> Self:
        """Keep only some boxes of each list."""
        pairs = self.take(left[self.rows] & right[self.columns])
        rows, columns = (left.cumsum() - 1)[pairs.rows], (right.cumsum() - 1)[pairs.columns]
        return replace(pairs, left=self.left.take(left), right=self.right.take(right), rows=rows, columns=columns)


def overlaps(left: Boxes, right: Boxes) -> Pairs:
    first, counts = right.spans(left.frames)
    ours, theirs = left.boxes.T.copy(), right.boxes.T.copy()
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    cuts = np.searchsorted(counts.cumsum(), np.arange(0, counts.sum(), CHUNK), "right")
    for start, stop in pairwise([*cuts, len(left)]):
        rows, columns = np.arange(start, stop).repeat(counts[start:stop]), ranges(first[start:stop], counts[start:stop])
        shared = np.ones(len(rows))
        for low, high in ((0, 2), (1, 3)):
            extent = np.minimum(ours[high][rows], theirs[high][columns]) - np.maximum(
                ours[low][rows], theirs[low][columns]
            )
            kept = np.flatnonzero(extent > 0)
            rows, columns, shared = rows[kept], columns[kept], shared[kept] * extent[kept]
        found.append((rows, columns, shared))
    rows, columns, shared = map(np.concatenate, zip(*found, strict=True))
    return Pairs(
        left, right, rows, columns, shared, shared / (areas(left.boxes)[rows] + areas(right.boxes)[columns] - shared)
    )


def match(pairs: Pairs, weights: Doubles, before: Indices | None = None) -> Flags:
    """Choose the pairs of greatest total weight in each frame, using no box twice.

    Frames where pairs compete go to SciPy as the same dense matrix that TrackEval builds, so ties break alike.

    Args:
        before: An earlier pair for each pair, or -1. Where that one was chosen, this one comes before all others.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and tracking does not need it.

    rows, columns = pairs.rows, pairs.columns
    frames = pairs.left.frames[rows]
    # A frame needs no solver where each row has one best pair, and no two of those share a column.
    best = np.zeros(len(pairs.left))
    np.maximum.at(best, rows, weights)
    wanted = (weights == best[rows]) | (before is not None)
    contested = np.unique(frames[(np.bincount(rows, wanted)[rows] > 1) | (np.bincount(columns, wanted)[columns] > 1)])
    chosen = np.append(wanted, False)  # The last entry stands for -1 in `before`.
    heights, widths = pairs.left.spans(contested)[1], pairs.right.spans(contested)[1]
    spans = np.searchsorted(frames, contested), np.searchsorted(frames, contested, "right")
    rows = rows - np.searchsorted(pairs.left.frames, frames)
    columns = columns - np.searchsorted(pairs.right.frames, frames)
    for start, stop, height, width in np.column_stack([*spans, heights, widths]).tolist():
        here = slice(start, stop)
        costs, partner = np.zeros((height, width)), np.full(height, -1)
        costs[rows[here], columns[here]] = (
            weights[here] if before is None else 1000 * chosen[before[here]] + weights[here]
        )
        matched_rows, matched_columns = linear_sum_assignment(costs, maximize=True)
        partner[matched_rows] = matched_columns
        chosen[here] = partner[rows[here]] == columns[here]
    return chosen[:-1]
