"""Tracks, written in the format that a file's ending or the user asks for."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from edgewise.arrays import Doubles
from edgewise.errors import InputError
from edgewise.storage import replacing
from edgewise.tables import with_numbers, write_parquet, write_text_table
from edgewise.tracking.data import Detections, Tracks
from edgewise.tracking.formats import cvat, kitti, mot


class OutputFormat(StrEnum):
    mot = auto()
    kitti = auto()
    csv = auto()
    tsv = auto()
    parquet = auto()
    cvat = auto()

    @property
    def suffix(self) -> str:
        return {"mot": ".txt", "kitti": ".txt", "cvat": ".xml"}.get(self.value, f".{self.value}")

    @property
    def is_table(self) -> bool:
        return self.value in ("csv", "tsv", "parquet")

    @classmethod
    def of(cls, path: Path) -> OutputFormat:
        found = next((known for known in cls if known.suffix == (path.suffix.lower() or ".txt")), None)
        if found is None:
            raise InputError(
                f"{path}: no format ends in {path.suffix}; use .txt, .csv, .tsv, .parquet or .xml, or --format"
            )
        return found


@dataclass(frozen=True)
class Result:
    """Tracks, with what is needed to write them. `classes` and `others` have one row per detection."""

    tracks: Tracks
    length: int
    first_frame: int = 1
    classes: np.ndarray | None = None
    others: pl.DataFrame = field(default_factory=pl.DataFrame)
    seconds: Doubles | None = None
    """By row of the tracks."""
    online: bool = False

    def box_classes(self) -> np.ndarray | None:
        """A box that fills a gap has the class of its track's last detection."""
        if self.classes is None:
            return None
        rows = pl.DataFrame({"id": self.tracks.ids, "row": self.tracks.rows}).with_columns(
            pl.col("row").replace(-1, None)
        )
        nearest = pl.col("row").forward_fill().backward_fill().over("id").fill_null(0)
        return self.classes[rows.select(nearest).to_series().to_numpy()]


def detector_columns(found: Detections) -> pl.DataFrame:
    """What a detector said of each box, as the other columns of a table."""
    assert found.scores is not None
    assert found.classes is not None
    return pl.DataFrame(
        {"score": found.scores.round(4), "class": pl.Series(list(map(str, found.classes)), dtype=pl.String)}
    )


def _as_table(result: Result) -> pl.DataFrame:
    tracks = result.tracks
    table = pl.DataFrame(
        {"frame": tracks.frames + result.first_frame}
        | ({} if result.seconds is None else {"seconds": result.seconds.round(6)})
        | {"track_id": tracks.ids}
        | dict(zip(("x1", "y1", "x2", "y2"), tracks.boxes.round(3).T, strict=True))
        | {"quality": tracks.confidences.round(3), "filled": tracks.filled, "row": tracks.rows}
    ).with_columns(pl.col("row").replace(-1, None))
    if not result.others.width:
        return table
    names = {name.lower() for name in (*table.columns, *result.others.columns)}

    def free(name: str) -> str:
        return name if name.lower() not in names else free(f"input_{name}")

    others = result.others.rename({name: free(name) for name in result.others.columns if name.lower() in table.columns})
    return table.hstack(others.select(pl.all().gather(table["row"])))


def write_rows(file: BinaryIO, result: Result, output_format: OutputFormat, *, header: bool = True) -> None:
    """Write any format but CVAT's. Those in text can be added to."""
    if output_format == OutputFormat.mot:
        mot.write_tracks(file, result.tracks, result.first_frame, name_rows=not result.online)
    elif output_format == OutputFormat.kitti:
        kitti.write_tracks(file, result.tracks, result.box_classes())
    elif output_format == OutputFormat.parquet:
        write_parquet(file, with_numbers(_as_table(result)))
    else:
        write_text_table(file, _as_table(result), "," if output_format == OutputFormat.csv else "\t", header=header)


def write_result(path: Path, result: Result, output_format: OutputFormat) -> None:
    with replacing(path) as draft:
        if output_format == OutputFormat.cvat:
            cvat.write_tracks(draft, result.tracks, result.box_classes(), result.length)
        else:
            with draft.open("wb") as file:
                write_rows(file, result, output_format)
