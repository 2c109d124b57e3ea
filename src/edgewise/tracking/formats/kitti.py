"""KITTI tracking text: rows of frame (from 0), id, type, truncation, occlusion, angle, corners, 3D box and score."""

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import polars as pl

from edgewise.arrays import Flags
from edgewise.errors import InputError
from edgewise.tables import Table, write_text_table
from edgewise.tracking.data import Boxes, Identities, Tracks, Truth

_SOLID = {
    "height_3d": -1,
    "width_3d": -1,
    "length_3d": -1,
    "x_3d": -1000,
    "y_3d": -1000,
    "z_3d": -1000,
    "rotation_y": -10,
}
"""The 3D columns, with the values that mean unknown."""
COLUMNS = ["frame", "id", "type", "truncated", "occluded", "alpha", "left", "top", "right", "bottom", *_SOLID, "score"]
TYPE, TRUNCATED, OCCLUDED, BOTTOM = map(COLUMNS.index, ("type", "truncated", "occluded", "bottom"))
TYPES = {"kitti": ("car", ["van"]), "kitti-pedestrian": ("pedestrian", ["person", "person_sitting"])}
"""By rules: the type that is scored, and those that are easily taken for it."""
UNLABELLED, UNKNOWN = "DontCare", "object"
LEAST_HEIGHT = 25.0


def is_kitti(table: Table) -> bool:
    """The third column is a word, and not the NaN of another format."""
    return table.width > BOTTOM and bool(re.fullmatch(r"(?i)(?!nan$|inf)[a-z]\w*", table.head(1).text(TYPE)[0] or ""))


def with_names(table: Table) -> Table:
    return replace(table, header=COLUMNS[: table.width])


def is_named(table: Table) -> bool:
    return (table.header or [])[: BOTTOM + 1] == COLUMNS[: BOTTOM + 1]


def _of_type(table: Table, *types: str) -> Flags:
    return table.text(TYPE).str.to_lowercase().is_in([name.lower() for name in types]).fill_null(False).to_numpy()


def scored_rows(table: Table, rules: str) -> Flags:
    return _of_type(table, TYPES[rules][0], UNKNOWN) if rules in TYPES else np.ones(len(table), np.bool_)


def require_known_types(table: Table) -> None:
    if not _of_type(table, UNKNOWN, "car", "van", "truck", "pedestrian", "cyclist", "tram", "misc").any():
        found = ", ".join(table.text(TYPE).unique().sort().head(5))
        raise InputError(f"{table.path} has the types {found}, but KITTI's rules score Car or Pedestrian")


def as_truth(rows: Identities, table: Table, rules: str) -> tuple[Truth, Boxes]:
    """Return the objects, and the regions that were not labelled."""
    truncation, occlusion = np.trunc(table.numbers([TRUNCATED, OCCLUDED], "truncation and occlusion")).T
    scored = scored_rows(table, rules)
    counted = scored & (truncation <= 0) & (occlusion <= 2)
    truth = Truth(rows.frames, rows.boxes, rows.ids, counted, ~counted)
    known = (scored | _of_type(table, *TYPES[rules][1])) & (rows.ids >= 0)
    return truth.take(known), rows.take(_of_type(table, UNLABELLED))


def write_tracks(file: BinaryIO, tracks: Tracks, classes: np.ndarray | None) -> None:
    names = pl.Series(np.full(len(tracks), UNKNOWN) if classes is None else classes.astype(str), dtype=pl.String)
    types = names.str.replace_all(r"\W+", "_").str.replace(r"^([^A-Za-z]|$)", "class_${1}")
    table = pl.DataFrame(
        {"frame": tracks.frames, "id": tracks.ids, "type": types, "score": tracks.confidences.round(3)}
        | dict(zip(("left", "top", "right", "bottom"), tracks.boxes.round(3).T, strict=True))
    )
    write_text_table(
        file, table.with_columns(truncated=-1, occluded=-1, alpha=-10, **_SOLID)[COLUMNS], " ", header=False
    )
