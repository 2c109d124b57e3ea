"""A network's weights, and the file that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgewise.arrays import Floats
from edgewise.errors import InputError
from edgewise.kernels.dense import aligned
from edgewise.nn import Array, Layers
from edgewise.storage import Format, PathLike
from edgewise.tracking import mpntrack
from edgewise.tracking.columns import LAYOUTS
from edgewise.tracking.graph import Graph
from edgewise.tracking.network import Shapes, Sizes, Weights, forward

SHIPPED = ("default", "synthetic")
_PLACES = ("first", "second")


class _NetworkDetails(msgspec.Struct):
    sizes: Sizes
    columns: list[list[str]]


class Details(msgspec.Struct):
    networks: dict[str, _NetworkDetails]
    history: list[str]
    """What each training or fine-tuning saw."""


FORMAT = Format("tracking model", 1, Details)


class Network(NamedTuple):
    sizes: Sizes
    weights: Weights


def shapes(task: str, sizes: Sizes) -> Shapes:
    return mpntrack.shapes(sizes) if task == "mpntrack" else sizes.shapes(LAYOUTS[task])


def input_widths(task: str, sizes: Sizes) -> tuple[int, ...]:
    """Of a graph's tracks, detections and edges."""
    tracks, detections, edges = map(len, LAYOUTS[task][:3])
    return tracks, max(sizes.embedding, 1) if task == "mpntrack" else detections, edges


def answer(task: str, network: Network, graph: Graph) -> Sequence[Array]:
    """Return each edge's answer and, except from mpntrack, each detection's quality."""
    if task == "mpntrack":
        return mpntrack.forward(network.weights, graph, network.sizes.steps)
    return forward(network.weights, graph)


def _unpack(task: str, arrays: dict[str, np.ndarray], details: _NetworkDetails, origin: PathLike) -> Network:
    if task not in LAYOUTS or details.columns != list(LAYOUTS[task][:3]):
        raise InputError(f"{origin} was trained on other features than this release computes")

    def layer(name: str, inputs: int, outputs: int) -> Floats:
        if name not in arrays or arrays[name].shape != (inputs + 1, outputs) or not np.isfinite(arrays[name]).all():
            raise InputError(f"{origin} is damaged: the layer {name} is missing, misshapen or not finite")
        return aligned(arrays[name])

    weights = {
        name: tuple(
            layer(f"{task}.{name}.{place}", *ends) for place, ends in zip(_PLACES, pairwise(widths), strict=False)
        )
        for name, widths in shapes(task, details.sizes).items()
    }
    return Network(details.sizes, weights)


@dataclass(frozen=True)
class Model:
    """One network for each of the four usual tasks, or the one of the mpntrack preset."""

    networks: dict[str, Network]
    history: tuple[str, ...] = ()

    def weights(self, task: str) -> Weights:
        if task not in self.networks:
            raise InputError(f"this model has no {task} network, only: {', '.join(self.networks)}")
        return self.networks[task].weights

    def only(self, task: str) -> Model:
        self.weights(task)
        return Model({task: self.networks[task]}, self.history)

    def blended(self, other: Model, share: float) -> Model:
        """Return a model whose weights are this one's by `share`, and otherwise those of another of its shape."""

        def blend(ours: Layers, theirs: Layers) -> Layers:
            return tuple(share * layer + (1 - share) * rival for layer, rival in zip(ours, theirs, strict=True))

        networks = {
            task: Network(sizes, {name: blend(layers, other.weights(task)[name]) for name, layers in weights.items()})
            for task, (sizes, weights) in self.networks.items()
        }
        return Model(networks, self.history)

    def pack(self) -> tuple[dict[str, np.ndarray], Details]:
        arrays = {
            f"{task}.{name}.{field}": layer
            for task, network in self.networks.items()
            for name, layers in network.weights.items()
            for field, layer in zip(_PLACES, layers, strict=False)
        }
        networks = {task: _NetworkDetails(sizes, list(LAYOUTS[task][:3])) for task, (sizes, _) in self.networks.items()}
        return arrays, Details(networks, list(self.history))

    @classmethod
    def unpack(cls, arrays: dict[str, np.ndarray], details: Details, origin: PathLike) -> Model:
        networks = {task: _unpack(task, arrays, network, origin) for task, network in details.networks.items()}
        return cls(networks, tuple(details.history))

    def save(self, path: PathLike) -> None:
        FORMAT.save(path, *self.pack())


def model_path(name: PathLike) -> Path:
    """Find a shipped model by its name, or any other by its path."""
    return Path(__file__).with_name("models") / f"{name}.safetensors" if name in SHIPPED else Path(name)


def _read(name: PathLike) -> Model:
    return Model.unpack(*FORMAT.load(model_path(name)), name)


_read_once = cache(_read)


def load_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else _read_once(model) if model in SHIPPED else _read(model)
