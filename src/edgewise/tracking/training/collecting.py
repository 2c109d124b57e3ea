"""A round's examples: this rank's share of the clips, tracked and labelled, or read back from the disk."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import joblib
import numpy as np
from numpy.random import Generator

from edgewise.errors import InputError
from edgewise.jobs import cache_path
from edgewise.storage import Format
from edgewise.tracking.graph import Graph
from edgewise.tracking.model import Model
from edgewise.tracking.training import clips
from edgewise.tracking.training.augmentation import add_phantoms, augment
from edgewise.tracking.training.batching import Shard
from edgewise.tracking.training.examples import Examples, Pile, Targets
from edgewise.tracking.training.playing import label_window, play

CACHE_BYTES = 4 << 30
_FORMAT = Format("training graphs", 1, list[str])
_ARRAYS = (*Graph._fields, *Targets._fields, "counts", "clips")

Watcher = Callable[[str], AbstractContextManager[object]]
"""Wraps each step of a run, given its name."""


@dataclass(frozen=True)
class DataSet:
    name: str
    recordings: list[clips.Recording]


class Collector:
    """Each data set gets an equal share of the clips that are not generated."""

    def __init__(self, data: list[DataSet], synthetic: float, watch: Watcher, *, cached: bool) -> None:
        self._data, self._synthetic, self._watch, self._cached = data, synthetic, watch, cached
        self.digest = joblib.hash([data_set.recordings for data_set in data], "sha1")

    def _play(self, rng: Generator, model: Model) -> dict[str, Examples]:
        paper = model.networks.get("mpntrack")
        # Node embeddings exist only for real detections.
        real = paper is not None and paper.sizes.embedding > 0
        if not self._data or (rng.random() < self._synthetic and not real):
            clip = clips.generate(rng)
        else:
            recordings = self._data[rng.integers(len(self._data))].recordings
            clip = clips.cut(rng, recordings[rng.integers(len(recordings))], real=real)
        if paper is not None:
            return label_window(rng, paper.sizes, clip)
        clip = augment(rng, clip if self._data else add_phantoms(rng, clip))
        return play(rng, model, clip) if len(clip.labelled) else {}

    def _build(self, model: Model, seed: list[int], numbers: range) -> dict[str, Shard]:
        piles, owners = defaultdict[str, Pile](Pile), defaultdict[str, list[int]](list)
        for number in numbers:
            with self._watch("track a clip"):
                rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[number]))
                for task, examples in self._play(rng, model).items():
                    piles[task].add(examples)
                    owners[task] += [number] * len(examples.counts)
        return {task: Shard(pile.whole(), np.array(owners[task], np.int64)) for task, pile in piles.items()}

    def collect(self, model: Model, seed: list[int], numbers: range) -> dict[str, Shard]:
        """A clip draws only on the seed and its own number, whichever rank gets it."""
        if not self._cached:
            return self._build(model, seed, numbers)
        paper = model.networks.get("mpntrack")
        tracker = joblib.hash(model.pack()[0], "sha1") if paper is None else paper.sizes.embedding
        path = cache_path("graphs", version("edgewise"), self.digest, self._synthetic, seed, numbers, tracker)
        with suppress(InputError, OSError):
            return _read(path)
        shards = self._build(model, seed, numbers)
        with suppress(OSError):  # Without room for them, graphs are only built again.
            _write(path, shards)
        return shards


def _read(path: Path) -> dict[str, Shard]:
    arrays, tasks = _FORMAT.load(path)
    path.touch()

    def shard(task: str) -> Shard:
        *rows, counts, numbers = (arrays[f"{task}.{name}"] for name in _ARRAYS)
        return Shard(Examples.of_arrays(rows, counts), numbers)

    return {task: shard(task) for task in tasks}


def _write(path: Path, shards: dict[str, Shard]) -> None:
    """The files that have gone unused for longest make room."""
    arrays = {
        f"{task}.{name}": array
        for task, (examples, numbers) in shards.items()
        for name, array in zip(_ARRAYS, (*examples.arrays, examples.counts, numbers), strict=True)
    }
    _FORMAT.save(path, arrays, list(shards))
    files = sorted(path.parent.glob("[!.]*"), key=lambda file: file.stat().st_mtime, reverse=True)
    for file, size in zip(files, np.cumsum([file.stat().st_size for file in files]), strict=True):
        if size > CACHE_BYTES:
            file.unlink()
