"""A whole video's tracks as the frame-by-frame pass left them, and the motion filters run along them again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Records
from edgewise.kernels.compiler import kernel
from edgewise.tracking import memory, motion
from edgewise.tracking.boxes import from_corners
from edgewise.tracking.data import Sequence
from edgewise.tracking.frames import invert
from edgewise.tracking.state import DETECTION, TRACK, VIEWS, new_scene
from edgewise.tracking.steps import Log

BACKWARD, FORWARD = -1, 1


class Timeline(NamedTuple):
    """By moment: the frames that were walked, which leave out long empty stretches."""

    seconds: Doubles
    warps: Doubles
    """Into each moment from the one before, given or estimated."""
    inverses: Doubles


class Rows(NamedTuple):
    """By detection."""

    moments: Indices
    corners: Doubles
    qualities: Floats
    links: Floats


@dataclass(frozen=True)
class Draft:
    sequence: Sequence
    frames: Indices
    """The frame of each moment."""
    timeline: Timeline
    rows: Rows
    members: Indices
    """The rows of every track, by track and then by time."""
    bounds: Indices
    """(tracks + 1,) where each track starts in `members`."""
    camera_known: bool

    @classmethod
    def of(cls, log: Log, sequence: Sequence) -> Draft:
        """Keep the tracks that were reported at least once, with all their rows."""
        serials, timeline = log.outcomes["serial"], Timeline(log.seconds, log.warps, invert(log.warps))
        rows = Rows(log.moments, sequence.detections.boxes, log.outcomes["quality"].copy(), log.outcomes["link"].copy())
        kept = np.flatnonzero(np.isin(serials, np.unique(serials[log.ids > 0])))
        return cls(sequence, log.frames, timeline, rows, kept, kept, log.camera_known).regrouped(kept, serials[kept])

    @cached_property
    def image(self) -> Doubles:
        if self.sequence.image_size is not None:
            return np.array([0.0, 0.0, *self.sequence.image_size])
        boxes = self.rows.corners[self.members]
        return np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)]

    @property
    def firsts(self) -> Indices:
        return self.members[self.bounds[:-1]]

    @property
    def lasts(self) -> Indices:
        return self.members[self.bounds[1:] - 1]

    def regrouped(self, rows: Indices, tracks: Indices) -> Draft:
        """Put rows, which are in order of time within each track, into the tracks given."""
        counts = np.unique(tracks, return_counts=True)[1]
        return replace(self, members=rows[np.argsort(tracks, kind="stable")], bounds=np.r_[0, counts.cumsum()])

    def follow(self, bounds: Indices, direction: int, moments: int = 0) -> tuple[Records, Doubles, Doubles]:
        """Run the filters along some consecutive tracks, and return each one's final state.

        Given the number of moments that the tracks span, also return what each view expected at each of them before
        seeing it, (moments, VIEWS, 4), and the variance of that, (moments, VIEWS): infinite where nothing was known.
        """
        ends, expected = np.zeros(len(bounds) - 1, TRACK), np.zeros((moments, VIEWS, 4))
        variances, scene = np.full((moments, VIEWS), np.inf), new_scene(self.sequence.fps, None)
        _follow(
            scene,
            np.zeros(1, DETECTION),
            self.timeline,
            self.rows,
            self.members,
            bounds,
            direction,
            ends,
            expected,
            variances,
        )
        return ends, expected, variances


@kernel
def _follow(
    scenes: Records,
    blank: Records,
    timeline: Timeline,
    rows: Rows,
    members: Indices,
    bounds: Indices,
    direction: int,
    ends: Records,
    expected: Doubles,
    variances: Doubles,
) -> None:
    scene, place = scenes[0], 0
    scene.step_seconds = 1 / scene.fps
    for index in range(len(ends)):
        track, first, last = ends[index], bounds[index], bounds[index + 1] - 1
        earliest, latest = rows.moments[members[first]], rows.moments[members[last]]
        member, start, stop = (first, earliest, latest + 1) if direction == FORWARD else (last, latest, earliest - 1)
        for moment in range(start, stop, direction):
            scene.seconds = direction * timeline.seconds[moment]
            if moment != start:
                gap = scene.seconds - track.seen_seconds
                motion.follow_camera(
                    track, timeline.warps[moment] if direction == FORWARD else timeline.inverses[moment + 1]
                )
                motion.expect(track, gap)
                for view in range(VIEWS if len(expected) else 0):
                    variances[place + moment - earliest, view] = motion.uncertainty(track, view, gap) if view else gap
                    for axis in range(4):
                        expected[place + moment - earliest, view, axis] = track.expected[view, axis]
            row = members[member]
            if rows.moments[row] != moment:
                memory.miss(track)
                continue
            box, quality = from_corners(rows.corners, row), np.float64(rows.qualities[row])
            if moment == start:
                memory.start(track, scene, box, 0, quality)
                track.id = 1
            else:
                memory.extend(track, scene, box, quality)
            memory.remember(track, scene, blank[0], quality, 1.0 - rows.links[row] if member != first else 0.0)
            member += direction
        place += latest - earliest + 1
