"""Which step each event belongs to, and which stretch of the run each step stands for."""

import re
from dataclasses import dataclass

import numpy as np

from edgewise.arrays import Flags, Indices
from edgewise.kernels.compiler import bare_kernel
from edgewise.profiler.events import ABSENT, Codes, Events, Role, look_up
from edgewise.profiler.marks import Marks

LEADING, TRAILING, OUTSIDE = -3, -2, -1
"""What lies within a step's length of the first or last step counts for it, without changing its phase. Host events
further out, such as compilation, belong to no step."""
MOST_QUEUED = 64
"""XLA keeps 32 programs in flight on a CPU. Calls and runs that differ by much more are not one to one."""
_PROGRAM_CALL = re.compile(r"CommonPjRtLoadedExecutable::ExecuteHelperOnSingleDevice|(Tfrt|PjRt)CpuExecutable::Execute")
_ON_SEVERAL_DEVICES = re.compile(r"\[\d+\] \w+::Execute .*")
_PROGRAM_END = re.compile(r"ThunkExecutor::Execute \(wait for completion\)")


@dataclass(frozen=True)
class Steps:
    of_event: Codes
    begin: Indices
    finish: Indices
    """From `begin` to `finish`, a step is the oldest unfinished one, on the host or a device. These never overlap."""
    unrecorded: Indices
    """(gaps, 2) the time between records, where steps are missing."""
    queued: bool
    """Whether the host hands its work to a device or to XLA's threads, and so may run ahead of it."""


@bare_kernel
def _nearest(
    start: Indices, duration: Indices, lane: Codes, on_host: Flags, first: Indices, last: Indices, margin: int,
    finish: Indices, reach: Indices, outer: Codes, steps: Codes,
) -> None:  # fmt: skip
    """What runs between two steps goes to the nearer, together with all that it calls."""
    step = -1
    for row in range(len(start)):
        time, end = start[row], start[row] + duration[row]
        while step + 1 < len(first) and first[step + 1] <= time:
            step += 1
        if step >= 0 and (time < last[step] or time == first[step]):
            steps[row] = step
            continue
        if on_host[row] and time < reach[lane[row]]:
            steps[row] = outer[lane[row]]
            continue
        if step < 0:
            steps[row] = LEADING if first[0] - time <= margin or not on_host[row] else OUTSIDE
        elif step + 1 == len(first):
            steps[row] = TRAILING if end - last[step] <= margin or not on_host[row] else OUTSIDE
        else:
            steps[row] = step + (first[step + 1] - end < time - last[step])
        if on_host[row] and (step + 1 == len(first) or end <= first[step + 1]):
            reach[lane[row]], outer[lane[row]] = end, steps[row]
            if step >= 0 and steps[row] == step and end > finish[step]:
                finish[step] = end


def _inside(events: Events, rows: Indices, outer: Indices) -> tuple[Indices, Indices]:
    """Return the rows that start within one of the outer ones, and which."""
    latest = np.searchsorted(events.start[outer], events.start[rows], "right") - 1
    inside = (latest >= 0) & (events.start[rows] <= events.end(outer[latest]))
    return rows[inside], latest[inside]


def _follow_threads(events: Events, marks: Marks, steps: Codes) -> None:
    """Where threads run steps at the same time, as a server's do, what is inside a thread's mark is that step's."""
    if len(marks.lanes) < 2 or (marks.start[1:] >= marks.end[:-1]).all():
        return
    for lane in marks.lanes:
        own = events.lane[marks.rows] == lane
        rows, holders = _inside(events, np.flatnonzero(events.lane == lane), marks.rows[own])
        steps[rows] = marks.steps[own][holders]


def _launches(events: Events, key: str, role: Flags) -> tuple[Indices, Indices]:
    """Pair events on a device with the host event that has their id; the nearest in time, if ids repeat."""
    rows, ids = events.having(key)
    kept = role[rows] | (events.role[rows] == Role.HOST)
    order = np.argsort(ids[kept], kind="stable")
    rows, ids = rows[kept][order], ids[kept][order]
    launched, hosts = np.flatnonzero(role[rows]), np.flatnonzero(~role[rows])
    if not len(hosts):
        return hosts, hosts
    after = np.searchsorted(hosts, launched)
    choices = hosts[np.stack([after - 1, after]).clip(0, len(hosts) - 1)]
    distance = np.abs(events.start[rows[choices]] - events.start[rows[launched]]).astype(np.float64)
    distance[ids[choices] != ids[launched]] = np.inf
    launch, found = np.take_along_axis(choices, distance.argmin(0)[None], 0)[0], np.isfinite(distance.min(0))
    return rows[launched[found]], rows[launch[found]]


def _containers(events: Events, role: Role) -> tuple[Indices, Indices]:
    """Pair work on a device with the program or the step that holds it."""
    holders, pairs = np.flatnonzero(events.role == role), [np.zeros((2, 0), np.int64)]
    for lane in np.unique(events.lane[holders]):
        outer = holders[events.lane[holders] == lane]
        same_device = np.array([each.pid == events.lanes[lane].pid for each in events.lanes])
        rows, which = _inside(events, np.flatnonzero(same_device[events.lane] & events.on_device), outer)
        pairs.append(np.stack([rows, outer[which]]))
    rows, holders = np.concatenate(pairs, axis=1)
    return rows, holders


def _follow_launches(events: Events, steps: Codes, on_device: Flags, final: int) -> tuple[Indices, Indices]:
    """Return the kernels whose launch is known, and their launches."""
    pairs = [_launches(events, key, on_device) for key in ("correlation", "correlation_id", "flow")]
    kernels, launches = np.concatenate(pairs, axis=1)
    before = events.start[launches] < events.start[np.argmax(steps == 0)]
    steps[kernels] = np.where(steps[launches] == OUTSIDE, np.where(before, LEADING, TRAILING), steps[launches])
    unknown = on_device.copy()
    unknown[kernels] = False
    for lane in np.intersect1d(events.lane[unknown], events.lane[kernels]):
        # A stream runs in order, so a kernel was launched no later than those behind it.
        rows = np.flatnonzero((events.lane == lane) & on_device)
        rank = np.select([steps[rows] == LEADING, steps[rows] == TRAILING], [-1, final + 1], steps[rows])
        bound = np.minimum.accumulate(np.where(unknown[rows], final + 1, rank)[::-1])[::-1]
        rank = np.minimum(rank, bound)
        if (backlog := int(np.argmin(unknown[rows]))) and bound[0] <= 0:
            rank[:backlog] = -1
        moved = np.select([rank < 0, rank > final], [LEADING, TRAILING], rank)
        steps[rows[unknown[rows]]] = moved[unknown[rows]]
    return kernels, launches


def _follow_containers(events: Events, marks: Marks, steps: Codes) -> None:
    modules = events.role == Role.MODULE
    if marks.on_device:
        # Devices start a program at slightly different times, so its middle decides.
        rows = np.flatnonzero(modules)
        middle = events.start[rows] + events.duration[rows] // 2
        step = np.searchsorted(marks.start, middle, "right") - 1
        inside = (step >= 0) & (middle <= marks.end[step])
        steps[rows[inside]] = step[inside]
    else:
        rows, launches = _launches(events, "run_id", modules)
        steps[rows] = np.where(steps[launches] == OUTSIDE, steps[rows], steps[launches])
    _follow_groups(events, marks, steps)
    for role in (Role.MODULE, Role.DEVICE_STEP)[: 1 + (marks.on_device or "group_id" in events.arguments)]:
        rows, holders = _containers(events, role)
        told = (events.role[rows] == Role.DEVICE) | marks.on_device
        steps[rows[told]] = steps[holders[told]]


def _follow_groups(events: Events, marks: Marks, steps: Codes) -> None:
    """TensorFlow gives a step's mark and its events one group. Each record counts its groups from zero."""
    steps[marks.rows] = marks.steps
    rows, groups = events.having("group_id")
    if not len(rows):
        return
    record = np.searchsorted(events.records[:, 0], events.start[rows], "right")
    groups = groups * (len(events.records) + 1) + record
    of_marks = look_up(rows, groups, marks.rows)
    order = np.argsort(of_marks, kind="stable")
    found = look_up(of_marks[order], marks.steps[order], groups)
    steps[rows[found != ABSENT]] = found[found != ABSENT]


def _follow_programs(events: Events, steps: Codes, finish: Indices) -> bool:
    """On a CPU, XLA runs programs in the order of their calls, on its own threads. Return whether it did so here."""
    calls, ends, spread = (
        np.flatnonzero(np.array([pattern.fullmatch(text) is not None for text in events.texts])[events.name])
        for pattern in (_PROGRAM_CALL, _PROGRAM_END, _ON_SEVERAL_DEVICES)
    )
    if len(spread) or not len(calls):
        return False
    # Some may have been called before the trace began, and some not have run when it stopped.
    done = np.sort(events.end(ends))
    early = (np.searchsorted(done, events.start[calls]) - np.arange(len(calls))).max(initial=0)
    if early >= len(done) or max(early, abs(len(done) - early - len(calls))) > MOST_QUEUED:
        return False
    done = done[max(early, len(done) - len(calls)) :]
    owner, pool = steps[calls[: len(done)]], np.array([lane.thread.startswith("tf_XLA") for lane in events.lanes])
    rows = np.flatnonzero(pool[events.lane] & (events.start <= done[-1]) & (events.start >= events.start[calls[0]]))
    steps[rows] = owner[np.searchsorted(done, events.start[rows])]
    np.maximum.at(finish, owner[owner >= 0], done[owner >= 0])
    return True


def assign_steps(events: Events, marks: Marks) -> Steps:
    """A kernel belongs to the step that launched it, whenever it runs."""
    on_device, lanes, reach = events.on_device, len(events.lanes), np.maximum.accumulate(marks.end)
    typical, finish, steps = int(np.median(marks.end - marks.start)), marks.end.copy(), np.empty(len(events), np.int32)
    columns = events.start, events.duration, events.lane, events.role == Role.HOST
    _nearest(*columns, marks.start, reach, typical, finish, np.full(lanes, ABSENT), np.zeros(lanes, np.int32), steps)
    kernels = launches = np.zeros(0, np.int64)
    if not marks.on_device:
        _follow_threads(events, marks, steps)
        kernels, launches = _follow_launches(events, steps, on_device, len(marks) - 1)
    _follow_containers(events, marks, steps)
    queued = bool(on_device.any()) or _follow_programs(events, steps, finish)
    rows = np.flatnonzero(on_device & (steps >= 0))
    np.maximum.at(finish, steps[rows], events.end(rows))
    finish = np.maximum.accumulate(finish)
    begin = np.append(marks.start[0], finish[:-1])

    gaps = np.column_stack([np.maximum.accumulate(events.records[:-1, 1]), events.records[1:, 0]])
    gaps = gaps[gaps[:, 1] - gaps[:, 0] > typical]
    opening = np.unique(np.append(0, np.searchsorted(marks.start, gaps[:, 1])))
    for step in opening[opening < len(marks)]:
        # A device that lags is still running what was launched before the record began.
        own = np.flatnonzero(steps[kernels] == step)
        earliest = own[np.argsort(kernels[own])[:1]]
        lag = int((events.start[kernels[earliest]] - events.end(launches[earliest])).sum())
        begin[step] = np.clip(marks.start[step] + lag * (lag > typical / 10), begin[step], finish[step])
    return Steps(steps, begin, finish, gaps, queued)
