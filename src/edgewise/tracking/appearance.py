"""Appearance from embeddings of any source and quality.

A similarity means nothing by itself, so it is measured against pairs known to differ: a track that was linked to one
box of a frame, and another box of that frame. Until linked pairs stand clearly apart from those, every appearance
feature is exactly zero, and embeddings that are noise change nothing.
"""

import math

import numpy as np

from edgewise.arrays import Doubles, Floats, Indices, Record, Records
from edgewise.kernels.compiler import inline, kernel, part
from edgewise.kernels.dense import zeros
from edgewise.kernels.vector import LANES, add, broadcast, load, multiply, store, total
from edgewise.tracking.columns import APPEARANCE_COLUMNS as APPEARANCE
from edgewise.tracking.features import describe_rivalry, squash
from edgewise.tracking.state import TEMPLATES

RECENT, LASTING = range(TEMPLATES)
"""A track's templates: its look in the last few frames, and over seconds while in clear view."""
SAME, OTHER = range(2)
MEAN, VARIANCE = range(2)
LEAST_SEPARATION, MOST_SEPARATION = 0.4, 4.0
"""In standard deviations. Without the upper limit, the least change in a flawless embedding would be a shock."""


@inline
def _dot(left: Floats, row: int, right: Floats, other: int) -> float:
    sums = broadcast(0)
    for column in range(0, left.shape[1], LANES):
        sums = add(sums, multiply(load(left, row, column), load(right, other, column)))
    return total(sums)


@part
def _mix(out: Floats, row: int, kept: float, rows: Floats, other: int, added: float) -> None:
    """Blend two rows, and scale the result to length one."""
    for column in range(0, out.shape[1], LANES):
        old = multiply(load(out, row, column), broadcast(kept))
        new = multiply(load(rows, other, column), broadcast(added))
        store(out, row, column, add(old, new))
    scale = broadcast(1 / math.sqrt(_dot(out, row, out, row) + 1e-30))
    for column in range(0, out.shape[1], LANES):
        store(out, row, column, multiply(load(out, row, column), scale))


def unit_rows(embeddings: np.ndarray) -> Floats:
    """Scale rows to length one. A row of zeros, or one that is not finite, becomes zeros: no appearance."""
    rows = np.array(embeddings, np.float32, order="C")
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    known = (lengths > 0) & (lengths < np.inf)
    rows[~known] = 0
    rows /= np.where(known, lengths, 1)[:, None]
    return rows


@inline
def _spread(scene: Record, template: int) -> float:
    moments = scene.likeness[template]
    spread = math.sqrt((moments[SAME, VARIANCE] + moments[OTHER, VARIANCE]) / 2 + 1e-12)
    return max(spread, (moments[SAME, MEAN] - moments[OTHER, MEAN]) / MOST_SEPARATION)


@kernel
def separation(scenes: Records) -> float:
    """How far linked pairs surely stand from different ones, beyond `LEAST_SEPARATION`."""
    scene = scenes[0]
    apart = (scene.likeness[RECENT, SAME, MEAN] - scene.likeness[RECENT, OTHER, MEAN]) / _spread(scene, RECENT)
    return max(0.0, apart - LEAST_SEPARATION - 6 / math.sqrt(scene.comparisons)) if scene.comparisons >= 8 else 0.0


@kernel
def describe_appearance(
    out: Floats,
    scenes: Records,
    tracks: Records,
    templates: Floats,
    detections: Records,
    looks: Floats,
    sources: Indices,
    targets: Indices,
) -> None:
    """Fill in the last columns of a frame's edge features."""
    scene, apart = scenes[0], separation(scenes)
    if apart == 0:
        return
    found, costs = zeros(len(out), APPEARANCE.columns), np.ones(len(out))
    for edge in range(len(out)):
        track, row = tracks[sources[edge]], detections[targets[edge]].row
        if not (track.looks and _dot(looks, row, looks, row) > 0):
            continue
        found[edge, APPEARANCE.separation] = apart
        for template in range(TEMPLATES):
            likeness, spread = _dot(templates, TEMPLATES * track.slot + template, looks, row), _spread(scene, template)
            same, other = scene.likeness[template, SAME, MEAN], scene.likeness[template, OTHER, MEAN]
            found[edge, APPEARANCE.above_others + template] = (likeness - other) / spread
            found[edge, APPEARANCE.below_same + template] = (same - likeness) / spread
            if template == LASTING and track.looks > 1:
                found[edge, APPEARANCE.below_own] = (track.likeness - likeness) / spread
        costs[edge] = (found[edge, APPEARANCE.below_same + RECENT] + found[edge, APPEARANCE.below_same + LASTING]) / 5
    describe_rivalry(found, APPEARANCE.behind_likest_detection, costs, sources, len(tracks))
    describe_rivalry(found, APPEARANCE.behind_likest_track, costs, targets, len(detections))
    squash(found)
    for edge in range(len(out)):
        for column in range(APPEARANCE.columns if found[edge, APPEARANCE.separation] else 0):
            out[edge, out.shape[1] - APPEARANCE.columns + column] = found[edge, column] * min(apart, 1.0)


@inline
def _observe(moments: Doubles, value: float, rate: float) -> None:
    surprise = value - moments[MEAN]
    moments[MEAN] += rate * surprise
    moments[VARIANCE] = (1 - rate) * (moments[VARIANCE] + rate * surprise * surprise)


@kernel
def remember_appearance(scenes: Records, tracks: Records, templates: Floats, looks: Floats) -> None:
    """Update the templates of the tracks that the last frame hit. `looks` has that frame's rows."""
    scene, taken = scenes[0], np.zeros(len(templates) // TEMPLATES, np.bool_)
    first_row, hit, count, free = scene.rows - len(looks), np.empty(len(tracks), np.int64), 0, 0
    for index in range(len(tracks)):
        track, row = tracks[index], tracks[index].row - first_row
        if track.looks:
            taken[track.slot] = True
        if row >= 0 and _dot(looks, row, looks, row) > 0:
            hit[count] = index
            count += 1
    for place in range(count):
        track = tracks[hit[place]]
        row, clear = track.row - first_row, track.quality * (1 - track.covered) ** 2
        if not track.looks:
            while taken[free]:
                free += 1
            track.slot, track.clear_views, taken[free] = free, 0, True
        first = TEMPLATES * track.slot
        other = tracks[hit[(place + 1 + scene.frames % max(count - 1, 1)) % count]]
        if track.looks and count > 1 and track.reported and other.reported:
            scene.comparisons += 1
            for template in range(TEMPLATES):
                for pair, compared in ((SAME, row), (OTHER, other.row - first_row)):
                    likeness = _dot(templates, first + template, looks, compared)
                    _observe(scene.likeness[template, pair], likeness, max(1 / scene.comparisons, 0.001))
        if track.looks:
            track.likeness += max(1 / track.looks, 0.1) * (
                _dot(templates, first + LASTING, looks, row) - track.likeness
            )
        track.clear_views = track.clear_views / (1 + clear * scene.step_seconds / 3) + clear + 1e-3
        for template, rate in ((RECENT, 0.15 + 0.35 * clear), (LASTING, (clear + 1e-3) / track.clear_views)):
            rate = rate if track.looks else 1.0
            _mix(templates, first + template, 1 - rate, looks, row, rate)
        track.looks += 1
