"""Run a pipeline, for its steady state or for its timeline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgewise import spans
from edgewise.arrays import Records
from edgewise.errors import InputError
from edgewise.simulator.deadlocks import deadlock, is_out_of_input
from edgewise.simulator.engine import advance
from edgewise.simulator.pipeline import CPU, Pipeline
from edgewise.simulator.results import Reading, Run, is_unsettled, summarize
from edgewise.simulator.state import UNLIMITED, State, frames_inside, lay_out
from edgewise.simulator.times import mean_of
from edgewise.storage import PathLike

EDGE, BATCHES = 0.1, 16
"""The first tenth of the frames fills the pipeline and the last drains it. Those between are measured, in batches."""
VISITS_AT_ONCE = 5_000_000
"""Compiled code does not see Ctrl-C, so it returns a few times a second."""
MOST_SPANS = 500_000
MOST_LENGTHENED = 50_000_000
"""A second run gets more frames only up to this many visits, a few seconds of work."""
LONGER, MOST_TO_SETTLE = 8, 5_000_000
"""A run that leaves doubt is repeated with this many times the frames, up to this many visits."""
FEW_FRAMES = 100
"""A second run may hold this many frames of a stream at once, even if the first had fewer in all."""


def _run_until(state: State, frames: int) -> bool:
    """Return False if everything stopped before this many frames had left."""
    clock = state.clock[0]
    while (left := int(clock["finished"] + clock["dropped"])) < frames:
        goal = min(frames, left + VISITS_AT_ONCE // len(state.stages))
        advance(state, goal, not clock["frame_rows"])
        if clock["finished"] + clock["dropped"] < goal:
            return False
    return True


def _finish(pipeline: Pipeline, state: State, frames: int) -> None:
    """At the end of the input, batches that are not full go as they are. Any other stop is a deadlock."""
    if _run_until(state, frames):
        return
    if is_out_of_input(pipeline, state):
        state.clock["flushing"] = True
        advance(state, 0, True)
        if _run_until(state, frames):
            return
    raise deadlock(pipeline, state)


def _is_crowded(pipeline: Pipeline, inside: float) -> bool:
    """So many frames of a stream were inside that the input ran out before the last reading."""
    return inside > max(EDGE * pipeline.frames, 1)


def _measure(pipeline: Pipeline, state: State) -> tuple[list[Reading], float]:
    """Return the readings, and the most frames that a mean stream had inside at any of them."""
    clock, start, readings, inside = state.clock[0], Reading.of(state), list[Reading](), 0.0
    # Whole rounds of one frame for each stream, so that streams which move in step are not cut in the middle of one.
    for rounds in np.unique(np.ceil(np.linspace(EDGE, 1 - EDGE, BATCHES + 1) * pipeline.frames)):
        _finish(pipeline, state, int(rounds) * pipeline.streams)
        if len(readings) > 1 and clock["ended_streams"]:
            break  # The other streams now have the machine to themselves.
        if not readings or clock["now"] > readings[-1].clock["now"]:
            readings.append(Reading.of(state))
            inside = max(inside, float(state.streams["inside"].mean()))
    # A deadlock of some streams shows only at the end, when the others have stopped too.
    _finish(pipeline, state, pipeline.frames * pipeline.streams)
    if not clock["now"]:
        raise InputError(
            f"no stage takes any time in these {pipeline.frames:,} frames, so there is no limit to the frame rate"
        )
    # A file that enters all at once has no steady state, only an average from its start to its end.
    at_once = _is_crowded(pipeline, inside) and not pipeline.fps and frames_inside(pipeline) == pipeline.frames
    # A file may also be read and dropped to its end before the first frame finishes.
    too_fast = not pipeline.fps and readings[0].clock["finished"] == readings[-1].clock["finished"]
    return [start, Reading.of(state)] if at_once or too_fast or len(readings) < 2 else readings, inside


class _Attempt(NamedTuple):
    run: Run
    inside: float
    crowded: bool


def _attempt(pipeline: Pipeline, seed: int, stands_for: Pipeline) -> _Attempt:
    state = lay_out(pipeline, seed, 0)
    readings, inside = _measure(pipeline, state)
    frames = LONGER * pipeline.frames
    if frames * pipeline.streams * len(pipeline.stages) <= MOST_TO_SETTLE and is_unsettled(pipeline, readings):
        return _attempt(pipeline.replace(frames=frames), seed, stands_for.replace(frames=frames))
    first, last = (reading.clock["finished"][0] for reading in (readings[0], readings[-1]))
    kept = np.arange(max(first, last - len(state.latencies)), last)
    run = summarize(stands_for, readings, state.latencies.take(kept, mode="wrap"))
    return _Attempt(run, inside, _is_crowded(pipeline, inside))


def _lengthened(pipeline: Pipeline, inside: int) -> Pipeline:
    """With so many frames that those inside at once are well within the tenth that is left out."""
    most = MOST_LENGTHENED // (pipeline.streams * len(pipeline.stages))
    return pipeline.replace(frames=max(pipeline.frames, min(round(2 * inside / EDGE), most)))


def _with_backlog_outside(pipeline: Pipeline, fps: float) -> Pipeline:
    """Let in twice the frames that fill every worker, queue and transfer. The others wait at the cameras."""
    filling = sum(
        (stage.batch * stage.workers + (stage.queue or 0)) / (pipeline.streams if stage.shared else 1)
        + fps * mean_of(stage.transfer_ms) / 1000
        for stage in pipeline.stages.values()
    )
    inside = min(max(2 * math.ceil(filling), int(EDGE * pipeline.frames / 2)), pipeline.in_flight or UNLIMITED)
    if inside > max(pipeline.frames, FEW_FRAMES) or pipeline.buffer is not None:
        return pipeline
    longer = _lengthened(pipeline, inside)
    return longer.replace(in_flight=min(inside, frames_inside(longer)))


def _steady(pipeline: Pipeline, seed: int, first: _Attempt) -> Run:
    """While a backlog of half-done frames grows, too few finish; once the input has run out, too many. So run again."""
    if pipeline.fps and (first.crowded or first.run.overloaded):
        if (bounded := _with_backlog_outside(pipeline, pipeline.fps)) != pipeline:
            again = _attempt(bounded, seed, bounded.replace(in_flight=pipeline.in_flight))
            # What looked like an overload may have been long queues filling. Or else the bound itself cured it.
            only_filled = first.run.overloaded and again.inside <= frames_inside(bounded) / 2
            return again.run if again.run.overloaded or only_filled else first.run
    elif first.crowded and frames_inside(pipeline) < pipeline.frames:
        return _attempt(_lengthened(pipeline, frames_inside(pipeline)), seed, pipeline).run
    return first.run


def simulate(pipeline: Pipeline, streams: int | None = None, *, seed: int = 0) -> Run:
    """Return the steady state of a pipeline, with its own number of streams unless another is given.

    Raises:
        DeadlockError: With who waits for whom.
    """
    pipeline = pipeline if streams in (None, pipeline.streams) else pipeline.replace(streams=streams)
    return _steady(pipeline, seed, _attempt(pipeline, seed, pipeline))


def unless_overloaded(pipeline: Pipeline, seed: int) -> Run | None:
    """Simulate, but spend no time on the rate of an overloaded pipeline."""
    first = _attempt(pipeline, seed, pipeline)
    return None if first.run.overloaded or (run := _steady(pipeline, seed, first)).overloaded else run


def timeline(pipeline: Pipeline, *, seed: int = 0, limit: int = MOST_SPANS) -> Records:
    """Return the first runs of stages, by their end: `start` and `end` in ms, `stage`, `stream`, `frame` and `size`.

    `stage` is a place in `pipeline.stages`. A batch has a row for each of its `size` frames.
    """
    state, frames = lay_out(pipeline, seed, limit), 0
    while state.clock["logged"] < limit and frames < pipeline.streams * pipeline.frames:
        frames = min(frames + limit // len(state.stages) + 1, pipeline.streams * pipeline.frames)
        _finish(pipeline, state, frames)
    return state.log[: state.clock["logged"][0]]


def _events(pipeline: Pipeline, log: Records) -> Iterator[spans.Event]:
    """A viewer wants the spans of a row to nest, so those of a stage that overlap get rows of their own."""
    stages, free_from = list(pipeline.stages.items()), dict[tuple[int, int], list[int]]()
    for start, end, place, stream, frame, size in np.sort(log, order="start", kind="stable").tolist():
        (name, stage), start, end = stages[place], round(start * 1e6), round(end * 1e6)
        rows = free_from.setdefault((stream, place), [])
        row = next((row for row, free in enumerate(rows) if free <= start), len(rows))
        rows[row : row + 1] = [end]
        args = {"frame": frame, "stream": stream} | ({"batch": size} if size > 1 else {})
        process = f"stream {stream}" if stage.on == CPU else spans.device_process(stage.on)
        thread = f"{name}, stream {stream}" + (f", row {row + 1}" if row else "")
        yield spans.Event(name, spans.CATEGORY, start, end - start, process, thread, args)


def export_trace(path: PathLike, pipeline: Pipeline, *, seed: int = 0) -> bool:
    """Write the simulated run as a Chrome trace. Return False if it had to stop at `MOST_SPANS` spans."""
    log = timeline(pipeline, seed=seed)
    spans.write_trace(path, _events(pipeline, log))
    return len(log) < MOST_SPANS
