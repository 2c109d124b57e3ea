"""From the network's answers to links, births, ids and boxes."""

import math

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Record, Records
from edgewise.kernels.assignment import assign, integers
from edgewise.kernels.compiler import inline, kernel, part
from edgewise.tracking import memory
from edgewise.tracking.boxes import WIDTH, Box, box_at
from edgewise.tracking.columns import GAINS, LINK, OFFSETS
from edgewise.tracking.features import OFFSET_SCALE

# These apply to probabilities that the network has learnt, never to a detector's scores.
ACCEPT = 0.2
"""Weaker edges stay unlinked, even where nothing competes with them."""
BIRTH = 0.35
"""An unlinked detection of this quality starts a track, which has no id until it is reported."""
REPORT = 0.5
"""Reporting a box raises HOTA, on average, from about this quality."""
TENTATIVE_MISSES = 2

OUTCOME = np.dtype([("serial", "i8"), ("previous", "i8"), ("link", "f4"), ("quality", "f4")], align=True)
"""What became of an input row, beyond its id: its track, that track's row before it, and two probabilities."""


@inline
def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


@part
def refine(corners: Doubles, box: Box, gains: Floats, offsets: Floats) -> None:
    """Move a box toward what its track expects. One that lies where it is expected does not move."""
    for axis in range(4):
        pull = 0.0
        for column in range(axis, len(gains), 4):
            pull += gains[column] * offsets[column]
        pull = max(-0.5, min(pull / OFFSET_SCALE, 0.5)) * box[WIDTH + axis % 2]
        corners[axis % 2] += pull if axis < WIDTH else -pull / 2
        corners[axis % 2 + 2] += pull if axis < WIDTH else pull / 2


@part
def _survivors(scene: Record, tracks: Records) -> int:
    """Count a miss for each track without a hit, move those that live on to the front, and return their number."""
    count = 0
    for index in range(len(tracks)):
        track = tracks[index]
        if track.seen_seconds < scene.seconds:
            memory.miss(track)
        if not (track.expired or (track.id < 0 and track.missed > TENTATIVE_MISSES)):
            if count < index:
                tracks[count] = track
            count += 1
    return count


@kernel
def decide(
    scenes: Records,
    tracks: Records,
    corners: Doubles,
    detections: Records,
    boxes: Doubles,
    groups: Indices,
    edges: Floats,
    sources: Indices,
    targets: Indices,
    answers: Floats,
    qualities: Floats,
) -> tuple[int, Indices, Doubles, Records]:
    """Finish the frame that `build_graph` began.

    Args:
        tracks: The live tracks, then room for one more per detection.

    Returns:
        The number of live tracks; then by input row the id, the refined box and the `OUTCOME`.
    """
    scene, count = scenes[0], len(tracks) - len(corners)
    weights = np.empty(len(edges), np.float64)
    for edge in range(len(edges)):
        weights[edge] = _sigmoid(answers[edge, LINK]) - ACCEPT
    links = assign(weights, sources, targets, count, len(detections))

    ids, refined, outcomes = integers(len(corners), -1), corners.copy(), np.empty(len(corners), OUTCOME)
    outcome: Record
    for outcome in outcomes:
        outcome.serial, outcome.previous, outcome.link, outcome.quality = -1, -1, 0, 0
    if len(corners) + count == 0:
        return 0, ids, refined, outcomes  # An idle frame leaves no trace, so callers may skip it.
    fade = 1 / (1 + scene.step_seconds / 20)
    scene.newcomers, scene.track_seconds = scene.newcomers * fade, scene.track_seconds * fade
    for index in range(len(detections)):
        detection, box, edge = detections[index], box_at(boxes, index), links[index]
        outcome, quality = outcomes[detection.row], _sigmoid(qualities[index, 0])
        outcome.quality = quality
        if edge >= 0:
            track, outcome.link = tracks[sources[edge]], weights[edge] + ACCEPT
            outcome.previous = track.row
            memory.extend(track, scene, box, quality)
        elif quality > BIRTH:
            track = tracks[count]
            count += 1
            memory.start(track, scene, box, groups[index], quality)
        else:
            continue
        memory.remember(track, scene, detection, quality, 1.0 - outcome.link if edge >= 0 else 0.0)
        outcome.serial, track.reported = track.serial, quality > REPORT
        if track.reported:
            if track.id < 0:
                track.id = scene.ids = scene.ids + 1
                scene.newcomers += scene.frames > 3
            ids[detection.row] = track.id
            scene.track_seconds += scene.step_seconds
            scene.reported_scores[int(detection.bin)] += scene.scored
            if edge >= 0:
                refine(refined[detection.row], box, answers[edge, GAINS:], edges[edge, OFFSETS:])
    scene.frames += 1
    scene.rows += len(corners)
    return _survivors(scene, tracks[:count]), ids, refined, outcomes
