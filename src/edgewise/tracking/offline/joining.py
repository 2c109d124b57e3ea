"""Join tracks across gaps of several seconds: ends and starts form one graph, and an exact assignment picks."""

import math
from dataclasses import replace

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Records, sigmoid
from edgewise.kernels.assignment import assign
from edgewise.kernels.compiler import kernel
from edgewise.tracking import motion
from edgewise.tracking.appearance import LEAST_SEPARATION, MOST_SEPARATION, unit_rows
from edgewise.tracking.boxes import X, Y, area, box_at, iou
from edgewise.tracking.columns import BRIDGE_COLUMNS as BRIDGE
from edgewise.tracking.columns import END_COLUMNS as END
from edgewise.tracking.columns import JOIN_COLUMNS as JOIN
from edgewise.tracking.columns import LINK
from edgewise.tracking.columns import PATH_COLUMNS as PATH
from edgewise.tracking.features import OFFSET_SCALE, margins, offsets, squash
from edgewise.tracking.frames import LONGEST_GAP_SECONDS
from edgewise.tracking.future import describe_bridge, describe_path
from edgewise.tracking.graph import Graph
from edgewise.tracking.neighbours import size_distance
from edgewise.tracking.network import Weights, forward
from edgewise.tracking.offline.draft import BACKWARD, FORWARD, Draft, Timeline
from edgewise.tracking.state import LAST, SLOW, STEADY, VIEWS

CANDIDATES = 4
REACH, REACH_PER_SECOND = 1.5, 0.7
"""In box sizes."""
ACCEPT = 0.4
LOOKED_AT_BOXES = 60


@kernel
def _describe_ends(out: Floats, ends: Records, image: Doubles) -> None:
    for index in range(len(ends)):
        end, row = ends[index], out[index]
        box = box_at(end.box, LAST)
        row[END.length] = min(end.seen_seconds - end.born_seconds, 8.0)
        row[END.side_margin], row[END.end_margin] = margins(image, box)
        outward = 1 if 2 * box[X] > image[0] + image[2] else -1
        row[END.leaving] = outward * end.velocity[STEADY, X] / math.sqrt(area(box))
        describe_path(row[END.columns :], end, np.inf)
    squash(out)


@kernel
def _describe_gaps(
    out: Floats, targets: Indices, ends: Records, starts: Records, lasts: Indices, firsts: Indices, timeline: Timeline
) -> None:
    """Carry each end forward with the camera, and keep the few starts that it comes nearest to.

    Args:
        out: (ends * CANDIDATES, columns) filled in wherever `targets` is set.
        lasts: The moment of each end.
        firsts: The moment of each start, ascending.
    """
    distances = np.empty(CANDIDATES)
    for index in range(len(ends)):
        end, moment = ends[index], lasts[index]
        distances[:] = np.inf
        for later in range(np.searchsorted(firsts, moment + 1), len(starts)):
            start, gap = starts[later], timeline.seconds[firsts[later]] - end.seen_seconds
            if gap > LONGEST_GAP_SECONDS:
                break
            while moment < firsts[later]:
                moment += 1
                motion.follow_camera(end, timeline.warps[moment])
                motion.expect(end, timeline.seconds[moment] - end.seen_seconds)
            box, last, onward = box_at(start.box, LAST), box_at(end.box, LAST), box_at(end.expected, SLOW)
            unit, resized = 1 / math.sqrt(area(last)), math.sqrt(size_distance(box, last))
            at_rest = math.hypot(box[X] - last[X], box[Y] - last[Y]) * unit
            moving = math.hypot(box[X] - onward[X], box[Y] - onward[Y]) * unit
            distance, worst = (min(at_rest, moving) + resized) / (REACH + REACH_PER_SECOND * gap), np.argmax(distances)
            if start.group != end.group or not distance < 1 or distance + gap / LONGEST_GAP_SECONDS >= distances[worst]:
                continue
            distances[worst], targets[index * CANDIDATES + worst] = distance + gap / LONGEST_GAP_SECONDS, later
            row = out[index * CANDIDATES + worst]
            row[JOIN.gap], row[JOIN.speed] = 2 * gap, at_rest / gap
            row[JOIN.distance], row[JOIN.distance_at_rest] = 3 * moving, 3 * at_rest
            for view in range(VIEWS):
                offset = offsets(box_at(end.expected, view), box)
                for axis in range(4):
                    row[JOIN.offset + 4 * view + axis] = OFFSET_SCALE * abs(offset[axis])
                row[JOIN.iou + view] = 4 * iou(box_at(end.expected, view), box) - 2
            describe_bridge(row[JOIN.columns :], end, start, gap)
    squash(out)


def _describe_looks(graph: Graph, draft: Draft, embeddings: np.ndarray) -> None:
    """Compare the halves that face each other, against halves of one track and of tracks seen at the same time."""
    starts, ends = (np.zeros((len(graph.tracks), embeddings.shape[1]), np.float32) for _ in range(2))
    for index, rows in enumerate(np.split(draft.members, draft.bounds[1:-1])):
        half = min((len(rows) + 1) // 2, LOOKED_AT_BOXES)
        for looks, part in ((starts, rows[:half]), (ends, rows[-half:])):
            looks[index] = draft.rows.qualities[part] ** 2 @ unit_rows(embeddings[part])
    starts, ends = unit_rows(starts), unit_rows(ends)
    known = (starts * ends).sum(1) != 0
    long = known & (np.diff(draft.bounds) >= 4)
    together = long[:-1] & long[1:] & (draft.rows.moments[draft.lasts[:-1]] >= draft.rows.moments[draft.firsts[1:]])
    if together.sum() < 3:
        return
    same, other = (starts * ends).sum(1)[long], (ends[:-1] * starts[1:]).sum(1)[together]
    spread = np.sqrt((same.var() + other.var()) / 2 + 1e-12)
    spread = max(spread, (same.mean() - other.mean()) / MOST_SEPARATION)
    apart = (same.mean() - other.mean()) / spread - LEAST_SEPARATION - 4 / np.sqrt(len(other))
    if apart > 0:
        likeness = (ends[graph.sources] * starts[graph.targets]).sum(1)
        columns = np.c_[
            np.full(len(likeness), apart), (likeness - other.mean()) / spread, (same.mean() - likeness) / spread
        ]
        weights = min(apart, 1) * (known[graph.sources] & known[graph.targets])
        graph.edges[:, [JOIN.separation, JOIN.above_others, JOIN.below_same]] = weights[:, None] * np.arcsinh(columns)


def build_graph(draft: Draft) -> Graph:
    """The graph's tracks are the draft's ends, and its detections are their starts."""
    ends, starts = draft.follow(draft.bounds, FORWARD)[0], draft.follow(draft.bounds, BACKWARD)[0]
    if (groups := draft.sequence.detections.classes) is not None:
        ends["group"] = starts["group"] = groups[draft.firsts]
    seconds, lasts, firsts = draft.timeline.seconds, draft.rows.moments[draft.lasts], draft.rows.moments[draft.firsts]
    # Where few tracks begin or end, as on a stage, one that ends is likely to go on as another.
    turnover = (firsts > 1).sum() * draft.sequence.fps / len(draft.members)
    nodes = []
    for records, remaining in ((ends, seconds[-1] - seconds[lasts]), (starts, seconds[firsts] - seconds[0])):
        features = np.zeros((len(records), END.columns + PATH.columns), np.float32)
        features[:, END.remaining], features[:, END.turnover] = remaining.clip(max=2), 10 * turnover
        features[:, END.frame_step] = 10 / draft.sequence.fps
        features[:, END.camera_known] = draft.camera_known
        _describe_ends(features, records, draft.image)
        nodes.append(features)
    edges = np.zeros((len(ends) * CANDIDATES, JOIN.columns + BRIDGE.columns), np.float32)
    targets = np.full(len(ends) * CANDIDATES, -1)
    _describe_gaps(edges, targets, ends, starts, lasts, firsts, draft.timeline)
    found = np.flatnonzero(targets >= 0)
    graph = Graph(nodes[0], nodes[1], edges[found], found // CANDIDATES, targets[found])
    if (embeddings := draft.sequence.detections.embeddings) is not None:
        _describe_looks(graph, draft, embeddings)
    return graph


def join(weights: Weights, draft: Draft, graph: Graph) -> Draft:
    probabilities = sigmoid(forward(weights, graph)[0][:, LINK])
    tracks = np.arange(len(graph.tracks))
    edges = assign(probabilities - ACCEPT, graph.sources, graph.targets, len(tracks), len(tracks))
    joined, links = np.flatnonzero(edges >= 0), draft.rows.links.copy()
    # Tracks are in order of birth, so an earlier part has its final number before a later one takes it.
    for later in joined:
        tracks[later] = tracks[graph.sources[edges[later]]]
    links[draft.firsts[joined]] = probabilities[edges[joined]]
    draft = draft.regrouped(draft.members, tracks.repeat(np.diff(draft.bounds)))
    return replace(draft, rows=draft.rows._replace(links=links))
