"""The step from one frame to the next, which every way of tracking shares. It trusts its arguments."""

from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Records
from edgewise.tracking.appearance import describe_appearance, remember_appearance, unit_rows
from edgewise.tracking.decisions import decide
from edgewise.tracking.frames import Frame
from edgewise.tracking.future import Future, add_future
from edgewise.tracking.graph import Graph, build_graph
from edgewise.tracking.network import Weights, forward
from edgewise.tracking.state import TEMPLATES, TRACK, new_scene


class Step(NamedTuple):
    """What became of a frame's rows, and the graph that decided it."""

    ids: Indices
    boxes: Doubles
    outcomes: Records
    shift: tuple[float, float]
    """The camera's motion, where it had to be estimated."""
    graph: Graph
    track_rows: Indices
    """The last detection of each of the graph's tracks."""
    answers: Floats


class Solver:
    def __init__(self, weights: Weights, fps: float, image_size: tuple[float, float] | None) -> None:
        self.weights = weights
        self.scene = new_scene(fps, image_size)
        self.slots = np.zeros(0, TRACK)
        self.live = 0
        self.templates = np.zeros((0, 0), np.float32)

    @property
    def tracks(self) -> Records:
        return self.slots[: self.live]

    def _looks(self, embeddings: np.ndarray | None) -> Floats | None:
        """Scale a frame's embeddings, and make room for the templates of every slot."""
        if embeddings is None or not embeddings.size:
            return None
        if (missing := TEMPLATES * len(self.slots) - len(self.templates)) > 0:
            width = embeddings.shape[1]
            self.templates = np.vstack([self.templates.reshape(-1, width), np.zeros((missing, width), np.float32)])
        return unit_rows(embeddings)

    def step(self, frame: Frame, future: Future | None = None) -> Step:
        """A `future` goes with the lookahead network's weights, and none with the online network's."""
        room = self.live + len(frame.corners)
        if room > len(self.slots):
            self.slots = np.concatenate([self.slots, np.zeros(room, TRACK)], dtype=TRACK)
        scene, tracks = self.scene, self.slots[: self.live]
        detections, boxes, groups, track_rows, shift, pasts, nodes, edges, sources, targets = build_graph(
            scene, tracks, frame.corners, frame.scores, frame.groups, frame.warp, frame.seconds
        )
        looks = self._looks(frame.embeddings)
        if looks is not None:
            describe_appearance(edges, scene, tracks, self.templates, detections, looks, sources, targets)
        if future is not None:
            nodes, edges = add_future(scene, tracks, detections, nodes, edges, sources, targets, *future)
        graph = Graph(pasts, nodes, edges, sources, targets)
        answers, qualities = forward(self.weights, graph)
        found, links = (frame.corners, detections, boxes, groups), (edges, sources, targets)
        self.live, ids, refined, outcomes = decide(scene, self.slots[:room], *found, *links, answers, qualities)
        if looks is not None:
            remember_appearance(scene, self.tracks, self.templates, looks)
        return Step(ids, refined, outcomes, shift, graph, track_rows, answers)
