"""What the network sees of tracks, detections and the edges between them.

Lengths are in box sizes and times in seconds, so nothing depends on the resolution or the frame rate.
"""

import math

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Record, Records
from edgewise.kernels.assignment import doubles
from edgewise.kernels.compiler import inline, kernel, part
from edgewise.kernels.dense import matrix, zeros
from edgewise.tracking.boxes import HEIGHT, WIDTH, Box, X, Y, area, bottom, box_at, box_of, intersection, iou
from edgewise.tracking.columns import APPEARANCE_COLUMNS
from edgewise.tracking.columns import DETECTION_COLUMNS as DETECTION
from edgewise.tracking.columns import EDGE_COLUMNS as EDGE
from edgewise.tracking.columns import TRACK_COLUMNS as TRACK
from edgewise.tracking.scores import cumulate, share_below, unit_score
from edgewise.tracking.state import FAST, LAST, SCORE_BINS, SLOW, STEADY, VIEWS

OFFSET_SCALE = 10.0
"""Offsets are a few hundredths of a box, and are scaled up to where `squash` bends."""
RISE_SCALE = 30.0
"""Tops and bottoms are steadier than sides, and tell who stands in front."""
LEAST_ERROR = 0.005


@kernel
def squash(features: Floats) -> None:
    """Compress in place much as asinh would, with square roots, which vectorise."""
    values, one, two = features.reshape(features.size), np.float32(1), np.float32(2)
    for index in range(len(values)):
        size = abs(values[index])
        size = size if size < np.float32(1000) else np.float32(1000)
        values[index] = math.copysign(two * (math.sqrt(math.sqrt(one + two * size)) - one), values[index])


@inline
def change(new: float, old: float) -> float:
    """Close to the log of the ratio, but cheaper and bounded."""
    return 2 * (new - old) / (new + old)


@inline
def offsets(expected: Box, box: Box) -> Box:
    across, down = 1 / box[WIDTH], 1 / box[HEIGHT]
    return (
        (expected[X] - box[X]) * across,
        (expected[Y] - box[Y]) * down,
        (expected[WIDTH] - box[WIDTH]) * across,
        (expected[HEIGHT] - box[HEIGHT]) * down,
    )


@inline
def side_errors(offset: Box) -> Box:
    """Left, top, right and bottom: an occluder moves some sides of a box and leaves the others."""
    x, y, width, height = offset
    return abs(x - width / 2), abs(y - height / 2), abs(x + width / 2), abs(y + height / 2)


@inline
def margins(image: Doubles, box: Box) -> tuple[float, float]:
    """Distances to the nearer side and the nearer end of the image."""
    side = min(box[X] - image[0], image[2] - box[X]) / box[WIDTH] - 0.5
    end = min(box[Y] - image[1], image[3] - box[Y]) / box[HEIGHT] - 0.5
    return 4 * max(-2.0, min(side, 2.0)), 4 * max(-2.0, min(end, 2.0))


@inline
def _scene_error(scene: Record, view: int) -> float:
    return 5 * (scene.error[view, 0] + scene.error[view, 1] + scene.error[view, 2] + scene.error[view, 3])


@inline
def _newcomers(scene: Record) -> float:
    """Dancers stay on their stage and a street keeps filling, which changes what an unexplained box means."""
    return 10 * (scene.newcomers + 0.3) / (scene.track_seconds + 3)


@part
def describe_detections(scene: Record, detections: Records, boxes: Doubles, neighbours: Indices) -> Floats:
    """Also fills in how much each detection is covered and covering."""
    out = matrix(len(detections), DETECTION.columns)
    reported, everything = cumulate(scene.reported_scores), cumulate(scene.all_scores)
    for index in range(len(detections)):
        detection, box = detections[index], box_at(boxes, index)
        better = inside = around = lead = worse = covered = covering = count = 0.0
        for rank in range(neighbours.shape[1]):
            neighbour = neighbours[index, rank]
            if neighbour < 0 or neighbour == index:
                continue
            other, ahead = box_at(boxes, neighbour), detections[neighbour].score - detection.score
            shared, overlap = intersection(box, other), iou(box, other)
            count += overlap
            if ahead >= 0:
                better, lead = max(better, overlap), lead if overlap <= better else ahead
                inside, around = max(inside, shared / area(box)), max(around, shared / area(other))
            else:
                worse = max(worse, overlap)
            if bottom(other) > bottom(box):
                covered = max(covered, shared / area(box))
            else:
                covering = max(covering, shared / area(box))
        detection.covered, detection.covering = covered, covering

        row, scored = out[index], 1.0 if scene.scored else 0.0
        row[DETECTION.scored] = scored
        row[DETECTION.score] = scored * (4 * detection.score - 2)
        row[DETECTION.score_against_greatest] = scored * (
            4 * detection.score / unit_score(scene, scene.greatest_score) - 2
        )
        row[DETECTION.score_logit] = scored * (detection.bin - SCORE_BINS / 2) / 4
        row[DETECTION.rank] = scored * (4 * detection.rank - 2)
        row[DETECTION.rank_in_reported] = scored * (4 * math.sqrt(share_below(reported, detection.bin)) - 2)
        row[DETECTION.reported_share] = scored * 2 * (reported[SCORE_BINS] + 1) / (everything[SCORE_BINS] + 2)
        row[DETECTION.iou_with_better], row[DETECTION.iou_with_worse] = 3 * better, 3 * worse
        row[DETECTION.inside_better], row[DETECTION.around_better] = 2 * inside, 2 * around
        row[DETECTION.score_behind_better], row[DETECTION.neighbours] = 3 * lead, 2 * count
        row[DETECTION.covered], row[DETECTION.covering] = 2 * covered, 2 * covering
        row[DETECTION.aspect] = change(box[WIDTH], box[HEIGHT])
        row[DETECTION.size] = math.log(area(box)) - scene.log_area if scene.links else 0.0
        row[DETECTION.side_margin], row[DETECTION.end_margin] = margins(scene.image, box)
        row[DETECTION.image_known], row[DETECTION.frames] = scene.image_known, 4 / (1 + scene.frames)
        row[DETECTION.step] = 10 * scene.step_seconds
        row[DETECTION.scene_newcomers], row[DETECTION.scene_error] = _newcomers(scene), _scene_error(scene, FAST)
    squash(out)
    return out


@part
def describe_tracks(scene: Record, tracks: Records, boxes: Doubles, neighbours: Indices) -> Floats:
    out = matrix(len(tracks), TRACK.columns)
    middle = (scene.image[0] + scene.image[2]) / 2
    for index in range(len(tracks)):
        track, row = tracks[index], out[index]
        last, expected = box_at(track.box, LAST), box_at(track.expected, STEADY)
        unit, covered = 1 / math.sqrt(area(last)), 0.0
        for rank in range(neighbours.shape[1]):
            if neighbours[index, rank] >= 0:
                other = box_at(boxes, neighbours[index, rank])
                if bottom(other) > bottom(expected) + 0.03 * expected[HEIGHT]:
                    covered = max(covered, intersection(expected, other) / area(expected))
        for view in range(FAST, VIEWS):
            column = TRACK.velocity + 3 * (view - FAST)
            row[column], row[column + 1] = track.velocity[view, X] * unit, 2 * track.velocity[view, Y] * unit
            row[column + 2] = 2 * track.velocity[view, HEIGHT] * unit
        for view in range(VIEWS):
            for axis in range(2):
                row[TRACK.error + 2 * view + axis] = 10 * (track.error[view, axis] + track.error[view, axis + 2])
        row[TRACK.gap], row[TRACK.missed] = 10 * (scene.seconds - track.seen_seconds), min(track.missed, 60)
        row[TRACK.age], row[TRACK.hits] = min(track.seen_seconds - track.born_seconds, 4.0), 4 / math.sqrt(track.hits)
        row[TRACK.presence], row[TRACK.reported] = 3 * (1 - track.presence), track.id < 0
        row[TRACK.score], row[TRACK.usual_score] = 4 * track.score - 2, 4 * track.usual_score - 2
        row[TRACK.score_trend], row[TRACK.rank] = 20 * track.score_trend, 4 * track.rank - 2
        row[TRACK.quality], row[TRACK.usual_quality] = 4 * (1 - track.quality), 4 * (1 - track.usual_quality)
        row[TRACK.doubt], row[TRACK.recent_doubt] = 4 * track.doubt, 4 * track.recent_doubt
        row[TRACK.covered], row[TRACK.covering] = 2 * track.covered, 2 * track.covering
        row[TRACK.covered_now], row[TRACK.aspect] = 2 * covered, change(last[WIDTH], last[HEIGHT])
        row[TRACK.wider_than_usual] = 5 * change(last[WIDTH], track.usual[WIDTH])
        row[TRACK.taller_than_usual] = 10 * change(last[HEIGHT], track.usual[HEIGHT])
        row[TRACK.side_margin], row[TRACK.end_margin] = margins(scene.image, expected)
        row[TRACK.leaving] = track.velocity[STEADY, X] * (unit if last[X] > middle else -unit)
        row[TRACK.step], row[TRACK.jolt] = 10 * scene.step_seconds, 10 * scene.jolt
        row[TRACK.camera_known], row[TRACK.scored] = scene.camera_known, scene.scored
        row[TRACK.scene_error], row[TRACK.scene_slow_error] = _scene_error(scene, FAST), _scene_error(scene, SLOW)
        row[TRACK.scene_speed], row[TRACK.scene_newcomers] = scene.speed, _newcomers(scene)
    squash(out)
    return out


@inline
def _describe_fit(row: Floats, track: Record, box: Box) -> None:
    for view in range(VIEWS):
        expected = box_at(track.expected, view)
        offset = offsets(expected, box)
        errors, surprise = side_errors(offset), 0.0
        for axis in range(4):
            row[EDGE.offset + 4 * view + axis] = OFFSET_SCALE * offset[axis]
            side = np.float32(errors[axis]) / (track.error[view, axis] + np.float32(LEAST_ERROR))
            row[EDGE.side_surprise + 4 * view + axis] = side
            surprise += side
        if view in (LAST, STEADY):
            column = EDGE.rise + (0 if view == LAST else 2)
            row[column] = RISE_SCALE * (offset[Y] - offset[HEIGHT] / 2)
            row[column + 1] = RISE_SCALE * (offset[Y] + offset[HEIGHT] / 2)
        row[EDGE.surprise + view], row[EDGE.iou + view] = surprise / 4, 4 * iou(expected, box) - 2


@part
def describe_rivalry(out: Floats, column: int, costs: Doubles, nodes: Indices, count: int) -> None:
    """How far each edge trails the best other edge of its node; negative for the best."""
    best, second = doubles(count, 1.5), doubles(count, 1.5)
    for edge in range(len(nodes)):
        node, cost = nodes[edge], costs[edge]
        best[node], second[node] = min(best[node], cost), min(second[node], max(best[node], cost))
    for edge in range(len(nodes)):
        node, cost = nodes[edge], costs[edge]
        out[edge, column] = 5 * (cost - (second[node] if cost == best[node] else best[node]))


@part
def describe_edges(
    scene: Record,
    tracks: Records,
    detections: Records,
    boxes: Doubles,
    sources: Indices,
    targets: Indices,
    distances: Doubles,
) -> Floats:
    out = zeros(len(sources), EDGE.columns + APPEARANCE_COLUMNS.columns)
    misfits = np.empty(len(sources), np.float64)
    for edge in range(len(sources)):
        track, detection, row = tracks[sources[edge]], detections[targets[edge]], out[edge]
        box, last, usual = box_at(boxes, targets[edge]), box_at(track.box, LAST), box_of(track.usual)
        _describe_fit(row, track, box)
        # Staler tracks count as worse rivals, as they would in a cascade of matchings.
        gap = scene.seconds - track.seen_seconds
        misfits[edge] = 0.5 - (row[EDGE.iou + FAST] + row[EDGE.iou + STEADY]) / 8 + 0.1 * min(track.missed, 2)
        run, drop, unit = box[X] - last[X], box[Y] - last[Y], 1 / math.sqrt(area(box))
        run_rate, drop_rate = track.velocity[STEADY, X], track.velocity[STEADY, Y]
        moved, speed = math.sqrt(run * run + drop * drop), math.sqrt(run_rate * run_rate + drop_rate * drop_rate)
        row[EDGE.heading] = 2 * (run * run_rate + drop * drop_rate) / ((moved + 0.05 / unit) * (speed + 0.1 / unit))
        row[EDGE.speed], row[EDGE.gap], row[EDGE.distance] = moved * unit / gap, 10 * gap, 5 * distances[edge]
        row[EDGE.wider_than_usual] = 5 * change(box[WIDTH], usual[WIDTH])
        row[EDGE.taller_than_usual] = 10 * change(box[HEIGHT], usual[HEIGHT])
        row[EDGE.lower_than_usual] = RISE_SCALE * (bottom(box) - bottom(usual)) / usual[HEIGHT]
        row[EDGE.score_change] = 10 * (detection.score - track.score)
        row[EDGE.score_surprise] = 10 * abs(detection.score - track.score - track.score_trend)
        row[EDGE.score_against_usual] = 10 * (detection.score - track.usual_score)
        row[EDGE.covered_change] = 3 * (detection.covered - track.covered)
        row[EDGE.covering_change] = 3 * (detection.covering - track.covering)
    describe_rivalry(out, EDGE.behind_nearest_detection, distances, sources, len(tracks))
    describe_rivalry(out, EDGE.behind_nearest_track, distances, targets, len(detections))
    describe_rivalry(out, EDGE.behind_best_detection, misfits, sources, len(tracks))
    describe_rivalry(out, EDGE.behind_best_track, misfits, targets, len(detections))
    squash(out)
    return out
