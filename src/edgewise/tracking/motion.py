"""A bank of Kalman filters per track. None suits every object, so the network sees them all and weighs them."""

import math

from edgewise.arrays import Doubles, Record
from edgewise.kernels.compiler import inline, part
from edgewise.tracking.boxes import HEIGHT, WIDTH, Box, X, Y, box_at
from edgewise.tracking.state import FAST, LAST, VIEWS

# By view, in units of a good detection's variance, and seconds. LAST is no filter.
ACCELERATION = (0.0, 2500.0, 30.0, 0.3)
FIRST_VELOCITY = (0.0, 2500.0, 1000.0, 400.0)
MOMENTUM_SECONDS = (1e-9, 0.3, 1.5, 30.0)
POSITION, CROSS, VELOCITY = range(3)
LEAST_SIZE = 0.3
"""Of the last box: a shrinking one must not turn inside out."""


@inline
def _travel(view: int, seconds: float) -> float:
    """How many seconds' worth of its velocity a box covers. Fast changes are not trusted far into a gap."""
    return seconds / (1 + 0.5 * seconds / MOMENTUM_SECONDS[view])


@inline
def extrapolate(track: Record, view: int, seconds: float) -> Box:
    box, velocity, travel = box_at(track.box, view), box_at(track.velocity, view), _travel(view, seconds)
    return (
        box[X] + travel * velocity[X],
        box[Y] + travel * velocity[Y],
        max(box[WIDTH] + travel * velocity[WIDTH], LEAST_SIZE * track.box[LAST, WIDTH]),
        max(box[HEIGHT] + travel * velocity[HEIGHT], LEAST_SIZE * track.box[LAST, HEIGHT]),
    )


@inline
def uncertainty(track: Record, view: int, seconds: float) -> float:
    """The variance of what `extrapolate` gives."""
    travel, covariance = _travel(view, seconds), track.covariance
    carried = covariance[view, POSITION] + travel * (2 * covariance[view, CROSS] + travel * covariance[view, VELOCITY])
    return carried + ACCELERATION[view] * seconds**3 / 3


@part
def expect(track: Record, seconds: float) -> None:
    """Fill in where each view expects the track, `seconds` after its last hit."""
    for view in range(VIEWS):
        box = extrapolate(track, view, seconds)
        for axis in range(4):
            track.expected[view, axis] = box[axis]


@part
def start(track: Record, box: Box, variance: float) -> None:
    for view in range(VIEWS):
        for axis in range(4):
            track.box[view, axis] = track.expected[view, axis] = track.usual[axis] = box[axis]
            track.velocity[view, axis] = 0
        track.covariance[view, POSITION], track.covariance[view, CROSS] = variance, 0
        track.covariance[view, VELOCITY] = FIRST_VELOCITY[view]


@part
def correct(track: Record, box: Box, variance: float, seconds: float) -> None:
    """Take in a box seen `seconds` after the last. `expect` has run for that time."""
    for axis in range(4):
        track.box[LAST, axis] = box[axis]
    for view in range(FAST, VIEWS):
        travel, noise = _travel(view, seconds), ACCELERATION[view] * seconds
        kept = (travel / seconds) ** 2
        velocity = track.covariance[view, VELOCITY]
        cross = track.covariance[view, CROSS] + travel * velocity
        position = uncertainty(track, view, seconds)
        cross, velocity = kept * cross + noise * seconds / 2, kept * kept * velocity + noise
        gain, velocity_gain = position / (position + variance), cross / (position + variance)
        for axis in range(4):
            surprise = box[axis] - track.expected[view, axis]
            track.box[view, axis] = track.expected[view, axis] + gain * surprise
            track.velocity[view, axis] = kept * track.velocity[view, axis] + velocity_gain * surprise
        track.covariance[view, POSITION], track.covariance[view, CROSS] = gain * variance, velocity_gain * variance
        track.covariance[view, VELOCITY] = velocity - velocity_gain * cross


@inline
def _warp_box(box: Doubles, warp: Doubles, zoom: float, shifted: float) -> None:
    x, y = box[X], box[Y]
    box[X] = warp[0, 0] * x + warp[0, 1] * y + shifted * warp[0, 2]
    box[Y] = warp[1, 0] * x + warp[1, 1] * y + shifted * warp[1, 2]
    box[WIDTH] *= zoom
    box[HEIGHT] *= zoom


@part
def follow_camera(track: Record, warp: Doubles) -> None:
    """Move a track through a (2, 3) affine warp from the last frame into this one."""
    zoom = math.sqrt(abs(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]))
    _warp_box(track.usual, warp, zoom, 1.0)
    for view in range(VIEWS):
        _warp_box(track.box[view], warp, zoom, 1.0)
        _warp_box(track.velocity[view], warp, zoom, 0.0)


@part
def shift(track: Record, x: float, y: float) -> None:
    """Move a track and what it expects."""
    for axis, distance in enumerate((x, y)):
        track.usual[axis] += distance
        for view in range(VIEWS):
            track.box[view, axis] += distance
            track.expected[view, axis] += distance
