"""A table's cells, and their conversion to numbers with errors that name the line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from edgewise.arrays import Doubles, Flags, Indices
from edgewise.errors import InputError
from edgewise.tables.layout import MISSING


@dataclass(frozen=True)
class Table:
    """Rows of text, without the title, header, comments and blank lines around them."""

    path: Path
    header: list[str] | None
    cells: pl.DataFrame
    lines: Indices
    """Each row's line in the file."""
    decimal_comma: bool = False
    files: pl.Series | None = None
    """Each row's file, where `path` is a folder."""

    @classmethod
    def of(cls, path: Path, cells: pl.DataFrame, rows_before: int = 0) -> Table:
        """Wrap columns that already have names and types. Their lines are their rows."""
        return cls(path, cells.columns, cells, np.arange(1, len(cells) + 1) + rows_before)

    def __len__(self) -> int:
        return len(self.lines)

    def head(self, rows: int) -> Table:
        return replace(self, cells=self.cells.head(rows), lines=self.lines[:rows])

    def named_columns(self, *, without: Sequence[int]) -> pl.DataFrame:
        """The columns that the header names, as they were written."""
        columns: dict[str, pl.Series] = {}
        for index, (name, column) in enumerate(zip(self.header or (), self.cells, strict=False)):
            if index not in without and (name or column.null_count() < len(column)):
                columns[name if name and name not in columns else f"{name or 'column'}_{index + 1}"] = column
        return pl.DataFrame(columns)

    @cached_property
    def width(self) -> int:
        """The number of columns, up to the last that holds anything."""
        return max((i + 1 for i, column in enumerate(self.cells) if column.null_count() < len(column)), default=0)

    def text(self, column: int) -> pl.Series:
        return self.cells.to_series(column).cast(pl.String).str.strip_chars()

    def numbers(self, columns: Sequence[int], what: str, *, percent: bool = False, optional: bool = False) -> Doubles:
        """Return (rows, columns), or name the first cell that is no number.

        Args:
            percent: Read 85% as 85.
            optional: Give NaN for a row in which all these cells are empty.
        """
        cells = self.cells.select(pl.nth(*columns))
        if nested := [name for name, kind in cells.schema.items() if kind.is_nested() or kind.is_temporal()]:
            raise InputError(
                f"{self.path}: {what} must be a number, but column {nested[0]!r} holds {cells[nested[0]].dtype}"
            )
        values = cells.select(pl.all().cast(pl.Float64, strict=False))
        if values.null_count().sum_horizontal().item():
            tidy = pl.all().cast(pl.String).str.strip_chars(" \t\xa0%" if percent else None)
            tidy = tidy.str.replace(",", ".", literal=True) if self.decimal_comma else tidy
            values = cells.select(tidy.cast(pl.Float64, strict=False))
            absent = cells.select(pl.all_horizontal(tidy.fill_null("").is_in(MISSING)) & optional).to_series()
            for column, parsed in zip(columns, values, strict=True):
                self.require((parsed.is_not_null() | absent).to_numpy(), column, f"{what} must be a number")
        return values.to_numpy(order="c", writable=True)

    def whole_numbers(self, column: int, what: str) -> Indices:
        values = self.numbers([column], what)[:, 0]
        if self.decimal_comma:
            grouped = self.text(column).str.contains(r"^[1-9]\d{0,2}[.,]\d{3}$")
            self.require(~grouped.to_numpy(), column, f"{what} must be written without a thousands separator")
        self.require((values == np.floor(values)) & (np.abs(values) < 2**53), column, f"{what} must be a whole number")
        return values.astype(np.int64)

    def require(self, valid: Flags, column: int, rule: str) -> None:
        """Raise an error that quotes the first cell that breaks a rule."""
        if not valid.all():
            row = int(valid.argmin())
            cell = self.cells[row, column]
            found = "nothing" if cell is None else repr(str(cell)[:40])
            path = self.path if self.files is None else self.path / self.files[row]
            raise InputError(f"{path}, line {self.lines[row]}, column {column + 1}: {rule}, but found {found}")
