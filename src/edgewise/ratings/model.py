"""A trained model's arrays, and its file."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from edgewise.arrays import Doubles, Floats, Indices
from edgewise.errors import InputError
from edgewise.kernels.sgd import ENTRY, Side, Weights, interactions
from edgewise.ratings.descent import Settings
from edgewise.ratings.ids import Ids
from edgewise.ratings.matrix import CELL, RatingMatrix, Scale
from edgewise.ratings.progress import Epoch, Stop
from edgewise.storage import Format, PathLike

type Loss = Literal["squared", "implicit"]
CAUTION, HANDFUL = 3.0, 6.0
"""An item of `n` ratings ranks `CAUTION / √n + HANDFUL / n` standard deviations below its predicted rating."""
LOG_ODDS = 2.3
"""The implicit loss aims at ±1. This turns its score into the logarithm of a user's liking over everyone's."""


class Summary(msgspec.Struct, frozen=True):
    """What the last `fit` or `update` did. Errors are on the ratings held aside; None if there were too few."""

    ratings: int
    duplicates: int
    """Ratings that gave way to a later one for the same user and item."""
    held_rmse: float | None
    biases_rmse: float | None
    """Of biases alone."""
    stop: Stop
    seconds: float
    epochs: list[Epoch]


class _Details(msgspec.Struct):
    loss: Loss
    scale: Scale
    mean: float
    settings: Settings
    governed: int
    summary: Summary


_FORMAT = Format("rating model", 1, _Details)


def item_priors(matrix: RatingMatrix, loss: Loss) -> Floats:
    """What ranking adds to an item's score. Minus infinity keeps out an item that no one is known to like."""
    with np.errstate(divide="ignore"):
        if loss == "implicit":
            return (np.log(matrix.item_counts / len(matrix)) / LOG_ODDS).astype(np.float32)
        return (-CAUTION / np.sqrt(matrix.item_counts) - HANDFUL / matrix.item_counts).astype(np.float32)


@dataclass(frozen=True)
class Model:
    loss: Loss
    matrix: RatingMatrix
    """The ratings so far, which `recommend` leaves out and `update` trains on."""
    scale: Scale
    weights: Weights
    priors: Floats
    settings: Settings
    governed: int
    """The number of ratings for which the settings were chosen."""
    summary: Summary

    def predict(self, users: Indices, items: Indices) -> Doubles:
        """Take rows, of which -1 is an unknown id."""
        (mean, (left, user_biases), (right, item_biases)), pairs = self.weights, np.empty(len(users), ENTRY)
        pairs["user"], pairs["item"] = np.maximum(users, 0), np.maximum(items, 0)
        known_users, known_items = users >= 0, items >= 0
        scores = (interactions(pairs, left, right) * known_users + item_biases[items]) * known_items
        scores = scores.astype(np.float64) + mean + user_biases[users] * known_users
        if self.loss == "implicit":
            least = np.log(0.5 / len(self.matrix)) / LOG_ODDS
            return LOG_ODDS * (scores + np.where(known_items, np.maximum(self.priors[items], least), least))
        return (self.scale.offset + self.scale.unit * scores).clip(self.scale.lowest, self.scale.highest)

    def save(self, path: PathLike) -> None:
        matrix, (mean, users, items) = self.matrix, self.weights
        arrays = {"starts": matrix.starts, "items": matrix.cells["index"], "ratings": matrix.cells["value"].astype("f")}
        for name, ids, side in (("user", matrix.users, users), ("item", matrix.items, items)):
            text = np.frombuffer(msgspec.json.encode(ids.values.tolist()), np.uint8) if ids.are_text else None
            arrays[f"{name}_ids"] = ids.values if text is None else text
            arrays[f"{name}_factors"], arrays[f"{name}_biases"] = side
        details = _Details(self.loss, self.scale, mean, self.settings, self.governed, self.summary)
        _FORMAT.save(path, arrays | {"priors": self.priors}, details)

    @classmethod
    def load(cls, path: PathLike) -> Model:
        arrays, details = _FORMAT.load(path)
        try:
            (user_ids, users), (item_ids, items) = _read_side(arrays, "user"), _read_side(arrays, "item")
            cells = np.empty(len(arrays["items"]), CELL)
            cells["index"], cells["value"] = arrays.pop("items"), arrays.pop("ratings")
            starts, priors = arrays["starts"].astype(np.int64), arrays["priors"].astype(np.float32)
            # Kernels trust these.
            if not (
                (starts.shape, priors.shape) == ((len(user_ids) + 1,), (len(item_ids),))
                and (starts[0], starts[-1]) == (0, len(cells))
                and np.diff(starts).min() >= 0
                and cells["index"].max() < len(item_ids)
                and users.factors.shape[1] == items.factors.shape[1]
            ):
                raise ValueError("its arrays disagree")
        except (KeyError, IndexError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged ({error})") from error
        matrix, weights = RatingMatrix(user_ids, item_ids, starts, cells), Weights(details.mean, users, items)
        return cls(
            details.loss, matrix, details.scale, weights, priors, details.settings, details.governed, details.summary
        )


def _read_side(arrays: dict[str, np.ndarray], name: str) -> tuple[Ids, Side]:
    ids = arrays[f"{name}_ids"]
    if ids.dtype == np.uint8:
        ids = np.array(msgspec.json.decode(ids.tobytes(), type=list[str]), object)
    side = Side(*(arrays[f"{name}_{kind}"].astype(np.float32, copy=False) for kind in Side._fields))
    if side.factors.ndim != 2 or not ids.shape == side.biases.shape == side.factors.shape[:1]:
        raise ValueError(f"its {name}s' arrays disagree")
    if not all(np.isfinite(array).all() for array in side):
        raise ValueError(f"its {name}s' weights are not finite")
    return Ids(ids), side
