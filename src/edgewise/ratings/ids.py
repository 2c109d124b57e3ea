"""Users' own ids, which are any integers or strings, and the rows that stand for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edgewise.arrays import Flags, Indices
from edgewise.errors import InputError

type Codes = NDArray[np.uint32]
FEW = 1 << 12
"""Up to this many ids are sorted; more are hashed."""


@dataclass(frozen=True)
class Ids:
    """Distinct ids in order: int64, uint64 where they need it, or strings. 12 and "12" are the same id."""

    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_text(self) -> bool:
        return self.values.dtype == object

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {str(value): row for row, value in enumerate(self.values.tolist())}

    def rows(self, others: Ids) -> Indices:
        """Return the row of each of `others` here, or -1."""
        if self.are_text or self.values.dtype != others.values.dtype:
            return np.array([self._by_text.get(str(value), -1) for value in others.values.tolist()], np.int64)
        rows = np.searchsorted(self.values, others.values).clip(max=len(self) - 1)
        return np.where(self.values[rows] == others.values, rows, -1)

    def find(self, column: Coded) -> Indices:
        return self.rows(column.ids)[column.codes]

    def joined(self, others: Ids) -> tuple[Ids, Indices]:
        """Return these ids and the others together, and the rows that these have there."""
        new = others.values[self.rows(others) < 0]
        if not len(new):
            return self, np.arange(len(self))
        both = encode(np.concatenate([self.values, new], dtype=None if new.dtype == self.values.dtype else object), "")
        return both.ids, both.codes[: len(self)].astype(np.int64)

    def series(self, rows: NDArray[np.integer]) -> pl.Series:
        if self.are_text:
            return self._text.gather(rows)
        return pl.Series(self.values[rows])

    @cached_property
    def _text(self) -> pl.Series:
        return pl.Series(self.values.tolist(), dtype=pl.String)


class Coded(NamedTuple):
    """A column of ids, as rows of its distinct ones."""

    ids: Ids
    codes: Codes

    def series(self) -> pl.Series:
        return self.ids.series(self.codes)

    def take(self, rows: Flags) -> Coded:
        """Ids that no longer occur are dropped."""
        used = _encode_integers(self.codes[rows].astype(np.int64))
        return Coded(Ids(self.ids.values[used.ids.values]), used.codes)


def encode(column: Any, what: str) -> Coded:
    """Take a scalar, a sequence, an array or a data frame's column."""
    if isinstance(column, Coded):
        return column
    values = column if isinstance(column, pl.Series) else _as_column(column, what)
    if isinstance(values, pl.Series):
        if values.has_nulls():
            raise InputError(f"{what}[{values.is_null().arg_max()}] is missing")
        if not (values.dtype.is_integer() or values.dtype.is_float()) or values.dtype == pl.Int128:
            return _encode_text(values, what)
        values = values.to_numpy()
    if values.dtype.kind == "f":
        exact = (values == np.floor(values)) & (np.abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1))
        if not exact.all():
            row = exact.argmin()
            raise InputError(f"{what} must be integers or strings, but {what}[{row}] is the float {values[row]}")
    if values.dtype != np.uint64 or values.max(initial=0) < 2**63:
        values = values.astype(np.int64, copy=False)
    return _encode_integers(values)


def _as_column(column: Any, what: str) -> np.ndarray | pl.Series:
    # Left to itself, NumPy rounds a list of large integers to floats.
    values = np.atleast_1d(np.asarray(column, None if hasattr(column, "dtype") else object))
    if values.ndim != 1:
        raise InputError(f"{what} must be one column, but has the shape {values.shape}")
    if values.dtype.kind in "iuf":
        return values
    cells = values.tolist()
    kinds = set(map(type, cells))
    if all(issubclass(kind, int | np.integer) for kind in kinds):
        low, high = int(min(cells, default=0)), int(max(cells, default=0))
        if (low >= -(2**63) and high < 2**63) or (low >= 0 and high < 2**64):
            return np.array(cells, np.int64 if high < 2**63 else np.uint64)
    elif all(issubclass(kind, int | float | np.number) for kind in kinds):
        return np.array(cells, np.float64)
    if kinds != {str}:
        for row, cell in enumerate(cells):
            if not isinstance(cell, str | int | np.integer):
                raise InputError(f"{what} must be integers or strings, but {what}[{row}] is {cell!r}")
        cells = list(map(str, cells))
    return pl.Series(cells, dtype=pl.String)


def _encode_integers(values: np.ndarray) -> Coded:
    if len(values) <= FEW:
        distinct, codes = np.unique(values, return_inverse=True)
        return Coded(Ids(distinct), codes.astype(np.uint32))
    if values.min() >= 0 and (highest := int(values.max())) < 4 * len(values):
        present = np.zeros(highest + 1, np.bool_)
        present[values] = True
        return Coded(Ids(np.flatnonzero(present)), (present.cumsum() - 1).astype(np.uint32)[values])
    series = pl.Series(values)
    ordered = series.unique().sort()
    rows = series.replace_strict(ordered, pl.int_range(len(ordered), dtype=pl.UInt32, eager=True))
    return Coded(Ids(ordered.to_numpy(writable=True)), rows.to_numpy(writable=True))


def _encode_text(column: pl.Series, what: str) -> Coded:
    """Shorter ids come first, so that u9 and u10 take the rows of 9 and 10, and give the same model."""
    if column.dtype.base_type() not in (pl.String, pl.Categorical, pl.Enum, pl.Int128):
        raise InputError(f"{what} must be integers or strings, but are {column.dtype}")
    if not isinstance(column.dtype, pl.Categorical):
        column = column.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    distinct = column.unique()
    table = pl.DataFrame({"text": distinct.cast(pl.String), "code": distinct.to_physical()})
    table = table.sort(pl.col("text").str.len_bytes(), "text")
    codes = table["code"].to_numpy()
    rows = np.zeros(codes.max(initial=0) + 1, np.uint32)
    rows[codes] = np.arange(len(codes))
    return Coded(Ids(table["text"].to_numpy()), rows[column.to_physical().to_numpy()])
