"""How frames get from stage to stage: queues, batches, forks, joins and drops."""

from edgewise.kernels.compiler import bare_inline
from edgewise.simulator.lines import append, draw, pop, remind, sleep, wake
from edgewise.simulator.sources import leave
from edgewise.simulator.state import (
    AWAKE,
    BLOCK,
    DROP_OLDEST,
    JOINING,
    MOVING,
    NONE,
    PASS,
    QUEUED,
    SPARE_FRAMES,
    THREAD,
    State,
)


@bare_inline
def _ready_line(state: State, station: int) -> int:
    """Visits that wait for a station's worker. The line after it holds those that wait for a place in its queue."""
    return len(state.lines) - 2 * (len(state.stations) - station)


@bare_inline
def _has_room(state: State, number: int) -> bool:
    """What idle workers are about to take does not count against the queue."""
    station = state.stations[number]
    stage = state.stages[station.stage]
    return station.places < stage.queue + station.idle * stage.batch


@bare_inline
def _next_visit(state: State, task: int) -> int:
    """Where a visit hands its frame next."""
    visit = state.tasks[task]
    return task - visit.stage + state.edges[state.stages[visit.stage].first_edge + visit.edge]


@bare_inline
def serve(state: State, number: int) -> None:
    """Give a station's idle workers their batches, and its free places to those who wait for one."""
    clock, tasks, lines, station = state.clock[0], state.tasks, state.lines, state.stations[number]
    stage, ready = state.stages[station.stage], _ready_line(state, number)
    while station.idle and lines[ready].length:
        size, deadline = min(lines[ready].length, stage.batch), tasks[lines[ready].first].since + stage.timeout
        if size < stage.batch and deadline > clock.now and not clock.flushing:
            remind(state, number, deadline)
            break
        last = leader = pop(lines, tasks, ready)
        for _ in range(size - 1):
            tasks[last].mate = lines[ready].first
            last = pop(lines, tasks, ready)
        station.idle -= 1
        station.places -= size if stage.thread == NONE else 0
        tasks[leader].phase, tasks[leader].size, tasks[leader].holds = THREAD, size, True
        append(lines, tasks, AWAKE, leader)
    if not lines[ready + 1].length or not _has_room(state, number):
        return
    for _ in range(lines[ready + 1].length):
        # At a join, one place serves all of a frame's senders, wherever they stand in line.
        if stage.inputs == 1 and not _has_room(state, number):
            break
        sender = pop(lines, tasks, ready + 1)
        target = tasks[_next_visit(state, sender)]
        if not target.placed and _has_room(state, number):
            target.placed = True
            station.places += 1
        append(lines, tasks, AWAKE if target.placed else ready + 1, sender)


@bare_inline
def enqueue(state: State, task: int) -> None:
    visit = state.tasks[task]
    visit.phase, visit.since = QUEUED, state.clock[0].now
    append(state.lines, state.tasks, _ready_line(state, visit.station), task)
    if state.stations[visit.station].idle:
        wake(state, visit.station)


@bare_inline
def _bypass(state: State, task: int) -> None:
    """A frame that skips a stage or was dropped still goes on, so that no join waits for it."""
    visit = state.tasks[task]
    visit.phase = PASS
    append(state.lines, state.tasks, AWAKE, task)
    if visit.placed:
        state.stations[visit.station].places -= 1
        wake(state, visit.station)


@bare_inline
def _find_place(state: State, sender: int, task: int) -> bool:
    """Get a visit into its queue, or drop a frame. Return False if the sender must wait."""
    tasks, visit = state.tasks, state.tasks[task]
    stage, ready = state.stages[visit.stage], _ready_line(state, visit.station)
    # A file is read when there is room; only a camera cannot wait.
    blocks = stage.full == BLOCK or not (tasks[sender].stage or state.clock[0].period)
    if state.lines[ready + 1].length or not _has_room(state, visit.station):
        if blocks:
            append(state.lines, tasks, ready + 1, sender)
            return False
        stage.dropped += 1
        if stage.full != DROP_OLDEST or not state.lines[ready].length:
            visit.lost = True
            return True
        oldest = pop(state.lines, tasks, ready)
        tasks[oldest].lost = True
        _bypass(state, oldest)
    visit.placed = True
    state.stations[visit.station].places += 1
    return True


@bare_inline
def pass_on(state: State, task: int) -> None:
    """Hand a frame to each stage that follows, then free the worker. A full queue interrupts this until it has room."""
    clock, tasks, visit = state.clock[0], state.tasks, state.tasks[task]
    frame, own = state.frames[visit.frame], state.stages[visit.stage]
    while own.first_edge + visit.edge < own.last_edge:
        later = _next_visit(state, task)
        target, stage = tasks[later], state.stages[tasks[later].stage]
        target.lost |= visit.lost
        if not (target.placed or target.lost or target.skips or _find_place(state, task, later)):
            return
        visit.edge += 1
        target.missing -= 1
        if target.missing:
            continue
        if target.lost or target.skips:
            _bypass(state, later)
        elif stage.transfer_count:
            luck = draw(~stage.key, frame.stream, frame.number)
            target.phase = MOVING
            sleep(state, later, clock.now + state.times[stage.transfers + int(luck * stage.transfer_count)])
        else:
            enqueue(state, later)
    if visit.mate != NONE:
        tasks[visit.mate].phase, tasks[visit.mate].holds = PASS, True
        append(state.lines, tasks, AWAKE, visit.mate)
    elif visit.holds:
        state.stations[visit.station].idle += 1
        ready = _ready_line(state, visit.station)
        if not visit.stage or state.lines[ready].length or state.lines[ready + 1].length:
            wake(state, visit.station)
    visit.phase = JOINING
    frame.lost |= visit.lost
    frame.open -= 1
    if not frame.open:
        if not frame.lost:
            clock.latency_sum += clock.now - frame.born
            state.latencies[clock.finished % len(state.latencies)] = clock.now - frame.born
        state.streams[frame.stream].inside -= 1
        leave(state, state.streams[frame.stream], frame.lost != 0)
        append(state.lines, tasks, SPARE_FRAMES, task - visit.stage)
        wake(state, frame.stream)
