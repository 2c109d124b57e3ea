"""Other trackers at their defaults, and ours, each driven frame by frame through its own `update`."""

import logging
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
import supervision
import trackers

import edgewise
from benchmarks.harness import by_frame
from edgewise.tracking.data import Identities, Sequence

Run = Callable[[], list[tuple[np.ndarray, np.ndarray]]]
"""Tracks a sequence whose inputs are already prepared, and returns each frame's boxes and ids."""

_PICTURE = np.zeros((8, 8, 3), np.uint8)


def _replay(sequence: Sequence) -> Any:
    """Stand in for a peer's camera-motion estimator, so that it uses the warps of gmc.txt as we do."""
    warps = iter(() if sequence.camera_motion is None else sequence.camera_motion)

    def estimate(*_: object) -> np.ndarray:
        return next(warps, np.eye(2, 3))

    return SimpleNamespace(estimate=estimate, apply=estimate)


def _roboflow(kind: Any, sequence: Sequence) -> Run:
    frames = [supervision.Detections(found.boxes, confidence=found.scores) for found in by_frame(sequence)]

    def run() -> list[tuple[np.ndarray, np.ndarray]]:
        tracker, picture = kind(frame_rate=sequence.fps), None
        if kind is trackers.BoTSORTTracker:
            tracker.cmc, picture = _replay(sequence), _PICTURE
        return [(found.xyxy, found.tracker_id) for found in (tracker.update(frame, picture) for frame in frames)]

    return run


def _boxmot(name: str, sequence: Sequence, backend: str = "python") -> Run:
    import boxmot
    from boxmot.trackers.specs import TrackerSpec

    logging.disable(logging.INFO)
    # Its filter on aspect would drop every car.
    options = (("aspect_ratio_thresh", 100.0), ("use_embeddings", False)) if name == "occluboost" else ()
    spec = TrackerSpec(name, backend, options=options)
    frames = [np.c_[found.boxes, found.scores, np.zeros(len(found))].astype(np.float32) for found in by_frame(sequence)]
    picture = np.zeros((*map(int, sequence.image_size[::-1]), 3), np.uint8) if name == "occluboost" else None

    def run() -> list[tuple[np.ndarray, np.ndarray]]:
        tracker = boxmot.create_tracker(spec)
        if name == "occluboost":
            tracker.cmc = _replay(sequence)
        return [(rows[:, :4], rows[:, 4]) for rows in (tracker.update(frame, picture) for frame in frames)]

    return run


def ours(sequence: Sequence, *, gmc: bool = True) -> Run:
    frames = by_frame(sequence)
    warps = sequence.camera_motion if gmc and sequence.camera_motion is not None else [None] * len(frames)

    def run() -> list[tuple[np.ndarray, np.ndarray]]:
        tracker, results = edgewise.Tracker(sequence.fps, image_size=sequence.image_size), []
        for found, warp in zip(frames, warps, strict=True):
            ids = tracker.update(found.boxes, found.scores, camera_motion=warp)
            results.append((tracker.boxes, ids))
        return results

    return run


def as_tracks(results: list[tuple[np.ndarray, np.ndarray]]) -> Identities:
    frames = np.arange(len(results)).repeat([len(boxes) for boxes, _ in results])
    boxes, ids = (np.concatenate([result[column] for result in results if len(result[0])]) for column in range(2))
    return Identities(frames, boxes.astype(np.float64), ids.astype(np.int64)).take(ids >= 0)


PEERS: dict[str, Callable[[Sequence], Run]] = {
    "trackers ByteTrack": partial(_roboflow, trackers.ByteTrackTracker),
    "trackers OC-SORT": partial(_roboflow, trackers.OCSORTTracker),
    "trackers C-BIoU": partial(_roboflow, trackers.CBIoUTracker),
    "trackers BoT-SORT": partial(_roboflow, trackers.BoTSORTTracker),
}
if find_spec("boxmot"):
    PEERS |= {"boxmot ByteTrack": partial(_boxmot, "bytetrack"), "boxmot OccluBoost": partial(_boxmot, "occluboost")}
NATIVE = {"boxmot ByteTrack in C++": partial(_boxmot, "bytetrack", backend="cpp")}
"""Built on first use, which needs CMake, Eigen and OpenCV's headers."""
