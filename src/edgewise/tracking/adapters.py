"""Other packages' detections, recognised by their shape, so that none of those packages is imported."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Indices
from edgewise.tracking.arguments import numbers


class Foreign(NamedTuple):
    boxes: Any
    scores: Any
    classes: Any
    answer: Callable[[Indices, Doubles], Any]
    """Turns the ids and the refined boxes into what that package's own trackers return."""


def _supervision(detections: Any) -> Foreign:
    def answer(ids: Indices, _: Doubles) -> Any:
        tracked = copy.copy(detections)
        tracked.tracker_id = ids
        return tracked

    return Foreign(detections.xyxy, detections.confidence, detections.class_id, answer)


def _rows(boxes: Any, scores: Doubles, classes: Doubles) -> Foreign:
    def answer(ids: Indices, refined: Doubles) -> Doubles:
        return np.column_stack([refined, ids, scores, classes, np.arange(len(ids))])[ids > 0]

    return Foreign(boxes, scores, np.where(np.isnan(boxes).any(1), 0, classes), answer)


def recognise(detections: Any, scores: Any) -> Foreign | None:
    """Return None for plain boxes. `scores` is the second argument, where those packages pass the picture."""
    if isinstance(detections, np.ndarray):
        pictured = isinstance(scores, np.ndarray) and scores.ndim >= 2
        if not (detections.shape[1:] == (6,) and (pictured or scores is None)) and not (
            pictured and not detections.size
        ):
            return None
        rows = numbers(detections, "detections").reshape(-1, 6)
        return _rows(rows[:, :4], rows[:, 4], rows[:, 5])
    if hasattr(detections, "tracker_id"):
        return _supervision(detections)
    if hasattr(detections, "conf"):
        found = detections.cpu().numpy()
        return _rows(found.xyxy, found.conf, found.cls)
    return None


def sort_arguments(second: Any, third: Any, embeddings: Any, timestamp: Any, frame: Any) -> tuple[Any, Any, Any]:
    """Return embeddings, timestamp and picture. Those packages pass the picture second, and another third."""
    if third is not None:
        embeddings, timestamp = (third, timestamp) if np.ndim(third) else (embeddings, third)
    return embeddings, timestamp, frame if second is None else second
