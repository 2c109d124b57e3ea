"""The loss, and gradient steps on it."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from edgewise.arrays import Indices
from edgewise.tracking import mpntrack
from edgewise.tracking.columns import GAINS, LAYOUTS, LINK
from edgewise.tracking.features import OFFSET_SCALE
from edgewise.tracking.graph import Graph
from edgewise.tracking.model import Network
from edgewise.tracking.network import forward
from edgewise.tracking.training.examples import Examples
from edgewise.tracking.training.soap import Soap

LOSS_WEIGHTS = {"links": 1.0, "qualities": 0.3, "boxes": 1.0}


def losses(task: str, network: Network, examples: Examples) -> dict[str, Tensor]:
    """Each per detection, where detections are judged, and otherwise per edge."""
    graph = Graph(*map(torch.from_numpy, examples.as_one_graph()))
    links, link_weights, corrections, correction_weights, qualities, quality_weights = map(
        torch.from_numpy, examples.targets
    )
    if task == "mpntrack":
        steps = mpntrack.forward(network.weights, graph, network.sizes.steps)[1:]
        balance = (len(links) - links.sum()) / links.sum().clamp(min=1)
        losses = [binary_cross_entropy_with_logits(logits[:, LINK], links, pos_weight=balance) for logits in steps]
        return {"links": torch.stack(losses).mean()}
    layout, (answers, quality_logits) = LAYOUTS[task], forward(network.weights, graph)
    pulls = answers[:, GAINS:] * graph.edges[:, layout.offsets.start : layout.offsets.stop] / OFFSET_SCALE
    pulls = pulls.unflatten(1, (len(layout.offsets) // 4, 4)).sum(1)
    sums = {
        "links": binary_cross_entropy_with_logits(answers[:, LINK], links, link_weights, reduction="sum"),
        "qualities": binary_cross_entropy_with_logits(
            quality_logits[:, 0], qualities, quality_weights, reduction="sum"
        ),
        "boxes": (pulls - corrections).abs().sum(1) @ correction_weights,
    }
    count = examples.targets.quality_weights.sum() or examples.targets.link_weights.sum() or 1
    return {name: total / float(count) for name, total in sums.items()}


def batches(rng: Generator, examples: Examples, edges: int) -> list[Indices]:
    """Deal the graphs out at random, into batches of about so many edges."""
    graphs = rng.permutation(len(examples.counts))
    return np.array_split(graphs, min(len(graphs), 1 + len(examples.graph.edges) // edges)) if len(graphs) else []


class Learner:
    """Owns the weights while they are trained. `network` shares their memory, so the tracker always runs the latest."""

    def __init__(self, task: str, start: Network) -> None:
        tensors = {
            name: tuple(torch.tensor(layer, requires_grad=True) for layer in layers)
            for name, layers in start.weights.items()
        }
        arrays = {name: tuple(layer.detach().numpy() for layer in layers) for name, layers in tensors.items()}
        self._task, self._tensors, self.network = task, Network(start.sizes, tensors), Network(start.sizes, arrays)
        self.parameters = [layer for layers in tensors.values() for layer in layers]
        self.optimizers = [Soap(layer) for layer in self.parameters]

    def state(self) -> dict[str, np.ndarray]:
        """Views of everything that a step changes: read them for a checkpoint, or write them to resume."""
        return {
            f"{index}.{name}": tensor.detach().numpy()
            for index, optimizer in enumerate(self.optimizers)
            for name, tensor in (optimizer.state | {"weights": optimizer.layer}).items()
        }

    def step(self, batch: Examples, rate: float) -> dict[str, float]:
        found = losses(self._task, self._tensors, batch)
        total = torch.stack([LOSS_WEIGHTS[name] * loss for name, loss in found.items()]).sum()
        for layer in self.parameters:
            layer.grad = None
        total.backward()
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)):
            raise FloatingPointError("the loss or its gradient is not finite")
        for optimizer in self.optimizers:
            optimizer.step(rate)
        return {name: loss.item() for name, loss in found.items()}
