"""The rating sets that the benchmarks and tests use, and their split."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

FILES = {"ml-latest-small": "ratings.csv", "filmtrust": "ratings.txt", "anime": "anime_ratings.dat"}


class Triples(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Triples:
        return Triples(*(column[rows] for column in self))

    def split(self, seed: int = 0) -> tuple[Triples, Triples]:
        """Return the training set and the test set, which is the first tenth of a permutation."""
        order = np.random.default_rng(seed).permutation(len(self.ratings))
        return self.take(order[len(order) // 10 :]), self.take(order[: len(order) // 10])

    def rmse(self, predictions: np.ndarray | float) -> float:
        return float(np.sqrt(np.mean((self.ratings - predictions) ** 2)))


def real(name: str) -> Triples:
    path = Path(os.environ["EDGEWISE_DATA"]) / "ratings" / name / FILES[name]
    rows = np.loadtxt(path, delimiter="," if path.suffix == ".csv" else None, skiprows=int(name != "filmtrust"))
    return Triples(rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64), rows[:, 2].copy())


def synthetic(
    count: int = 10_000_000,
    users: int = 70_000,
    items: int = 10_000,
    *,
    rank: int = 16,
    signal: float = 0.6,
    noise: float = 0.7,
    seed: int = 0,
) -> Triples:
    """Distinct pairs with Zipf exponents 0.7 and 1.0. Biases, the low-rank term and the noise are normal."""
    random = np.random.default_rng(seed)

    def zipf(size: int, exponent: float, draws: int) -> np.ndarray:
        weights = np.arange(1, size + 1) ** -exponent
        return random.permutation(np.arange(size).repeat(random.multinomial(draws, weights / weights.sum())))

    pairs = np.empty(0, np.int64)
    while len(pairs) < count:
        draws = max(2 * (count - len(pairs)), count // 4)
        pairs = np.sort(np.concatenate([pairs, zipf(users, 0.7, draws) * items + zipf(items, 1.0, draws)]))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    user, item = np.divmod(random.permutation(pairs)[:count], items)
    left, right = (random.normal(0, (signal**2 / rank) ** 0.25, (rank, size)) for size in (users, items))
    ratings = 3.5 + random.normal(0, 0.4, users)[user] + random.normal(0, 0.4, items)[item]
    ratings += sum(left[axis][user] * right[axis][item] for axis in range(rank)) + random.normal(0, noise, count)
    return Triples(random.permutation(users)[user], random.permutation(items)[item], ratings)


def biases_alone(training: Triples, test: Triples) -> float:
    """Return the test RMSE of user and item biases, under the penalties that are best on that test set."""
    (users, asked_users), (items, asked_items) = (
        np.split(np.unique(np.concatenate(columns), return_inverse=True)[1], [len(training.ratings)])
        for columns in zip(training[:2], test[:2], strict=True)
    )
    mean, size = training.ratings.mean(), len(users) + len(asked_users)

    def rmse(penalty: float) -> float:
        user_biases = np.zeros(size)
        for _ in range(10):
            left = training.ratings - mean - user_biases[users]
            item_biases = np.bincount(items, left, size) / (np.bincount(items, minlength=size) + penalty)
            left = training.ratings - mean - item_biases[items]
            user_biases = np.bincount(users, left, size) / (np.bincount(users, minlength=size) + penalty)
        return test.rmse(mean + user_biases[asked_users] + item_biases[asked_items])

    return min(map(rmse, (2, 3, 5, 10)))
