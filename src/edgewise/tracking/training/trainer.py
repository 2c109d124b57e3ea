"""Training in rounds: track fresh clips with the current weights, then learn from what went wrong.

A round draws only on the seed and its own number, so a run that resumes from a checkpoint ends as an unbroken one.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch
from numpy.random import Generator

from edgewise.errors import InputError
from edgewise.storage import Format
from edgewise.tracking import mpntrack
from edgewise.tracking.model import Model, Network, shapes
from edgewise.tracking.network import Sizes, initial_weights
from edgewise.tracking.training import clips
from edgewise.tracking.training.augmentation import add_phantoms, augment
from edgewise.tracking.training.examples import Examples
from edgewise.tracking.training.learning import Learner, batches
from edgewise.tracking.training.playing import label_window, play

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


@dataclass(frozen=True)
class DataSet:
    name: str
    recordings: list[clips.Recording]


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


def _digest(data: list[DataSet], start: Model) -> str:
    digest, arrays = hashlib.sha256(), list(start.pack()[0].values())
    for recording in (recording for data_set in data for recording in data_set.recordings):
        arrays += [recording.truth.ids, recording.truth.boxes, (recording.labelled or recording.truth).boxes]
        arrays.append(np.array([recording.sequence.fps]))
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


class Trainer:
    """Trains a new model, or fine-tunes `start`. Each data set gets an equal share of the clips that are not generated.

    A checkpoint of the same run is taken up where it stopped.
    """

    def __init__(self, data: list[DataSet], settings: Settings, checkpoint: Path, start: Model | None = None) -> None:
        self._data, self._settings, self._checkpoint, self._start = data, settings, checkpoint, start
        start = start or new_model(settings, _embedding_width(data) if settings.paper else 0)
        self._learners = {task: Learner(task, network) for task, network in start.networks.items()}
        names = [f"{data_set.name} ({len(data_set.recordings)} sequences)" for data_set in data]
        names += ["generated scenes"] if settings.synthetic or not data else []
        entry = f"{settings.rounds} rounds of {settings.clips} clips, seed {settings.seed}: {', '.join(names)}"
        self._model = Model(
            {task: learner.network for task, learner in self._learners.items()}, (*start.history, entry)
        )
        self._inputs, self.losses = _digest(data, start), list[dict[str, float]]()
        if checkpoint.exists():
            self._resume()

    @property
    def model(self) -> Model:
        return self._model if self._start is None else self._model.blended(self._start, FINE_TUNED_SHARE)

    @property
    def finished_rounds(self) -> int:
        return len(self.losses)

    def _state(self) -> dict[str, np.ndarray]:
        return {
            f"{task}.{name}": array
            for task, learner in self._learners.items()
            for name, array in learner.state().items()
        }

    def _resume(self) -> None:
        arrays, saved = _FORMAT.load(self._checkpoint)
        if (saved.settings, saved.inputs) != (self._settings, self._inputs):
            raise InputError(
                f"{self._checkpoint} belongs to an unfinished run with other data or settings; "
                "repeat that run's command to finish it, delete the file, or choose another -o"
            )
        for name, array in self._state().items():
            array[...] = arrays[name]
        self.losses = saved.losses

    def _play(self, rng: Generator) -> dict[str, Examples]:
        paper = self._model.networks.get("mpntrack")
        # Node embeddings exist only for real detections.
        real = paper is not None and paper.sizes.embedding > 0
        if not self._data or (rng.random() < self._settings.synthetic and not real):
            clip = clips.generate(rng)
        else:
            recordings = self._data[rng.integers(len(self._data))].recordings
            clip = clips.cut(rng, recordings[rng.integers(len(recordings))], real=real)
        if paper is not None:
            return label_window(rng, paper.sizes, clip)
        clip = augment(rng, clip if self._data else add_phantoms(rng, clip))
        return play(rng, self._model, clip) if len(clip.labelled) else {}

    def _collect(self, rng: Generator) -> dict[str, list[Examples]]:
        share = min(1.0, (self.finished_rounds + 1) / SHORT_ROUNDS) if self._start is None else 1.0
        found: dict[str, list[Examples]] = {}
        for _ in range(max(1, round(share * self._settings.clips))):
            for task, examples in self._play(rng).items():
                found.setdefault(task, []).append(examples)
        return found

    def _learn(self, rng: Generator, task: str, examples: Examples) -> float:
        """Return the mean loss on links. The rate warms up over the first round, then falls in a straight line."""
        order = [batch for _ in range(EPOCHS) for batch in batches(rng, examples, BATCH_EDGES[task])]
        total, peak = 0.0, RATE if self._start is None else FINE_TUNING_RATE
        for index, batch in enumerate(order):
            rounds = self.finished_rounds + (index + 1) / len(order)
            rate = peak * min(2 * rounds, 1.02 - rounds / self._settings.rounds)
            total += self._learners[task].step(examples.take(batch), rate)["links"]
        return total / max(len(order), 1)

    def run(self) -> Iterator[dict[str, float]]:
        """Train the remaining rounds. After each, write the checkpoint and yield each network's loss."""
        # The kernels do the heavy work. One thread for the rest gives one result on any number of cores.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            while self.finished_rounds < self._settings.rounds:
                rng = np.random.default_rng([self._settings.seed, self.finished_rounds, len(self._model.history)])
                found = self._collect(rng)
                losses = {
                    task: self._learn(rng, task, Examples.join(found.pop(task)))
                    for task in self._learners
                    if task in found
                }
                self.losses.append(losses)
                _FORMAT.save(self._checkpoint, self._state(), _Checkpoint(self._settings, self._inputs, self.losses))
                yield losses
        finally:
            torch.set_num_threads(threads)
