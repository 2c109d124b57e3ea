"""Steps that run the same operators about as often are one phase, wherever in the run they come."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from edgewise.arrays import Doubles, Indices
from edgewise.errors import InputError
from edgewise.kernels.compiler import bare_kernel, inline
from edgewise.profiler.events import Codes
from edgewise.profiler.ledger import FIRST_ROW, UNSAMPLED, Ledger
from edgewise.profiler.operators import Kind, family, is_erratic

METHODS = ("linear", "kmeans", "dbscan")
SIMILARITY, MOST_PHASES = 0.7, 32
FOREIGN_SHARE, RARE = 0.25, 0.05
"""A step leaves a phase that it resembles if this share of its time is in operators that the phase has this rarely."""


class _Rows(NamedTuple):
    ends: Codes
    columns: Codes
    values: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array) -> _Rows:
        return cls(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32, copy=False), matrix.data)


class _Phases(NamedTuple):
    """Sums over each phase's steps. The last column holds the row's total, and in `present` the number of steps."""

    frequency: Doubles
    present: Doubles
    time: Doubles
    span: Doubles


def signatures(ledger: Ledger) -> tuple[csr_array, csr_array]:
    """Per row and family of operators, log(1 + calls per step) and the time."""
    unique = np.bincount(ledger.calls.indices, minlength=len(ledger.operators)) == 1
    unique &= ledger.calls.sum(axis=0) == 1
    codes: dict[tuple[str, bool], int] = {}
    pairs = [
        (index, codes.setdefault((family(name, on_device=on_device, unique=unique[index]), on_device), len(codes)))
        for index, (name, on_device, _) in enumerate(ledger.operators)
        if on_device or not (ledger.facts.on_device or is_erratic(name))
    ]
    where = tuple(np.array(pairs, np.int32).reshape(-1, 2).T)
    joining = csr_array((np.ones(len(pairs), np.int32), where), (len(ledger.operators), max(len(codes), 1)))
    frequency = (ledger.calls @ joining).astype(np.float32)
    frequency.data /= np.repeat(ledger.weight.clip(1).astype(np.float32), np.diff(frequency.indptr))
    np.log1p(frequency.data, out=frequency.data)
    return frequency, ledger.own @ joining


@inline
def _likeness(frequency: _Rows, time: _Rows, row: int, span: float, phases: _Phases, phase: int) -> float:
    """Jaccard similarity to the phase's mean step, less one if much of either's time is foreign to the other."""
    steps, shared, total, familiar = phases.present[phase, -1], 0.0, 0.0, 0.0
    for at in range(frequency.ends[row], frequency.ends[row + 1]):
        value, usual = frequency.values[at] * steps, phases.frequency[phase, frequency.columns[at]]
        shared, total = shared + (value if value < usual else usual), total + value
        familiar += phases.time[phase, frequency.columns[at]]
    own, foreign = 0.0, 0.0
    for at in range(time.ends[row], time.ends[row + 1]):
        own += time.values[at]
        foreign += time.values[at] * (phases.present[phase, time.columns[at]] < RARE * steps)
    either = total + phases.frequency[phase, -1] - shared
    missing = phases.time[phase, -1] - familiar
    apart = (foreign > FOREIGN_SHARE * own and foreign > FOREIGN_SHARE * span) or (
        missing > FOREIGN_SHARE * phases.time[phase, -1] and missing > FOREIGN_SHARE * phases.span[phase]
    )
    return (shared / either if either > 0 else 1.0) - apart


@bare_kernel
def _scan(
    frequency: _Rows, time: _Rows, weight: Indices, span: Doubles, similarity: float, settled: int,
    phases: _Phases, labels: Indices,
) -> None:  # fmt: skip
    count = 0
    for row in range(FIRST_ROW, len(weight)):
        chosen, best = count, -2.0
        for phase in range(count if row >= settled else 0):
            likeness = _likeness(frequency, time, row, span[row], phases, phase)
            if likeness > best:
                chosen, best = phase, likeness
        if best < similarity and count < len(phases.time):
            chosen, count = count, count + 1
        labels[row] = chosen
        phases.span[chosen] += span[row]
        phases.present[chosen, -1] += weight[row]
        for at in range(frequency.ends[row], frequency.ends[row + 1]):
            phases.present[chosen, frequency.columns[at]] += weight[row]
            phases.frequency[chosen, frequency.columns[at]] += weight[row] * frequency.values[at]
            phases.frequency[chosen, -1] += weight[row] * frequency.values[at]
        for at in range(time.ends[row], time.ends[row + 1]):
            phases.time[chosen, time.columns[at]] += time.values[at]
            phases.time[chosen, -1] += time.values[at]


def scan(
    ledger: Ledger, frequency: csr_array, time: csr_array, similarity: float, most: int, settled: int = 0
) -> Indices:
    """Label rows in one pass: each joins the most similar phase so far, or begins one, as all before `settled` do.

    TPUPoint divides the shared operators by the smaller set, and so misses evaluation, which is nearly a subset of
    training. This divides by the union, and counts how often each operator runs.
    """
    phases = _Phases(*(np.zeros(shape) for shape in [(most, frequency.shape[1] + 1)] * 3 + [most]))
    labels, span = np.zeros(len(ledger.weight), np.int64), ledger.split.sum(axis=1)
    _scan(_Rows.of(frequency), _Rows.of(time), ledger.weight, span, similarity, settled, phases, labels)
    return labels[FIRST_ROW:]


def _absorb_stubs(ledger: Ledger, frequency: csr_array, labels: Indices) -> None:
    """A profiler that starts or stops within a step leaves a part of it, which is no phase."""
    for step, neighbour in ((-1, -2), (0, 1)) if len(ledger) > 1 else ():
        row, other = ledger.row[[step, neighbour]]
        if UNSAMPLED in (row, other) or ledger.weight[labels == labels[row]].sum() > ledger.facts.ranks:
            continue
        columns = [frequency.indices[frequency.indptr[each] : frequency.indptr[each + 1]] for each in (row, other)]
        only_waits = not ledger.split[row, : Kind.INPUT].any()  # As when a loader shuts its workers down.
        if np.isin(*columns).all() and (only_waits or ledger.span[step] <= ledger.span[neighbour]):
            labels[row] = labels[other]


def in_order(labels: Indices) -> Indices:
    """Number labels by their first appearance."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def named_apart(ledger: Ledger, group: Callable[[Ledger], Indices]) -> Indices:
    """Label rows from `FIRST_ROW` on. Those of one name are a group, and `group` labels those without."""
    unnamed, labels = ledger.row_names == 0, -ledger.row_names[FIRST_ROW:]
    if unnamed[FIRST_ROW:].any():
        rest = ledger if unnamed.all() else ledger.folded(np.where(unnamed, unnamed.cumsum() - 1, -1))
        labels[unnamed[FIRST_ROW:]] = group(rest)
    return in_order(labels)


def find_phases(ledger: Ledger, method: str = "linear") -> Indices:
    """Return the phase of each row from `FIRST_ROW` on, numbered in order of first appearance."""
    if method not in METHODS:
        raise InputError(f"the method must be one of {', '.join(METHODS)}, but is {method!r}")
    return named_apart(ledger, lambda unnamed: _by_operators(unnamed, method))


def _by_operators(ledger: Ledger, method: str) -> Indices:
    (frequency, time), labels = signatures(ledger), np.full(len(ledger.weight), -1)
    if method == "linear":
        labels[FIRST_ROW:] = scan(ledger, frequency, time, SIMILARITY, MOST_PHASES)
        if labels.max() > 0:
            # Two odd steps may each have begun a phase, whose means have since come together.
            means = ledger.folded(np.append(np.arange(FIRST_ROW), labels[FIRST_ROW:] + FIRST_ROW))
            labels[FIRST_ROW:] = scan(means, *signatures(means), SIMILARITY, MOST_PHASES)[labels[FIRST_ROW:]]
    else:
        from edgewise.profiler import clustering

        points, weight = clustering.reduce(frequency[FIRST_ROW:]), ledger.weight[FIRST_ROW:]
        labels[FIRST_ROW:] = clustering.k_means(points, weight) if method == "kmeans" else clustering.dbscan(points)
    _absorb_stubs(ledger, frequency, labels)
    return labels[FIRST_ROW:]
