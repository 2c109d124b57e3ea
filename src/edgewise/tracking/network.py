"""The time-aware message-passing network, written once for NumPy arrays and for tensors."""

from collections.abc import Mapping
from itertools import pairwise

import msgspec
import numpy as np

from edgewise.nn import NORMALIZE, Array, Layers, pass_messages, perceptron
from edgewise.tracking.columns import GAINS, Layout
from edgewise.tracking.graph import Graph

type Weights = Mapping[str, Layers]
type Shapes = dict[str, tuple[int, ...]]
"""The widths from input to output of each stack of layers."""


class Sizes(msgspec.Struct, frozen=True):
    """`steps` counts the times that nodes hear from their edges."""

    steps: int = 2
    edge: int = 32
    hidden: int = 64
    node_hidden: int = 32
    embedding: int = 0
    """The width of node embeddings, which only the mpntrack preset takes."""

    def shapes(self, layout: Layout) -> Shapes:
        """In the order that `forward` uses them."""
        shapes: Shapes = {
            "tracks.0": (len(layout.tracks), self.node_hidden, self.hidden),
            "detections.0": (len(layout.detections), self.node_hidden, self.hidden),
            "edges.0": (len(layout.edges), self.hidden, self.edge),
        }
        heard = self.hidden + 2 * self.edge
        for step in range(1, self.steps + 1):
            shapes[f"tracks.{step}"] = shapes[f"detections.{step}"] = (heard, self.node_hidden, self.hidden)
            shapes[f"edges.{step}"] = (self.edge, self.hidden, self.edge)
        shapes["answer"] = (self.edge, self.node_hidden, GAINS + len(layout.offsets))
        shapes["quality"] = (heard, self.node_hidden, 1)
        return shapes


def initial_weights(shapes: Shapes, rng: np.random.Generator) -> Weights:
    """Answers start near zero, and steps (whose names have a number) start small beside their residuals."""

    def layer(inputs: int, outputs: int, gain: float) -> np.ndarray:
        return np.vstack([rng.normal(0, gain / inputs**0.5, (inputs, outputs)), np.zeros(outputs)], dtype=np.float32)

    def layers(name: str, widths: tuple[int, ...]) -> Layers:
        last = 0.01 if name in ("answer", "quality") else 0.5 if "." in name else 1
        return tuple(
            layer(*ends, 1 if index < len(widths) - 2 else last) for index, ends in enumerate(pairwise(widths))
        )

    return {name: layers(name, widths) for name, widths in shapes.items()}


def forward(weights: Weights, graph: Graph) -> tuple[Array, Array]:
    """Return each edge's answer, a logit and then gains, and the logit of each detection's quality, (detections, 1).

    Every edge runs forward in time, so a track hears only its possible futures and a detection its possible pasts.
    """
    tracks, detections, edges, sources, targets = graph
    layers = iter(weights.values())
    tracks, detections = perceptron(next(layers), tracks), perceptron(next(layers), detections)
    edges, future, past = pass_messages(next(layers), edges, tracks, detections, sources, targets, finish=NORMALIZE)
    for _ in range((len(weights) - 5) // 3):
        tracks = perceptron(next(layers), tracks, future, residual=True)
        detections = perceptron(next(layers), detections, past, residual=True)
        edges, future, past = pass_messages(
            next(layers), edges, tracks, detections, sources, targets, residual=True, finish=NORMALIZE
        )
    return perceptron(next(layers), edges), perceptron(next(layers), detections, past)
