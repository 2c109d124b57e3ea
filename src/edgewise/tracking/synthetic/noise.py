"""Random draws that scenes and detectors share."""

import numpy as np
from numpy.random import Generator

from edgewise.arrays import Doubles
from edgewise.kernels.compiler import kernel


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@kernel
def _correlate(noise: Doubles, kept: float) -> None:
    fresh = (1 - kept * kept) ** 0.5
    for row in range(1, len(noise)):
        for column in range(noise.shape[1]):
            noise[row, column] = kept * noise[row - 1, column] + fresh * noise[row, column]


def drift(rng: Generator, rows: int, columns: int, memory: float, *, smooth: bool = False) -> Doubles:
    """Return noise of about unit variance whose rows stay alike for `memory` rows. Smooth noise has a velocity."""
    # The second filter needs a run-up to reach its full variance.
    run_up = int(3 * memory) + 1 if smooth else 0
    noise, kept = rng.standard_normal((run_up + rows, columns)), float(np.exp(-1 / memory))
    _correlate(noise, kept)
    if smooth:
        _correlate(noise, kept)
        noise *= ((1 - kept * kept) / (1 + kept * kept)) ** 0.5
    return noise[run_up:]
