"""A generated scene as a MOTChallenge sequence folder."""

from pathlib import Path

import numpy as np

from edgewise.storage import replacing
from edgewise.tracking.data import Boxes
from edgewise.tracking.formats import mot
from edgewise.tracking.synthetic import detector, scenes


def write_scene(folder: Path, seed: int, frames: int, fps: float, kind: str) -> None:
    rng = np.random.default_rng(seed)
    truth, _ = scenes.generate(rng, frames, fps, kind)
    detections = detector.detect(rng, truth, fps)
    files: dict[str, tuple[Boxes, object, list[object]]] = {
        "gt/gt.txt": (truth, truth.ids + 1, [1, 1, 1]),
        "det/det.txt": (detections, -1, [detections.scores, -1, -1, -1]),
    }
    for name, (rows, ids, others) in files.items():
        with replacing(folder / name) as draft, draft.open("wb") as file:
            mot.write_rows(file, rows, 1, ids, others)
    info = {
        "name": folder.name,
        "frameRate": fps,
        "seqLength": frames,
        "imWidth": scenes.WIDTH,
        "imHeight": scenes.HEIGHT,
    }
    with replacing(folder / "seqinfo.ini") as draft:
        draft.write_text("[Sequence]\n" + "".join(f"{key}={value}\n" for key, value in info.items()))
