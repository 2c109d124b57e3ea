"""Which boxes count. Benchmarks forgive a tracker for following some things that it need not find."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgewise.arrays import Flags, Indices
from edgewise.tracking.data import Boxes, Identities, Truth, areas
from edgewise.tracking.pairs import EPSILON, Pairs, match, overlaps

THRESHOLD = 0.5
"""The IoU from which two boxes are the same object, for all but HOTA."""


@dataclass(frozen=True)
class Reference:
    """A sequence's ground truth, sorted by frame, under one set of rules."""

    rules: str
    truth: Truth
    ignored_regions: Boxes | None = None
    least_height: float | None = None
    """Boxes up to this height are forgiven, unless they match an object."""
    first_frame: int = 1
    """The number that the file gives to frame 0."""
    length: int | None = None

    def excused(self, boxes: Boxes) -> Flags:
        """Mark the boxes that are forgiven if they match no object."""
        excused = np.zeros(len(boxes), np.bool_)
        if self.least_height is not None:
            excused |= boxes.boxes[:, 3] - boxes.boxes[:, 1] <= self.least_height + EPSILON
        if self.ignored_regions is not None:
            inside = overlaps(boxes, self.ignored_regions)
            excused[inside.rows[inside.shared / areas(boxes.boxes)[inside.rows] > THRESHOLD + EPSILON]] = True
        return excused


@dataclass(frozen=True)
class Comparison:
    """The boxes that count, with the objects (left) and the tracks (right) that they belong to."""

    pairs: Pairs
    object_ids: Indices
    track_ids: Indices

    @cached_property
    def objects(self) -> Indices:
        """Each true box's object, counted from 0."""
        return np.unique(self.object_ids, return_inverse=True)[1]

    @cached_property
    def tracks(self) -> Indices:
        return np.unique(self.track_ids, return_inverse=True)[1]

    @cached_property
    def couples(self) -> tuple[Indices, Indices, Indices]:
        """The object and the track of each couple that ever overlaps, and the couple of each pair."""
        stride = len(self.tracks) + 1
        keys, couples = np.unique(
            self.objects[self.pairs.rows] * stride + self.tracks[self.pairs.columns], return_inverse=True
        )
        return keys // stride, keys % stride, couples


def compare(reference: Reference, tracks: Identities) -> Comparison:
    truth, tracks = reference.truth, tracks.by_frame()
    pairs, forgiven = overlaps(truth, tracks), reference.excused(tracks)
    if truth.distractors.any() or forgiven.any():
        close = pairs.take(pairs.ious >= THRESHOLD - EPSILON)
        matched = close.take(match(close, close.ious))
        forgiven[matched.columns] = truth.distractors[matched.rows]
    return Comparison(pairs.between(truth.counted, ~forgiven), truth.ids[truth.counted], tracks.ids[~forgiven])
