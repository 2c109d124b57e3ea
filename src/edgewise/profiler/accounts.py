"""From the events of one rank to its ledger."""

import numpy as np
from scipy.sparse import csr_array

from edgewise.arrays import Flags, Indices
from edgewise.profiler.events import ABSENT, Bytes, Codes, Events, Role
from edgewise.profiler.ledger import FIRST_ROW, Busy, Facts, Ledger
from edgewise.profiler.marks import Marks
from edgewise.profiler.operators import Kind, Operator, kind_of, operator_name
from edgewise.profiler.roles import device_name
from edgewise.profiler.steps import Steps
from edgewise.profiler.sweep import UNCOUNTED, sweep


def _work(events: Events, marks: Marks) -> Flags:
    """Step marks are no work, and neither is an annotation around whole steps, such as an epoch's."""
    work = events.on_device | (events.role == Role.HOST)
    work[marks.rows] &= marks.are_work
    lengths = marks.end - marks.start
    rows = np.flatnonzero((events.duration > lengths.min()) & (events.role == Role.HOST))
    rows = rows[np.isin(events.lane[rows], marks.lanes)]
    step = np.searchsorted(marks.start, events.start[rows]).clip(max=len(marks) - 1)
    holds = (events.start[rows] <= marks.start[step]) & (marks.end[step] <= events.end(rows))
    work[rows[holds & (events.duration[rows] > lengths[step])]] = False
    return work


def _operators(events: Events, work: Flags) -> tuple[list[Operator], Codes]:
    """Return the operators, and each event's. What is no work has the number after the last."""
    key, category = 2 * events.name + events.on_device, np.full(2 * len(events.texts) + 1, -1, np.int32)
    key[~work] = -1
    category[key] = events.category
    codes: dict[tuple[str, bool], int] = {}
    operators, code_of = list[Operator](), np.zeros(len(category), np.int32)
    for used in np.flatnonzero(category[:-1] >= 0).tolist():
        name, on_device = operator_name(events.texts[used // 2]), bool(used % 2)
        code_of[used] = codes.setdefault((name, on_device), len(codes))
        if len(codes) > len(operators):
            operators.append(Operator(name, on_device, int(kind_of(name, events.texts[category[used]], on_device))))
    code_of[-1] = len(operators)
    return operators, code_of[key]


def _mark_input_pipeline(events: Events, kind: Bytes) -> None:
    """tf.data runs its operators on the model's threads. Those that run while a step waits for it are its."""
    if not (codes := [code for code, text in enumerate(events.texts) if text.startswith("IteratorGetNext")]):
        return
    waits = np.flatnonzero(np.isin(events.name, codes) & (events.role == Role.HOST))
    rows = np.flatnonzero((kind < Kind.INPUT) & (events.role == Role.HOST))
    reach = np.append(ABSENT, np.maximum.accumulate(events.end(waits)))
    rows = rows[events.start[rows] < reach[np.searchsorted(events.start[waits], events.start[rows], "right")]]
    kind[rows[events.argument("group_id", rows) == ABSENT]] = Kind.INPUT


def _devices(events: Events) -> tuple[list[str], Indices, Indices]:
    """Return their names, each lane's device from 1, and the first start and last end of all and then of each."""
    rows, device = np.flatnonzero(events.on_device), np.zeros(len(events.lanes), np.int64)
    lanes = np.flatnonzero(np.bincount(events.lane[rows]))
    names, numbers = np.unique([device_name(events.lanes[lane]) for lane in lanes], return_inverse=True)
    device[lanes] = numbers + 1
    first, last = np.full(len(names) + 1, events.records.max()), np.full(len(names) + 1, events.records.min())
    np.minimum.at(first, device[events.lane[rows]], events.start[rows])
    np.maximum.at(last, device[events.lane[rows]], events.end(rows))
    first[0], last[0] = first.min(), last.max()
    return names.tolist(), device, np.column_stack([first, last])


def _recorded(first: int, last: int, gaps: Indices) -> int:
    return int(max(last - first, 0) - np.diff(gaps.clip(first, max(first, last))).sum())


def _step_times(marks: Marks, steps: Steps, own: Indices, notes: list[str]) -> Indices:
    if marks.are_stages:
        return np.bincount(marks.steps, own[marks.rows]).astype(np.int64)
    marked, until_done = marks.end - marks.start, steps.finish - np.maximum(marks.start, steps.begin)
    # Once a queue is full, marks take as long as steps do, but as other steps: those at its head.
    keeps_pace = 2 * marked.sum() >= until_done.sum() and np.median(steps.finish - marks.end) <= 2 * until_done.mean()
    if not steps.queued or keeps_pace:
        return marked
    notes.append("The host runs far ahead of the device, so steps are timed until their last kernel ends.")
    return until_done


def account(events: Events, marks: Marks, steps: Steps) -> Ledger:
    operators, operator = _operators(events, _work(events, marks))
    kind = np.array([*(each.kind for each in operators), UNCOUNTED], np.uint8)[operator]
    _mark_input_pipeline(events, kind)
    names, device, extents = _devices(events)
    own, split, busy = sweep(events, kind, device, steps)
    # Kernels of one stream can overlap by a little, but one never holds another.
    np.copyto(own, events.duration, where=events.role == Role.KERNEL)

    notes, span = list(events.notes), steps.finish - steps.begin
    time = _step_times(marks, steps, own, notes)
    shape, where = (len(marks) + FIRST_ROW, len(operators) + 1), (steps.of_event + FIRST_ROW, operator)
    times = csr_array((own, where), shape)
    del own
    calls = csr_array((np.ones(len(events), np.int32), where), shape)
    for matrix in times, calls:
        matrix.data[matrix.indices == len(operators)] = 0
        matrix.eliminate_zeros()
    times, calls = (csr_array((m.data, m.indices, m.indptr), (shape[0], len(operators))) for m in (times, calls))

    spans = [_recorded(first, last, steps.unrecorded) for first, last in extents]
    used = [Busy(int(each), whole - int(each)) for each, whole in zip(busy, spans, strict=True)]
    if len(steps.unrecorded):
        notes.append(f"{np.diff(steps.unrecorded).sum() / 1e9:.3g} s between the records are left out.")
    recorded = _recorded(int(events.records.min()), int(events.records.max()), steps.unrecorded)
    outside = max(recorded - int(span.sum()), 0)
    devices = dict(zip(names, used[1:], strict=True))
    facts = Facts(marks.source, marks.inferred, marks.on_device, events.truncated, 1, outside, used[0], devices, notes)
    rows, weight = np.arange(len(marks)) + FIRST_ROW, (np.arange(shape[0]) >= FIRST_ROW).astype(np.int64)
    mean_split = np.pad(split / max(len(names), 1), ((FIRST_ROW, 0), (0, 0)))
    start, name = steps.begin - steps.begin[0], np.zeros(len(marks), np.int64)
    return Ledger(facts, operators, marks.number, start, time, span, rows, weight, mean_split, calls, times, name, [""])
