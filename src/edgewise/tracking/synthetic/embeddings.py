"""Embeddings simulated at every quality, from pure noise to a good re-identification model."""

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Floats, Indices
from edgewise.tracking.boxes import to_centres
from edgewise.tracking.data import Boxes, Identities, areas
from edgewise.tracking.pairs import overlaps
from edgewise.tracking.synthetic.detector import Faults
from edgewise.tracking.synthetic.noise import log_uniform


def embed(rng: Generator, detections: Boxes, objects: Indices, truth: Identities, fps: float) -> Floats:
    """A crop shows its own object, whoever stands in front of it, and some background; and looks change with pose."""
    width, count = int(rng.choice([6, 12, 24])), truth.ids.max() + 1
    teams = rng.standard_normal((int(rng.integers(1, 4)), width))
    looks = teams[rng.integers(len(teams), size=count)] * rng.choice([0, 1, 3]) + rng.standard_normal(
        (count, width)
    ) * np.exp(rng.normal(0, 0.4, (count, 1)))
    change = Faults(rng, truth.ids, fps)(width, log_uniform(rng, 0.5, 6), 0)
    looks = looks[truth.ids] + log_uniform(rng, 0.1, 1.5) * change

    pairs = overlaps(detections, truth)
    own = truth.ids[pairs.columns] == objects[pairs.rows]
    in_front = truth.boxes[pairs.columns, 3] > detections.boxes[pairs.rows, 3]
    shares = pairs.shared / areas(detections.boxes)[pairs.rows]
    weights = np.where(own, pairs.ious, shares**1.5 * np.where(in_front, 4, 0.3) * rng.uniform(0.3, 1.5))
    seen = np.column_stack(
        [np.bincount(pairs.rows, weights * column, len(detections)) for column in looks[pairs.columns].T]
    )

    boxes = to_centres(detections.boxes)
    ground = np.sin(boxes[:, :2] @ rng.normal(0, 1.5 / np.median(boxes[:, 3]), (2, width)) + rng.uniform(0, 7, width))
    backdrop = log_uniform(rng, 0.05, 1)
    seen = (seen + 1.4 * backdrop * ground) / (np.bincount(pairs.rows, weights, len(detections)) + backdrop)[:, None]
    noise = log_uniform(rng, 0.07, 1.3) * Faults(rng, objects, fps)(width, 0.2, rng.uniform(0.3, 0.9))
    noise *= np.exp(rng.normal(0, 0.3, (len(noise), 1)))
    return (seen + noise + rng.choice([0, 1, 4]) * rng.standard_normal(width)).astype(np.float32)
