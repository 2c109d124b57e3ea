"""Training in rounds: track fresh clips with the current weights, then learn from what went wrong.

A round draws only on the seed and its own number, so a run that resumes from a checkpoint ends as an unbroken one.
"""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import joblib
import msgspec
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from edgewise.errors import InputError
from edgewise.nn.hardware import Hardware
from edgewise.nn.ranks import Ranks
from edgewise.storage import Format
from edgewise.tracking import mpntrack
from edgewise.tracking.model import Model, Network, shapes
from edgewise.tracking.network import Sizes, initial_weights
from edgewise.tracking.training.batching import Batcher, Shard
from edgewise.tracking.training.collecting import Collector, DataSet, Watcher
from edgewise.tracking.training.learning import Learner

SIZES = {"online": Sizes(), "lookahead": Sizes(), "join": Sizes(1, 16, 32, 16), "polish": Sizes(0, 32, 64, 32)}
BATCH_EDGES = {"online": 4000, "lookahead": 4000, "join": 400, "polish": 1500, "mpntrack": 3000}
EPOCHS = 2
RATE, FINE_TUNING_RATE = 3e-3, 1e-3
FINE_TUNED_SHARE = 0.7
"""Going back part of the way to the start keeps most of the gain, and forgets less (Wortsman et al. 2022)."""
SHORT_ROUNDS = 4
"""An untrained tracker's mistakes soon stop being typical, so the first rounds are short."""


class Settings(msgspec.Struct, frozen=True):
    rounds: int
    clips: int = 300
    """Per round."""
    synthetic: float = 0.2
    """The share of clips that are generated."""
    seed: int = 0
    steps: int | None = None
    """Message-passing steps of a new model's frame networks, if not the usual."""
    paper: bool = False
    """Whether a new model is the mpntrack preset."""


class _Checkpoint(msgspec.Struct):
    settings: Settings
    inputs: str
    losses: list[dict[str, float]]


_FORMAT = Format("training checkpoint", 1, _Checkpoint)


def new_model(settings: Settings, embedding: int = 0) -> Model:
    rng, networks = np.random.default_rng(settings.seed), {}
    preset = {"mpntrack": msgspec.structs.replace(mpntrack.SIZES, embedding=embedding)} if settings.paper else SIZES
    for task, sizes in preset.items():
        if settings.steps is not None and task not in ("join", "polish"):
            sizes = msgspec.structs.replace(sizes, steps=settings.steps)
        networks[task] = Network(sizes, initial_weights(shapes(task, sizes), rng))
    return Model(networks)


def _embedding_width(data: list[DataSet]) -> int:
    found = (recording.labelled for data_set in data for recording in data_set.recordings)
    widths = {0 if rows is None or rows.embeddings is None else rows.embeddings.shape[1] for rows in found}
    if len(widths) > 1:
        raise InputError(f"node embeddings must have one width in all sequences, but have {sorted(widths)}")
    return max(widths, default=0)


class Trainer:
    """Trains a new model, or fine-tunes `start`. A checkpoint of the same run is taken up where it stopped."""

    def __init__(
        self,
        data: list[DataSet],
        settings: Settings,
        checkpoint: Path,
        start: Model | None = None,
        *,
        hardware: Hardware = Hardware(),  # noqa: B008
        ranks: Ranks = Ranks(),  # noqa: B008
        cached: bool | None = None,
        watch: Watcher = nullcontext,
    ) -> None:
        """Unless `cached` says otherwise, graphs are kept on disk only if they do not depend on the weights."""
        self._settings, self._checkpoint, self._start = settings, checkpoint, start
        self._ranks, self._watch = ranks, watch
        start = start or new_model(settings, _embedding_width(data) if settings.paper else 0)
        paper = "mpntrack" in start.networks
        self._collector = Collector(data, settings.synthetic, watch, cached=paper if cached is None else cached)
        self._learners = {task: Learner(task, network, hardware, ranks) for task, network in start.networks.items()}
        self._batchers = {task: Batcher(BATCH_EDGES[task], hardware, ranks, balanced=paper) for task in self._learners}
        names = [f"{data_set.name} ({len(data_set.recordings)} sequences)" for data_set in data]
        names += ["generated scenes"] if settings.synthetic or not data else []
        entry = f"{settings.rounds} rounds of {settings.clips} clips, seed {settings.seed}: {', '.join(names)}"
        self._history = (*start.history, entry)
        self._inputs, self.losses = (
            self._collector.digest + joblib.hash(start.pack()[0], "sha1"),
            list[dict[str, float]](),
        )
        self._resume()

    def _latest(self) -> Model:
        return Model({task: learner.network() for task, learner in self._learners.items()}, self._history)

    @property
    def model(self) -> Model:
        return self._latest() if self._start is None else self._latest().blended(self._start, FINE_TUNED_SHARE)

    @property
    def finished_rounds(self) -> int:
        return len(self.losses)

    def _state(self) -> dict[str, Tensor]:
        return {
            f"{task}.{index}": tensor
            for task, learner in self._learners.items()
            for index, tensor in enumerate(learner.state())
        }

    def _resume(self) -> None:
        """Only the leading rank need see the file."""
        run = self._settings, self._inputs
        found = _FORMAT.load(self._checkpoint) if self._ranks.leads and self._checkpoint.exists() else None
        runs, (found, *_) = zip(*self._ranks.gather((run, found)), strict=True)
        if any(other != run for other in runs):
            raise InputError("the ranks were given different data or settings")
        if found is None:
            return
        arrays, saved = found
        if (saved.settings, saved.inputs) != run:
            raise InputError(
                f"{self._checkpoint} belongs to an unfinished run with other data or settings; "
                "repeat that run's command to finish it, delete the file, or choose another -o"
            )
        for name, tensor in self._state().items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        self.losses = saved.losses

    def _learn(self, rng: Generator, task: str, shard: Shard | None) -> float | None:
        """Return the mean loss on links. The rate warms up over the first round, then falls in a straight line."""
        count, batches = self._batchers[task].batches(rng, shard, EPOCHS)
        total, peak = 0.0, RATE if self._start is None else FINE_TUNING_RATE
        with closing(batches):
            for index in range(count):
                rounds = self.finished_rounds + (index + 1) / count
                rate = peak * min(2 * rounds, 1.02 - rounds / self._settings.rounds)
                with self._watch(f"learn {task}"):
                    total += self._learners[task].step(next(batches), rate)
        return total / count if count else None

    def _round(self) -> dict[str, float]:
        seed = [self._settings.seed, self.finished_rounds, len(self._history)]
        share = min(1.0, (self.finished_rounds + 1) / SHORT_ROUNDS) if self._start is None else 1.0
        numbers = range(self._ranks.own, max(1, round(share * self._settings.clips)), self._ranks.count)
        shards, rng = self._collector.collect(self._latest(), seed, numbers), np.random.default_rng(seed)
        losses = {task: self._learn(rng, task, shards.pop(task, None)) for task in self._learners}
        return {task: loss for task, loss in losses.items() if loss is not None}

    def run(self) -> Iterator[dict[str, float]]:
        """Train the remaining rounds. After each, write the checkpoint and yield each network's loss."""
        # One thread gives one result on any machine size. More cores are for more ranks, which share the tracking too.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            while self.finished_rounds < self._settings.rounds:
                losses = [*self.losses, self._round()]
                with self._watch("checkpoint"):
                    if self._ranks.leads:
                        arrays = {name: tensor.numpy(force=True) for name, tensor in self._state().items()}
                        _FORMAT.save(self._checkpoint, arrays, _Checkpoint(self._settings, self._inputs, losses))
                self.losses = losses
                yield losses[-1]
        finally:
            torch.set_num_threads(threads)
