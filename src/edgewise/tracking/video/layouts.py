"""The outputs of the YOLO and DETR families, as corners, scores and class numbers."""

from typing import NamedTuple

import cv2
import numpy as np

from edgewise.arrays import Doubles, Indices, sigmoid
from edgewise.tracking.boxes import to_corners

LEAST_SCORE = 0.1
"""Weak detections carry a track through occlusion, and the tracker learns which to report."""
SUPPRESSION_IOU = 0.7
STRIDES = (8, 16, 32)


class Found(NamedTuple):
    boxes: Doubles
    scores: Doubles
    classes: Indices

    def take(self, rows: np.ndarray) -> Found:
        return Found(self.boxes[rows], self.scores[rows], self.classes[rows])


def _best(centres: Doubles, scores: Doubles) -> Found:
    found = Found(to_corners(centres), scores.max(1), scores.argmax(1))
    return found.take(found.scores >= LEAST_SCORE)


def from_queries(logits: Doubles, centres: Doubles, size: tuple[int, int], softmax: bool | None) -> Found:
    """DETR's last class means no object; its successors score each class alone.

    Where the model does not say which it is, a last class that wins most queries gives it away.
    """
    if softmax or (softmax is None and np.mean((logits.argmax(1) == logits.shape[1] - 1) & (logits[:, -1] > 0)) > 0.5):
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return _best(centres * np.tile(size, 2), odds[:, :-1] / odds.sum(1, keepdims=True))
    return _best(centres * np.tile(size, 2), sigmoid(logits))


def cell_count(size: tuple[int, int]) -> int:
    return sum((size[0] // stride) * (size[1] // stride) for stride in STRIDES)


def _off_grid(rows: Doubles, size: tuple[int, int]) -> Doubles:
    """YOLOX gives each box relative to its cell."""
    cells = np.vstack(
        [
            np.c_[
                np.indices((size[1] // step, size[0] // step))[::-1].reshape(2, -1).T,
                np.full((size[0] // step) * (size[1] // step), step),
            ]
            for step in STRIDES
        ]
    )
    return np.c_[rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4].clip(max=20))] * cells[:, 2:]


def from_rows(output: Doubles, size: tuple[int, int], classes: int) -> Found:
    """Read the one matrix of a YOLO model, or of Ultralytics' RT-DETR.

    Args:
        size: That of the model's input.
        classes: How many it has, or 0 if unknown. Masks or key points may follow their scores.
    """
    cells = cell_count(size)
    width = output.shape[1]
    listed = width == 6 or (classes and 6 < width < len(output) and width not in (4 + classes, 5 + classes))
    if listed and len(output) not in (cells, 3 * cells) and (output[:, 5] % 1 == 0).all():
        # Already suppressed (v10, v26, exports with NMS): corners, score, class, and perhaps a mask or key points.
        # RT-DETR's rows begin with a centre and a size instead, as fractions.
        boxes = to_corners(output[:, :4] * np.tile(size, 2)) if output[:, :4].max(initial=0) <= 2 else output[:, :4]
        found = Found(boxes, output[:, 4], output[:, 5].astype(np.int64))
        return found.take(found.scores >= LEAST_SCORE)
    if output.shape[1] > len(output):  # v8 to v12: one column per cell, with no objectness.
        centres, scores = output[:4].T, output[4 : 4 + classes if classes else None].T
    elif len(output) == cells:
        centres = _off_grid(output, size) if output[:, :2].max() < 8 else output[:, :4]
        scores = output[:, 4:5] * output[:, 5:]
    elif output[:, :4].max() <= 2:  # RT-DETR: fractions, and no duplicates.
        return _best(output[:, :4] * np.tile(size, 2), output[:, 4:])
    else:  # v5 and v7: objectness, then classes.
        centres, scores = output[:, :4], output[:, 4:5] * output[:, 5 : 5 + classes if classes else None]
    found = _best(centres, scores)
    sized = np.c_[found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]].tolist()
    kept = (
        cv2.dnn.NMSBoxesBatched(sized, found.scores.tolist(), found.classes.tolist(), 0, SUPPRESSION_IOU)
        if sized
        else []
    )
    return found.take(np.array(kept, np.int64))
