"""The public class."""

from collections.abc import Callable
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np
import polars as pl

from edgewise.arrays import Doubles, Floats, Indices
from edgewise.errors import InputError
from edgewise.kernels.sgd import Side, Weights
from edgewise.kernels.threads import thread_count
from edgewise.ratings.blocks import Blocks
from edgewise.ratings.columns import as_ratings, frame_columns, is_frame
from edgewise.ratings.descent import Descent
from edgewise.ratings.folding import solve_users, with_ratings
from edgewise.ratings.governor import Governor
from edgewise.ratings.ids import Coded, encode
from edgewise.ratings.matrix import CELL, RatingMatrix, Scale
from edgewise.ratings.model import LOG_ODDS, Loss, Model, Summary, item_priors
from edgewise.ratings.progress import Epoch, Progress, energy_meter
from edgewise.ratings.ranking import as_chunks, best_items
from edgewise.ratings.thesis import ThesisGovernor, fit_thesis
from edgewise.storage import PathLike

MOST_FACTORS, MOST_RESULTS = 1024, 200_000_000
REGOVERN_GROWTH = 1.5
HALF_TRUSTED = 5
"""An item with this many ratings has its similarity to others halved."""


def _check_whole(name: str, value: Any, least: int, most: float) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, but is {value!r}")


def _reordered(weights: Weights, users: Indices, items: Indices) -> Weights:
    sides = (
        Side(side.factors[rows], side.biases[rows]) for side, rows in zip(weights[1:], (users, items), strict=True)
    )
    return Weights(weights.mean, *sides)


class Factorizer:
    """Predicts ratings and recommends items. It needs no settings: a governor tunes it while it trains.

    Args:
        threads: None for every core. The result does not depend on it.
        loss: "squared" learns ratings. "implicit" learns who has which items, from the pairs rated above zero.
        time_budget: Seconds for a whole `fit` or `update`, which then ends with its best model so far.
            Compiling, on a first run, does not count.
        energy_budget: The same in joules of the machine's CPUs, where they have a meter.
        factors: Fixes their number, which is otherwise governed, up to 64.
        governor: The thesis's, in place of the default one.
        on_epoch: Is called after each epoch.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        seed: int = 0,
        loss: Loss = "squared",
        time_budget: float | None = None,
        energy_budget: float | None = None,
        factors: int | None = None,
        governor: ThesisGovernor | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
    ) -> None:
        _check_whole("seed", seed, 0, 2**64)
        if factors is not None:
            _check_whole("factors", factors, 1, MOST_FACTORS)
        if loss not in get_args(Loss.__value__):
            raise InputError(f'loss must be "squared" or "implicit", but is {loss!r}')
        if governor is not None and loss == "implicit":
            raise InputError("the thesis's governor learns ratings, and has no implicit loss")
        for name, budget in (("time_budget", time_budget), ("energy_budget", energy_budget)):
            if budget is not None and not (isinstance(budget, Real) and budget > 0):
                raise InputError(f"{name} must be a positive number, but is {budget!r}")
        if energy_budget is not None:
            energy_meter()  # Refuses before any file is read.
        self.threads, self.seed, self.loss, self.factors = thread_count(threads), seed, loss, factors
        self.time_budget, self.energy_budget = time_budget, energy_budget
        self.governor, self.on_epoch = governor, on_epoch
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise InputError("this Factorizer has no model yet; call fit, or use Factorizer.load")
        return self._model

    @property
    def summary(self) -> Summary:
        return self.model.summary

    @property
    def users(self) -> np.ndarray:
        return self.model.matrix.users.values.copy()

    @property
    def items(self) -> np.ndarray:
        return self.model.matrix.items.values.copy()

    def _adopt(self, model: Model) -> Self:
        self._model = model
        for name in ("_item_chunks", "_directions"):
            vars(self).pop(name, None)
        return self

    def fit(self, users: Any, items: Any = None, ratings: Any = None) -> Self:
        """Train from nothing, on three columns, a data frame or a SciPy matrix. A pair's last rating counts."""
        with Progress(self.time_budget, self.energy_budget, self.on_epoch).metered() as progress:
            given = as_ratings(users, items, ratings, implicit=self.loss == "implicit")
            matrix, count = RatingMatrix.of(given), len(given.values)
            del given
            return self._train(matrix, count - len(matrix), progress, None)

    def update(self, users: Any, items: Any = None, ratings: Any = None) -> Self:
        """Add ratings, and train on from the present model with its settings.

        Once there are half as many ratings again as those settings were chosen for, it trains anew instead.
        """
        with Progress(self.time_budget, self.energy_budget, self.on_epoch).metered() as progress:
            new = as_ratings(users, items, ratings, implicit=self.loss == "implicit")
            model = with_ratings(self.model, new)
            duplicates = len(self.model.matrix) + len(new.values) - len(model.matrix)
            warm = len(model.matrix) < REGOVERN_GROWTH * model.governed
            return self._train(model.matrix, duplicates, progress, model if warm else None)

    def fold_in(self, users: Any, items: Any = None, ratings: Any = None) -> Self:
        """Add ratings, and solve for their users alone. Nothing changes for anyone else."""
        new = as_ratings(users, items, ratings, implicit=self.loss == "implicit")
        model = with_ratings(self.model, new)
        solve_users(model, model.matrix.users.rows(new.users.ids))
        return self._adopt(model)

    def _train(self, matrix: RatingMatrix, duplicates: int, progress: Progress, start: Model | None) -> Self:
        implicit, random = self.loss == "implicit", np.random.default_rng(self.seed)
        taught = matrix.positives() if implicit else matrix
        if not len(taught):
            raise InputError("the implicit loss learns from ratings above zero, and there are none")
        scale = Scale(0.0, 1.0, -1.0, 1.0) if implicit else matrix.scale()
        scale = scale if start is None else scale._replace(offset=start.scale.offset, unit=start.scale.unit)
        blocks = Blocks.of(taught, scale, random, implicit=implicit)
        governor = Governor(Descent(blocks, self.threads, random), progress, scale.unit, self.factors)
        if start is not None:
            outcome = governor.resume(_reordered(start.weights, blocks.user_order, blocks.item_order), start.settings)
        elif self.governor is not None:
            outcome = fit_thesis(self.governor, blocks, progress, scale.unit, self.factors, random)
        else:
            outcome = governor.fit()
        weights = _reordered(outcome.weights, blocks.user_order.argsort(), blocks.item_order.argsort())
        errors, seconds = (outcome.held_rmse, outcome.biases_rmse), progress.seconds()
        summary = Summary(len(matrix), duplicates, *errors, progress.stop, seconds, progress.epochs)
        priors, governed = item_priors(taught, self.loss), len(matrix) if start is None else start.governed
        return self._adopt(Model(self.loss, matrix, scale, weights, priors, outcome.settings, governed, summary))

    def predict(self, users: Any, items: Any = None) -> Doubles:
        """Predict a rating for each pair, from two columns or a data frame. One id goes with all of the others.

        An unknown id gets the mean and the other's bias. With the implicit loss, this is the score of `recommend`.
        """
        if items is None:
            if not is_frame(users):
                raise InputError("give users and items, or one data frame")
            users, items = frame_columns(users, ("user", "item"), needed=2)
        matrix = self.model.matrix
        rows = matrix.users.find(encode(users, "users")), matrix.items.find(encode(items, "items"))
        if len({len(side) for side in rows} - {1}) > 1:
            raise InputError(f"there are {len(rows[0])} users and {len(rows[1])} items")
        return self.model.predict(*np.broadcast_arrays(*rows))

    @cached_property
    def _item_chunks(self) -> Floats:
        factors, biases = self.model.weights.items
        return as_chunks(factors, biases + self.model.priors)

    def recommend(self, users: Any, n: int = 10) -> pl.DataFrame:
        """Return `user`, `rank`, `item` and `score` for each user's best `n` items that they have not rated.

        The score is the predicted rating, less a margin for items with few ratings. Unknown users get what is best
        for people in general.
        """
        asked = encode(users, "users")
        items, scores = self.best_rows(self.model.matrix.users.find(asked), n)
        return self._table(("user", "rank", "item", "score"), asked, items, scores)

    def best_rows(self, users: Indices, n: int) -> tuple[Indices, Doubles]:
        """`recommend` as two (users, n) arrays, with places in `self.users` and `self.items` for ids, or -1."""
        model, known, count = self.model, (users >= 0)[:, None], self._count(len(users), n)
        (mean, (factors, biases), _), matrix = model.weights, model.matrix
        queries, spans = factors[users] * known, matrix.spans(users)
        items, scores = best_items(queries, self._item_chunks, spans, matrix.cells, count, self.threads)
        standard = scores.astype(np.float64) + mean + biases[users, None] * known
        return items, model.scale.offset + (LOG_ODDS if self.loss == "implicit" else model.scale.unit) * standard

    @cached_property
    def _directions(self) -> tuple[Floats, Floats]:
        factors, counts = self.model.weights.items.factors.astype(np.float64), self.model.matrix.item_counts[:, None]
        lengths = np.linalg.norm(factors, axis=1, keepdims=True)
        directions = (factors / np.where(lengths, lengths, 1)).astype(np.float32)
        offsets = np.where(lengths[:, 0], 0, -np.inf).astype(np.float32)
        return directions, as_chunks(directions * (counts / (counts + HALF_TRUSTED)).astype(np.float32), offsets)

    def similar_items(self, items: Any, n: int = 10) -> pl.DataFrame:
        """Return `item`, `rank`, `similar` and `score`: the cosine of the factors, less for items with few ratings."""
        asked = encode(items, "items")
        rows = self.model.matrix.items.find(asked)
        if (rows < 0).any():
            raise InputError(f"the model knows no item {asked.ids.values.tolist()[asked.codes[rows.argmin()]]!r}")
        (directions, chunks), themselves = self._directions, np.zeros(len(rows), CELL)
        themselves["index"] = rows
        spans = np.add.outer(np.arange(len(rows)), [0, 1])
        found, scores = best_items(directions[rows], chunks, spans, themselves, self._count(len(rows), n), self.threads)
        found[~directions[rows].any(axis=1)] = -1
        return self._table(("item", "rank", "similar", "score"), asked, found, scores.astype(np.float64))

    def _count(self, lists: int, n: int) -> int:
        _check_whole("n", n, 1, 2**63)
        count = min(int(n), len(self.model.matrix.items))
        if lists * count > MOST_RESULTS:
            raise InputError(f"{lists:,} lists of {count:,} are over {MOST_RESULTS:,} rows; ask for fewer at a time")
        return count

    def _table(self, names: tuple[str, ...], asked: Coded, items: Indices, scores: Doubles) -> pl.DataFrame:
        found = items >= 0
        lists, ranks = np.nonzero(found)
        columns = (
            asked.ids.series(asked.codes[lists]),
            ranks + 1,
            self.model.matrix.items.series(items[found]),
            scores[found],
        )
        return pl.DataFrame(dict(zip(names, columns, strict=True)))

    def save(self, path: PathLike) -> None:
        """The file holds the ratings too."""
        self.model.save(path)

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> Self:
        """The options are those of a new `Factorizer`, except for the loss, which is the model's."""
        model = Model.load(path)
        return cls(loss=model.loss, **options)._adopt(model)
