"""Ratings by user, each pair once. Of a pair that is given again, the last rating counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Flags, Indices, Records, ranges
from edgewise.kernels.compiler import kernel
from edgewise.ratings.columns import Ratings
from edgewise.ratings.ids import Coded, Codes, Ids

CELL = np.dtype([("index", np.uint32), ("value", np.float64)])
"""Values keep every digit until they are standardised, since float32 would round each scale in its own way."""
_BYTES = np.dtype((np.void, CELL.itemsize))
"""NumPy copies cells several times as fast when it does not know their fields."""


class Scale(NamedTuple):
    """Training sees `(rating − offset) / unit`, so that nothing in it depends on the ratings' scale."""

    offset: float
    unit: float
    lowest: float
    highest: float


@kernel
def _count(indices: Codes, size: int) -> Indices:
    """`np.bincount` would first copy the indices to int64."""
    counts = np.zeros(size, np.int64)
    for index in indices:
        counts[index] += 1
    return counts


@kernel
def _by_item(users: Codes, items: Codes, values: Doubles, ends: Indices, out: Records) -> None:
    for row in range(len(values)):
        cell = out[ends[items[row]]]
        cell["index"], cell["value"] = users[row], values[row]
        ends[items[row]] += 1


@kernel
def _by_user(by_item: Records, item_starts: Indices, ends: Indices, out: Records) -> Indices:
    """A pair that repeats overwrites itself, which leaves its user short. Return the number of users of each item."""
    latest, counts = np.full(len(ends), -1, np.int32), np.zeros(len(item_starts) - 1, np.int64)
    for item in range(len(counts)):
        count = 0
        for row in range(item_starts[item], item_starts[item + 1]):
            user = by_item[row]["index"]
            new = latest[user] != item
            latest[user] = item
            ends[user] += new
            count += new
            cell = out[ends[user] - 1]
            cell["index"], cell["value"] = item, by_item[row]["value"]
        counts[item] = count
    return counts


@kernel
def _moments(cells: Records) -> tuple[float, float, float, float]:
    first = low = high = cells[0]["value"]
    total = squares = 0.0
    for row in range(len(cells)):
        value = cells[row]["value"]
        low, high, shifted = min(low, value), max(high, value), value - first
        total += shifted
        squares += shifted * shifted
    mean = total / len(cells)
    return first + mean, max(squares / len(cells) - mean * mean, 0.0) ** 0.5, low, high


def _starts(counts: Indices) -> Indices:
    return np.concatenate([[0], counts.cumsum()])


def _within(starts: Indices, counts: Indices, size: int) -> Flags:
    """Mark `counts` places from each of the rising `starts`."""
    edges = np.concatenate([[0], np.stack([starts, starts + counts], axis=1).ravel(), [size]])
    return (np.arange(len(edges) - 1) % 2 == 1).repeat(np.diff(edges))


@dataclass(frozen=True)
class RatingMatrix:
    users: Ids
    items: Ids
    starts: Indices
    """User `u` has `cells[starts[u] : starts[u + 1]]`."""
    cells: Records
    """An item's row as `index`, and the rating as `value`."""

    @classmethod
    def of(cls, ratings: Ratings) -> RatingMatrix:
        """Two counting sorts, after which the order of the input no longer shows."""
        (users, user_codes), (items, item_codes), values = ratings
        starts, item_starts = _starts(_count(user_codes, len(users))), _starts(_count(item_codes, len(items)))
        by_item, cells, ends = np.empty(len(values), CELL), np.empty(len(values), CELL), starts[:-1].copy()
        _by_item(user_codes, item_codes, values, item_starts[:-1].copy(), by_item)
        item_counts = _by_user(by_item, item_starts, ends, cells)
        del by_item
        counts = ends - starts[:-1]
        if counts.sum() < len(cells):
            cells = cells.view(_BYTES)[_within(starts[:-1], counts, len(cells))].view(CELL)
        matrix = cls(users, items, _starts(counts), cells)
        vars(matrix)["item_counts"] = item_counts
        return matrix

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def user_counts(self) -> Indices:
        return np.diff(self.starts)

    @cached_property
    def item_counts(self) -> Indices:
        return _count(self.cells["index"], len(self.items))

    def spans(self, users: Indices) -> Indices:
        """Return where each user's cells start and stop. User -1 has none."""
        return np.stack([self.starts[users], self.starts[users + 1]], axis=1) * (users >= 0)[:, None]

    def scale(self) -> Scale:
        mean, deviation, lowest, highest = _moments(self.cells)
        return Scale(mean, deviation or abs(mean) or 1.0, lowest, highest)

    def positives(self) -> RatingMatrix:
        """The pairs with a rating above zero, as ones."""
        kept = self.cells["value"] > 0
        cells = self.cells.view(_BYTES)[kept].view(CELL)
        cells["value"] = 1
        dropped = np.flatnonzero(~kept)
        return RatingMatrix(self.users, self.items, self.starts - np.searchsorted(dropped, self.starts), cells)

    def merged(self, new: Ratings) -> tuple[RatingMatrix, Indices, Indices]:
        """Return both sets of ratings, and the rows that this matrix's users and items have there.

        Only the users of `new` are sorted again; the rest is copied.
        """
        (users, user_rows), (items, item_rows) = self.users.joined(new.users.ids), self.items.joined(new.items.ids)
        counts, old = np.zeros(len(users), np.int64), self.cells
        counts[user_rows] = self.user_counts
        if (np.diff(user_rows) < 0).any():  # Ids that have become text sort in another way.
            order = user_rows.argsort()
            old = old[ranges(self.starts[order], self.user_counts[order])]
        if items is not self.items:
            old = old.copy()
            old["index"] = item_rows.astype(np.uint32)[old["index"]]

        touched, places = np.unique(users.find(new.users), return_inverse=True)
        before = _within(_starts(counts)[touched], counts[touched], len(old))
        again = old[before]
        user_codes = np.concatenate([np.arange(len(touched)).repeat(counts[touched]), places]).astype(np.uint32)
        item_codes = np.concatenate([again["index"], items.find(new.items)]).astype(np.uint32)
        values = np.concatenate([again["value"], new.values])
        part = RatingMatrix.of(Ratings(Coded(Ids(touched), user_codes), Coded(items, item_codes), values))

        counts[touched] = part.user_counts
        cells = np.empty(counts.sum(), CELL)
        after = _within(_starts(counts)[touched], counts[touched], len(cells))
        cells.view(_BYTES)[after], cells.view(_BYTES)[~after] = part.cells.view(_BYTES), old.view(_BYTES)[~before]
        return RatingMatrix(users, items, _starts(counts), cells), user_rows, item_rows
