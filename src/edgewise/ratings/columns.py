"""Ratings as three checked columns, from arrays, a data frame or a SciPy matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from edgewise.arrays import Doubles, Flags
from edgewise.errors import InputError
from edgewise.ratings.ids import Coded, encode
from edgewise.tables import plain_name

LARGEST_RATING = 1e30
MOST_RATINGS = 2**31 - 1


def _with_ids(*nouns: str) -> tuple[str, ...]:
    return tuple(noun + ending for ending in ("id", "idx", "", "s", "name") for noun in nouns)


_THINGS = ("item", "movie", "film", "product", "book", "anime", "song", "business")
NAMES = {
    "user": (*_with_ids("user", "customer", "reviewer", "member", "visitor", "person"), "uid"),
    "item": (*_with_ids(*_THINGS), "iid", "asin", "parentasin", "isbn"),
    "rating": ("rating", "ratings", "bookrating", "score", "stars", "overall", "feedback", "value"),
}
"""What a header may call each column, in order of preference."""
TIME_NAMES = ("timestamp", "time", "ts", "date", "datetime", "createdat")
KNOWN_NAMES = frozenset(name for names in (*NAMES.values(), TIME_NAMES) for name in names)


class Ratings(NamedTuple):
    users: Coded
    items: Coded
    values: Doubles

    def take(self, rows: Flags) -> Ratings:
        return Ratings(self.users.take(rows), self.items.take(rows), self.values[rows])


def find_columns(header: Sequence[str], roles: Sequence[str]) -> list[int | None]:
    """Return the column for each role, by name. Roles without a known name take the other columns in order.

    They do so only where nothing else could be meant: just enough columns remain, or the rating is third.
    """
    names = [plain_name(name.partition(":")[0]) for name in header]  # RecBole adds a type, as in user_id:token.
    found = {role: next((names.index(name) for name in NAMES[role] if name in names), None) for role in NAMES}
    # pandas writes its index first, without a name.
    usable = [index for index, name in enumerate(names) if name not in ("", "unnamed0", *TIME_NAMES)]
    spare = [index for index in usable if index not in found.values()]
    missing = [role for role in NAMES if found[role] is None]
    in_place = all(index is None or usable.index(index) == place for place, index in enumerate(found.values()))
    if len(spare) <= len(missing) or (in_place and "rating" not in missing):
        found |= dict(zip(missing, spare, strict=False))
    return [found[role] for role in roles]


def is_frame(value: Any) -> bool:
    return isinstance(value, pl.LazyFrame) or hasattr(value, "columns")


def is_rating_name(name: object) -> bool:
    return plain_name(str(name)) in NAMES["rating"]


def frame_columns(frame: Any, roles: Sequence[str], *, needed: int) -> list[Any]:
    """Take the columns of a pandas or Polars frame. Roles after the `needed` first ones may be None."""
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    names = list(frame.columns)
    columns = find_columns(list(map(str, names)), roles)
    if None in columns[:needed]:
        raise InputError(f"found no {roles[columns.index(None)]} column among {names}; pass the columns one by one")
    return [None if column is None else frame[names[column]] for column in columns]


def _values(ratings: Any) -> Doubles:
    if np.ma.is_masked(ratings):
        raise InputError(f"ratings[{np.ma.getmaskarray(ratings).argmax()}] is masked; leave such rows out")
    given = np.atleast_1d(np.asarray(ratings))
    if given.ndim != 1 or given.dtype.kind in "cmM":
        raise InputError(f"ratings must be one column of numbers, but are {given.dtype} of the shape {given.shape}")
    try:
        values = np.require(given, np.float64, ("C", "W"))
        if values.min(initial=0) > -LARGEST_RATING and values.max(initial=0) < LARGEST_RATING:
            return values
    except TypeError, ValueError, OverflowError:
        pass
    row, cell = next((row, cell) for row, cell in enumerate(given.tolist()) if not _is_rating(cell))
    raise InputError(f"ratings must be finite numbers below {LARGEST_RATING:g}, but ratings[{row}] is {cell!r}")


def _is_rating(cell: Any) -> bool:
    try:
        return abs(float(cell)) < LARGEST_RATING
    except TypeError, ValueError, OverflowError:
        return False


def _stored(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if matrix.ndim != 2:
        raise InputError(f"a sparse matrix must be users × items, but has the shape {matrix.shape}")
    entries = matrix.tocoo()
    kept = entries.data != 0 if matrix.format == "bsr" else slice(None)  # Zeros pad its blocks.
    return entries.row[kept], entries.col[kept], entries.data[kept]


def as_ratings(users: Any, items: Any, ratings: Any, *, implicit: bool) -> Ratings:
    """`users` may hold all three. Implicit feedback needs no ratings."""
    if isinstance(users, Ratings):
        return users
    if items is None and hasattr(users, "tocoo"):
        users, items, ratings = _stored(users)
    elif items is None and is_frame(users):
        users, items, ratings = frame_columns(users, list(NAMES), needed=2 if implicit else 3)
        if implicit and ratings is not None and not is_rating_name(ratings.name):
            given = np.asarray(ratings)  # A third column of events or dates holds no ratings.
            ratings = None if given.dtype.kind in "mM" or not any(map(_is_rating, given[:100].tolist())) else ratings
    if items is None or (ratings is None and not implicit):
        raise InputError("give users, items and ratings, or one data frame, or one SciPy sparse matrix")
    items = encode(items, "items")
    users = encode([users] * len(items.codes) if np.isscalar(users) else users, "users")
    values = np.ones(len(users.codes), np.float64) if ratings is None else _values(ratings)
    if not len(users.codes) == len(items.codes) == len(values):
        raise InputError(f"there are {len(users.codes)} users, {len(items.codes)} items and {len(values)} ratings")
    if not 0 < len(values) <= MOST_RATINGS:
        raise InputError(f"there are {len(values):,} ratings; give from 1 to {MOST_RATINGS:,}")
    return Ratings(users, items, values)
