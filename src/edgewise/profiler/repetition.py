"""Steps in a trace that marks none, from the repetition in one thread's outermost events.

Each frequent operator is tried as the anchor of a step. The run is cut where it occurs, and a piece is regular if it
holds the same operators as a neighbour. An operator of every layer leaves an odd piece once a step, so an operator of
every step scores higher.
"""

import re
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Flags, Indices
from edgewise.profiler.events import Codes, Events, Role
from edgewise.profiler.operators import family, is_erratic

MOST_ANCHORS, MOST_LANES, FEWEST_EVENTS = 96, 3, 5
_ONCE_A_STEP = re.compile(r"enumerate\(DataLoader\)|Optimizer\.step#|IteratorGetNext")
_LOADER = re.compile(r"enumerate\(DataLoader\)|aten::(empty|random_|item|randperm|resolve_conj|resolve_neg)$")
"""A PyTorch loader's own call, and how a new one draws its seed and shuffles."""
_SEED, _PROGRAM = re.compile(r"aten::random_$"), re.compile(r"PjitFunction\(")


class Repetition(NamedTuple):
    start: Indices
    end: Indices
    row: int
    """An event of the lane that shows it."""
    score: float


class _Trial(NamedTuple):
    cuts: Indices
    score: float
    patterns: int


class _Sequence:
    def __init__(self, symbols: Codes, durations: Doubles) -> None:
        """Half of all weight goes by count, and half by time."""
        self.symbols, self._weight = symbols, np.append(0, 0.5 / len(symbols) + durations * (0.5 / durations.sum()))
        self._sums = np.append(0, np.random.default_rng(0).integers(0, 1 << 63, symbols.max() + 1)[symbols])
        for column in self._weight, self._sums:
            np.cumsum(column, out=column)

    def content(self, first: Indices, length: Indices) -> Indices:
        """A number that two stretches share if they hold the same operators."""
        return self._sums[(first + length).clip(0, len(self.symbols))] - self._sums[first.clip(0)]

    def trial(self, cuts: Indices) -> _Trial:
        lengths = np.diff(cuts)
        # The ends of a trace may hold a part of a step, or something else beside it.
        last, lead = min(lengths[-1], len(self.symbols) - cuts[-1]), min(lengths[0], cuts[0])
        ends, sizes = np.array([[cuts[-1], cuts[0] - lead], [cuts[-2], cuts[1] - lead]]), np.array([last, lead])
        fitting = self.content(ends[0], sizes) == self.content(ends[1], sizes)
        at_ends = (self._weight[ends[0] + sizes] - self._weight[ends[0]]) @ fitting
        contents, weights = self.content(cuts[:-1], lengths), np.diff(self._weight[cuts])

        def regular(same: Flags) -> Flags:
            return np.append(False, same) | np.append(same, fitting[0] and last + lead * fitting[1] >= lengths[-1])

        exact = regular(contents[1:] == contents[:-1])
        alike = regular(np.abs(np.diff(lengths)) <= 0.25 * lengths[1:])
        score = max(weights @ exact + at_ends, 0.6 * (weights @ alike + at_ends) * (len(cuts) > 3))
        return _Trial(cuts, round(float(score), 3), len(np.unique(contents[exact])))


def _best_trial(sequence: _Sequence, fewest: int) -> _Trial | None:
    counts, order = np.bincount(sequence.symbols), np.argsort(sequence.symbols, kind="stable")
    offsets = counts.cumsum() - counts
    by_first_use = sorted(np.flatnonzero(counts >= max(fewest, 2)).tolist(), key=lambda symbol: order[offsets[symbol]])
    by_count: dict[int, list[int]] = {}
    for symbol in by_first_use:
        by_count.setdefault(counts[symbol], []).append(symbol)
    groups = sorted(by_count.items(), key=lambda group: -group[0] * len(group[1]))
    anchors = [symbol for _, symbols in groups for symbol in symbols[:3]][:MOST_ANCHORS]
    trials = [sequence.trial(order[offsets[symbol] :][: counts[symbol]]) for symbol in anchors]
    # An epoch repeats more exactly than its steps do. Steps win where they are regular, or fall into several phases.
    sure = [trial for trial in trials if trial.score >= (0.99 if trial.patterns < 2 else 0.9)]
    if sure:
        return max(sure, key=lambda trial: (len(trial.cuts), trial.score))
    return max((t for t in trials if t.score > 0.5), key=lambda trial: (trial.score, len(trial.cuts)), default=None)


def _matching(pattern: re.Pattern[str], events: Events, rows: Codes | slice) -> Flags:
    return np.array([pattern.match(text) is not None for text in events.texts])[events.name[rows]]


def _tails(sequence: _Sequence, cuts: Indices) -> tuple[Indices, Indices, Indices]:
    """Find pieces that repeat the one before and then go on: where they begin, where that ends, and where they do."""
    lengths = np.diff(cuts, append=len(sequence.symbols))
    usual, earlier = np.append(lengths[1], lengths[:-1]), np.append(cuts[1], cuts[:-1])
    longer = (lengths > usual) & (sequence.content(cuts, usual) == sequence.content(earlier, usual))
    return cuts[longer], (cuts + usual)[longer], (cuts + lengths)[longer]


def _other_programs(sequence: _Sequence, cuts: Indices, is_program: Flags) -> Indices:
    """A stretch of calls to another compiled program, such as an evaluation's, has no anchor. Each is a step."""
    symbols, found = sequence.symbols, [cuts]
    for first, rest, stop in zip(*_tails(sequence, cuts), strict=True):
        calls = rest + np.flatnonzero(symbols[rest:stop] == symbols[rest])
        if is_program[rest] and len(calls) > 1 and symbols[rest] not in symbols[first:rest]:
            found.append(calls)
    return np.sort(np.concatenate(found))


def _loader_setups(cuts: Indices, is_seed: Flags, working: Flags) -> Indices:
    """Where a loader is set up just before a cut. It first makes a tensor for its seed."""
    setups, worked = np.flatnonzero(is_seed[1 : cuts[-1]]), np.append(0, working.cumsum())
    return setups[(setups > cuts[0]) & (worked[setups] == worked[cuts[np.searchsorted(cuts, setups)]])]


def _with_tails(sequence: _Sequence, cuts: Indices, start: Indices, end: Indices) -> tuple[Indices, int]:
    """Give what follows an ordinary step a step of its own if it usually lasts. Also return where the last ends."""
    first, rest, stop = _tails(sequence, cuts)
    # A tail lasts until the usual gap before the next step, since the time to save a model is in no operator.
    inner, gap = stop < len(start), int(np.median(start[cuts[1:]] - end[cuts[1:] - 1]))
    until = np.maximum(end[stop - 1], start[stop.clip(max=len(start) - 1)] - gap)
    lasting = 2 * (until - start[rest]) >= end[rest - 1] - start[first] + gap
    kind = np.unique(sequence.content(rest, stop - rest), return_inverse=True)[1]
    is_step = (2 * np.bincount(kind, inner & lasting) >= np.bincount(kind, inner).clip(1))[kind]
    return np.union1d(cuts, rest[is_step]), int(rest[~inner & ~is_step].min(initial=len(start)))


def _pieces(sequence: _Sequence, cuts: Indices, events: Events, rows: Codes) -> tuple[Indices, Indices]:
    """Move the cuts back to where steps begin, and add those that the anchor does not show."""
    symbols, start, end = sequence.symbols, events.start[rows], events.end(rows)
    for _ in range(min(cuts[0], np.diff(cuts).min() - 1)):
        if (symbols[cuts[1:] - 1] == symbols[cuts[0] - 1]).mean() < 0.5:
            break
        cuts = cuts - 1
    working = ~_matching(_LOADER, events, rows)
    cuts = np.union1d(cuts, _loader_setups(cuts, _matching(_SEED, events, rows), working))
    cuts, finish = _with_tails(sequence, cuts, start, end)
    contents = sequence.content(cuts, np.diff(cuts, append=len(rows)))
    if len(cuts) > 2 and 4 * (len(rows) - cuts[-1]) <= cuts[-1] - cuts[-2] and contents[-1] not in contents[:-1]:
        cuts, finish = cuts[:-1], cuts[-1]  # The trace ends within a step.
    if 2 * (works := np.logical_or.reduceat(working[:finish], cuts)).sum() > len(cuts):
        # Between epochs, a loader is asked once more and the next is set up. That opens the next step.
        finish = np.append(cuts, finish)[np.flatnonzero(works)[-1] + 1]
        cuts = np.append(cuts[0], cuts[1:][works[:-1]])[: works.sum()]
    return start[cuts], np.append(start[cuts[1:]], end[finish - 1])


def _outermost(events: Events, in_lane: Flags) -> Codes:
    """Look inside what is too long to be one of three steps."""
    rows = np.flatnonzero(in_lane).astype(np.int32)
    inner = rows[events.duration[rows] <= 0.4 * (events.end(rows).max() - events.start[rows[0]])]
    if len(inner) < 2:
        return rows
    return inner[np.append(True, events.start[inner[1:]] >= np.maximum.accumulate(events.end(inner[:-1])))]


def _in_lane(events: Events, in_lane: Flags) -> Repetition | None:
    rows = _outermost(events, in_lane)
    counts, on_device = np.bincount(events.name[rows]), events.role[rows[0]] != Role.HOST
    codes, symbol, fewest = dict[str, int](), np.zeros(len(counts), np.int32), 0
    for name in np.flatnonzero(counts).tolist():
        text = family(events.texts[name], on_device=on_device, unique=counts[name] == 1)
        symbol[name] = codes.setdefault(text, len(codes))
        fewest = max(fewest, counts[name] if _ONCE_A_STEP.match(text) else 0)
    symbols, durations = symbol[events.name[rows]], np.add(events.duration[rows], 1, dtype=np.float64)
    is_program = _matching(_PROGRAM, events, rows) | (events.role[rows] == Role.MODULE)
    sequence, programs = _Sequence(symbols, durations), np.flatnonzero(is_program)
    # Between its calls of programs, a thread only copies and waits.
    if len(programs) and (trial := _best_trial(_Sequence(symbols[programs], durations[programs]), 0)):
        cuts = _other_programs(sequence, programs[trial.cuts], is_program)
    elif trial := _best_trial(sequence, fewest):
        cuts = trial.cuts
    else:
        return None
    return Repetition(*_pieces(sequence, cuts, events, rows), rows[0], trial.score)


def infer_steps(events: Events) -> Repetition | None:
    """Try compiled programs, the threads that call them, the host's busiest threads, and then the devices' streams."""
    steady = ~np.array([is_erratic(text) for text in events.texts])[events.name]
    on_host, calling = (events.role == Role.HOST) & steady, np.zeros(len(events.lanes), np.bool_)
    calling[events.lane[_matching(_PROGRAM, events, slice(None))]] = True
    sides = on_host & calling[events.lane], on_host, events.on_device
    for wanted, fewest in ((events.role == Role.MODULE, 2), *((side, FEWEST_EVENTS) for side in sides)):
        sizes = np.bincount(events.lane[wanted], minlength=1)
        lanes = [lane for lane in np.argsort(-sizes)[:MOST_LANES] if sizes[lane] >= max(fewest, sizes.max() / 20)]
        found = [each for lane in lanes if (each := _in_lane(events, wanted & (events.lane == lane)))]
        if found:
            # Of the threads that agree on the number of steps, the one that drives the others starts first.
            best = max(found, key=lambda each: round(each.score, 1))
            return min((each for each in found if len(each.start) == len(best.start)), key=lambda each: each.start[0])
    return None
