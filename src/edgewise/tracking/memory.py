"""What a track and its scene learn from each detection."""

import math

from edgewise.arrays import Record
from edgewise.kernels.compiler import inline, part
from edgewise.tracking import motion
from edgewise.tracking.boxes import Box, X, Y, area, box_at
from edgewise.tracking.features import offsets, side_errors
from edgewise.tracking.state import STEADY, VIEWS


@inline
def _blend(old: float, new: float, rate: float) -> float:
    return old + rate * (new - old)


@inline
def _variance(quality: float) -> float:
    return 1 + 10 * (1 - quality) * (1 - quality)


@part
def remember(track: Record, scene: Record, detection: Record, quality: float, doubt: float) -> None:
    track.hits += 1
    track.row, track.missed, track.seen_seconds = scene.rows + detection.row, 0, scene.seconds
    rate = max(1 / track.hits, min(2 * scene.step_seconds, 0.3))
    track.score_trend = _blend(track.score_trend, detection.score - track.score, 0.4) if track.hits > 1 else 0
    track.score, track.usual_score = detection.score, _blend(track.usual_score, detection.score, rate)
    track.quality, track.usual_quality = quality, _blend(track.usual_quality, quality, rate)
    track.doubt, track.recent_doubt = doubt, max(doubt, track.recent_doubt * (1 - rate))
    track.rank, track.covered, track.covering = detection.rank, detection.covered, detection.covering
    track.presence = _blend(track.presence, 1.0, 0.1)


@part
def start(track: Record, scene: Record, box: Box, group: int, quality: float) -> None:
    track.serial, track.id, track.group, track.born_seconds, track.presence = scene.births, -1, group, scene.seconds, 1
    track.hits = track.usual_score = track.usual_quality = track.recent_doubt = track.expired = 0
    track.looks = track.likeness = 0
    scene.births += 1
    for view in range(VIEWS):
        for side in range(4):
            track.error[view, side] = scene.error[view, side]
    motion.start(track, box, _variance(quality))


@part
def extend(track: Record, scene: Record, box: Box, quality: float) -> None:
    gap = scene.seconds - track.seen_seconds
    if track.missed == 0:
        typical = track.id > 0 and track.hits > 2
        scene.links += typical
        rate, scene_rate = max(1 / (track.hits + 3), 0.08), max(1 / (scene.links + 3), 0.002) * typical
        for view in range(VIEWS):
            errors = side_errors(offsets(box_at(track.expected, view), box))
            for side in range(4):
                track.error[view, side] = _blend(track.error[view, side], min(errors[side], 1.0), rate)
                scene.error[view, side] = _blend(scene.error[view, side], min(errors[side], 1.0), scene_rate)
        if typical:
            speed = (abs(track.velocity[STEADY, X]) + abs(track.velocity[STEADY, Y])) / math.sqrt(area(box))
            scene.speed = _blend(scene.speed, speed, scene_rate)
            scene.log_area = _blend(scene.log_area, math.log(area(box)), max(1 / scene.links, 0.002))
    rate = max(1 / (track.hits + 1), quality * min(0.7 * scene.step_seconds, 0.3))
    for axis in range(4):
        track.usual[axis] = _blend(track.usual[axis], box[axis], rate)
    motion.correct(track, box, _variance(quality), gap)


@inline
def miss(track: Record) -> None:
    track.missed, track.reported = track.missed + 1, False
    track.presence *= 0.9
