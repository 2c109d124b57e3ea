"""Camera motion from the boxes alone: the shift on which most tracks agree."""

import numpy as np

from edgewise.arrays import Doubles, Indices, Records
from edgewise.kernels.assignment import doubles
from edgewise.kernels.compiler import part
from edgewise.tracking.boxes import HEIGHT, WIDTH, X, Y, area, box_at
from edgewise.tracking.neighbours import Bands, nearest, size_distance
from edgewise.tracking.state import FAST, STEADY

VOTERS, CHOICES = 16, 6
REACH = 8.0
"""The longest jump that is looked for, in box sizes."""
TOLERANCE = 0.25
"""A box this far from a shift, in box sizes, gives it a quarter of a vote."""
DOUBT = 1.5
"""Votes that a still camera gets for nothing: a few objects that move alike may really be moving."""
OFFSET_X, OFFSET_Y, SHARPNESS, MISFIT = range(4)


@part
def _vote(ballots: Doubles, x: float, y: float) -> tuple[float, float, float]:
    """Return the support for a shift, and the mean shift of its supporters."""
    support = weight = sum_x = sum_y = 0.0
    for first in range(0, len(ballots), CHOICES):
        least, best = np.inf, first
        for choice in range(first, first + CHOICES):
            run, drop = ballots[choice, OFFSET_X] - x, ballots[choice, OFFSET_Y] - y
            cost = (run * run + drop * drop) * ballots[choice, SHARPNESS] + ballots[choice, MISFIT]
            if cost < least:
                least, best = cost, choice
        vote = 1 / ((1 + least) * (1 + least))
        support += vote
        # A small box pins the camera down to fewer pixels than a large one.
        vote *= ballots[best, SHARPNESS]
        weight = weight + vote
        sum_x = sum_x + vote * ballots[best, OFFSET_X]
        sum_y = sum_y + vote * ballots[best, OFFSET_Y]
    return (support, sum_x / weight, sum_y / weight) if weight > 0 else (0.0, x, y)


@part
def _ballots(tracks: Records, boxes: Doubles, bands: Bands) -> Doubles:
    """List the shifts that would take each of the oldest visible tracks onto a detection."""
    queries, groups, voters = np.empty((VOTERS, 4), np.float64), np.empty(VOTERS, np.int64), 0
    for track in tracks:
        if track.id > 0 and track.missed == 0 and voters < VOTERS:
            for axis in range(4):
                queries[voters, axis] = (track.expected[FAST, axis] + track.expected[STEADY, axis]) / 2
            groups[voters] = track.group
            voters += 1
    rows: Indices = nearest(bands, queries[:voters], groups, doubles(voters, REACH), CHOICES).rows
    ballots = np.empty((voters * CHOICES, 4), np.float64)
    for ballot in range(len(ballots)):
        box, row = box_at(queries, ballot // CHOICES), rows[ballot // CHOICES, ballot % CHOICES]
        other = box_at(boxes, row) if row >= 0 else (box[X], box[Y], box[WIDTH], box[HEIGHT])
        ballots[ballot, OFFSET_X], ballots[ballot, OFFSET_Y] = other[X] - box[X], other[Y] - box[Y]
        ballots[ballot, SHARPNESS] = 1 / (area(box) * TOLERANCE**2)
        ballots[ballot, MISFIT] = 0.5 * size_distance(box, other) / TOLERANCE**2 if row >= 0 else np.inf
    return ballots


@part
def estimate_shift(tracks: Records, boxes: Doubles, bands: Bands) -> tuple[float, float]:
    """Return how far the detections lie from where the tracks expect them, as far as the camera explains it."""
    ballots = _ballots(tracks, boxes, bands)
    voters = len(ballots) / CHOICES
    still, x, y = _vote(ballots, 0.0, 0.0)
    needed, jumped = max(min(1.15 * still, 0.85 * voters), still) + 0.5, False
    needed = max(needed, max(DOUBT, 0.35 * voters))
    if still < 0.65 * voters or voters < VOTERS / 2:
        for ballot in range(len(ballots)):
            if ballots[ballot, MISFIT] < 0.5:
                support, mean_x, mean_y = _vote(ballots, ballots[ballot, OFFSET_X], ballots[ballot, OFFSET_Y])
                if support > needed:
                    needed, x, y, jumped = support, mean_x, mean_y, True
    support, x, y = _vote(ballots, x, y)
    trust = 1.0 if jumped else max(0.0, 1 - DOUBT / max(support, DOUBT))
    return trust * x, trust * y
