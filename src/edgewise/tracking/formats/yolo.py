"""A folder of YOLO label files, one per frame: rows of class, centre, size and perhaps a score, all as fractions."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from edgewise.errors import InputError
from edgewise.tables import Table, read_text
from edgewise.tracking.formats.named import frames_from_names

COLUMNS = ("class", "cx", "cy", "w", "h", "score", "id")
_ROW = re.compile(r"\s*\S+([ \t]+-?([01]([.,]\d*)?|\d[.,]?\d*e-\d+)){4}([ \t]+\S+){0,2}[ \t\r]*(\n|$)")


def _label_files(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("[!.]*.[tT][xX][tT]") if path.name.lower() not in ("classes.txt", "labels.txt")
    )


def is_label_folder(folder: Path) -> bool:
    first = next((text for path in _label_files(folder) if (text := read_text(path).strip())), "")
    return bool(_ROW.match(first))


def read_labels(folder: Path) -> Table:
    paths = _label_files(folder)
    files = pl.DataFrame({"file": [path.name for path in paths], "text": [read_text(path) for path in paths]})
    files = files.with_columns(frame=frames_from_names(files["file"]))
    if len(unclear := files.filter(pl.col("frame").is_null() | pl.col("frame").is_duplicated())):
        raise InputError(
            f"{folder / unclear['file'][0]}: each label file needs its own frame number at the end of its name"
        )
    rows = files.with_columns(pl.col("text").str.split("\n")).explode("text")
    rows = rows.with_columns(pl.col("text").str.extract_all(r"\S+"), line=pl.int_range(1, pl.len() + 1).over("frame"))
    rows = rows.filter(pl.col("text").list.len() > 0)
    width = rows["text"].list.len().max()
    if not isinstance(width, int) or not 5 <= width <= len(COLUMNS):
        raise InputError(
            f"{folder}: a row has {width!r} numbers; expected a class, four for the box, and perhaps a score"
        )
    cells = rows.select(
        *(pl.col("text").list.get(index, null_on_oob=True).alias(name) for index, name in enumerate(COLUMNS[:width])),
        "frame",
    )
    # Ultralytics puts a track's id where the score would be, unless it was told to save scores.
    if width == 6 and cells["score"].str.contains(r"^\d+$").all():
        cells = cells.rename({"score": "id"})
    return replace(Table.of(folder, cells), lines=rows["line"].to_numpy(), files=rows["file"], decimal_comma=True)
