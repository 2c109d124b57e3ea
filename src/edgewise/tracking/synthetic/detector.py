"""A detector simulated from ground truth. Each call draws a new one, from nearly perfect to poor.

Its faults last for a while and grow with occlusion, as real ones do: independent noise would teach a network to
average it away, which does not work on real boxes.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles, Indices, sigmoid
from edgewise.tracking.data import Boxes, Detections, Identities, areas
from edgewise.tracking.pairs import overlaps
from edgewise.tracking.synthetic.noise import drift, log_uniform


def _sizes(boxes: Doubles) -> Doubles:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)


class Faults:
    """Unit noise for each box, alike along each object's path."""

    def __init__(self, rng: Generator, ids: Indices, fps: float) -> None:
        self.rng, self.fps = rng, fps
        self.place = np.argsort(np.argsort(ids, kind="stable"))

    def __call__(self, columns: int, seconds: float, fresh: float = 0.2) -> Doubles:
        """`fresh` is the share of the variance that is new in every frame."""
        lasting = drift(self.rng, len(self.place), columns, seconds * self.fps)[self.place]
        return (1 - fresh) ** 0.5 * lasting + fresh**0.5 * self.rng.standard_normal(lasting.shape)

    def jitter(self, boxes: Doubles, spread: Doubles, doubt: Doubles | float = 0.0) -> Doubles:
        """Move each side by about `spread` of its box's size, and now and then by much more.

        Heads and feet are often far sharper than sides, until the detector is in `doubt`.
        """
        rng = self.rng
        noise = self(4, log_uniform(rng, 0.08, 0.6), log_uniform(rng, 0.03, 0.6)) + rng.uniform(0, 1) * self(4, 2.5, 0)
        noise *= np.exp(rng.uniform(0.2, 0.5) * self(4, 0.4))
        sharpness = rng.uniform(0.15, 0.9) * np.array([1, rng.uniform(0.6, 1.1)])
        noise[:, 1::2] *= sharpness + np.reshape(doubt, (-1, 1)) * (1 - sharpness) / 2
        return boxes + (spread[:, None] * noise).clip(-0.4, 0.4) * _sizes(boxes)


def _occlusion(truth: Identities, faults: Faults) -> tuple[Doubles, Doubles, Indices]:
    """Return how much of each box is hidden, its greatest IoU with another, and that other."""
    pairs = overlaps(truth, truth)
    pairs = pairs.take(pairs.rows != pairs.columns)
    heights = truth.boxes[:, 3] - truth.boxes[:, 1]
    nearness = truth.boxes[:, 3] + 0.02 * heights * faults(1, 2, 0)[:, 0]
    behind = sigmoid(80 * (nearness[pairs.columns] - nearness[pairs.rows]) / heights[pairs.rows])
    shown = np.log1p(-0.98 * behind * pairs.shared / areas(truth.boxes)[pairs.rows])
    crowding, rival, order = np.zeros(len(truth)), np.arange(len(truth)), np.argsort(pairs.ious)
    crowding[pairs.rows[order]], rival[pairs.rows[order]] = pairs.ious[order], pairs.columns[order]
    return 1 - np.exp(np.bincount(pairs.rows, shown, len(truth))), crowding, rival


def _clutter(rng: Generator, truth: Boxes, fps: float) -> tuple[Indices, Doubles, Doubles]:
    """Things in the background that look a little like objects, and flicker."""
    frames = int(truth.frames.max()) + 1
    count = rng.poisson(len(truth) / frames * log_uniform(rng, 0.05, 2) + 0.3)
    like = rng.integers(0, len(truth), count)
    boxes = truth.boxes[like] + np.tile(rng.normal(0, [2.5, 0.3], (count, 2)), 2) * _sizes(truth.boxes[like])
    lasting = np.exp(rng.normal(0, 1.5, count)) * fps
    thing, frame = np.nonzero(np.abs(np.arange(frames) - truth.frames[like, None]) < lasting[:, None])
    faults = Faults(rng, thing, fps)
    ease = rng.normal(-2.4, 0.9, count)[thing] + 0.9 * faults(1, 0.3, 0.4)[:, 0]
    return frame, faults.jitter(boxes[thing], np.full(len(thing), 0.05)), ease


def _suppress(detections: Detections, ease: Doubles, threshold: float) -> Detections:
    pairs = overlaps(detections, detections)
    beaten = pairs.rows[(pairs.ious > threshold) & (ease[pairs.rows] < ease[pairs.columns])]
    return detections.take(np.bincount(beaten, minlength=len(detections)) == 0)


def detect(rng: Generator, truth: Identities, fps: float) -> Detections:
    """Return detections, sorted by frame, for a truth that is sorted by frame."""
    if not len(truth):
        return Detections(truth.frames, truth.boxes, np.empty(0))
    faults, sizes = Faults(rng, truth.ids, fps), _sizes(truth.boxes)
    hidden, crowding, rival = _occlusion(truth, faults)
    smallness = np.log(np.median(sizes[:, 1]) / sizes[:, 1]).clip(-0.5, 2)
    ease = (
        rng.uniform(2.3, 4.2) - rng.uniform(1.5, 6.5) * hidden ** rng.uniform(1.2, 4) - rng.uniform(0, 1.5) * crowding
    )
    ease += rng.uniform(0.1, 1) * faults(1, 3, 0)[:, 0] - rng.uniform(0, 1.5) * smallness
    ease += rng.uniform(0.2, 0.7) * (1 + hidden) * faults(1, 0.25, 0.3)[:, 0]
    doubt = 1 - sigmoid(ease)

    poor = rng.random() < 0.18
    spread = (rng.uniform(0.05, 0.1) if poor else log_uniform(rng, 0.01, 0.06)) * (
        1 + rng.uniform(1, 3) * doubt + rng.uniform(0, 2) * hidden
    )
    boxes = faults.jitter(truth.boxes, spread, doubt)
    # Sides get mixed up with a neighbour's, or stop where the object goes out of sight.
    toward = (truth.boxes[rival] - truth.boxes).clip(-0.6 * sizes, 0.6 * sizes)
    boxes += (
        toward
        * sigmoid(1.8 * faults(4, 0.25) - rng.uniform(3, 5.5) + 2 * crowding[:, None] + 2 * doubt[:, None])
        * (0.3 + 0.7 * hidden[:, None])
        * (2 * crowding[:, None]).clip(0, 1)
    )
    covered_side = toward * [-1, -1, 1, 1] > 0
    boxes += (
        rng.choice([0, 0.15, 0.4])
        * hidden[:, None]
        * covered_side
        * sigmoid(2 * faults(4, 0.5))
        * sizes
        * [1, 0, -1, -0.5]
    )

    if poor:  # Two who stand close get one box around both.
        boxes += toward * covered_side * sigmoid(3 * faults(1, 0.4) + 10 * crowding[:, None] - 3)

    doubles = faults(1, 0.2, 0.35)[:, 0] + 1.5 * crowding + hidden > rng.uniform(1.0, 3.3)
    doubled = faults.jitter(truth.boxes + toward * sigmoid(2 * faults(4, 0.3)), np.full(len(truth), 0.14))
    doubled_ease = np.minimum(ease - 0.3, -1.2 + 1.1 * faults(1, 0.2, 0.4)[:, 0])
    parts: tuple[Any, ...] = (
        (truth.frames, boxes, ease),
        (truth.frames[doubles], doubled[doubles], doubled_ease[doubles]),
        _clutter(rng, truth, fps),
    )
    frames, boxes, ease = map(np.concatenate, zip(*parts, strict=True))

    # One-stage detectors level off below 1; two-stage detectors saturate.
    scores = (
        sigmoid(ease) * rng.uniform(0.9, 0.99)
        if rng.random() < (0.3 if poor else 0.75)
        else sigmoid(rng.uniform(1.5, 3) * ease)
    )
    found = (scores > rng.choice([0.02, 0.1, 0.1, 0.25, 0.5])) & (
        rng.random(len(ease)) > rng.choice([0, 0, 0, 0.02, 0.1])
    )
    rows = np.flatnonzero(found & (_sizes(boxes) > 0).all(1))
    rows = rows[np.argsort(frames[rows], kind="stable")]
    return _suppress(
        Detections(frames, boxes, scores).take(rows),
        ease[rows],
        rng.uniform(0.3, 0.5) if poor else float(rng.choice([0.45, 0.6, 0.7, 0.7, 0.7, 0.8])),
    )


def detect_perfectly(rng: Generator, truth: Identities) -> Detections:
    """Every object and nothing else, as from a simulator or a labelling tool, at one score or one per object."""
    count = truth.ids.max(initial=0) + 1
    levels = np.where(rng.random(count) < rng.choice([0, 0.7, 1]), rng.uniform(0.3, 1), rng.uniform(0.35, 1, count))
    noise = rng.choice([0, 0.01, 0.03]) * rng.standard_normal((len(truth), 4)) * _sizes(truth.boxes)
    return Detections(truth.frames, truth.boxes + noise, levels[truth.ids])
