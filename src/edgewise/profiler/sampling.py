"""What the sampled steps of a recording say about those that it only timed."""

import numpy as np

from edgewise.arrays import Doubles, Flags, Indices
from edgewise.kernels.compiler import bare_kernel
from edgewise.profiler.ledger import UNSAMPLED, Ledger

LONGEST_PERIOD, EVIDENCE = 1024, 4096
EXCEPTIONAL = 10
"""A step that takes so many times as long as is usual for its kind, as one that compiles does, is kept apart."""
LEAST_RECURRING, ALIKE = 2, 2
"""Once this many were sampled, or one of a rhythm, they stand for others that take up to so many times as long."""
EDGE = 8
"""So many steps on each side of a window's end show how much recording slows them."""


def _counts(steps: Indices, phase: Indices, period: int) -> Indices:
    phases = phase.max() + 1
    return np.bincount(steps % period * phases + phase, minlength=period * phases).reshape(period, phases)


def _habits(steps: Indices, phase: Indices) -> tuple[Doubles, Doubles]:
    """The chances of each phase at each place in a cycle, and after each phase.

    A run either has a cycle or stays in a phase for stretches. What predicts the sampled steps worse is left even.
    """
    overall = np.bincount(phase) / len(phase)

    def likelihood(counts: Indices) -> float:
        """Each step is predicted from the others."""
        chance = (counts - 1 + overall[: counts.shape[1]]).clip(1e-12) / counts.sum(axis=1, keepdims=True).clip(1)
        return float((counts * np.log(chance)).sum())

    def chances(counts: Indices) -> Doubles:
        return (counts + overall) / (counts.sum(axis=1, keepdims=True) + 1)

    cycles = [likelihood(_counts(steps[:EVIDENCE], phase[:EVIDENCE], period)) for period in range(1, LONGEST_PERIOD)]
    before, even = np.append(phase[0], phase[:-1]), np.ones((len(overall), len(overall)))
    if max(cycles) > 2 + max(cycles[0], likelihood(_counts(before[:EVIDENCE], phase[:EVIDENCE], len(overall)))):
        return chances(_counts(steps, phase, 1 + int(np.argmax(cycles)))), even
    return even, chances(_counts(before, phase, len(overall)))


def _slowing(log_time: Doubles, known: Flags) -> float:
    """Windows end wherever their count runs out, so the steps on both sides of an end are mostly alike."""
    ends = 1 + np.flatnonzero(known[:-1] & ~known[1:])[:EVIDENCE]
    drops = [np.median(log_time[max(end - EDGE, 0) : end]) - np.median(log_time[end : end + EDGE]) for end in ends]
    return float(np.clip(np.median(drops) if drops else 0, 0, 1))


@bare_kernel
def _likeliest(score: Doubles, following: Doubles, path: Indices) -> None:
    """Viterbi's algorithm, on logarithms. `score` is (steps, phases), and becomes that of the best path to each."""
    for step in range(1, len(score)):
        for phase in range(len(following)):
            best = -np.inf
            for before in range(len(following)):
                value = score[step - 1, before] + following[before, phase]
                best = value if value > best else best
            score[step, phase] += best
    for step in range(len(score) - 1, -1, -1):
        best = -np.inf
        for phase in range(len(following)):
            value = score[step, phase] + (following[phase, path[step + 1]] if step + 1 < len(score) else 0.0)
            if value > best:
                path[step], best = phase, value


def place_unsampled(steps: Indices, time: Indices, phase: Indices) -> Indices:
    """Give each step without a phase, -1, the likeliest for its time and its neighbours or place in the run's cycle."""
    known, log_time = phase >= 0, np.log(time.clip(1))
    labels, numbers = np.unique(phase[known], return_inverse=True)
    if known.all() or len(labels) == 1:
        return np.where(known, phase, labels[0])
    log_time[~known] += _slowing(log_time, known)
    cycle, following = _habits(steps[known], numbers)
    score, path = np.empty((len(time), len(labels))), np.zeros(len(time), np.int64)
    for column, label in enumerate(labels):
        times = log_time[phase == label]
        centre = np.median(times)
        spread = max(1.5 * np.median(np.abs(times - centre)), 0.1)
        # Student's t with four degrees of freedom, since step times have long tails.
        fit = -2.5 * np.log1p(((log_time - centre) / spread) ** 2 / 4)
        score[:, column] = np.log(cycle[:, column] / spread)[steps % len(cycle)] + fit
        score[known & (phase != label), column] = -np.inf
    _likeliest(score, np.log(following), path)
    return labels[path]


def _in_rhythm(sampled: Indices, others: Indices) -> bool:
    """Whether most of the steps are evenly spaced, and the sampled one with them."""
    gaps = np.diff(np.union1d(sampled, others)).astype(np.int64)
    if len(gaps) < 2:
        return False
    period = np.bincount(gaps).argmax()
    return bool(period > 1 and ((others - sampled[0]) % period == 0).mean() > 0.5)


def fair_weights(ledger: Ledger, phase: Indices) -> tuple[Doubles, Indices]:
    """Let exceptional steps stand only for others like them, and only if they recur once a phase is under way.

    Returns:
        (rows,) weights under which such steps are as large a part of the sample as they are of their phase, and
        (steps,) the time for which no sampled step stands.
    """
    sampled, weights = ledger.row != UNSAMPLED, np.ones(len(ledger.weight))
    alone = np.bincount(ledger.row[sampled], minlength=len(weights))[ledger.row] == 1
    unexplained = np.zeros(len(ledger), np.int64)
    for label in np.unique(phase[~sampled]):
        steps = np.flatnonzero(phase == label)
        span, known, rows = (column[steps] for column in (ledger.span, sampled, ledger.row))
        if not known.any():
            unexplained[steps] = span
            continue
        slow = span > EXCEPTIONAL * (usual := int(np.median(span)))
        odd, unseen = slow & known & alone[steps], slow & ~known
        if not (known & ~odd).any():
            continue
        late = odd & (np.arange(len(steps)) >= EDGE)
        alike = unseen & (span <= ALIKE * span[late].max(initial=0))
        alike &= late.sum() >= LEAST_RECURRING or _in_rhythm(steps[late], steps[alike])
        unexplained[steps[unseen & ~alike]] = span[unseen & ~alike] - usual
        weights[rows[odd]] = span[known & ~odd].sum() / max((span - unexplained[steps])[~odd & ~alike].sum(), 1)
        weights[rows[late]] *= 1 + span[alike].sum() / max(span[late].sum(), 1)
    return weights, unexplained
