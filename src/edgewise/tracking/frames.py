"""A sequence, cut into the frames that a solver takes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Indices
from edgewise.tracking.data import Sequence

NO_SCORES, NO_GROUPS, NO_WARP = np.empty(0), np.empty(0, np.int64), np.empty((0, 3))
LONGEST_GAP_SECONDS, LONGEST_GAP_FRAMES = 8.01, 24
"""No track outlasts both, online or joined, so a longer empty stretch need not be walked."""


class Frame(NamedTuple):
    number: int
    corners: Doubles
    scores: Doubles
    groups: Indices
    warp: Doubles
    seconds: float
    embeddings: np.ndarray | None = None


def split(sequence: Sequence) -> Iterator[Frame]:
    """The detections are sorted by frame, and their classes are group numbers."""
    detections, warps = sequence.detections, sequence.camera_motion

    def frame(number: int, rows: slice) -> Frame:
        return Frame(
            number,
            detections.boxes[rows],
            NO_SCORES if detections.scores is None else detections.scores[rows],
            NO_GROUPS if detections.classes is None else detections.classes[rows],
            NO_WARP if warps is None else warps[number],
            number / sequence.fps if sequence.seconds is None else float(sequence.seconds[number]),
            None if detections.embeddings is None else detections.embeddings[rows],
        )

    starts = np.flatnonzero(np.diff(detections.frames, prepend=-1))
    numbers = detections.frames[starts].tolist()
    for (number, following), rows in zip(
        pairwise([*numbers, 0]), pairwise([*starts.tolist(), len(detections)]), strict=True
    ):
        yield (last := frame(number, slice(*rows)))
        for empty in range(number + 1, following):
            yield (blank := frame(empty, slice(0)))
            if blank.seconds - last.seconds > LONGEST_GAP_SECONDS and empty - number > LONGEST_GAP_FRAMES:
                break


def as_matrices(warps: Doubles) -> Doubles:
    return np.concatenate([warps, np.broadcast_to([0.0, 0, 1], (len(warps), 1, 3))], 1)


def invert(warps: Doubles) -> Doubles:
    return np.ascontiguousarray(np.linalg.inv(as_matrices(warps))[:, :2])


def reverse(frames: list[Frame]) -> list[Frame]:
    """The same frames with time running backwards."""
    inverses = iter(invert(np.reshape([frame.warp for frame in frames[::-1] if len(frame.warp)], (-1, 2, 3))))
    warps = [next(inverses) if len(frame.warp) else NO_WARP for frame in frames[::-1]]
    return [
        Frame(*frame[:4], warp, -frame.seconds, frame.embeddings)
        for frame, warp in zip(frames[::-1], warps[:1] + warps, strict=False)
    ]
