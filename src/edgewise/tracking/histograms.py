"""The default appearance: a colour histogram for each horizontal stripe of a box."""

import math

import numpy as np

from edgewise.arrays import Doubles, Floats, Picture
from edgewise.kernels.compiler import inline, kernel

STRIPES, LEVELS = 5, 4
ACROSS, DOWN = 12, 8
"""Pixels sampled in each stripe, so a large box costs no more than a small one."""
BINS = LEVELS**3


@inline
def _level(value: float) -> tuple[int, float]:
    """Split a value from 0 to 1 between two neighbouring levels."""
    place = min(max(value, 0.0), 0.9999) * (LEVELS - 1)
    return int(place), place - int(place)


@inline
def _count(histogram: Floats, red: float, green: float, blue: float, weight: float) -> None:
    # Brightness, and two colour differences that shade changes little.
    light = (red + green + blue) / 3
    first = _level(light / 230)
    second = _level(0.5 + (red - green) / (light + 40))
    third = _level(0.5 + ((red + green) / 2 - blue) / (light + 40))
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        share = (
            (first[1] if a else 1 - first[1]) * (second[1] if b else 1 - second[1]) * (third[1] if c else 1 - third[1])
        )
        histogram[((first[0] + a) * LEVELS + second[0] + b) * LEVELS + third[0] + c] += weight * share


@kernel
def colour_histograms(picture: Picture, corners: Doubles) -> Floats:
    """Return square roots of shares, whose cosine is the Bhattacharyya coefficient; zeros outside the picture."""
    out = np.zeros((len(corners), STRIPES * BINS), np.float32)
    for row in range(len(corners)):
        left = corners[row, 0]
        top = corners[row, 1]
        width = corners[row, 2] - corners[row, 0]
        height = corners[row, 3] - corners[row, 1]
        for stripe in range(STRIPES):
            histogram, total = out[row, stripe * BINS : (stripe + 1) * BINS], 0.0
            for down in range(DOWN):
                y = top + height * (0.05 + 0.9 * (stripe + (down + 0.5) / DOWN) / STRIPES)
                for across in range(ACROSS):
                    # The sides of a box are mostly background.
                    side = (across + 0.5) / ACROSS - 0.5
                    x, weight = left + width * (0.5 + 0.6 * side), 1 - 3.5 * side * side
                    if 0 <= x < picture.shape[1] and 0 <= y < picture.shape[0]:
                        pixel = picture[int(y), int(x)]
                        _count(histogram, np.float64(pixel[0]), np.float64(pixel[1]), np.float64(pixel[2]), weight)
                        total += weight
            for index in range(BINS if total else 0):
                histogram[index] = math.sqrt(histogram[index] / total)
    return out
