"""Changes to a clip that leave its identities true, so that one model serves other cameras and detectors."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles, Indices, sigmoid
from edgewise.tracking.boxes import to_centres, to_corners
from edgewise.tracking.data import Detections
from edgewise.tracking.frames import as_matrices
from edgewise.tracking.synthetic.detector import Faults
from edgewise.tracking.synthetic.embeddings import embed
from edgewise.tracking.synthetic.noise import drift, log_uniform
from edgewise.tracking.training.clips import Clip, Labelled, label


def _with(clip: Clip, labelled: Labelled) -> Clip:
    return Clip(replace(clip.sequence, detections=labelled), clip.truth)


def _blur(rng: Generator, clip: Clip) -> Clip:
    """Add jitter and doubt. A detector is often too good on the very videos that have ground truth."""
    old = clip.labelled
    faults = Faults(rng, old.objects, clip.sequence.fps)
    boxes, scores = faults.jitter(old.boxes, np.full(len(old), log_uniform(rng, 0.008, 0.09))), old.scores
    if scores is not None:
        scores = scores * (1 - rng.uniform(0, 0.35) * (faults(1, 0.7)[:, 0] - 0.5).clip(0, 2.5))
    return _with(clip, label(Detections(old.frames, boxes, scores), clip.truth, ~old.judged))


def _hide(rng: Generator, clip: Clip) -> Clip:
    """Take some objects out of sight for 2 to 40 frames or for seconds, and now and then all of them."""
    rows, truth = clip.labelled, clip.truth
    kept, counted = np.ones(len(rows), np.bool_), truth.counted.copy()
    for row in rng.integers(0, len(rows), 1 + rng.poisson(len(rows) * log_uniform(rng, 3e-4, 4e-3))):
        everything, start = rng.random() < 0.03, rows.frames[row]
        frames = log_uniform(rng, 2, 40) if rng.random() < 0.78 else rng.uniform(1, 6) * clip.sequence.fps
        stop = start + (rng.integers(1, 6) if everything else frames)
        kept &= ~((everything | (rows.objects == rows.objects[row])) & (rows.frames >= start) & (rows.frames < stop))
        # The object is always there in a gap made this way, and often not in a real one. Most teach nothing of filling.
        if rng.random() < 0.8:
            counted &= ~(
                (everything | (truth.ids == rows.objects[row])) & (truth.frames >= start) & (truth.frames < stop)
            )
    return _with(replace(clip, truth=replace(truth, counted=counted)), rows.take(kept))


def _weaken(rng: Generator, clip: Clip) -> Clip:
    """Make some objects hard for the detector throughout, so that a steady middling score can be a real thing."""
    rows = clip.labelled
    if rows.scores is None:
        return clip
    count = rows.objects.max() + 2
    factors = np.where(rng.random(count) < 0.25, rng.uniform(0.4, 0.75, count), 1)
    return _with(clip, replace(rows, scores=rows.scores * np.where(rows.objects < 0, 1, factors[rows.objects])))


def _rescore(rng: Generator, clip: Clip) -> Clip:
    """Cut the scores off higher, bend their scale, or take them away."""
    rows = clip.labelled
    if rows.scores is None or not len(rows):
        return clip
    scores, choice = (rows.scores - rows.scores.min(initial=0)) / np.ptp(np.r_[rows.scores, 0, 1]), rng.random()
    if choice < 0.1:
        return _with(clip, replace(rows, scores=None).take(scores > rng.uniform(0.1, 0.6) * scores.max()))
    kept = scores > (rng.uniform(0.05, 0.6) * scores.max() if rng.random() < 0.25 else -1)
    logits = np.log((scores + 1e-3) / (1.001 - scores))
    if choice < 0.32:
        scores = sigmoid(rng.normal(0, 1) + log_uniform(rng, 0.4, 2.2) * logits)
    elif choice < 0.42:
        scores = scores ** log_uniform(rng, 0.5, 2) * rng.uniform(0.25, 1)
    elif choice < 0.46:
        scores = logits + rng.normal(0, 2)
    else:
        scores = rows.scores
    return _with(clip, replace(rows, scores=scores).take(kept))


def _poses(rng: Generator, seconds: Doubles, fps: float, unit: float, centre: Doubles) -> Doubles:
    """Return (frames, 3, 3) for a camera that pans, shakes, zooms and sometimes jumps, by about `unit` pixels."""
    frames = len(seconds)
    shift = log_uniform(rng, 0.1, 3) * drift(rng, frames, 2, log_uniform(rng, 0.7, 3) * fps, smooth=True) * [1, 0.3]
    shift += log_uniform(rng, 0.003, 0.08) * drift(rng, frames, 2, 0.1 * fps, smooth=True)
    shift += ((rng.random((frames, 1)) < rng.choice([0, 0.01])) * rng.normal(0, 0.8, (frames, 2))).cumsum(0)
    zoom = np.exp(rng.choice([0, 0.1]) * drift(rng, frames, 1, 2 * fps, smooth=True))
    poses = np.tile(np.eye(3), (frames, 1, 1))
    poses[:, :2, :2] *= zoom[:, :, None]
    poses[:, :2, 2] = unit * shift + (1 - zoom) * centre
    return poses


def _refilm(rng: Generator, clip: Clip) -> Clip:
    """Mirror and stretch the picture, perhaps through a moving camera or a narrower lens."""
    rows, sequence = clip.labelled, clip.sequence
    assert sequence.seconds is not None
    size, frames = np.array(sequence.image_size), len(sequence.seconds)
    poses, moving = np.tile(np.eye(3), (frames, 1, 1)), rng.random() < 0.2
    if moving:
        unit = np.median(np.sqrt((clip.truth.boxes[:, 2:] - clip.truth.boxes[:, :2]).prod(1)))
        poses = _poses(rng, sequence.seconds, sequence.fps, unit, size / 2)
    stretch, mirror = np.exp(rng.normal(0, 0.12 if rng.random() < 0.85 else 0.6)), rng.choice([1, -1])
    crop = rng.uniform(0.45, 0.9) if rng.random() < 0.12 else 1.0
    left = size[0] * ((mirror < 0) - rng.random() * (1 - crop))
    poses = np.array([[mirror * stretch, 0, left * stretch], [0, 1, 0], [0, 0, 1]]) @ poses
    image_size = size[0] * stretch * crop, size[1]

    def moved(boxes: Doubles, frames: Indices) -> Doubles:
        centres, pose = to_centres(boxes), poses[frames]
        scale = pose[:, [0, 1], [0, 1]]
        return to_corners(np.c_[centres[:, :2] * scale + pose[:, :2, 2], centres[:, 2:] * np.abs(scale)])

    rows = replace(rows, boxes=moved(rows.boxes, rows.frames), true_boxes=moved(rows.true_boxes, rows.frames))
    truth = replace(clip.truth, boxes=moved(clip.truth.boxes, clip.truth.frames))
    if moving or crop < 1:
        clipped = rng.random() < 0.7
        true_boxes = rows.true_boxes.clip(0, np.tile(image_size, 2)) if clipped else rows.true_boxes
        rows = replace(rows, true_boxes=true_boxes).within(image_size, clip=clipped)
        truth = truth.within(image_size, clip=clipped)
    # Claiming a still camera where nothing is known stands for an estimate that has failed.
    warps, given = sequence.camera_motion, rng.random() < (0.35 if sequence.camera_motion is None else 0.55)
    warps = np.eye(3) if warps is None else as_matrices(warps)
    warps = np.ascontiguousarray((poses @ warps @ np.linalg.inv(np.r_[poses[:1], poses[:-1]]))[:, :2])
    pace = np.exp(rng.normal(0, 0.15))
    sequence = replace(
        sequence,
        detections=rows,
        image_size=image_size if rng.random() < 0.6 else None,
        camera_motion=warps if given else None,
        fps=sequence.fps * pace,
        seconds=sequence.seconds / pace,
    )
    return Clip(sequence, truth)


def _add_embeddings(rng: Generator, clip: Clip) -> Clip:
    rows = clip.labelled
    if rows.embeddings is not None:
        return clip
    return _with(clip, replace(rows, embeddings=embed(rng, rows, rows.objects, clip.truth, clip.sequence.fps)))


def add_phantoms(rng: Generator, clip: Clip) -> Clip:
    """Declare some objects false and give them low scores: things that move like real ones, and are not.

    Real detections are full of them. A model that sees none believes any steady box, whatever its score.
    """
    rows, count = clip.labelled, clip.truth.ids.max(initial=0) + 2
    phantoms = rng.random(count) < rng.choice([0, 0.2, 0.4, 0.6])
    phantoms[-1] = False
    if rows.scores is None or phantoms[rows.objects].all():
        return clip
    factors = np.where(phantoms, 0.015 * 25 ** rng.random(count), 1)[rows.objects]
    flicker = np.exp(0.3 * Faults(rng, rows.objects, clip.sequence.fps)(1, 0.3)[:, 0] * (factors < 1))
    truth = clip.truth.take(~phantoms[clip.truth.ids])
    false = phantoms[rows.objects]
    scores, objects = (rows.scores * factors * flicker).clip(max=1), np.where(false, -1, rows.objects)
    return _with(replace(clip, truth=truth), replace(rows, scores=scores, objects=objects, ious=rows.ious * ~false))


def augment(rng: Generator, clip: Clip) -> Clip:
    for change, chance in (
        (_blur, 0.4),
        (_hide, 0.5),
        (_weaken, 0.12),
        (_rescore, 1),
        (_refilm, 1),
        (_add_embeddings, 0.3),
    ):
        if len(clip.labelled) and len(clip.truth) and rng.random() < chance:
            clip = change(rng, clip)
    return _with(clip, clip.labelled.take(clip.labelled.usable))
