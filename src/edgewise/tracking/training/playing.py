"""Run the tracker on a clip, and label the graphs that it built, mistakes and all."""

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles, Flags, Indices, previous_with_same
from edgewise.kernels.compiler import kernel
from edgewise.tracking import mpntrack
from edgewise.tracking.boxes import to_centres
from edgewise.tracking.columns import LINK
from edgewise.tracking.data import Detections
from edgewise.tracking.frames import Frame, split
from edgewise.tracking.graph import Graph
from edgewise.tracking.model import Model
from edgewise.tracking.network import Sizes
from edgewise.tracking.offline import joining, polishing
from edgewise.tracking.offline.draft import Draft
from edgewise.tracking.offline.lookahead import Lookahead
from edgewise.tracking.solver import Step
from edgewise.tracking.steps import record
from edgewise.tracking.training.clips import Clip, Labelled, label
from edgewise.tracking.training.examples import DETECTIONS, EDGES, Examples, Pile, connect

RECENT_BOXES = 12
"""A track is whoever most of its last boxes were, so a brief mistake is taught to undo itself."""
SENIORITY_BOXES = 100
POOR_IOU, GOOD_IOU = 0.25, 0.75
"""A detection's quality rises from 0 to 1 between these."""
LEAST_CHANCE, HARD_LOSS = 0.15, 0.6
"""Most frames teach nothing. Each is kept with a chance that grows with its loss, and weighs more to make up."""
DOUBTFUL_SHARE, PLAIN_SHARE = 0.7, 0.2
"""Of the boxes of finished tracks, to learn from."""
DELAYED_SHARE = 0.06


@kernel
def identify_tracks(objects: Indices, previous: Indices) -> tuple[Indices, Indices]:
    """Return, as of each row, the object that its track is following, and in how many boxes it has done so."""
    followed, seniority = objects.copy(), np.zeros(len(objects), np.int64)
    votes = np.zeros(objects.max() + 2)  # The last is for no object.
    for row in range(len(objects)):
        votes[:] = 0
        earlier, best = row, objects[row]
        for age in range(SENIORITY_BOXES):
            if age < RECENT_BOXES:
                votes[objects[earlier]] += 1.0 if objects[earlier] >= 0 else 0.3
                best = objects[earlier] if votes[objects[earlier]] > votes[best] else best
            earlier = previous[earlier]
            if earlier < 0:
                break
        followed[row], earlier = best, row
        for _ in range(SENIORITY_BOXES):
            seniority[row] += objects[earlier] == best
            earlier = previous[earlier]
            if earlier < 0:
                break
    return followed, seniority


def _link_targets(objects: Indices, previous: Indices, earlier: Indices, later: Indices) -> tuple[Flags, Flags]:
    """Return each edge's label and whether it has one, given the rows at its ends."""
    followed, seniority = identify_tracks(objects, previous)
    same = (followed[earlier] == objects[later]) & (objects[later] >= 0)
    # Where two tracks have followed one object, the one that has for longer gets it back.
    claims, strongest = same * (seniority[earlier] + earlier / len(objects)), np.zeros(len(objects))
    np.maximum.at(strongest, later, claims)
    return same & (claims == strongest[later]), (followed[earlier] >= 0) | (objects[later] >= 0)


def _qualities(rows: Labelled) -> Doubles:
    return ((rows.ious - POOR_IOU) / (GOOD_IOU - POOR_IOU)).clip(0, 1)


def _corrections(rows: Labelled) -> Doubles:
    boxes = to_centres(rows.boxes)
    return (to_centres(rows.true_boxes) - boxes) / np.tile(boxes[:, 2:], 2)


def label_steps(rng: Generator, rows: Labelled, steps: list[Step]) -> Examples:
    """`rows` are in the order that the steps took them."""
    graph = Graph(*map(np.concatenate, zip(*(step.graph for step in steps), strict=True)))
    counts = np.array([[len(part) for part in step.graph[:3]] for step in steps])
    _, _, _, sources, later = connect(graph, counts)
    earlier = np.concatenate([step.track_rows for step in steps])[sources]
    previous = np.concatenate([step.outcomes["previous"] for step in steps])
    links, known = _link_targets(rows.objects, previous, earlier, later)

    logits, frames = np.concatenate([step.answers for step in steps])[:, LINK], np.arange(len(steps))
    edge_frames = frames.repeat(counts[:, EDGES])
    losses = np.bincount(edge_frames, known * np.logaddexp(0, np.where(links, -logits, logits)), len(steps))
    chances = (LEAST_CHANCE + losses / HARD_LOSS).clip(max=1)
    targets = (
        links,
        known / chances[edge_frames],
        _corrections(rows)[later],
        links * rows.judged[later] / chances[edge_frames],
        _qualities(rows),
        rows.judged / chances.repeat(counts[:, DETECTIONS]),
    )
    return Examples.of(graph, targets, counts).take(frames[rng.random(len(frames)) < chances])


def _label_joins(rows: Labelled, draft: Draft, graph: Graph) -> Examples:
    """An end belongs with the first start that follows the same object."""
    previous, following = np.full(len(rows), -1), np.full(len(rows), -1)
    previous[draft.members[1:]], following[draft.members[:-1]] = draft.members[:-1], draft.members[1:]
    previous[draft.firsts] = following[draft.lasts] = -1
    ended = identify_tracks(rows.objects, previous)[0][draft.lasts][graph.sources]
    started = identify_tracks(rows.objects, following)[0][draft.firsts][graph.targets]
    same, first = (ended == started) & (ended >= 0), np.full(len(graph.tracks), len(graph.tracks))
    np.minimum.at(first, graph.sources[same], graph.targets[same])
    links, nothing = same & (graph.targets == first[graph.sources]), np.zeros(len(graph.detections))
    known = ((ended >= 0) | (started >= 0)) & (links | ~same)
    return Examples.of(graph, (links, known, np.zeros((len(links), 4)), np.zeros(len(links)), nothing, nothing))


def _label_boxes(rng: Generator, clip: Clip, candidates: polishing.Candidates, graph: Graph) -> Examples:
    """A box is worth its IoU, as HOTA averages over thresholds. One in a gap must also be its track's object."""
    order, filled = np.argsort(candidates.frames, kind="stable"), candidates.rows < 0
    # A box that fills a gap earns nothing from an object that a detection has found.
    found = Detections(candidates.frames, candidates.boxes, np.where(filled, 0.0, 1.0)).take(order)
    rows = label(found, clip.truth).take(np.argsort(order))
    seen = np.flatnonzero(~filled)
    before, after = (
        rows.objects[seen[np.searchsorted(seen, np.arange(len(rows)), side) - (side == "right")]]
        for side in ("right", "left")
    )
    worth = rows.ious * ((rows.objects == before) | (rows.objects == after))
    chances = np.where(filled | (worth < GOOD_IOU), DOUBTFUL_SHARE, PLAIN_SHARE)
    weights = (rows.judged & (filled | clip.labelled.judged[candidates.rows])) / chances
    kept, nothing = np.flatnonzero((rng.random(len(rows)) < chances) & (weights > 0)), np.zeros(len(graph.detections))
    graph = graph._replace(edges=graph.edges[kept], sources=graph.sources[kept], targets=graph.targets[kept])
    targets = worth, weights, _corrections(rows), weights * (worth > 0)
    return Examples.of(graph, (*(target[kept] for target in targets), nothing, nothing))


def play(rng: Generator, model: Model, clip: Clip) -> dict[str, Examples]:
    """Return examples for each of the model's networks. The clip has detections, and every one is usable."""
    sequence, rows, backward = clip.sequence, clip.labelled, []
    delay = rng.uniform(0.3, 1.5) if rng.random() < DELAYED_SHARE else None

    passes = 2 if delay or rng.random() < 0.6 else 3

    def witness(_: Frame, step: Step) -> None:
        backward.append(step)

    steps = list(
        Lookahead(model, sequence.fps, sequence.image_size, delay=delay, passes=passes, witness=witness).run(
            split(sequence)
        )
    )
    examples = {"lookahead": label_steps(rng, rows, [step for _, step in steps])}
    if len(backward) != len(steps):
        return examples  # The backward pass ran over several windows.
    examples["online"] = label_steps(
        rng, rows if passes == 3 else rows.take(np.argsort(-rows.frames, kind="stable")), backward
    )
    draft = Draft.of(record(steps), sequence)
    if len(draft.members):
        graph = joining.build_graph(draft)
        examples["join"] = _label_joins(rows, draft, graph)
        batches = polishing.build_graphs(joining.join(model.weights("join"), draft, graph))
        examples["polish"] = Pile(_label_boxes(rng, clip, *batch) for batch in batches).whole()
    return examples


def window_links(rows: Labelled, graph: Graph) -> Flags:
    """The mpntrack preset's labels: an edge is true where it joins one object's consecutive detections."""
    return (previous_with_same(rows.objects)[graph.targets] == graph.sources) & (rows.objects[graph.targets] >= 0)


def label_window(rng: Generator, sizes: Sizes, clip: Clip) -> dict[str, Examples]:
    windows = mpntrack.windows(clip.sequence)
    if not windows:
        return {}
    rows = windows[rng.integers(len(windows))]
    graph = mpntrack.build_graph(sizes, clip.sequence, rows)
    links, nothing = window_links(clip.labelled.take(rows), graph), np.zeros(len(rows))
    targets = links, np.ones(len(links)), np.zeros((len(links), 4)), np.zeros(len(links)), nothing, nothing
    return {"mpntrack": Examples.of(graph, targets)} if len(links) else {}
