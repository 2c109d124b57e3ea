"""What each recorded stage asks of the machine, apart from the waits that its neighbours caused.

A span's length includes time spent waiting for a core or a device. Replayed as it is, that wait would count twice.
"""

import math
from collections.abc import Callable

import numpy as np

from edgewise.arrays import Doubles, Flags, Indices
from edgewise.simulator.pipeline import COOLING_MS

ROUNDS = 20
MOST_COLD_MS = 0.4
"""About what refilling a core's own caches takes, however long the stage is."""


def _accumulated(start: Doubles, end: Doubles, rate: Doubles) -> tuple[Doubles, Doubles]:
    """Return all starts and ends in order, and the sum of the rates of the spans that run from each to the next."""
    times = np.concatenate([start, end])
    order = np.argsort(times, kind="stable")
    return times[order], np.concatenate([rate, -rate])[order].cumsum()[:-1]


def _integral(times: Doubles, level: Doubles) -> Callable[[Doubles, Doubles], Doubles]:
    total = np.concatenate([[0], (level * np.diff(times)).cumsum()])
    return lambda start, end: np.interp(end, times, total) - np.interp(start, times, total)


def helper_cpu(
    stage: Indices, start: Doubles, end: Doubles, own_cpu: Doubles, at: Doubles, clock: Doubles, unsteady: Doubles
) -> Doubles:
    """Share out among the stages the CPU time that no span's own thread used, as that of a library's pool.

    Only the whole process's clock shows it, and stages overlap, so the shares come from a least-squares fit.

    Args:
        stage, start, end, own_cpu: Spans that do not nest, and the CPU time of their own threads. Those of stage -1
            are on a device, and get no share.
        at, clock: Moments in order, and the process's CPU time by each.
        unsteady: (stretches, 2) starts and ends of work that is left out, during which the clock tells nothing.
    """
    from scipy.optimize import nnls

    def between(rows: Flags, rate: Doubles) -> Doubles:
        return _integral(*_accumulated(start[rows], end[rows], rate[rows]))(at[:-1], at[1:])

    others = np.diff(clock) - between(np.ones(len(stage), bool), own_cpu / np.maximum(end - start, 1e-9))
    running = np.column_stack([between(stage == number, np.ones(len(stage))) for number in range(stage.max() + 1)])
    began, ended = np.sort(unsteady, axis=0).T
    steady = np.searchsorted(began, at[1:]) == np.searchsorted(ended, at[:-1], "right")
    cores = nnls(running * steady[:, None], others * steady)[0]
    return cores * running.sum(0) * max(others @ steady, 0) / max(steady @ running @ cores, 1e-9)


def undisturbed(
    stage: Indices, start: Doubles, end: Doubles, own_cpu: Doubles, queued: Doubles, cpu: Doubles, cores: int
) -> tuple[Doubles, Doubles]:
    """Return how long each span would take alone, and the cores that each stage would keep busy.

    This undoes the `sliced` scheduler. It starts from stages that never wait by choice, and lengthens them until the
    slices explain the recorded lengths.

    Args:
        queued: Each span's known wait for a core. Slices miss that a short stage may wait out a long one's whole turn.
        cpu: Each stage's CPU time in all, with its helpers'.
    """
    needed = least = np.maximum(np.maximum(np.bincount(stage, own_cpu), cpu / cores), 1e-9)
    for _ in range(ROUNDS):
        times, load = _accumulated(start, end, (cpu / needed)[stage])
        alone = np.minimum(_integral(times, cores / np.maximum(load, cores))(start, end), end - start - queued)
        needed = np.maximum(total := np.bincount(stage, alone), least)
    return alone * (needed / np.maximum(total, 1e-9))[stage], cpu / needed


def device_turns(start: Doubles, end: Doubles) -> Doubles:
    """Return each span's time on a device that serves one at a time: it cannot begin before the last one has ended."""
    order, own = np.argsort(end, kind="stable"), np.empty(len(end))
    own[order] = end[order] - np.maximum(start[order], np.concatenate([[-np.inf], end[order][:-1]]))
    return own


def cold_caches(cpu: Doubles, pauses: Doubles) -> tuple[float, float]:
    """Return a stage's `cold_ms` and `paused_ms`, from the CPU time of its runs and the pauses between them.

    A steady run has one length of pause, so it cannot show what another would cost. But caches are emptied by chance,
    so a stage's times spread by about as much as cold caches can cost it.
    """
    if len(pauses) < 10:
        return 0.0, 0.0
    low, high = np.quantile(cpu, [0.05, 0.95])
    warmth = np.exp(-pauses.clip(0, 10 * COOLING_MS) / COOLING_MS).mean()
    return round(float(min(high - low, low / 2, MOST_COLD_MS)), 2), round(COOLING_MS * math.log(1 / warmth), 1)
