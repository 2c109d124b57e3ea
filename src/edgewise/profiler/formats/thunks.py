"""On a CPU, XLA's operators hand their work to a thread pool and return. Only a later `end: NAME` shows it done."""

import numpy as np

from edgewise.arrays import Indices
from edgewise.profiler.events import Builder

END, POOL = "end: ", "ThreadpoolListener::"
"""How the names of these marks, and of the pool's own, begin."""


def _done(events: Builder, returned: Indices, ends: Indices) -> Indices:
    """The thread that finishes an operator runs those that waited for it first, and only then marks the end."""
    name, lane, start = map(events.column, ("name", "lane", "start"))
    place = lane * (np.ptp(start) + 1) + (start - start.min())  # By lane, then by time.
    is_task = np.array([text == f"{POOL}StartRegion" for text in events.texts])[name]
    is_work = np.array([not text.startswith((END, POOL)) for text in events.texts])[name]
    is_work[ends] = True
    tasks, work = np.append(-1, np.sort(place[is_task])), np.sort(place[is_work])
    task = tasks[np.searchsorted(tasks, place[ends], "right") - 1]
    shift = place[ends] - start[ends]
    return work[np.searchsorted(work, np.maximum(task, returned + shift))] - shift


def extend_to_ends(events: Builder) -> None:
    """An operator that outlasts its call gets its whole length, on a lane of its own beside its caller's."""
    marks = {text.removeprefix(END): code for code, text in enumerate(events.texts) if text.startswith(END)}
    if not marks:
        return
    mark = np.array([marks.get(text.removeprefix(END), -1) for text in events.texts], np.int32)
    name, lane, start, duration = map(events.column, ("name", "lane", "start", "duration"))
    rows = np.flatnonzero(mark[name] >= 0)
    rows = rows[np.lexsort((start[rows], mark[name[rows]]))]
    calls, ends = rows[:-1], rows[1:]
    returned = start[calls] + duration[calls]
    late = (mark[name[calls]] == name[ends]) & (name[calls] != name[ends]) & (start[ends] > returned)
    calls = calls[late]
    duration[calls] = _done(events, returned[late], ends[late]) - start[calls]
    callers, beside = np.unique(lane[calls], return_inverse=True)
    lane[calls] = len(events.lanes) + beside
    events.lanes += [
        each._replace(tid=f"{each.tid} pool", thread=f"{each.thread}, in the pool")
        for each in map(events.lanes.__getitem__, callers)
    ]
