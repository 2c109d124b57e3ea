"""Features of the future. A pass backwards through the video leaves each detection a path: its track at that moment.

A path's velocities point back in time, and its `expected` boxes come from later detections alone.
"""

import math
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Floats, Indices, Record, Records
from edgewise.kernels.compiler import kernel, part
from edgewise.kernels.dense import matrix, zeros
from edgewise.kernels.vector import LANES, load, store
from edgewise.tracking.boxes import HEIGHT, WIDTH, X, Y, area, bottom, box_at, box_of, iou
from edgewise.tracking.columns import AGREEMENT_COLUMNS as AGREEMENT
from edgewise.tracking.columns import BRIDGE_COLUMNS as BRIDGE
from edgewise.tracking.columns import PATH_COLUMNS as PATH
from edgewise.tracking.columns import SHARED_BOXES
from edgewise.tracking.features import OFFSET_SCALE, RISE_SCALE, change, offsets, side_errors, squash
from edgewise.tracking.motion import extrapolate
from edgewise.tracking.state import FAST, LAST, STEADY, VIEWS

SIDE_SCALES = (OFFSET_SCALE, RISE_SCALE) * 2


class Future(NamedTuple):
    paths: Records
    """One per row of a window; without hits where the backward pass left the detection alone."""
    previous: Indices
    """For each row that the forward pass has reached, the row before it in its track."""
    first_row: int
    last_seconds: float


@kernel
def note_paths(scenes: Records, tracks: Records, paths: Records) -> None:
    """Copy the tracks that the last frame hit into `paths`, which has that frame's rows."""
    first_row = scenes[0].rows - len(paths)
    for track in tracks:
        if 0 <= track.row - first_row < len(paths):
            paths[track.row - first_row] = track


@part
def describe_path(row: Floats, path: Record, horizon_seconds: float) -> None:
    row[PATH.horizon] = 2 * max(0.0, 1.5 - horizon_seconds)
    if not path.hits:
        return
    box = box_at(path.box, LAST)
    row[PATH.path_hits] = 4 - 3 / math.sqrt(path.hits)
    row[PATH.path_age] = min(path.seen_seconds - path.born_seconds, 4.0)
    row[PATH.path_quality], row[PATH.path_usual_quality] = 3 * path.quality, 3 * path.usual_quality
    row[PATH.path_doubt], row[PATH.path_recent_doubt] = 4 * path.doubt, 4 * path.recent_doubt
    row[PATH.path_usual_score], row[PATH.path_presence] = 4 * path.usual_score - 2, 3 * (1 - path.presence)
    row[PATH.path_reported], row[PATH.path_error] = path.id < 0, 10 * (path.error[STEADY, 0] + path.error[STEADY, 2])
    row[PATH.path_speed] = (abs(path.velocity[STEADY, X]) + abs(path.velocity[STEADY, Y])) / math.sqrt(area(box))
    row[PATH.path_wider] = 5 * change(box[WIDTH], path.usual[WIDTH])
    row[PATH.path_taller] = 10 * change(box[HEIGHT], path.usual[HEIGHT])
    for view in range(FAST, STEADY + 1):
        row[PATH.path_iou + view - FAST] = 4 * (1 - iou(box_at(path.expected, view), box))


@part
def describe_bridge(row: Floats, track: Record, path: Record, gap_seconds: float) -> None:
    """How a track's past and a path disagree: where the track was last seen, where the path begins, and on average."""
    past, future = box_of(track.usual), box_of(path.usual)
    unit = 1 / math.sqrt(area(past))
    for view in range(FAST, VIEWS):
        index = view - FAST
        back = extrapolate(path, view, gap_seconds)
        seen = box_at(track.box, LAST if view == FAST else view)
        errors = side_errors(offsets(back, seen))
        for axis in range(4):
            row[BRIDGE.back_offset + 4 * index + axis] = SIDE_SCALES[axis] * errors[axis]
        row[BRIDGE.back_iou + index] = 4 * iou(back, seen) - 2
        row[BRIDGE.meeting_iou + index] = 4 * iou(box_at(path.expected, view), box_at(track.expected, view)) - 2
        for axis in range(2):
            turn = track.velocity[view, axis] + path.velocity[view, axis]
            row[BRIDGE.velocity_change + 2 * index + axis] = 2 * abs(turn) * unit
    errors = side_errors(offsets(box_at(path.expected, STEADY), box_at(track.expected, STEADY)))
    for axis in range(4):
        row[BRIDGE.meeting_offset + axis] = SIDE_SCALES[axis] * errors[axis]
    row[BRIDGE.future_wider] = 5 * change(future[WIDTH], past[WIDTH])
    row[BRIDGE.future_taller] = 10 * change(future[HEIGHT], past[HEIGHT])
    row[BRIDGE.future_lower] = RISE_SCALE * (bottom(future) - bottom(past)) / past[HEIGHT]
    row[BRIDGE.future_score] = 10 * (path.usual_score - track.usual_score)


@part
def _describe_agreement(row: Floats, last: Record, path: Record, history: Indices) -> None:
    """`history` names the backward track of each of a track's last boxes, the first of which has the path `last`."""
    shared, start = 0, 0
    for index in range(len(SHARED_BOXES)):
        stop = min(SHARED_BOXES[index], len(history))
        for age in range(start, stop):
            shared += history[age] == path.serial
        row[AGREEMENT.shared + index], start = 2 * shared / stop, stop
    if history[0] == path.serial:
        row[AGREEMENT.backward_doubt] = 4 * last.doubt
    elif last.hits > 1:
        row[AGREEMENT.backward_elsewhere] = 2 * (1 - last.doubt)
    else:
        row[AGREEMENT.backward_ended] = 1


@part
def side_by_side(left: Floats, right: Floats) -> Floats:
    out = matrix(len(left), left.shape[1] + right.shape[1])
    for row in range(len(out)):
        # A store may run past the left part; the right part then overwrites it.
        for column in range(0, left.shape[1], LANES):
            store(out, row, column, load(left, row, column))
        for column in range(0, right.shape[1], LANES):
            store(out, row, left.shape[1] + column, load(right, row, column))
    return out


@kernel
def add_future(
    scenes: Records,
    tracks: Records,
    detections: Records,
    nodes: Floats,
    edges: Floats,
    sources: Indices,
    targets: Indices,
    paths: Records,
    previous: Indices,
    first_row: int,
    last_seconds: float,
) -> tuple[Floats, Floats]:
    """Return a frame's detection and edge features with those of the future beside them."""
    scene = scenes[0]
    here = scene.rows - first_row
    if len(detections) and not (here >= 0 and here + detections[-1].row < len(paths) == len(previous)):
        raise IndexError("the frame lies outside its window")
    more_nodes = zeros(len(nodes), PATH.columns)
    for index in range(len(detections)):
        describe_path(more_nodes[index], paths[here + detections[index].row], last_seconds - scene.seconds)

    more_edges = zeros(len(edges), BRIDGE.columns + AGREEMENT.columns)
    history, length = np.empty(SHARED_BOXES[-1], np.int64), 0
    for edge in range(len(edges)):
        track, path = tracks[sources[edge]], paths[here + detections[targets[edge]].row]
        if edge == 0 or sources[edge] != sources[edge - 1]:
            row, length = track.row - first_row, 0
            while row >= 0 and length < len(history):
                history[length] = paths[row].serial if paths[row].hits else -1
                row, length = previous[row] - first_row, length + 1
        if path.hits:
            describe_bridge(more_edges[edge], track, path, scene.seconds - track.seen_seconds)
            if length:
                last = paths[track.row - first_row]
                _describe_agreement(more_edges[edge, BRIDGE.columns :], last, path, history[:length])
    squash(more_nodes)
    squash(more_edges)
    return side_by_side(nodes, more_nodes), side_by_side(edges, more_edges)
