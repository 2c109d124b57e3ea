"""The event table, which every reader fills."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgewise.arrays import Flags, Indices
from edgewise.errors import InputError

type Codes = NDArray[np.int32]
type Bytes = NDArray[np.uint8]
ABSENT = -(1 << 63)
"""The value of an argument that an event lacks."""
MOST_EVENTS = 100_000_000
_COLUMNS = {"name": np.int32, "category": np.int32, "lane": np.int32, "start": np.int64, "duration": np.int64}


class NoTraceError(InputError):
    """The file is something else, or empty, and not a damaged trace."""


class Role(IntEnum):
    HOST = 0
    """An operator, a runtime call or an annotation on a host thread."""
    KERNEL = 1
    """Work on a device's stream, which holds nothing else."""
    DEVICE = 2
    """Work on a device that may hold more of it, as a loop holds its body."""
    MODULE = 3
    """One run of a compiled program, whose operators are listed too."""
    DEVICE_STEP = 4
    DERIVED = 5
    """It repeats what other events say, or is no work: name scopes, Python frames, the profiler's own span."""


class Lane(NamedTuple):
    """A thread or a stream: its ids as the file writes them, and the names that it shows."""

    pid: str
    tid: str
    process: str
    thread: str


@dataclass
class Events:
    """One row per event, in order of start, and the longer first where two start together. Times are nanoseconds."""

    texts: list[str]
    """What `name` and `category` index."""
    lanes: list[Lane]
    name: Codes
    category: Codes
    lane: Codes
    start: Indices
    duration: Indices
    role: Bytes
    arguments: dict[str, tuple[Indices, Indices]]
    """For each integer argument, the rows that have it, in order, and their values."""
    records: Indices
    """(files, 2) when each file's first event starts and its last ends."""
    origin: int
    """What to add to a time to put it on the producer's clock."""
    notes: list[str]
    """What a reader of the results should know about the files."""
    truncated: bool

    def __len__(self) -> int:
        return len(self.start)

    @property
    def on_device(self) -> Flags:
        return (self.role == Role.KERNEL) | (self.role == Role.DEVICE)

    def having(self, key: str) -> tuple[Indices, Indices]:
        """The rows that have an argument, and its values."""
        return self.arguments.get(key, (np.zeros(0, np.int64), np.zeros(0, np.int64)))

    def argument(self, key: str, rows: Indices | None = None) -> Indices:
        """An argument of these rows, or of all, and `ABSENT` where they lack it."""
        return look_up(*self.having(key), np.arange(len(self)) if rows is None else rows)

    def end(self, rows: Indices | Codes) -> Indices:
        return self.start[rows] + self.duration[rows]


def look_up(keys: Indices, values: Indices, wanted: Indices) -> Indices:
    """The value at the first of the sorted keys that equals each wanted one, or `ABSENT`."""
    if not len(keys):
        return np.full(len(wanted), ABSENT)
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], ABSENT)


class Builder:
    """The events of one file as they are read. Its columns are byte arrays, which grow without a second copy."""

    def __init__(self, path: Path) -> None:
        self.path, self.texts, self.origin, self.truncated = path, [""], 0, False
        self.lanes: list[Lane] = []
        self.notes: list[str] = []
        self.rank: int | None = None
        self._codes = {"": 0}
        self._columns = {name: bytearray() for name in _COLUMNS}
        self._arguments: dict[str, bytearray] = {}

    def __len__(self) -> int:
        return len(self._columns["start"]) // 8

    def text(self, text: str) -> int:
        code = self._codes.setdefault(text, len(self.texts))
        if code == len(self.texts):
            self.texts.append(text)
        return code

    def column(self, name: str) -> np.ndarray:
        return np.frombuffer(self._columns[name], _COLUMNS[name])

    @cached_property
    def span(self) -> tuple[int, ...]:
        """The first start, the last start and the last end of the file as it was read, on the producer's clock."""
        start = self.column("start")
        times = start.min(), start.max(), (start + self.column("duration")).max()
        return tuple(int(time) + self.origin for time in times)

    def add(
        self,
        name: ArrayLike,
        category: ArrayLike,
        lane: ArrayLike,
        start: Indices,
        duration: Indices,
        arguments: Mapping[str, Indices],
    ) -> None:
        if len(self) + len(start) > MOST_EVENTS:
            raise InputError(f"{self.path} has over {MOST_EVENTS:,} events; profile a part of the run")
        for key, values in arguments.items():
            rows = np.flatnonzero(values != ABSENT)
            self.annotate(key, rows + len(self), values[rows])
        for (column, kind), cells in zip(
            _COLUMNS.items(), (name, category, lane, start, duration.clip(0)), strict=True
        ):
            self._columns[column] += np.asarray(cells, kind).tobytes()

    def annotate(self, key: str, rows: Indices, values: Indices) -> None:
        if len(rows):
            self._arguments.setdefault(key, bytearray()).extend(np.column_stack([rows, values]).tobytes())

    def cut_off(self, offset: int) -> None:
        self.truncated = True
        self.notes.append(f"{self.path} is truncated: it is cut off at byte {offset}, and what comes before is used.")

    def _pairs(self, key: str) -> Indices:
        return np.frombuffer(self._arguments[key], np.int64).reshape(-1, 2)

    def extend(self, later: Builder) -> None:
        """Append the next record of the same process."""
        for key in later._arguments:
            self.annotate(key, later._pairs(key)[:, 0] + len(self), later._pairs(key)[:, 1])
        known = {lane[:2]: index for index, lane in enumerate(self.lanes)}
        self.lanes += [lane for lane in later.lanes if lane[:2] not in known]
        known = {lane[:2]: index for index, lane in enumerate(self.lanes)}
        codes, lanes = (
            np.array([self.text(text) for text in later.texts]),
            np.array([known[a[:2]] for a in later.lanes]),
        )
        name, category, lane, start, duration = map(later.column, _COLUMNS)
        self.add(codes[name], codes[category], lanes[lane], start + (later.origin - self.origin), duration, {})
        self.notes += later.notes
        self.truncated |= later.truncated

    def _order(self) -> Indices:
        """Traces are nearly in order, which one stable sort exploits. Only ties are sorted by duration."""
        order = np.argsort(self.column("start"), kind="stable")
        start = self.column("start")[order]
        same = np.concatenate([[False], start[1:] == start[:-1], [False]])
        tied = np.flatnonzero(same[1:] | same[:-1])
        order[tied] = order[tied][np.lexsort((-self.column("duration")[order[tied]], start[tied]))]
        return order

    def build(self, role: Bytes, records: Indices) -> Events:
        """Sort the columns in place."""
        order, columns = self._order(), [*map(self.column, _COLUMNS), role]
        for column in columns:
            column[:] = column[order]
        arguments, place = {}, np.empty(len(order), np.int32)
        place[order] = np.arange(len(order), dtype=np.int32)
        for key in list(self._arguments):
            rows, values = self._pairs(key).T
            rows = place[rows].astype(np.int64)
            order = np.argsort(rows, kind="stable")
            arguments[key] = rows[order], values[order]
            del self._arguments[key]
        name, category, lane, start, duration, role = columns
        details = arguments, records - self.origin, self.origin, self.notes, self.truncated
        return Events(self.texts, self.lanes, name, category, lane, start, duration, role, *details)
