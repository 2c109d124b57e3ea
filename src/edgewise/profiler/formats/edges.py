"""Begin and end events, paired into spans."""

import numpy as np

from edgewise.arrays import Indices
from edgewise.kernels.compiler import bare_kernel
from edgewise.profiler.events import Builder, Codes

_COLUMNS = {"lane": np.int32, "time": np.int64, "row": np.int32}


@bare_kernel
def _pair(order: Indices, lane: Codes, time: Indices, row: Codes, last: int, top: Indices, duration: Indices) -> int:
    """Return how many pairs there are. While an event is open, its duration holds the edge that is open below it."""
    pairs = 0
    for edge in order:
        begin = top[lane[edge]]
        if row[edge] >= 0:
            duration[row[edge]], top[lane[edge]] = begin, edge
        elif begin >= 0:
            top[lane[edge]], duration[row[begin]] = duration[row[begin]], time[edge] - time[begin]
            pairs += 1
    for each in range(len(top)):
        while top[each] >= 0:
            unended = top[each]
            top[each], duration[row[unended]] = duration[row[unended]], last - time[unended]
    return pairs


class Edges:
    def __init__(self) -> None:
        self._columns = {name: bytearray() for name in _COLUMNS}

    def add(self, lane: Indices, time: Indices, row: Indices) -> None:
        """`row` is a begin's place in the event table, and -1 for an end."""
        for (name, kind), cells in zip(_COLUMNS.items(), (lane, time, row), strict=True):
            self._columns[name] += cells.astype(kind).tobytes()

    def close(self, events: Builder, lanes: int) -> None:
        """Set the durations. An event that never ends lasts to the end of the trace, as trace viewers draw it."""
        if not self._columns["row"]:
            return
        lane, time, row = map(np.frombuffer, self._columns.values(), _COLUMNS.values(), strict=True)
        duration, begins = events.column("duration"), int((row >= 0).sum())
        last = (events.column("start") + duration).max(initial=time.max())
        pairs = _pair(np.argsort(time, kind="stable"), lane, time, row, last, np.full(lanes, -1), duration)
        if begins > pairs:
            events.notes.append(f"Events that begin and never end count until the end of the trace: {begins - pairs}.")
        if len(row) - begins > pairs:
            events.notes.append(f"Events that end without a beginning are left out: {len(row) - begins - pairs}.")
