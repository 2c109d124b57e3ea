"""One frame's graph: every live track, joined to the few detections that it could be."""

import math
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Record, Records
from edgewise.kernels.assignment import doubles
from edgewise.kernels.compiler import kernel, part
from edgewise.nn import Array
from edgewise.tracking import motion
from edgewise.tracking.boxes import HEIGHT, WIDTH, X, Y, area, box_at, from_corners
from edgewise.tracking.camera_motion import estimate_shift
from edgewise.tracking.features import describe_detections, describe_edges, describe_tracks
from edgewise.tracking.neighbours import Bands, Neighbours, nearest, sort_into_bands
from edgewise.tracking.scores import rank_scores
from edgewise.tracking.state import DETECTION, FAST, LAST, STEADY

CANDIDATES = 4
OVERLAPS, OVERLAP_REACH = 4, 1.3
MEMORY_SECONDS, MEMORY_FRAMES = 2.51, 20.5
"""A hidden track is kept until both have passed. Neither falls on a frame, where rounding would decide."""
LARGEST, SMALLEST = 1e12, 1e-12
"""Boxes and scores beyond these are not from a detector, and would overflow."""


class Graph(NamedTuple):
    """Features by row, and each edge's track and detection."""

    tracks: Array
    detections: Array
    edges: Array
    sources: Array
    targets: Array


@part
def _usable(scene: Record, corners: Doubles, scores: Doubles, groups: Indices) -> tuple[Records, Doubles, Indices]:
    """Return the rows that hold a real box, in centre form."""
    detections, boxes = np.empty(len(corners), DETECTION), np.empty((len(corners), 4), np.float64)
    kept_groups, count = np.empty(len(corners), np.int64), 0
    for row in range(len(corners)):
        left, top, right, bottom = box_at(corners, row)
        extent = abs(left) + abs(top) + abs(right) + abs(bottom) + (abs(scores[row]) if len(scores) else 0.0)
        if extent < LARGEST and min(right - left, bottom - top) > SMALLEST:
            detections[count].row, kept_groups[count] = row, groups[row] if len(groups) else 0
            boxes[count, X], boxes[count, Y], boxes[count, WIDTH], boxes[count, HEIGHT] = from_corners(corners, row)
            count += 1
            if not scene.image_known:
                scene.image[0], scene.image[1] = min(scene.image[0], left), min(scene.image[1], top)
                scene.image[2], scene.image[3] = max(scene.image[2], right), max(scene.image[3], bottom)
    return detections[:count], boxes[:count], kept_groups[:count]


@part
def _advance(scene: Record, tracks: Records, warp: Doubles, boxes: Doubles, bands: Bands) -> tuple[float, float]:
    """Bring every track to this frame, through the camera's motion and its own. Return any estimated shift."""
    scene.camera_known, scene.jolt = len(warp) > 0, 0.0
    for track in tracks:
        x, y = track.box[LAST, X], track.box[LAST, Y]
        if scene.camera_known:
            motion.follow_camera(track, warp)
            scene.jolt += (abs(track.box[LAST, X] - x) + abs(track.box[LAST, Y] - y)) / track.usual[HEIGHT]
        motion.expect(track, scene.seconds - track.seen_seconds)
    x = y = 0.0
    if not scene.camera_known:
        x, y = estimate_shift(tracks, boxes, bands)
        for track in tracks:
            motion.shift(track, x, y)
            scene.jolt += (abs(x) + abs(y)) / track.usual[HEIGHT]
    scene.jolt /= max(len(tracks), 1)
    return x, y


@part
def _candidates(scene: Record, tracks: Records, bands: Bands) -> tuple[Neighbours, Indices, Indices, Doubles]:
    """Return each track's nearest detections, then the edges to those that are not far behind the very nearest."""
    queries, groups = np.empty((len(tracks), 4), np.float64), np.empty(len(tracks), np.int64)
    reaches, slacks = np.empty(len(tracks), np.float64), np.empty(len(tracks), np.float64)
    memory_seconds = max(MEMORY_SECONDS, MEMORY_FRAMES / scene.fps)
    for index in range(len(tracks)):
        track = tracks[index]
        for axis in range(4):
            queries[index, axis] = (track.expected[FAST, axis] + track.expected[STEADY, axis]) / 2
        gap, groups[index] = scene.seconds - track.seen_seconds, track.group
        speed = abs(track.velocity[STEADY, X]) + abs(track.velocity[STEADY, Y])
        drift = speed * gap / math.sqrt(area(box_at(track.box, LAST)))
        # Until its second hit, nothing is known of a track's speed.
        young = 1.0 if track.hits < 3 and track.missed == 0 else 0.0
        slacks[index] = 0.45 + 2 * min(gap, 0.3) + 0.5 * drift + young * 5 * gap
        reaches[index] = 1 + 3 * min(gap, 0.4) + 0.7 * drift + young * (3 + 8 * min(gap, 1.0))
        track.expired = gap > memory_seconds
        if track.expired:
            reaches[index] = 0
    neighbours = nearest(bands, queries, groups, reaches, CANDIDATES)

    most, count = len(tracks) * CANDIDATES, 0
    sources, targets, distances = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.float64)
    for index in range(len(tracks)):
        for rank in range(CANDIDATES):
            if neighbours.rows[index, rank] < 0:
                break
            distance = math.sqrt(neighbours.distances[index, rank])
            if distance > math.sqrt(neighbours.distances[index, 0]) + slacks[index]:
                break
            sources[count], targets[count], distances[count] = index, neighbours.rows[index, rank], distance
            count += 1
    return neighbours, sources[:count], targets[:count], distances[:count]


@kernel
def build_graph(
    scenes: Records, tracks: Records, corners: Doubles, scores: Doubles, groups: Indices, warp: Doubles, seconds: float
) -> tuple[Records, Doubles, Indices, Indices, tuple[float, float], Floats, Floats, Floats, Indices, Indices]:
    """Move the scene and its tracks to a new frame. Empty `scores`, `groups` or `warp` stand for none.

    Returns:
        The usable detections, their boxes and their groups; each track's last row; the estimated shift;
        then the fields of a `Graph`.
    """
    scene = scenes[0]
    scene.step_seconds = seconds - scene.seconds if len(tracks) else 1 / scene.fps
    scene.seconds = seconds
    detections, boxes, groups = _usable(scene, corners, scores, groups)
    rank_scores(scene, detections, scores)
    bands = sort_into_bands(boxes, groups)
    shift = _advance(scene, tracks, warp, boxes, bands)
    overlaps = nearest(bands, boxes, groups, doubles(len(boxes), OVERLAP_REACH), OVERLAPS)
    neighbours, sources, targets, distances = _candidates(scene, tracks, bands)
    detection_features = describe_detections(scene, detections, boxes, overlaps.rows)
    track_features = describe_tracks(scene, tracks, boxes, neighbours.rows)
    edge_features = describe_edges(scene, tracks, detections, boxes, sources, targets, distances)
    rows = np.empty(len(tracks), np.int64)
    for index in range(len(tracks)):
        rows[index] = tracks[index].row
    return detections, boxes, groups, rows, shift, track_features, detection_features, edge_features, sources, targets
