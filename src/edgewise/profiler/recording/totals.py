"""Add up a recording's windows one by one, into a ledger of bounded size."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from statistics import median_low
from typing import Annotated

import msgspec
import numpy as np

from edgewise.arrays import Indices
from edgewise.errors import InputError
from edgewise.profiler.accounts import account
from edgewise.profiler.events import Events
from edgewise.profiler.excerpts import write_step
from edgewise.profiler.formats.runs import read_trace
from edgewise.profiler.ledger import FIRST_ROW, UNSAMPLED, Busy, Facts, Ledger, stacked
from edgewise.profiler.marks import find_marks
from edgewise.profiler.operators import Kind
from edgewise.profiler.phases import named_apart, scan, signatures
from edgewise.profiler.recording.layout import JOURNAL, window_folder
from edgewise.profiler.sampling import EXCEPTIONAL
from edgewise.profiler.steps import Steps, assign_steps

SIMILARITY, MOST_ROWS = 0.9, 64
"""Steps share a row only if they are much more alike than a phase requires, so any method can still be chosen."""
MOST_EXCEPTIONS = 32


Nanoseconds = Annotated[int, msgspec.Meta(ge=0, lt=1 << 53)]


class Entry(msgspec.Struct):
    """A line of a journal: the times of steps without operators, then of those in a window, and the names of both."""

    timed: list[Nanoseconds]
    sampled: list[Nanoseconds]
    names: list[str]

    def __post_init__(self) -> None:
        if len(self.names) != len(self.timed) + len(self.sampled):
            raise ValueError("its names and times differ in number")


def entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    """An empty line ends a run, as does one that a kill has cut short."""
    for line in takewhile(lambda line: line.endswith(b"\n") and line.strip(), lines):
        yield msgspec.json.decode(line, type=Entry)


def example(folder: Path, row: int) -> Path:
    return folder / f"{row - FIRST_ROW}.json.gz"


def _read(folder: Path) -> tuple[Ledger, Events, Steps]:
    events = read_trace(folder)
    marks = find_marks(events)
    steps = assign_steps(events, marks)
    return account(events, marks, steps), events, steps


def _work(ledger: Ledger) -> int:
    return ledger.own.sum(axis=0) @ np.array([each.kind == Kind.COMPUTE for each in ledger.operators], np.int64)


class Totals:
    """Given a folder of `examples`, it keeps a step of each row there."""

    def __init__(self, windows: Path, examples: Path | None) -> None:
        self._windows, self._examples = windows, examples
        self.framework: str | None = None
        """The one that does the work, where several were recorded."""
        self._ledger: Ledger | None = None
        self._times, self._rows, self._names, self._codes = bytearray(), bytearray(), array("I"), {"": 0}
        self._lost: list[str] = []
        self._exceptions: dict[int, Ledger] = {}
        """Steps that get rows of their own, after all others, since they would distort the sums."""

    @property
    def steps(self) -> int:
        return len(self._times) // 8

    @property
    def has_operators(self) -> bool:
        return self._ledger is not None

    def _add_steps(self, times: list[int], rows: np.ndarray) -> None:
        self._times += np.array(times, np.int64).tobytes()
        self._rows += rows.astype(np.int64).tobytes()

    def _add_window(self, folder: Path, times: list[int]) -> None:
        traces = {trace.name: _read(trace) for trace in sorted(folder.glob("[!.]*"))}
        if not traces:
            raise InputError("its files are missing")
        name = max(traces, key=lambda name: _work(traces[name][0]))
        window, events, steps = traces[name]
        if len(window) < len(times) or window.facts.inferred:
            raise InputError("its step marks are missing; call step() in the thread that started the recording")
        if len(traces) > 1 and _work(window):
            self.framework = name
        # The mark that was open when the run stopped may be no step.
        rows = np.arange(len(window.weight))
        window = window.steps(np.arange(len(times))).folded(np.where(rows < FIRST_ROW + len(times), rows, -1))
        window = replace(window, names=list(self._codes), name=np.array(self._names[-len(times) :], np.int64))
        earlier = self._ledger
        whole = stacked([earlier, window]) if earlier else window
        settled = int((earlier.row_names == 0).sum()) if earlier else FIRST_ROW
        labels = named_apart(whole, lambda rest: scan(rest, *signatures(rest), SIMILARITY, MOST_ROWS, settled))
        target = np.append(np.arange(FIRST_ROW), labels + FIRST_ROW)
        rows = target[-len(times) :]
        rows[self._set_aside(window, rows)] = UNSAMPLED
        whole, before = whole.folded(target), earlier.facts if earlier else Facts("the calls of step()")
        for row in np.unique(rows[rows != UNSAMPLED]):
            # An example is renewed each time its row doubles, since the first steps of a kind are rarely typical.
            members, weight = np.flatnonzero(rows == row), int(whole.weight[row])
            if self._examples and (weight - len(members)).bit_length() < weight.bit_length():
                median = members[np.argsort(window.time[members])[len(members) // 2]]
                write_step(example(self._examples, row), events, steps, median)
        devices = {name: before.devices.get(name, Busy()) + time for name, time in window.facts.devices.items()}
        totals = {"device": before.device + window.facts.device, "devices": before.devices | devices}
        one_each = whole.steps(np.unique(whole.row, return_index=True)[1])
        self._ledger = replace(one_each, facts=msgspec.structs.replace(before, **totals))
        self._add_steps(times, rows)

    def _set_aside(self, window: Ledger, rows: Indices) -> Indices:
        """Keep the window's exceptional steps apart, and return them."""
        usual = np.array([median_low(window.time[rows == row].tolist()) for row in rows])
        steps = np.flatnonzero(window.time > EXCEPTIONAL * usual)[: MOST_EXCEPTIONS - len(self._exceptions)]
        for step in steps.tolist():
            alone = np.where(np.arange(len(window.weight)) == FIRST_ROW + step, FIRST_ROW, -1)
            self._exceptions[self.steps + step] = window.steps(np.array([step])).folded(alone)
        return steps

    def add(self, entry: Entry) -> Path:
        """Return the folder of its window, which is no longer needed."""
        self._names.extend(self._codes.setdefault(name, len(self._codes)) for name in entry.names)
        self._add_steps(entry.timed, np.full(len(entry.timed), UNSAMPLED))
        window = window_folder(self._windows, self.steps)
        if entry.sampled:
            try:
                self._add_window(window, entry.sampled)
            except InputError as error:
                self._lost.append(str(error))
                self._add_steps(entry.sampled, np.full(len(entry.sampled), UNSAMPLED))
        return window

    def ledger(self) -> Ledger:
        notes = [f"The operators of {len(self._lost)} window(s) are lost: {cause}." for cause in self._lost[:1]]
        if self._ledger is None:
            raise InputError(" ".join([f"{self._windows}: no step was recorded with its operators.", *notes]))
        time, row = (np.array(np.frombuffer(column, np.int64)) for column in (self._times, self._rows))
        row[list(self._exceptions)] = len(self._ledger.weight) + np.arange(len(self._exceptions))
        whole = stacked([self._ledger, *self._exceptions.values()])
        timed = replace(whole, number=np.arange(len(time)), start=time.cumsum() - time, time=time, span=time, row=row)
        named = replace(timed, names=list(self._codes), name=np.array(self._names, np.int64))
        return replace(named, facts=msgspec.structs.replace(whole.facts, notes=notes))


def load(path: Path, examples: Path | None = None) -> Ledger:
    """Read one rank's totals, or add up the windows that a journal lists."""
    if path.name != JOURNAL:
        return Ledger.load(path)
    totals = Totals(path.parent, examples)
    with path.open("rb") as journal:
        try:
            for entry in entries(journal):
                totals.add(entry)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged after {totals.steps:,} steps ({error})") from error
    return totals.ledger()
