"""What a solver decided, gathered from its steps into columns."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgewise.arrays import Doubles, Indices, Records
from edgewise.tracking.data import Tracks
from edgewise.tracking.decisions import OUTCOME
from edgewise.tracking.frames import Frame
from edgewise.tracking.solver import Step


@dataclass(frozen=True)
class Log:
    """A moment is a frame that was walked; long empty stretches are not."""

    frames: Indices
    seconds: Doubles
    warps: Doubles
    """Into each moment from the one before, given or estimated."""
    camera_known: bool
    moments: Indices
    """By row, as are the rest."""
    ids: Indices
    outcomes: Records
    boxes: Doubles

    def tracks(self) -> Tracks:
        rows = np.flatnonzero(self.ids > 0)
        qualities, links = (self.outcomes[name][rows].astype(np.float64) for name in ("quality", "link"))
        return Tracks(self.frames[self.moments[rows]], self.boxes[rows], self.ids[rows], rows, qualities, links)


def record(steps: Iterable[tuple[Frame, Step]], *, boxes: bool = False) -> Log:
    """Keep the refined boxes only if asked. Bytes grow in place, where a small array per frame would cost more."""
    ids, outcomes, refined, warps = bytearray(), bytearray(), bytearray(), array("d")
    frames, counts, seconds, known = [], [], [], 0
    for frame, step in steps:
        ids += step.ids.tobytes()
        outcomes += step.outcomes.tobytes()
        if boxes:
            refined += step.boxes.tobytes()
        if len(frame.warp):
            warps.frombytes(frame.warp.tobytes())
            known += 1
        else:
            warps.extend((1, 0, step.shift[0], 0, 1, step.shift[1]))
        frames.append(frame.number)
        counts.append(len(step.ids))
        seconds.append(frame.seconds)
    return Log(
        np.array(frames, np.int64),
        np.array(seconds, np.float64),
        np.array(warps).reshape(-1, 2, 3),
        2 * known > len(frames),
        np.arange(len(frames)).repeat(np.array(counts, np.int64)),
        np.frombuffer(ids, np.int64),
        np.frombuffer(outcomes, OUTCOME),
        np.frombuffer(refined).reshape(-1, 4),
    )
