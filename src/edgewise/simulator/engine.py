"""The event loop. Tasks that are awake act in turn; when none is, the clock jumps to the next timer."""

import math

import numpy as np

from edgewise.arrays import Record
from edgewise.kernels.compiler import bare_inline, kernel
from edgewise.simulator.lines import acquire, append, draw, pop, release, set_timer, sleep, take_timer, wake
from edgewise.simulator.pipeline import COOLING_MS
from edgewise.simulator.queues import enqueue, pass_on, serve
from edgewise.simulator.sources import admit, gap
from edgewise.simulator.state import (
    AWAKE,
    CORE,
    DEVICE,
    DONE,
    FIRST_POOL,
    MILLI,
    MOVING,
    NONE,
    PASS,
    RAN,
    RUN,
    THREAD,
    State,
)

CORES = FIRST_POOL


@bare_inline
def _change_load(clock: Record, cores: int) -> None:
    """Stages on cores all slow down alike: by time slices beyond the last core, and by contention before it."""
    clock.load += cores
    clock.work_rate = clock.cores / clock.load if clock.load > clock.cores else 1.0
    if clock.contention and clock.load > MILLI and clock.cores > MILLI:
        clock.work_rate /= 1 + clock.contention * (min(clock.load, clock.cores) - MILLI) / (clock.cores - MILLI)


@bare_inline
def _with_cold_caches(stage: Record, station: Record, now: float, ms: float) -> float:
    """Time in which others had the stage's core, during its last run, counts as a pause too."""
    warmth = math.exp(min(station.rested_from - now, 0.0) / COOLING_MS)
    ms = max(ms + stage.cold * (stage.warmth - warmth), 0.0)
    station.rested_from = now + ms
    return ms


@bare_inline
def _run(state: State, task: int, on_cores: bool) -> None:
    clock, visit = state.clock[0], state.tasks[task]
    stage, frame = state.stages[visit.stage], state.frames[visit.frame]
    ms = state.times[stage.times + int(draw(stage.key, frame.stream, frame.number) * stage.time_count)]
    ms += stage.extra * (visit.size - 1)
    if stage.cold:
        ms = _with_cold_caches(stage, state.stations[visit.station], clock.now, ms)
    mate = task
    while mate != NONE:
        stage.wait_ms += clock.now - state.tasks[mate].since
        mate = state.tasks[mate].mate
    visit.phase, visit.since = RAN, clock.now
    stage.started += visit.size
    stage.running += 1
    stage.busy_ms -= clock.work_now if on_cores else clock.now
    if on_cores:
        set_timer(state.workers, clock.workers, clock.work_now + ms, clock.order, task)
        clock.workers += 1
        clock.order += 1
        _change_load(clock, stage.cores)
    else:
        sleep(state, task, clock.now + ms)


@bare_inline
def _stop(state: State, task: int, on_cores: bool) -> None:
    clock, visit = state.clock[0], state.tasks[task]
    stage = state.stages[visit.stage]
    stage.running -= 1
    stage.busy_ms += clock.work_now if on_cores else clock.now
    if on_cores:
        _change_load(clock, -stage.cores)
    while task != NONE and clock.logged < len(state.log):
        span, frame = state.log[clock.logged], state.frames[state.tasks[task].frame]
        span.start, span.end, span.stage = visit.since, clock.now, visit.stage - 1
        span.stream, span.frame, span.size = frame.stream, frame.number, visit.size
        clock.logged += 1
        task = state.tasks[task].mate


@bare_inline
def _work(state: State, task: int) -> bool:
    """Take a batch through its phases until one has to wait. Return whether it is ready to be passed on."""
    lines, tasks, visit = state.lines, state.tasks, state.tasks[task]
    stage = state.stages[visit.stage]
    thread = stage.thread + state.stations[visit.station].stream
    on_device, on_cores = stage.device != NONE, stage.device == NONE and stage.cores > 0
    if visit.phase == THREAD:
        visit.phase = CORE
        if stage.thread != NONE and not acquire(lines, tasks, thread, task, 1):
            return False
    if visit.phase == CORE:
        visit.phase = DEVICE if on_device else RUN
        if stage.thread != NONE:  # A thread takes frames from a queue only when it is free.
            state.stations[visit.station].places -= visit.size
            wake(state, visit.station)
        if not acquire(lines, tasks, CORES, task, stage.cores):
            return False
    if visit.phase == DEVICE:
        visit.phase = RUN
        release(lines, tasks, CORES, stage.cores)
        if not acquire(lines, tasks, stage.device, task, 1):
            return False
    if visit.phase == RUN:
        _run(state, task, on_cores)
        return False
    if visit.phase == RAN:
        _stop(state, task, on_cores)
        visit.phase = DONE
        if on_device:
            release(lines, tasks, stage.device, 1)
            if not acquire(lines, tasks, CORES, task, stage.cores):
                return False
    release(lines, tasks, CORES, stage.cores)
    if stage.thread != NONE:
        release(lines, tasks, thread, 1)
    visit.phase = PASS
    return True


@bare_inline
def _tick(state: State, enough: bool) -> bool:
    """Move the clock to the next timer and wake its task. With `enough` done, only finish this instant."""
    clock = state.clock[0]
    timer = state.timers[0].at if clock.timers else np.inf
    work = clock.now + (state.workers[0].at - clock.work_now) / clock.work_rate if clock.workers else np.inf
    at = max(min(timer, work), clock.now)
    if at == np.inf or (enough and at > clock.now):
        return False
    clock.core_ms += (at - clock.now) * min(clock.load, clock.cores)
    if timer < work:
        clock.work_now += (at - clock.now) * clock.work_rate
        task = take_timer(state.timers, clock.timers)
        clock.timers -= 1
    else:
        clock.work_now = state.workers[0].at
        task = take_timer(state.workers, clock.workers)
        clock.workers -= 1
    clock.now = at
    if task < len(state.stations):
        state.stations[task].timed = False
        wake(state, task)
    else:
        append(state.lines, state.tasks, AWAKE, task)
    return True


@bare_inline
def _advance(state: State, frames: int, restart: bool) -> None:
    clock = state.clock[0]
    for station in range(len(state.stations) if restart else 0):
        if station < len(state.streams) and not clock.flushing:
            state.streams[station].due = state.streams[station].next_arrival = gap(state, station, 0)
        wake(state, station)
    while state.lines[AWAKE].length or _tick(state, clock.finished + clock.dropped >= frames):
        task = pop(state.lines, state.tasks, AWAKE)
        if task < len(state.stations):
            state.stations[task].awake = False
            if task < len(state.streams):
                admit(state, task)
            else:
                serve(state, task)
        elif state.tasks[task].phase == MOVING:
            enqueue(state, task)
        elif state.tasks[task].phase == PASS or _work(state, task):
            pass_on(state, task)


@kernel
def advance(state: State, frames: int, restart: bool) -> None:
    """Run until this many frames have finished or been dropped in all, or until nothing more can happen.

    Args:
        restart: Wake every station first, as at the start and when `flushing` begins.
    """
    _advance(state, frames, restart)
