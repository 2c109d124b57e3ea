"""Files of ratings, read a batch at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl

from edgewise.arrays import Doubles
from edgewise.errors import InputError
from edgewise.ratings.columns import KNOWN_NAMES, LARGEST_RATING, NAMES, Ratings, find_columns, is_rating_name
from edgewise.ratings.ids import Coded, encode
from edgewise.storage import PathLike
from edgewise.tables import PARQUET_SUFFIXES, Table, plain_name, read_batches

ROLES = tuple(NAMES)
_WHOLE = r"^(0|-?[1-9]\d{0,19})(\.0+)?$|^-?\d\.\d{18}e\+\d\d$"
"""The second form is `numpy.savetxt`'s."""
_ROUNDED = r"^\d([.,]\d{1,5})?E\+[1-9]\d$"
"""What a spreadsheet saves of a number with twelve digits or more."""
_UNIX_TIME = r"^([6-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d*)?$"
_NO_ID = ["NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None", r"\N"]
"""Among integers, these stand for a missing one."""


def _under_movies(tables: Iterator[Table], movie: str) -> Iterator[Table]:
    """The Netflix Prize's layout: a line such as `17:`, and below it that movie's users, ratings and dates."""
    for table in tables:
        if table.cells.width < 3:
            raise InputError(f"{table.path}: each line below a movie's, as {movie}:, must hold user,rating,date")
        starts = table.text(0).str.extract(r"^(\d+):$")
        movies, rated = starts.forward_fill().fill_null(movie), starts.is_null()
        cells, movie = table.cells[:, :3].with_columns(movie=movies).filter(rated), movies[-1]
        yield replace(
            table, header=["user", "rating", "date", "item"], cells=cells, lines=table.lines[rated.to_numpy()]
        )


def _tables(path: Path) -> Iterator[Table]:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: no such file")
    first = b""
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            first = file.readline(100)
    if first.startswith(b"%%MatrixMarket"):
        raise InputError(f"{path} is a Matrix Market file, no table; in Python, fit scipy.io.mmread(path)")
    tables = filter(len, read_batches(path, verbatim=True, names=KNOWN_NAMES))
    return (
        filter(len, _under_movies(tables, movie[1].decode())) if (movie := re.match(rb"(\d+):\s*$", first)) else tables
    )


def _holds_times(table: Table, column: int) -> bool:
    unnamed = table.header is None and table.cells.dtypes[column] == pl.String
    return unnamed and table.text(column).str.contains(_UNIX_TIME).all()


def _holds_no_ratings(table: Table, column: int) -> bool:
    """As a third column of events or dates does."""
    if table.header is not None and is_rating_name(table.header[column]):
        return False
    cells = table.cells.to_series(column)
    if cells.dtype != pl.String:
        return not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean)
    return not cells.str.contains(r"(?i)^\s*([-+]?[\d.,]+(e[-+]?\d+)?|true|false|yes|no)\s*$").any()


def _choose_columns(table: Table, roles: Sequence[str], needed: int, names: Sequence[str] | None) -> list[int | None]:
    if names:
        given = list(map(plain_name, names))
        columns = [given.index(role) if role in given else None for role in roles]
    elif table.header is not None:
        columns = find_columns(table.header, roles)
    else:
        columns = [column if column < max(table.width, needed) else None for column in range(len(roles))]
    for role, column in zip(roles[:needed], columns, strict=False):
        if column is None or column >= table.cells.width:
            found = (
                f"its header is {table.header}"
                if table.header
                else f"it has no header, and its columns number {table.width}"
            )
            hint = ", or --loss implicit if it has no ratings" if role == "rating" else ""
            raise InputError(
                f"{table.path}: found no {role} column ({found}); say what each column holds, as in "
                f"--columns item,user,other,rating{hint}"
            )
    columns = [column if column is not None and column < table.cells.width else None for column in columns]
    if names or roles[-1] != "rating" or columns[-1] is None:
        return columns
    times = _holds_times(table, columns[-1])
    if needed < len(roles) and (times or _holds_no_ratings(table, columns[-1])):
        columns[-1] = None
    elif times:
        raise InputError(
            f"{table.path}: its third column seems to hold times, not ratings; give --loss implicit if it has no "
            "ratings, or say what each column holds, as in --columns user,item,other,rating"
        )
    return columns


def _row_width(table: Table, least: int) -> int:
    """The header's, or else that of most rows."""
    if table.header:
        return len(table.header)
    usual = (i + 1 for i, column in enumerate(table.cells) if column.null_count() * 2 <= len(column))
    return max([least, *usual])


def _ids(table: Table, column: int, role: str, categories: pl.Categories) -> pl.Series:
    cells = table.cells.to_series(column)
    if cells.dtype.is_integer() or cells.dtype.is_float():
        table.require(cells.is_not_null().to_numpy(), column, f"each {role} needs an id")
        return cells if cells.dtype.is_integer() else pl.Series(table.whole_numbers(column, f"each {role}'s id"))
    if cells.dtype.is_nested():
        raise InputError(
            f"{table.path}: each {role}'s id must be an integer or text, but column {column + 1} is neither"
        )
    text = table.text(column)
    table.require((text.str.len_bytes() > 0).fill_null(False).to_numpy(), column, f"each {role} needs an id")
    ids = text.cast(pl.Categorical(categories))
    absent = ids.is_in(_NO_ID)
    if absent.any() and not absent.all() and text.filter(~absent).str.contains(_WHOLE).all():
        table.require(~absent.to_numpy(), column, f"each {role} needs an id")
    return ids


def _ratings(table: Table, column: int) -> Doubles:
    values = table.numbers([column], "a rating")[:, 0]
    table.require(np.abs(values) < LARGEST_RATING, column, f"a rating must be a finite number below {LARGEST_RATING:g}")
    return values


def _joined(parts: list[pl.Series], role: str, path: Path) -> Coded:
    """In a text file, ids are integers if all are written as such. 007 stays text."""
    coded = encode(pl.concat(parts, rechunk=True), f"{role}s")
    parts.clear()
    labels = coded.ids.series(np.arange(len(coded.ids)))
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return coded
    if len(rounded := labels.filter(labels.str.contains(_ROUNDED))):
        raise InputError(
            f"{path}: a spreadsheet has rounded the {role} id {rounded[0]}, so several may have become one; "
            "go back to the original file, or import that column as text"
        )
    if not labels.str.contains(_WHOLE).all():
        return coded
    exact = list(map(Decimal, coded.ids.values))
    if (whole := list(map(int, exact))) != exact:
        return coded
    numbers = encode(whole, f"{role}s")
    return Coded(numbers.ids, numbers.codes[coded.codes])


def _refuse_false_header(table: Table) -> None:
    """A first row whose rating is no number looks like a header, but for its ids."""
    header = table.header or []
    if len(header) >= len(ROLES) and not KNOWN_NAMES & set(map(plain_name, header)) and table.cells.width >= len(ROLES):
        for column in (0, 1):
            if header[column] and (header[column].isdigit() or header[column] in table.text(column)):
                first = replace(table, cells=pl.DataFrame([header], orient="row"), lines=table.lines[:1] - 1)
                first.numbers([2], "a rating")


def _read_columns(
    path: PathLike, roles: Sequence[str], needed: int, names: Sequence[str] | None
) -> tuple[list[Coded], Doubles | None]:
    """Return the ids for the first of `ROLES`, and the ratings if they are asked for and there."""
    path, columns = Path(path), None
    ids: list[list[pl.Series]] = [[] for _ in roles[:2]]
    categories, ratings = [pl.Categories.random() for _ in ids], []
    for table in _tables(path):
        if columns is None:
            _refuse_false_header(table)
            columns, width = _choose_columns(table, roles, needed, names), _row_width(table, len(roles))
        if not names and table.cells.width > width:  # A separator inside a cell has shifted the rest.
            empty = (table.text(width).fill_null("") == "").to_numpy()
            rule = f"the header has {width} names" if table.header else f"most rows have {width} cells"
            table.require(empty, width, f"{rule}, so a row must end here (or give --columns)")
        for role, column in zip(roles, columns, strict=True):
            if column is not None and role == "rating":
                ratings.append(_ratings(table, column))
            elif column is not None:
                ids[ROLES.index(role)].append(_ids(table, column, role, categories[ROLES.index(role)]))
    if columns is None:
        raise InputError(f"{path} holds no rows")
    coded = [_joined(parts, role, path) for parts, role in zip(ids, roles, strict=False)]
    return coded, np.concatenate(ratings) if ratings else None


def read_ratings(path: PathLike, *, columns: Sequence[str] | None = None, implicit: bool = False) -> Ratings:
    """Read what `Factorizer.fit` takes.

    Args:
        columns: What each column holds, in turn: "user", "item", "rating", or any other word to pass it over.
        implicit: The file may have no ratings.
    """
    (users, items), values = _read_columns(path, ROLES, 2 if implicit else 3, columns)
    return Ratings(users, items, np.ones(len(users.codes), np.float64) if values is None else values)


def read_pairs(path: PathLike, *, columns: Sequence[str] | None = None) -> tuple[Coded, Coded]:
    """Read users and items alone, for `Factorizer.predict`."""
    (users, items), _ = _read_columns(path, ROLES[:2], 2, columns)
    return users, items
