"""Decide which of a finished track's boxes to report, which gaps to fill, and where exactly each box lies.

Every frame from a track's first to its last gets a candidate. Candidates are the edges of a graph between their
track and the run of seen or missed frames that they lie in, so the same network serves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, ranges, sigmoid
from edgewise.kernels.compiler import kernel
from edgewise.tracking.boxes import HEIGHT, WIDTH, X, Y, area, box_at, from_corners
from edgewise.tracking.columns import BOX_COLUMNS as BOX
from edgewise.tracking.columns import GAINS, LINK
from edgewise.tracking.columns import RUN_COLUMNS as RUN
from edgewise.tracking.columns import WHOLE_TRACK_COLUMNS as WHOLE
from edgewise.tracking.data import Boxes, Tracks, areas
from edgewise.tracking.decisions import REPORT, refine
from edgewise.tracking.features import OFFSET_SCALE, change, margins, offsets, squash
from edgewise.tracking.graph import Graph
from edgewise.tracking.network import Weights, forward
from edgewise.tracking.offline.draft import BACKWARD, FORWARD, Draft
from edgewise.tracking.pairs import overlaps
from edgewise.tracking.state import FAST, LAST, STEADY, VIEWS

BATCH_BOXES = 100_000
NEARBY_FRAMES = 4
KEEP = 0.54
"""The expected IoU from which a box is reported."""


@dataclass(frozen=True)
class Candidates(Boxes):
    tracks: Indices
    rows: Indices
    links: Floats


@kernel
def _describe_fits(
    out: Floats,
    corners: Doubles,
    rows: Indices,
    sides: tuple[Doubles, Doubles],
    variances: tuple[Doubles, Doubles],
    image: Doubles,
) -> None:
    """Blend what the past and the future expect of each candidate. A gap gets the blend of their last boxes."""
    blends = np.empty((VIEWS, 4))
    for index in range(len(out)):
        past, future, row = sides[0][index], sides[1][index], out[index]
        since, until = variances[0][index, LAST], variances[1][index, LAST]
        for view in range(VIEWS):
            trust, other = 1 / variances[0][index, view], 1 / variances[1][index, view]
            for axis in range(4):
                blends[view, axis] = (trust * past[view, axis] + other * future[view, axis]) / (trust + other)
        if rows[index] < 0:
            for axis in range(2):
                half = blends[LAST, axis + 2] / 2
                corners[index, axis], corners[index, axis + 2] = blends[LAST, axis] - half, blends[LAST, axis] + half
        box = from_corners(corners, index)
        for view in range(VIEWS if min(since, until) < np.inf else 0):
            offset = offsets(box_at(blends, view), box)
            for axis in range(4):
                row[BOX.offset + 4 * view + axis] = OFFSET_SCALE * offset[axis]
        if max(since, until) < np.inf:
            for view in range(FAST, STEADY + 1):
                for axis in range(4):
                    apart = abs(past[view, axis] - future[view, axis]) / box[WIDTH + axis % 2]
                    row[BOX.disagreement + 4 * (view - FAST) + axis] = OFFSET_SCALE * apart
            moved = abs(past[LAST, X] - future[LAST, X]) + abs(past[LAST, Y] - future[LAST, Y])
            row[BOX.speed] = moved / (area(box) ** 0.5 * (since + until))
        row[BOX.since], row[BOX.until] = 10 * since if since < np.inf else -1, 10 * until if until < np.inf else -1
        row[BOX.side_margin], row[BOX.end_margin] = margins(image, box)
        row[BOX.aspect] = change(box[WIDTH], box[HEIGHT])


def _describe_fills(out: Floats, draft: Draft, candidates: Candidates, tracked: np.ndarray) -> None:
    """A gap is likelier to hide the object behind another box, or where a detection was too weak to be linked."""
    fills = np.flatnonzero(candidates.rows < 0)
    fills = fills[np.argsort(candidates.frames[fills], kind="stable")]
    with np.errstate(invalid="ignore"):
        pairs = overlaps(candidates.take(fills), draft.sequence.detections)
    strong, rows = tracked[pairs.columns], fills[pairs.rows]
    for column, values in (
        (BOX.covered, strong * pairs.shared / areas(pairs.left.boxes)[pairs.rows]),
        (BOX.overlap, strong * pairs.ious),
        (BOX.weak_overlap, ~strong * pairs.ious),
    ):
        np.maximum.at(out[:, column], rows, (3 * values).astype(np.float32))


def _means(values: np.ndarray, starts: Indices) -> Doubles:
    return np.add.reduceat(values, starts, dtype=np.float64) / np.diff(starts, append=len(values))


def _describe_runs(starts: Indices, filled: np.ndarray, qualities: Floats, links: Floats, fps: float) -> Floats:
    out, stops = np.zeros((len(starts), RUN.columns), np.float32), np.r_[starts[1:], len(filled)]
    out[:, RUN.filled], out[:, RUN.quality] = filled[starts], 3 * _means(qualities, starts)
    out[:, RUN.frames], out[:, RUN.length] = (stops - starts).clip(max=40), (5 * (stops - starts) / fps).clip(max=20)
    # Only a gap is sure to have its own track on both sides.
    gaps = np.flatnonzero(filled[starts])
    before, after = starts[gaps] - 1, stops[gaps]
    out[gaps, RUN.link_before], out[gaps, RUN.link_after] = 3 * links[before], 3 * links[after]
    out[gaps, RUN.quality_before], out[gaps, RUN.quality_after] = 3 * qualities[before], 3 * qualities[after]
    return out


def _batch(draft: Draft, tracks: range, scene: Floats, tracked: np.ndarray) -> tuple[Candidates, Graph]:
    bounds, fps = draft.bounds[tracks.start : tracks.stop + 1], draft.sequence.fps
    members, hits = draft.members[bounds[0] : bounds[-1]], np.diff(bounds)
    firsts = draft.rows.moments[draft.members[bounds[:-1]]]
    lengths = draft.rows.moments[draft.members[bounds[1:] - 1]] - firsts + 1
    starts = lengths.cumsum() - lengths
    moments = ranges(firsts, lengths)
    owners = np.arange(len(tracks)).repeat(lengths)
    rows = np.full(len(moments), -1)
    rows[draft.rows.moments[members] + (starts - firsts).repeat(hits)] = members
    filled = rows < 0
    qualities, links = draft.rows.qualities[rows] * ~filled, draft.rows.links[rows] * ~filled
    candidates = Candidates(draft.frames[moments], draft.rows.corners.take(rows, 0), owners + tracks.start, rows, links)

    edges = np.zeros((len(rows), BOX.columns), np.float32)
    (_, past, since), (_, future, until) = (draft.follow(bounds, way, len(rows)) for way in (FORWARD, BACKWARD))
    _describe_fits(edges, candidates.boxes, rows, (past, future), (since, until), draft.image)
    _describe_fills(edges, draft, candidates, tracked)
    age, sums = moments - firsts[owners], np.r_[0, qualities.cumsum(dtype=np.float64)]
    left, places = lengths[owners] - 1 - age, np.arange(len(rows))
    low, high = places - age.clip(max=NEARBY_FRAMES), places + 1 + left.clip(max=NEARBY_FRAMES)
    edges[:, BOX.filled], edges[:, BOX.quality] = filled, 4 * qualities - 2
    edges[:, BOX.link], edges[:-1, BOX.next_link] = 3 * links, 3 * links[1:]
    edges[:, BOX.nearby_quality] = 4 * (sums[high] - sums[low]) / (high - low) - 2
    edges[:, BOX.from_start], edges[:, BOX.to_end] = 3 / (1 + age), 3 / (1 + left)

    whole = np.tile(scene, (len(tracks), 1))
    whole[:, WHOLE.length], whole[:, WHOLE.boxes] = (lengths / fps).clip(max=4), 4 / np.sqrt(hits.clip(max=100))
    whole[:, WHOLE.presence], whole[:, WHOLE.aspect] = 3 * hits / lengths, _means(edges[:, BOX.aspect], starts)
    whole[:, WHOLE.quality] = 4 * _means(qualities, starts) * lengths / hits - 2
    whole[:, WHOLE.link] = 4 * _means(links, starts) * lengths / hits - 2
    for axis in range(4):
        whole[:, WHOLE.error + axis] = 3 * _means(np.abs(edges[:, BOX.offset + 4 * STEADY + axis]).clip(max=3), starts)

    new_run = (age == 0) | np.diff(filled, prepend=False)
    graph = Graph(
        whole,
        _describe_runs(np.flatnonzero(new_run), filled, qualities, links, fps),
        edges,
        owners,
        new_run.cumsum() - 1,
    )
    for features in graph[:3]:
        squash(features)
    return candidates, graph


def build_graphs(draft: Draft) -> Iterator[tuple[Candidates, Graph]]:
    """Take whole tracks a batch at a time, which bounds memory."""
    lengths = draft.rows.moments[draft.lasts] - draft.rows.moments[draft.firsts] + 1
    scene, tracked = np.zeros(WHOLE.columns, np.float32), np.zeros(len(draft.rows.moments), np.bool_)
    tracked[draft.members] = draft.rows.qualities[draft.members] > REPORT
    scene[WHOLE.frame_step] = 10 / draft.sequence.fps
    scene[WHOLE.camera_known] = draft.camera_known
    scene[WHOLE.scene_presence] = 10 * (1 - tracked.sum() / lengths.sum())
    scene[WHOLE.scene_doubt] = 20 * (1 - draft.rows.links[tracked].mean())
    scene[WHOLE.scene_clutter] = 4 * (1 - tracked.mean())
    scene[WHOLE.scene_quality] = 20 * (1 - draft.rows.qualities[tracked].mean())
    cuts = np.flatnonzero(np.diff(lengths.cumsum() // BATCH_BOXES, prepend=-1))
    for start, stop in pairwise([*cuts, len(lengths)]):
        yield _batch(draft, range(start, stop), scene, tracked)


@kernel
def _refine_all(corners: Doubles, answers: Floats, edges: Floats) -> None:
    for index in range(len(corners)):
        refine(corners[index], from_corners(corners, index), answers[index, GAINS:], edges[index, BOX.offset :])


def polish(weights: Weights, candidates: Candidates, graph: Graph) -> Tracks:
    """Ids are the draft's track numbers."""
    answers, boxes = forward(weights, graph)[0], candidates.boxes.copy()
    _refine_all(boxes, answers, graph.edges)
    confidences = sigmoid(answers[:, LINK])
    return Tracks(
        candidates.frames, boxes, candidates.tracks, candidates.rows, confidences, candidates.links.astype(np.float64)
    ).take(confidences > KEEP)
