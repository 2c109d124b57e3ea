"""Questions that take many runs: which stage to speed up, how many streams fit, and which machine to buy."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from edgewise.errors import InputError
from edgewise.simulator.changes import Machine, as_machine, hardware, scale
from edgewise.simulator.deadlocks import DeadlockError
from edgewise.simulator.pipeline import CPU, MOST_STREAMS, Pipeline
from edgewise.simulator.results import Run
from edgewise.simulator.runs import simulate, unless_overloaded
from edgewise.simulator.settings import Factor, checked
from edgewise.simulator.times import mean_of

MOST_DROPS = 0.001
LATENCY = "p99"
SEARCH_FRAMES, LEAST_FRAMES = 500_000, 20
"""Many streams average each other out, so a search gives each fewer frames."""
EXACT_STREAMS = 500
"""Beyond this many, a search stops within one part in so many."""


@dataclass(frozen=True)
class Gain:
    """Changes as shares of the present figure: 0.25 is a quarter more."""

    stage: str
    fps_gain: float
    """If the stage were twice as fast."""
    latency_change: float
    most_fps_gain: float | None
    """If it took no time. None where nothing would limit the frame rate then."""


@dataclass(frozen=True)
class Offer:
    machine: str
    price: float
    streams: int
    """The most that it carries."""
    enough: bool


def _change(before: float, after: float) -> float:
    return after / before - 1 if before else 0.0


def _mean_latency(run: Run) -> float:
    return run.latency_ms["mean"] if run.latency_ms else 0.0


def rank_stages(pipeline: Pipeline, *, seed: int = 0) -> list[Gain]:
    """Order the stages by the frame rate that halving each one's time gains, then by the latency that it saves."""
    now, gains = simulate(pipeline, seed=seed), []
    costly = {name for name, stage in pipeline.stages.items() if mean_of(stage.ms) * pipeline.share(name)}
    for name in pipeline.stages:
        halved = simulate(scale(pipeline, name, 0.5), seed=seed)
        free = simulate(scale(pipeline, name, 0), seed=seed) if pipeline.fps or costly - {name} else None
        gains.append(
            Gain(
                name,
                _change(now.fps_per_stream, halved.fps_per_stream),
                _change(_mean_latency(now), _mean_latency(halved)),
                None if free is None else _change(now.fps_per_stream, free.fps_per_stream),
            )
        )
    return sorted(gains, key=lambda gain: (-round(gain.fps_gain / 0.005), gain.latency_change))


def _nearly_full(pipeline: Pipeline, run: Run) -> int:
    """Somewhat fewer streams than would fill what they share, if each took as much as now."""
    shared = [result.busy for name, result in run.stages.items() if pipeline.stages[name].shared]
    return int(0.97 * run.streams / max(*run.utilisation.values(), *shared, 1e-9))


def _fitting(pipeline: Pipeline, streams: int, latency_ms: float | None, seed: int) -> Run | None:
    frames = min(pipeline.frames, max(SEARCH_FRAMES // streams, LEAST_FRAMES))
    run = unless_overloaded(pipeline.replace(streams=streams, frames=frames), seed)
    late = latency_ms is not None and run and run.latency_ms and run.latency_ms[LATENCY] > latency_ms
    return None if run is None or run.drop_rate > MOST_DROPS or late else run


def _fewest(pipeline: Pipeline, latency_ms: float | None, seed: int) -> Run | None:
    """Start from one stream, or from more where too few fill a shared batch late or never."""
    batch = min(max(stage.batch if stage.shared else 1 for stage in pipeline.stages.values()), MOST_STREAMS)
    streams = 1
    while streams < batch:
        with suppress(DeadlockError):
            if run := _fitting(pipeline, streams, latency_ms, seed):
                return run
        streams += streams // 8 + 1
    return _fitting(pipeline, batch, latency_ms, seed)


def most_streams(
    pipeline: Pipeline, *, fps: float | None = None, latency_ms: float | None = None, seed: int = 0
) -> Run | None:
    """Return the run with the most cameras that keep up and drop at most one frame in 1,000, or None if none do.

    Args:
        fps: The cameras' rate, unless the pipeline gives it.
        latency_ms: The most that 99% of the frames may take.
    """
    if fps is None and pipeline.fps is None:
        raise InputError("to count how many streams fit, give the frame rate that each must reach as fps")
    pipeline = pipeline if fps is None else pipeline.replace(fps=fps)
    latency_ms = checked(latency_ms, Factor | None, "latency_ms")
    if (best := _fewest(pipeline, latency_ms, seed)) is None:
        return None
    fails, stride = None, 2
    while (fits := best.streams) < MOST_STREAMS and (fails is None or fails - fits > max(fits // EXACT_STREAMS, 1)):
        if fails is None:
            streams = min(max(fits + stride, _nearly_full(pipeline, best)), MOST_STREAMS)
            stride = max(2 * stride, streams // 25)
        else:
            streams = (fits + fails) // 2
        if run := _fitting(pipeline, streams, latency_ms, seed):
            best = run
        else:
            fails = streams
    return best


def compare_machines(
    pipeline: Pipeline,
    machines: Mapping[str, Machine],
    *,
    fps: float | None = None,
    latency_ms: float | None = None,
    seed: int = 0,
) -> list[Offer]:
    """List those that carry the pipeline's streams first, the cheapest at the top. See `most_streams` for the rest."""
    offers, widest = [], max(stage.cores for stage in pipeline.stages.values())
    for name, given in machines.items():
        machine, best = as_machine(given, name), None
        if pipeline.scheduler != "fifo" or machine.resources.get(CPU, widest) >= widest:
            changed = hardware(pipeline, machine.resources, speed=machine.speed)
            best = most_streams(changed, fps=fps, latency_ms=latency_ms, seed=seed)
        streams = best.streams if best else 0
        offers.append(Offer(name, machine.price, streams, streams >= pipeline.streams))
    return sorted(offers, key=lambda offer: (not offer.enough, offer.price, -offer.streams))
