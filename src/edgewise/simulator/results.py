"""From readings of the engine's counters to rates, intervals, utilisation and the bottleneck."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Records
from edgewise.simulator.pipeline import CPU, Pipeline
from edgewise.simulator.state import NONE, State, frames_inside

SATURATED, FEW_FINISHED = 0.9, 500
PERCENTILES = (50, 90, 95, 99)


@dataclass(frozen=True)
class StageResult:
    busy: float
    """The share of the time that its workers run."""
    wait_ms: float
    """From a frame's arrival at the stage until it runs."""
    dropped: int


@dataclass(frozen=True)
class Run:
    """The steady state of one simulation."""

    streams: int
    fps_per_stream: float
    fps_interval: tuple[float, float] | None
    """95% confidence, for the simulation's own randomness. A run of a frame or two has none."""
    fps_total: float
    latency_ms: dict[str, float] | None
    """The mean and percentiles, from a frame's arrival to the end of its last stage. None if no frame finished."""
    latency_interval: tuple[float, float] | None
    """95% confidence for the mean."""
    dropped: int
    drop_rate: float
    overloaded: bool
    """Cameras send more than the pipeline finishes or drops, so the backlog and the latency grow without end."""
    utilisation: dict[str, float]
    stages: dict[str, StageResult]
    bottleneck: str
    """The busiest resource, stage or thread; or "in_flight", where that alone overloads the pipeline."""
    verdict: str


def _joined(parts: Sequence[Records]) -> Records:
    """NumPy copies records field by field, which would take as long as a short simulation."""
    return np.frombuffer(b"".join(part.tobytes() for part in parts), parts[0].dtype)


class Reading(NamedTuple):
    clock: Records
    stages: Records

    @classmethod
    def of(cls, state: State) -> Reading:
        return cls(_joined([state.clock]), _joined([state.stages[1:]]))


def _rate(counts: Doubles, seconds: Doubles) -> tuple[float, float | None]:
    """Return a rate and half its 95% interval, by the method of batch means for a ratio."""
    from scipy.special import stdtrit

    rate = counts.sum() / seconds.sum()
    if len(counts) < 2:
        return float(rate), None
    error = (counts - rate * seconds).std(ddof=1) / seconds.mean() / len(counts) ** 0.5
    return float(rate), float(stdtrit(len(counts) - 1, 0.975) * error)


def _interval(value: float, error: float | None) -> tuple[float, float] | None:
    return None if error is None else (max(value - error, 0.0), value + error)


def _backlog(pipeline: Pipeline, clocks: Records) -> tuple[float, float | None, bool]:
    """Return the share of the cameras' frames that pile up, half its interval, and whether the latency rises."""
    if pipeline.fps is None:
        return 0.0, 0.0, False
    left = np.diff(clocks["finished"] + clocks["dropped"]) / pipeline.streams / pipeline.fps
    kept_up, error = _rate(left, np.diff(clocks["now"]) / 1000)
    parts = clocks[[0, (len(clocks) + 2) // 4, -1 - (len(clocks) + 2) // 4, -1]]
    early, _, late = np.diff(parts["latency_sum"]) / np.maximum(np.diff(parts["finished"]), 1)
    return 1 - kept_up, error, bool(late > 1.1 * early or error is None)


def _is_overloaded(pipeline: Pipeline, clocks: Records) -> bool:
    """Frames leave clearly slower than they come, and latency rises. Either alone also happens by chance."""
    piling, error, rising = _backlog(pipeline, clocks)
    return rising and piling - (error or 0) > 0.001


def is_unsettled(pipeline: Pipeline, readings: Sequence[Reading]) -> bool:
    """Whether too few frames finished to give a rate, or a longer run is needed to tell an overload from bad luck."""
    clocks = _joined([reading.clock for reading in readings])
    finished, dropped = (int(np.ptp(clocks[key])) for key in ("finished", "dropped"))
    piling, error, rising = _backlog(pipeline, clocks)
    if piling - 3 * (error or 0) > 0.01:
        return False
    counts = np.diff(clocks["finished"])
    latency = np.diff(clocks["latency_sum"])[counts > 0] / counts[counts > 0]
    # On the edge of an overload, the backlog wanders for as long as the run lasts.
    wanders = pipeline.fps and finished and np.ptp(latency) > 0.004 * np.ptp(clocks["now"])
    return bool(finished < min(FEW_FINISHED, dropped / 10) or wanders or (rising and 2 * piling > (error or 0)))


def _running(reading: Reading) -> Doubles:
    """How long each stage has run so far. Time lost to other stages on the same cores does not count."""
    stages, on_cores = reading.stages, (reading.stages["device"] == NONE) & (reading.stages["cores"] > 0)
    return stages["busy_ms"] + stages["running"] * np.where(on_cores, reading.clock["work_now"], reading.clock["now"])


def _before_drops(pipeline: Pipeline, stages: dict[str, StageResult]) -> set[str]:
    """The stages that feed a queue which drops. Reading a file, they are always busy, and limit nothing."""
    found = set[str]()
    for name in reversed(stages):
        found.update(pipeline.stages[name].after if stages[name].dropped or name in found else ())
    return found


def _verdict(pipeline: Pipeline, busiest: str, share: float, drop_rate: float, overloaded: bool, held: bool) -> str:
    if share >= SATURATED:
        limit = f"{busiest} is the bottleneck, busy {share:.0%} of the time"
    else:
        limit = f"nothing is saturated; the busiest is {busiest}, at {share:.0%}"
        limit += f", and in_flight = {frames_inside(pipeline)} holds frames back" if held else ""
    if overloaded:
        return f"Overloaded at {pipeline.fps:g} frames a second, so the backlog grows without end: {limit}."
    if drop_rate:
        return f"{drop_rate:.1%} of the frames are dropped: {limit}."
    return f"It keeps up with the cameras: {limit}." if pipeline.fps else f"{limit[0].upper()}{limit[1:]}."


def summarize(pipeline: Pipeline, readings: Sequence[Reading], latencies: Doubles) -> Run:
    """Measure from the first reading to the last. Those between them divide the run into batches."""
    first, last, clocks = readings[0], readings[-1], _joined([reading.clock for reading in readings])
    ms, finished, dropped, core_ms = (
        (clocks[key][-1] - clocks[key][0]).item() for key in ("now", "finished", "dropped", "core_ms")
    )
    fps, error = _rate(np.diff(clocks["finished"]) / pipeline.streams, np.diff(clocks["now"]) / 1000)
    running = dict(zip(pipeline.stages, ((_running(last) - _running(first)) / ms).clip(0).tolist(), strict=True))
    waited, started, lost = (last.stages[key] - first.stages[key] for key in ("wait_ms", "started", "dropped"))

    utilisation = dict.fromkeys(pipeline.resources, 0.0) | {CPU: core_ms / ms / clocks["cores"][0].item()}
    stages, threads = {}, defaultdict[str, float](float)
    for place, (name, stage) in enumerate(pipeline.stages.items()):
        copies = 1 if stage.shared else pipeline.streams
        busy = running[name] / stage.workers / copies
        stages[name] = StageResult(min(busy, 1.0), float(waited[place] / max(started[place], 1)), int(lost[place]))
        if stage.on != CPU:
            utilisation[stage.on] += running[name] / pipeline.resources[stage.on]
        if stage.thread:
            threads[stage.thread] += running[name] / copies / pipeline.threads(stage.thread)

    # Where a stage alone fills a resource they tie, and the resource is named with it.
    candidates = [(share + 1e-6, name, "") for name, share in utilisation.items()]
    spilling = set() if pipeline.fps else _before_drops(pipeline, stages)
    candidates += [(result.busy, name, "stage") for name, result in stages.items() if name not in spilling]
    candidates += [(share - 1e-6, name, "thread") for name, share in threads.items()]
    share, bottleneck, kind = max(candidates, key=lambda candidate: candidate[0])
    users = {
        name: running[name] * (stage.cores if stage.on == CPU else 1)
        for name, stage in pipeline.stages.items()
        if stage.on == bottleneck
    }
    heaviest = f" (mostly for {max(users, key=users.__getitem__)})" if users else ""
    busiest = f"the {kind} {bottleneck}" if kind else f"the {bottleneck}{heaviest}"

    latency = latency_interval = None
    if finished:
        mean, mean_error = _rate(np.diff(clocks["latency_sum"]), np.diff(clocks["finished"]))
        latency_interval = _interval(mean, mean_error)
        percentiles = zip(PERCENTILES, np.percentile(latencies, PERCENTILES).tolist(), strict=True)
        latency = {"mean": mean} | {f"p{level}": value for level, value in percentiles}
    drop_rate, overloaded = dropped / (dropped + finished), _is_overloaded(pipeline, clocks)
    # A full queue holds frames back too, so with one the limit on frames in flight is not blamed.
    held = (overloaded or not pipeline.fps) and frames_inside(pipeline) < pipeline.frames
    held = held and all(stage.queue is None for stage in pipeline.stages.values())
    return Run(
        streams=pipeline.streams,
        fps_per_stream=fps,
        fps_interval=_interval(fps, error),
        fps_total=fps * pipeline.streams,
        latency_ms=latency,
        latency_interval=latency_interval,
        dropped=dropped,
        drop_rate=drop_rate,
        overloaded=overloaded,
        utilisation={name: min(share, 1.0) for name, share in utilisation.items()},
        stages=stages,
        bottleneck="in_flight" if overloaded and held and share < SATURATED else bottleneck,
        verdict=_verdict(pipeline, busiest, min(share, 1.0), drop_rate, overloaded, held),
    )
