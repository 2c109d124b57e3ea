"""Scores from any detector, put on one scale and ranked among that detector's recent scores."""

import math

import numpy as np

from edgewise.arrays import Doubles, Record, Records
from edgewise.kernels.compiler import inline, part
from edgewise.tracking.state import SCORE_BINS

FADE = 0.995
"""The share of the histograms that survives each frame with detections."""
RANGE_FADE = 0.9995
"""Slower for the range, which must outlast empty scenes but not keep one wild score for ever."""
LOGIT_RANGE = 6.0
LEAST_PERCENT = 10.0


@inline
def _in_percent(scene: Record) -> bool:
    return scene.least_score == 0 and LEAST_PERCENT < scene.greatest_score <= 100


@inline
def unit_score(scene: Record, score: float) -> float:
    """Leave scores from 0 to 1 as they are, and squeeze any wider range (percent, logits) into that one."""
    top = 100.0 if _in_percent(scene) else max(1.0, scene.greatest_score)
    return (score - scene.least_score) / (top - scene.least_score)


@part
def cumulate(histogram: Doubles) -> Doubles:
    sums = np.empty(SCORE_BINS + 1, np.float64)
    sums[0] = 0
    for index in range(SCORE_BINS):
        sums[index + 1] = sums[index] + histogram[index]
    return sums


@inline
def share_below(sums: Doubles, place: float) -> float:
    """Rank a place in a histogram, given `cumulate`'s sums. With little evidence the rank stays near a half."""
    index = int(place)
    return (sums[index] + (place - index) * (sums[index + 1] - sums[index]) + 0.5) / (sums[SCORE_BINS] + 1)


@part
def rank_scores(scene: Record, detections: Records, scores: Doubles) -> None:
    """Fill in each detection's score, bin and rank. `scores` is in the caller's rows, or empty."""
    if not len(detections):
        return
    scene.scored = len(scores) > 0
    if not scene.scored:
        for detection in detections:
            detection.score = detection.bin = detection.rank = 0
        return
    scene.least_score *= RANGE_FADE
    if scene.greatest_score > 1 and not _in_percent(scene):
        scene.greatest_score *= RANGE_FADE
    for detection in detections:
        scene.least_score = min(scene.least_score, scores[detection.row])
        scene.greatest_score = max(scene.greatest_score, scores[detection.row])
    for index in range(SCORE_BINS):
        scene.all_scores[index] *= FADE
        scene.reported_scores[index] *= FADE
    for detection in detections:
        detection.score = score = unit_score(scene, scores[detection.row])
        logit = math.log((score + 0.003) / (1.003 - score))
        detection.bin = (logit / LOGIT_RANGE + 1) * SCORE_BINS / 2
        scene.all_scores[int(detection.bin)] += 1
    sums = cumulate(scene.all_scores)
    for detection in detections:
        detection.rank = share_below(sums, detection.bin)
