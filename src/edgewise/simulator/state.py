"""A pipeline laid out as the arrays that the engine works on.

A *station* is one stream's copy of a stage, or the one copy of a shared stage. Stage 0 is each stream's source.
A *visit* is one frame at one stage. Stations and visits are both *tasks*: each is in at most one line or timer at a
time, so one link per task makes every queue, and nothing is allocated while the simulation runs.
"""

import zlib
from typing import NamedTuple

import numpy as np

from edgewise.arrays import Doubles, Indices, Records
from edgewise.errors import InputError
from edgewise.simulator.pipeline import COOLING_MS, CPU, Pipeline
from edgewise.simulator.times import table_of

MOST_TASKS = 12_000_000
"""A task takes about 60 bytes, and only once it is used."""
MOST_LATENCIES = 1 << 21
UNLIMITED, NONE = 1 << 40, -1
MILLI = 1000
"""Cores are counted in thousandths, so that fractions add up exactly."""

BLOCK, DROP, DROP_OLDEST = range(3)
JOINING, MOVING, QUEUED, THREAD, CORE, DEVICE, RUN, RAN, DONE, PASS = range(10)
"""What a visit does next."""
AWAKE, SPARE_FRAMES, FIRST_POOL = range(3)
"""Lines: tasks that can act now, unused rows of frames, then one for each pool and two for each station."""


def _row(**kinds: str) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in kinds.items() for name in names.split()], align=True)


CLOCK = _row(
    f8="now work_now work_rate core_ms period contention latency_sum",
    i8="load cores frames in_flight buffer poisson flushing frame_rows timers workers order "
    "finished dropped ended_streams logged",
)
"""`work_now` runs at the pace of a stage on a core, which contention and time slices slow down."""
STAGE = _row(
    f8="low high timeout extra cold warmth busy_ms wait_ms",
    u8="key coin",
    i8="inputs first_edge last_edge station shared cores device thread batch queue full "
    "times time_count transfers transfer_count running started dropped",
)
STATION = _row(f8="rested_from", i8="stage stream idle places awake timed")
STREAM = _row(f8="next_arrival due", i8="arrived admitted inside left")
FRAME = _row(f8="born", i8="number", i4="stream open lost")
TASK = _row(
    f8="since",
    i8="units",
    i4="next mate stage frame station size",
    i2="missing edge",
    i1="phase placed skips lost holds",
)
LINE = _row(i8="first last length free")
"""A pool's line also counts its free units."""
TIMER = _row(f8="at", i8="order task")
SPAN = _row(f8="start end", i4="stage stream frame size")


class State(NamedTuple):
    clock: Records
    stages: Records
    edges: Indices
    times: Doubles
    stations: Records
    streams: Records
    frames: Records
    tasks: Records
    lines: Records
    timers: Records
    """A heap by the wall clock."""
    workers: Records
    """A heap by `work_now`, of the visits that run on cores."""
    latencies: Doubles
    log: Records


def _key(*parts: object) -> int:
    """Draws depend on a stage's name and not its place, so a variant of a pipeline meets the same luck."""
    text = repr(parts).encode()
    return zlib.crc32(text) << 32 | zlib.crc32(text[::-1])


def thread_names(pipeline: Pipeline) -> list[str]:
    return list(dict.fromkeys(stage.thread for stage in pipeline.stages.values() if stage.thread))


def pool_names(pipeline: Pipeline) -> list[str]:
    return [CPU, *(name for name in pipeline.resources if name != CPU)]


def frames_inside(pipeline: Pipeline) -> int:
    """How many frames of a stream may be in the pipeline. Where none is set, a camera's backlog waits at the camera."""
    room = MOST_TASKS // (pipeline.streams * (len(pipeline.stages) + 1)) - 1
    wanted = min(pipeline.in_flight or 1, pipeline.frames)
    if wanted > room:
        raise InputError(
            f"streams × in_flight × stages is {pipeline.streams:,} × {wanted:,} × {len(pipeline.stages)}, "
            f"which needs more than the {MOST_TASKS:,} places that there are; lower 'in_flight' or 'streams'"
        )
    return min(max(room // 8, 64), room, pipeline.frames) if pipeline.fps and not pipeline.in_flight else wanted


def _stages(pipeline: Pipeline, seed: int) -> tuple[Records, Indices, Doubles]:
    places = {name: place for place, name in enumerate(pipeline.stages, 1)}
    followers: list[list[int]] = [[] for _ in range(len(places) + 1)]
    pools, threads = pool_names(pipeline), thread_names(pipeline)
    tables, station = [np.zeros(1)], pipeline.streams
    rows = [dict.fromkeys(STAGE.names or (), 0.0) | {"key": _key(seed), "high": 1, "batch": 1}]
    for name, stage in pipeline.stages.items():
        for earlier in [places[other] for other in stage.after] or [0]:
            followers[earlier].append(places[name])
        tosser, low, high = pipeline.odds(name)
        start, times, transfers = sum(map(len, tables)), table_of(stage.ms), table_of(stage.transfer_ms)
        tables += [times, transfers]
        own_thread = stage.thread and FIRST_POOL + len(pools) + threads.index(stage.thread) * pipeline.streams
        rows.append(
            rows[0]
            | {"key": _key(seed, name), "coin": _key(seed, tosser, "chance"), "low": low, "high": high}
            | {"inputs": len(stage.after) or 1, "station": station, "shared": stage.shared}
            | {"cores": round(stage.cores * MILLI), "thread": own_thread or NONE}
            | {"device": NONE if stage.on == CPU else FIRST_POOL + pools.index(stage.on)}
            | {"batch": stage.batch, "extra": stage.extra_ms}
            | {"cold": stage.cold_ms, "warmth": np.exp(-stage.paused_ms / COOLING_MS)}
            | {"timeout": np.inf if stage.timeout_ms is None else stage.timeout_ms}
            | {"queue": UNLIMITED if stage.queue is None else stage.queue}
            | {"full": ("block", "drop", "drop_oldest").index(stage.full)}
            | {"times": start, "time_count": len(times)}
            | {"transfers": start + len(times), "transfer_count": len(transfers) * bool(transfers.any())}
        )
        station += 1 if stage.shared else pipeline.streams
    stages = np.array([tuple(row.values()) for row in rows], STAGE)
    counts = np.array(list(map(len, followers)))
    stages["last_edge"], stages["first_edge"] = counts.cumsum(), counts.cumsum() - counts
    return stages, np.array([later for row in followers for later in row], np.int64), np.concatenate(tables)


def lay_out(pipeline: Pipeline, seed: int, spans: int) -> State:
    """Return the state before the first frame, with room to log this many `spans`."""
    (stages, edges, times), inside = _stages(pipeline, seed), frames_inside(pipeline)
    copies = np.where(stages["shared"], 1, pipeline.streams)
    stations = np.zeros(copies.sum(), STATION)
    stations["stage"] = np.arange(len(stages)).repeat(copies)
    stations["stream"] = np.arange(len(stations)) - stages["station"].repeat(copies)
    stations["idle"] = np.repeat([1, *(stage.workers for stage in pipeline.stages.values())], copies)

    cores = pipeline.resources[CPU] * MILLI
    pools = [pipeline.resources[name] for name in pool_names(pipeline)]
    pools[0] = cores if pipeline.scheduler == "fifo" else 1 << 62
    pools += np.repeat([pipeline.threads(name) for name in thread_names(pipeline)], pipeline.streams).tolist()
    lines = np.zeros(FIRST_POOL + len(pools) + 2 * len(stations), LINE)
    lines["free"][FIRST_POOL : FIRST_POOL + len(pools)] = pools

    clock = np.zeros(1, CLOCK)
    clock[["work_rate", "cores", "contention"]] = 1, cores, pipeline.contention
    clock[["frames", "in_flight", "poisson"]] = pipeline.frames, inside, pipeline.arrivals == "poisson"
    clock["period"] = 1000 / pipeline.fps if pipeline.fps else 0
    clock["buffer"] = UNLIMITED if pipeline.buffer is None else pipeline.buffer
    frames = pipeline.streams * inside
    tasks = len(stations) + frames * len(stages)
    return State(
        clock,
        stages,
        edges,
        times,
        stations,
        np.zeros(pipeline.streams, STREAM),
        np.zeros(frames, FRAME),
        np.zeros(tasks, TASK),
        lines,
        np.empty(tasks, TIMER),
        np.empty(tasks, TIMER),
        np.empty(min(pipeline.streams * pipeline.frames, MOST_LATENCIES)),
        np.empty(spans, SPAN),
    )
