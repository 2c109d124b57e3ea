"""The thesis's governor, and the sampled rounds that it governs.

An epoch draws a sample in which no two ratings share a user or an item, so that all its updates can run at once, and
repeats them. A bandit chooses each epoch's step size, sample size and iterations among random configurations.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from edgewise import extras
from edgewise.arrays import Indices, Records
from edgewise.errors import InputError
from edgewise.kernels import sgd
from edgewise.kernels.compiler import kernel
from edgewise.kernels.sgd import Weights
from edgewise.ratings.bandit import Bandit
from edgewise.ratings.biases import USUAL_PENALTY, Biases
from edgewise.ratings.blocks import Blocks, Part, draw, new_seed
from edgewise.ratings.descent import Settings, first_weights, is_finite
from edgewise.ratings.governor import FIRST_WIDTH, PER_RATING, PER_ROW, Outcome
from edgewise.ratings.progress import Epoch, Progress
from edgewise.ratings.verdicts import judge

PARAMETERS = ("step", "samples", "iterations")
type Reward = Literal["own", "held-aside"]
FIXED_STEP, STEPS, MOST_ITERATIONS, MOST_SAMPLES = 0.012, (0.0005, 0.05), 20, 5000
"""The thesis's values. Its samples range from a tenth of the most, which here is also capped by the data."""
PENALTY = 0.05
DRAWS_PER_SAMPLE = 20


@dataclass(frozen=True)
class ThesisGovernor:
    """Give it to a `Factorizer` in place of the default governor.

    Args:
        governed: Any of "step", "samples" and "iterations". The others are fixed.
        reward: The fall in error on each epoch's "own" sample, as in the thesis, or on ratings "held-aside".
        timed: Divide rewards by seconds, as in the thesis. Otherwise by updates, so that a seed repeats.
        device: A PyTorch device for the rounds. None for the CPU kernel.
    """

    governed: Collection[str] = PARAMETERS
    reward: Reward = "own"
    epochs: int = 300
    configurations: int = 20
    timed: bool = True
    device: str | None = None

    def __post_init__(self) -> None:
        if not set(self.governed) <= set(PARAMETERS):
            raise InputError(f"governed must be a list of any of {PARAMETERS}, but is {self.governed!r}")
        if self.reward not in ("own", "held-aside"):
            raise InputError(f'reward must be "own" or "held-aside", but is {self.reward!r}')
        if self.epochs < 1 or self.configurations < 1:
            raise InputError("epochs and configurations must be at least 1")


class Configuration(NamedTuple):
    step: float
    samples: int
    iterations: int


class Rounds(Protocol):
    def train(self, sample: Records, step: float, iterations: int) -> None: ...

    def rmse(self, entries: Records) -> float: ...

    def weights(self) -> Weights: ...


class KernelRounds:
    def __init__(self, weights: Weights, penalty: float) -> None:
        self._weights, self._penalty = weights, penalty
        self._rates = np.empty((len(weights.users.biases), 5), "f"), np.empty((len(weights.items.biases), 5), "f")

    def train(self, sample: Records, step: float, iterations: int) -> None:
        for rates, rows in zip(self._rates, (sample["user"], sample["item"]), strict=True):
            rates[rows] = (step, 1 - step * self._penalty) * 2 + (0,)
        sgd.descend(sample, np.tile([0, len(sample)], (iterations, 1)), self._weights, *self._rates)

    def rmse(self, entries: Records) -> float:
        return judge(self._weights, entries).rmse

    def weights(self) -> Weights:
        return self._weights


@kernel
def _draw_apart(entries: Records, users: Indices, items: Indices, out: Records, seed: int) -> int:
    """`users` and `items` hold the seed of the last sample that took each. Return how much of `out` was filled."""
    state, count = np.uint64(seed), 0
    for _ in range(DRAWS_PER_SAMPLE * len(out)):
        state, place = draw(state, len(entries))
        entry = entries[place]
        if users[entry.user] != seed and items[entry.item] != seed:
            users[entry.user] = items[entry.item] = seed
            out[count] = entry
            count += 1
            if count == len(out):
                break
    return count


class Sampler:
    """Draws ratings that share no user and no item. It gives fewer than asked where more are hard to find."""

    def __init__(self, entries: Records, part: Part, random: np.random.Generator) -> None:
        self._entries = np.concatenate([entries[start:stop] for start, stop in part.spans.reshape(-1, 2)])
        self._taken, self._random = (np.full(len(part.user_counts), -1), np.full(len(part.item_counts), -1)), random

    def draw(self, size: int) -> Records:
        out = np.empty(size, sgd.ENTRY)
        return out[: _draw_apart(self._entries, *self._taken, out, new_seed(self._random))]


def _configurations(governor: ThesisGovernor, most: int, random: np.random.Generator) -> list[Configuration]:
    fixed = Configuration(FIXED_STEP, most, 1)
    drawn = (
        Configuration(
            random.uniform(*STEPS),
            int(random.integers(max(most // 10, 1), most + 1)),
            int(random.integers(1, MOST_ITERATIONS + 1)),
        )
        for _ in range(governor.configurations)
    )
    return [fixed._replace(**{name: getattr(each, name) for name in governor.governed}) for each in drawn]


def _rounds(weights: Weights, device: str | None) -> Rounds:
    if device is None:
        return KernelRounds(weights, PENALTY)
    extras.require("train", "Running rounds on a PyTorch device")
    from edgewise.ratings.torch_rounds import TorchRounds

    return TorchRounds(weights, PENALTY, device)


def fit_thesis(
    governor: ThesisGovernor,
    blocks: Blocks,
    progress: Progress,
    unit: float,
    width: int | None,
    random: np.random.Generator,
) -> Outcome:
    part, width = blocks.training, width or FIRST_WIDTH
    zeros = Biases(0.0, np.zeros(len(part.user_counts)), np.zeros(len(part.item_counts)), (0, 0), (0, 0))
    rounds = _rounds(first_weights(zeros, width, part, random), governor.device)
    sampler = Sampler(blocks.entries, part, random)
    sample = sampler.draw(min(MOST_SAMPLES, len(part.user_counts), len(part.item_counts)))
    configurations = _configurations(governor, len(sample), random)
    bandit, errors = (
        Bandit(len(configurations), random),
        {"own": rounds.rmse(sample), "held-aside": rounds.rmse(blocks.held)},
    )
    progress.begin()
    progress.stop = "epochs"
    while len(progress.epochs) < governor.epochs and progress.allows(1):
        choice, began, before = bandit.choose(), time.perf_counter(), errors[governor.reward]
        step, samples, iterations = configurations[choice]
        sample = sampler.draw(samples)
        rounds.train(sample, step, iterations)
        own, seconds, updates = rounds.rmse(sample), time.perf_counter() - began, len(sample) * iterations
        errors = {"own": own, "held-aside": rounds.rmse(blocks.held)}
        bandit.learn(choice, before - errors[governor.reward], seconds if governor.timed else updates)
        held, action = errors["held-aside"] * unit, f"{len(sample)} samples × {iterations}"
        progress.record(Epoch(action, True, held, step, 100 * PENALTY, width, updates, progress.seconds(), own * unit))
    if not is_finite(weights := rounds.weights()):
        raise InputError("training diverged under the thesis's governor; the default governor rolls such steps back")
    settings = Settings(1.0, PER_ROW, PER_RATING, USUAL_PENALTY, USUAL_PENALTY)
    return Outcome(weights, settings, errors["held-aside"] * unit if len(blocks.held) else None, None)
