"""The one reader of users' tables, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import numpy as np
import polars as pl

from edgewise.arrays import Doubles, Flags, Indices
from edgewise.errors import InputError

SEPARATORS = "\t;,| "
"""In order of preference: commas and spaces also occur inside the fields of tables that use another."""
PARQUET_SUFFIXES = (".parquet", ".pq")
SAMPLE_CHARACTERS, SAMPLE_LINES = 1 << 16, 20
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")
_MISSING = ["", "NA", "N/A", "null", "NULL", "None"]
_NUMBER = re.compile(r"\s*[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)\s*", re.IGNORECASE)


def read_text(path: Path) -> str:
    match = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if match is None:
        raise InputError(f"{path} is not a text file")
    text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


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
    def of(cls, path: Path, cells: pl.DataFrame) -> "Table":
        """Wrap columns that already have names and types. Their lines are their rows."""
        return cls(path, cells.columns, cells, np.arange(1, len(cells) + 1))

    def __len__(self) -> int:
        return len(self.lines)

    def head(self, rows: int) -> "Table":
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
            absent = cells.select(pl.all_horizontal(tidy.fill_null("").is_in(_MISSING)) & optional).to_series()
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


def _separator(lines: list[str]) -> str:
    """The one that uncovers the most numbers. `csv.Sniffer` goes by regularity, which a column of text can have too."""

    def merit(separator: str) -> tuple[int, int]:
        cells = [
            cell
            for row in csv.reader(lines[-SAMPLE_LINES:], delimiter=separator, skipinitialspace=True)
            for cell in row
        ]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        return numbers, 0 if numbers else len(cells)

    return max(SEPARATORS, key=merit)


def _first_row(rows: list[list[str]], width: int) -> int:
    """Find where the data begins: a row has about as many numbers as those below it, a title or a header has not."""
    numbers = [sum(map(bool, map(_NUMBER.fullmatch, row))) for row in rows]
    usual = max(numbers[-SAMPLE_LINES:])
    first = next((i for i, count in enumerate(numbers) if count and count * 2 > min(usual, width)), len(rows))
    while first and numbers[first - 1] and numbers[first - 1] == sum(cell not in _MISSING for cell in rows[first - 1]):
        first -= 1  # A row that is mostly empty.
    return first


def _header(above: list[list[str]], width: int) -> list[str] | None:
    """The last full line above the data, or the one before if the last holds units, which repeat."""
    full = [[name.strip() for name in row] for row in above if sum(map(bool, row)) * 2 > width][-2:]
    return max(reversed(full), key=lambda names: min(len(set(names)), width), default=None)


def _has_decimal_commas(rows: list[list[str]], separator: str) -> bool:
    """1,234 alone could also mark thousands, except between semicolons."""
    numbers = " ".join(cell for row in rows for cell in row if "," in cell and _NUMBER.fullmatch(cell))
    pointed = separator != ";" or any("." in cell and _NUMBER.fullmatch(cell) for row in rows for cell in row)
    return bool(re.search(r"\b0,\d|,(?!\d{3}\b)\d", numbers)) or not pointed


def read_table(path: Path, *, verbatim: bool = False) -> Table:
    """Columns of numbers are parsed as they are read, in half the time and memory, unless wanted `verbatim`."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return Table.of(path, pl.read_parquet(path, glob=False))
        return _read_text_table(path, verbatim)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).splitlines()[0]!r}") from error


def _parse(content: bytes, separator: str, skipped: int, kinds: list[Any]) -> pl.DataFrame:
    return pl.read_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=skipped,
        schema={str(column): kind for column, kind in enumerate(kinds)},
        truncate_ragged_lines=True,
        raise_if_empty=False,
        missing_columns="insert",
        extra_columns="ignore",
    )


def _read_text_table(path: Path, verbatim: bool) -> Table:
    text = read_text(path)
    sample = text[:SAMPLE_CHARACTERS].split("\n")[: -1 if len(text) > SAMPLE_CHARACTERS else None][:200]
    filled = {number: line for number, line in enumerate(sample) if line.strip(SEPARATORS + '"')}
    body = [line.strip() for line in filled.values() if not line.startswith("#")]
    if not body:
        if len(text) > SAMPLE_CHARACTERS and text.strip():
            raise InputError(f"{path} does not begin like a table")
        return Table(path, None, pl.DataFrame(), np.empty(0, np.int64))

    separator = _separator(body)
    if separator == " " and ("  " in text or "\n " in text or text[0] == " "):
        text = re.sub(r"(?m)^ +|(?<= ) +", "", text)
    stripped = (line.lstrip("# ").rstrip(" ") for line in filled.values())
    rows = list(csv.reader(stripped, delimiter=separator, skipinitialspace=True))
    width = Counter(map(len, rows[-SAMPLE_LINES:])).most_common(1)[0][0]
    first = _first_row(rows, width)
    header = _header(rows[:first], width)
    if first == len(rows) and header is None:
        raise InputError(f"{path} holds no rows of numbers")
    # Without names for its columns, pandas heads a table with their numbers.
    first += first < len(rows) and rows[first] == [str(column) for column in range(width)]
    skipped = [*filled, len(sample)][first]
    texts, content, cells = [pl.String] * max(map(len, rows)), text.encode(), None
    del text
    if not verbatim:
        columns = zip_longest([""] * len(texts), *rows[first:], fillvalue="")
        kinds = [pl.Float64 if all(map(_PLAIN_NUMBER.fullmatch, column)) else pl.String for _, *column in columns]
        with suppress(pl.exceptions.ComputeError):  # A later cell is no number; as text, it can be named.
            cells = _parse(content, separator, skipped, kinds)
    cells = _parse(content, separator, skipped, texts) if cells is None else cells
    empty = (
        pl.col(name).is_null() if kind == pl.Float64 else pl.col(name).fill_null("").str.strip_chars() == ""
        for name, kind in cells.schema.items()
    )
    # In a column of text, and in a spreadsheet's #N/A, a hash sign starts no comment.
    comment = pl.lit(False)
    if cells.dtypes[0] == pl.String and first < len(rows) and _NUMBER.fullmatch(rows[first][0]):
        hashed = pl.first().str.contains(r"^\s*#") & ~pl.first().str.contains(r"^#(N/A|[A-Z/0]+[!?])$")
        comment = hashed.fill_null(False)
    kept = cells.select(~(pl.all_horizontal(empty) | comment)).to_series()
    cells = cells if kept.all() else cells.filter(kept)
    lines = np.flatnonzero(kept.to_numpy()) + skipped + 1
    return Table(path, header, cells, lines, _has_decimal_commas(rows[first:], separator))


def write_text_table(file: BinaryIO, table: pl.DataFrame, separator: str, *, header: bool) -> None:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(cells: pl.Expr) -> pl.Expr:
        formula = cells.str.contains(r"^\s*[=+@\t\r-]") & ~cells.str.contains(r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?%?\s*$")
        return pl.when(formula).then("'" + cells).otherwise(cells)

    for name, kind in table.schema.items():
        if kind.is_nested() or kind == pl.Binary:
            table = table.with_columns(
                pl.Series(name, [None if cell is None else str(cell) for cell in table[name].to_list()], pl.String)
            )
    texts = [index for index, kind in enumerate(table.dtypes) if not (kind.is_numeric() or kind == pl.Boolean)]
    table = table.with_columns(as_text(pl.nth(index).cast(pl.String)).alias(table.columns[index]) for index in texts)
    table.columns = pl.DataFrame({"name": table.columns}).select(as_text(pl.first())).to_series().to_list()
    table.write_csv(file, separator=separator, include_header=header)


def write_parquet(file: BinaryIO, table: pl.DataFrame) -> None:
    """Columns of text that are plainly numbers become numbers; 007 stays text."""
    for name in (name for name, kind in table.schema.items() if kind == pl.String):
        if table[name].str.contains(f"^{_PLAIN_NUMBER.pattern}$").all():
            whole = not table[name].str.contains("[.eE]").any()
            table = table.with_columns(table[name].cast(pl.Int64 if whole else pl.Float64))
    table.write_parquet(file)
