"""The implementations that are compared, each on the same weights and the same graphs."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from edgewise import nn
from edgewise.nn.hardware import Hardware
from edgewise.tracking import mpntrack, network
from edgewise.tracking.columns import LINK
from edgewise.tracking.graph import CANDIDATES, Graph
from edgewise.tracking.model import input_widths, shapes
from edgewise.tracking.network import Sizes, Weights
from edgewise.tracking.study import papers
from edgewise.tracking.training.examples import connect

IMPLEMENTATIONS = ("eager", "compile", "grouped", "incidence", "fused")
_MOVES = {"grouped": papers.Grouped, "incidence": papers.Incidence}


@dataclass(frozen=True)
class Subject:
    """A network with random weights, and one random graph. A batch repeats the graph, so its answers are known."""

    paper: bool
    sizes: Sizes
    weights: Weights
    graph: Graph
    links: np.ndarray

    @classmethod
    def random(cls, *, paper: bool, edges: int, steps: int | None, seed: int) -> Subject:
        """The network is the thesis's, or else has the sizes of the shipped online one."""
        task, rng = "mpntrack" if paper else "online", np.random.default_rng(seed)
        sizes = msgspec.structs.replace(mpntrack.SIZES, embedding=mpntrack.THESIS_EMBEDDING) if paper else Sizes()
        sizes = msgspec.structs.replace(sizes, steps=steps or sizes.steps)
        weights = network.initial_weights(shapes(task, sizes), rng)
        unbiased = {name for parts in papers.PROJECTIONS.values() for name in parts}
        for name, layers in weights.items():
            for layer in layers:
                # So that every step tells in the answers.
                layer[:-1] *= (1.9 / len(layer[:-1])) ** 0.5 / layer[:-1].std()
                layer[-1] = 0 if name in unbiased else rng.normal(0, 0.1, layer.shape[1])
        nodes = max(2, edges * mpntrack.THESIS_NODES // mpntrack.THESIS_EDGES if paper else edges // CANDIDATES)
        sources = np.sort(rng.integers(nodes, size=edges))
        targets = (sources + rng.integers(1, min(nodes, mpntrack.THESIS_NODES), size=edges)) % nodes
        rows = (
            rng.standard_normal(size, np.float32)
            for size in zip((nodes, nodes, edges), input_widths(task, sizes), strict=True)
        )
        return cls(
            paper, sizes, weights, Graph._make((*rows, sources, targets)), (rng.random(edges) < 0.05).astype(np.float32)
        )

    @property
    def implementations(self) -> tuple[str, ...]:
        return tuple(name for name in IMPLEMENTATIONS if self.paper or name not in _MOVES)

    def batch(self, size: int) -> tuple[Graph, np.ndarray]:
        counts = np.tile([len(rows) for rows in self.graph[:3]], (size, 1))
        return connect(Graph(*(np.concatenate([rows] * size) for rows in self.graph)), counts), np.tile(
            self.links, size
        )


class Run(NamedTuple):
    step: Callable[[], Tensor]
    """Gives the last logits."""
    gradients: Callable[[], list[Tensor]]
    """Those of the last step, in the eager layout."""


def prepare(
    subject: Subject,
    implementation: str,
    size: int,
    hardware: Hardware,
    *,
    training: bool,
    dtype: torch.dtype = torch.float32,
) -> Run:
    """A training step includes Adam at a rate of zero: the same work, and every repeat has the same answer."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None, device=hardware.device)

    arrays, labels = subject.batch(size)
    graph, links, fused = Graph(*map(tensor, arrays)), tensor(labels), implementation == "fused"
    cuda, steps = hardware.device.type == "cuda", subject.sizes.steps
    weights: Mapping[str, tuple[Tensor, ...]] = {
        name: tuple(map(tensor, layers)) for name, layers in subject.weights.items()
    }
    answers = max(1, steps - 1) if training else 1
    if not subject.paper:
        forward: Callable[[], list[Tensor]] = lambda: [network.forward(weights, graph)[0][:, LINK, None]]  # noqa: E731
    elif fused:
        forward = partial(mpntrack.forward, weights, graph, steps, answers=answers)
    else:
        weights, moves = papers.stacks(weights), _MOVES.get(implementation, papers.Separate)(graph)
        forward = partial(papers.forward, weights, graph, moves, steps, answers=answers)
    parameters = [layer.requires_grad_(training) for layers in weights.values() for layer in layers]

    def predict() -> tuple[Tensor, Tensor | None]:
        logits = torch.cat(forward(), 1).to(dtype)
        loss = binary_cross_entropy_with_logits(logits, links[:, None].expand_as(logits)) if training else None
        return logits[:, -1].detach(), loss

    if implementation == "compile":
        torch.compiler.reset()
        for fixed in (*parameters, *graph, links) if cuda else ():
            torch._dynamo.mark_static_address(fixed)  # As a module's would be, so that no replay copies them.
        predict = torch.compile(predict, dynamic=False, fullgraph=True, mode="reduce-overhead" if cuda else None)
    hardware = Hardware(hardware.device, fused and cuda, hardware.bfloat16, fixed_shapes=fused)
    optimizer = (
        torch.optim.Adam(parameters, 0.0, fused=cuda or hardware.device.type == "cpu", capturable=cuda)
        if training
        else None
    )

    def step() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        if optimizer is not None:
            optimizer.zero_grad()
        with (
            torch.inference_mode(not training),
            hardware.forward_pass(),
            nullcontext() if fused else nn.backend("reference"),
        ):
            logits, loss = predict()
        if optimizer is not None and loss is not None:
            loss.backward()
            optimizer.step()
        return logits

    def gradients() -> list[Tensor]:
        found: Weights = {
            name: tuple(torch.zeros_like(layer) if layer.grad is None else layer.grad for layer in layers)
            for name, layers in weights.items()
        }
        return [
            layer
            for layers in (papers.stacks(found) if fused and subject.paper else found).values()
            for layer in layers
        ]

    return Run(hardware.runner(step), gradients if training else list)
