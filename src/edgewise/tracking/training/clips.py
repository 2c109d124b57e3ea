"""Short clips to train on, cut from recordings or generated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles, Flags, Floats, Indices, ranges
from edgewise.errors import InputError
from edgewise.tracking.data import Boxes, Detections, Sequence, Truth
from edgewise.tracking.formats import sequences
from edgewise.tracking.formats.detections import Hints, read_detections
from edgewise.tracking.formats.references import read_reference
from edgewise.tracking.frames import as_matrices
from edgewise.tracking.pairs import match, overlaps
from edgewise.tracking.synthetic import detector, scenes

FRAMES = 40, 260
MOST_BOXES = 4000
"""Clips of crowds are shorter, so that no one scene fills a round."""
SAME_OBJECT = 0.3
"""The IoU from which a detection carries an object's identity, however poor a box it is."""
REAL_SHARE = 0.8
"""How often a recording's own detections are used, where it has them."""


@dataclass(frozen=True, kw_only=True)
class Labelled(Detections):
    """Detections, with what is true of each."""

    objects: Indices
    """-1 for a false detection."""
    true_boxes: Doubles
    ious: Doubles
    judged: Flags
    """Whether reporting it could count for or against a tracker."""


@dataclass(frozen=True)
class Recording:
    sequence: Sequence
    truth: Truth
    labelled: Labelled | None
    """None where there is only ground truth."""

    @property
    def length(self) -> int:
        return int(self.truth.frames[-1]) + 1


@dataclass(frozen=True)
class Clip:
    sequence: Sequence
    """Its detections are `Labelled`."""
    truth: Truth

    @property
    def labelled(self) -> Labelled:
        assert isinstance(self.sequence.detections, Labelled)
        return self.sequence.detections


def label(detections: Detections, truth: Truth, excused: Flags | None = None) -> Labelled:
    """Both are sorted by frame."""
    pairs = overlaps(detections, truth)
    pairs = pairs.take(pairs.ious > SAME_OBJECT)
    # Of two boxes on one object, a tracker can only be expected to prefer the one with the higher score.
    ranks = 0 if detections.scores is None else np.argsort(np.argsort(detections.scores))[pairs.rows] / len(detections)
    lead = (
        0 if detections.scores is None else detections.scores[pairs.rows] / np.abs(detections.scores).max(initial=1e-9)
    )
    pairs = pairs.take(match(pairs, pairs.ious**2 * (2 + ranks + np.maximum(lead, 0))))
    objects, true_boxes, ious = np.full(len(detections), -1), detections.boxes.copy(), np.zeros(len(detections))
    judged = np.ones(len(detections), np.bool_) if excused is None else ~excused
    objects[pairs.rows], true_boxes[pairs.rows] = truth.ids[pairs.columns], truth.boxes[pairs.columns]
    ious[pairs.rows], judged[pairs.rows] = pairs.ious, truth.counted[pairs.columns]
    return Labelled(
        detections.frames,
        detections.boxes,
        detections.scores,
        None,
        detections.embeddings,
        objects=objects,
        true_boxes=true_boxes,
        ious=ious,
        judged=judged,
    )


def read_recording(
    source: sequences.Source, fps: float | None, embed: Callable[[Path, Detections], Floats] | None = None
) -> Recording:
    """`embed` gives the appearance of a sequence folder's detections, which is otherwise simulated."""
    reference = read_reference(source)
    truth = reference.truth
    truth = truth.take((truth.counted | truth.distractors) & truth.usable)
    if not truth.counted.any():
        raise InputError(f"{source.file} holds no objects to train on")
    truth = replace(truth, ids=np.unique(truth.ids, return_inverse=True)[1])
    hints, labelled = sequences.complete(source, Hints(fps)), None
    if source.folder is not None and (path := sequences.file_in(source.folder, sequences.DETECTION_FILES)):
        found = read_detections(path, hints).detections.by_frame()
        found = found.take(found.usable if found.scores is None else found.usable & np.isfinite(found.scores))
        found = found if embed is None else replace(found, embeddings=embed(source.folder, found))
        labelled = label(found, truth, reference.excused(found))
    warps = sequences.camera_motion(source, int(truth.frames[-1]) + 1)
    nothing = Detections(truth.frames[:0], truth.boxes[:0])
    return Recording(
        Sequence(source.name, sequences.frame_rate(source, hints.fps), nothing, hints.image_size, warps),
        truth,
        labelled,
    )


def _in_frames[Rows: Boxes](rows: Rows, frames: Indices) -> Rows:
    """Keep the rows of some frames, numbered anew in the order given."""
    starts, counts = rows.spans(frames)
    return replace(rows.take(ranges(starts, counts)), frames=np.arange(len(frames)).repeat(counts))


def _warps_between(warps: Doubles, frames: Indices) -> Doubles:
    first, poses = frames.min(), [np.eye(3)]
    for warp in as_matrices(warps[first + 1 : frames.max() + 1]):
        poses.append(warp @ poses[-1])
    chosen = np.array(poses)[frames - first]
    return (chosen @ np.linalg.inv(np.r_[chosen[:1], chosen[:-1]]))[:, :2]


def _choose_frames(rng: Generator, length: int, fps: float, boxes_per_frame: float) -> tuple[Indices, int]:
    """Return a stretch of frames, perhaps thinned, uneven or backwards, and its usual stride."""
    stride = 1 if rng.random() < 0.55 else max(1, round(fps / rng.choice([2, 3, 5, 5, 5, 7, 10, 15])))
    count = int(min(rng.uniform(*FRAMES), max(FRAMES[0], MOST_BOXES / boxes_per_frame)))
    strides = stride * (rng.geometric(0.7, count) if rng.random() < 0.1 else np.ones(count, np.int64))
    frames = strides.cumsum() - strides[0]
    frames = frames[frames < length]
    # Overhanging the ends and then sliding back keeps them from being seen less often than the middle.
    frames += np.clip(rng.integers(-frames[-1] // 4, length - frames[-1] * 3 // 4), 0, length - 1 - frames[-1])
    return frames[:: rng.choice([1, -1])], stride


def cut(rng: Generator, recording: Recording, *, real: bool = False) -> Clip:
    """`real` rules out simulated detections, where the recording has its own."""
    whole, labelled = recording.sequence, recording.labelled
    frames, stride = _choose_frames(
        rng, recording.length, whole.fps, len(labelled or recording.truth) / recording.length
    )
    truth, fps = _in_frames(recording.truth, frames), whole.fps / stride
    if labelled is not None and (rng.random() < REAL_SHARE or real):
        labelled = _in_frames(labelled, frames)
    else:
        labelled = label(detector.detect(rng, truth, fps), truth)
    warps = None if whole.camera_motion is None else _warps_between(whole.camera_motion, frames)
    size = whole.image_size or tuple(recording.truth.boxes[:, 2:].max(0))
    return Clip(Sequence(whole.name, fps, labelled, size, warps, np.abs(frames - frames[0]) / whole.fps), truth)


def generate(rng: Generator) -> Clip:
    fps = float(rng.choice([2, 5, 5, 7, 10, 10, 15, 20, 25, 30, 30, 30, 60]))
    length = int(min(FRAMES[1], 25 * fps))
    truth, warps = scenes.generate(rng, length, fps)
    if not len(truth):
        return generate(rng)
    found = detector.detect_perfectly(rng, truth) if rng.random() < 0.22 else detector.detect(rng, truth, fps)
    frames = np.arange(min(length, max(FRAMES[0], MOST_BOXES * length // len(truth))))[:: rng.choice([1, -1])]
    if rng.random() < 0.1:
        frames = frames[(rng.random(len(frames)) < 0.7) | (frames == frames[0])]
    truth, seconds = _in_frames(truth, frames), np.abs(frames - frames[0]) / fps
    labelled = label(_in_frames(found, frames), truth)
    return Clip(Sequence("synthetic", fps, labelled, scenes.IMAGE_SIZE, _warps_between(warps, frames), seconds), truth)
