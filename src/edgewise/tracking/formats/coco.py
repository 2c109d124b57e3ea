"""COCO results: a JSON list of detections, each with `image_id`, `bbox` as left, top, width, height, and `score`."""

from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from edgewise.errors import InputError
from edgewise.tables import Table, read_text


class _Result(msgspec.Struct, gc=False):
    image_id: int | float | str
    bbox: tuple[float, float, float, float]
    score: float | None = None
    category_id: int | float | str | None = None


class _Annotations(msgspec.Struct):
    annotations: list[_Result]


def read_results(path: Path) -> Table:
    try:
        found = msgspec.json.decode(read_text(path), type=list[_Result] | _Annotations, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is no COCO results file: {error}") from error
    results = found if isinstance(found, list) else found.annotations
    boxes = np.reshape([result.bbox for result in results], (-1, 4))
    columns = {"image_id": [result.image_id for result in results]} | dict(
        zip(("left", "top", "w", "h"), boxes.T, strict=True)
    )
    columns |= {name: [getattr(result, name) for result in results] for name in ("score", "category_id")}
    cells = pl.DataFrame(columns, strict=False)
    return Table.of(path, cells.drop(name for name in ("score", "category_id") if cells[name].is_null().all()))
