"""Where frames come from, a file that is read on demand or a camera, and how they are counted out."""

import math

from edgewise.arrays import Record
from edgewise.kernels.compiler import bare_inline
from edgewise.simulator.lines import append, draw, pop, remind, wake
from edgewise.simulator.state import AWAKE, JOINING, NONE, PASS, SPARE_FRAMES, State

DRIFT_PERIODS, DRIFT_FRAMES = 2, 128
"""Against the first camera, each other wanders within two periods, and takes a new course every 128 frames."""


@bare_inline
def gap(state: State, stream: int, frame: int) -> float:
    """The time from a camera's last frame to this one.

    Without drift, cameras that happened to start together would collide for ever, and the others never.
    """
    clock, key = state.clock[0], state.stages[0].key
    if clock.poisson or not frame:
        luck = draw(key, stream, frame)
        return clock.period * (-math.log1p(-luck) if clock.poisson else luck)
    leg = frame // DRIFT_FRAMES
    course = draw(~key, stream, leg + 1) - draw(~key, stream, leg) if stream else 0.0
    return clock.period * (1 + course * DRIFT_PERIODS / DRIFT_FRAMES)


@bare_inline
def leave(state: State, stream: Record, lost: bool) -> None:
    clock = state.clock[0]
    clock.dropped += lost
    clock.finished += not lost
    stream.left += 1
    clock.ended_streams += stream.left == clock.frames


@bare_inline
def admit(state: State, number: int) -> None:
    """Let a stream's next frame in, if it has come and may enter."""
    clock, stream, source = state.clock[0], state.streams[number], state.stations[number]
    enters = source.idle and stream.inside < clock.in_flight and stream.admitted < clock.frames
    born = clock.now
    if clock.period:
        while stream.arrived < clock.frames and stream.next_arrival <= clock.now:
            stream.arrived += 1
            stream.next_arrival += gap(state, number, stream.arrived)
        enters = enters and stream.admitted < stream.arrived
        born = stream.due
        if enters or stream.arrived - stream.admitted > clock.buffer:
            stream.due += gap(state, number, stream.admitted + 1)
            wake(state, number)
            if not enters:
                stream.admitted += 1
                leave(state, stream, True)
        if stream.arrived < clock.frames:
            remind(state, number, stream.next_arrival)
    if not enters:
        return
    if state.lines[SPARE_FRAMES].length:
        first = pop(state.lines, state.tasks, SPARE_FRAMES)
        row = state.tasks[first].frame
    else:
        row, first = clock.frame_rows, len(state.stations) + clock.frame_rows * len(state.stages)
        clock.frame_rows += 1
    frame = state.frames[row]
    frame.born, frame.number, frame.stream = born, stream.admitted, number
    frame.open, frame.lost = len(state.stages), False
    for place in range(len(state.stages)):
        visit, stage = state.tasks[first + place], state.stages[place]
        visit.stage, visit.frame, visit.station = place, row, stage.station + (0 if stage.shared else number)
        visit.phase, visit.missing, visit.edge, visit.mate = JOINING, stage.inputs, 0, NONE
        visit.placed = visit.lost = visit.holds = False
        visit.skips = (
            stage.high - stage.low < 1 and not stage.low <= draw(stage.coin, number, frame.number) < stage.high
        )
    stream.admitted += 1
    stream.inside += 1
    source.idle -= 1
    state.tasks[first].phase, state.tasks[first].holds = PASS, True
    append(state.lines, state.tasks, AWAKE, first)
