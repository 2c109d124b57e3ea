"""The simulator's rules written plainly in SimPy: the tests' oracle and the benchmark's peer.

It covers the `fifo` scheduler. It has its own random numbers, and shares only the tables of times with the product.
"""

import random
from collections import Counter, deque
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import simpy

from edgewise.simulator import Pipeline
from edgewise.simulator.sources import DRIFT_FRAMES, DRIFT_PERIODS
from edgewise.simulator.times import table_of

Process = Generator[simpy.Event, Any]


class Outcome(NamedTuple):
    fps_per_stream: float
    latency_ms: float
    drop_rate: float


@dataclass(eq=False)
class Frame:
    stream: int
    born: float
    open: int
    luck: dict[str, float]
    inputs: Counter[str] = field(default_factory=Counter)
    lost_at: set[str] = field(default_factory=set)
    placed: set[str] = field(default_factory=set)


class Station:
    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name, self.stage = model, name, model.pipeline.stages[name]
        self.times, self.transfers = (table_of(time).tolist() for time in (self.stage.ms, self.stage.transfer_ms))
        self.ready: deque[tuple[float, Frame]] = deque()
        self.blocked: list[tuple[Frame, simpy.Event]] = []
        self.places, self.idle, self.changed = 0, self.stage.workers, model.env.event()
        for _ in range(self.stage.workers):
            model.env.process(self.work())

    def is_full(self) -> bool:
        return self.stage.queue is not None and self.places >= self.stage.queue + self.idle * self.stage.batch

    def place(self, frame: Frame) -> None:
        self.places += self.name not in frame.placed
        frame.placed.add(self.name)

    def unblock(self) -> None:
        for frame, event in list(self.blocked):
            if self.name in frame.placed or not self.is_full():
                self.place(frame)
                self.blocked.remove((frame, event))
                event.succeed()

    def receive(self, frame: Frame, may_drop: bool) -> Process:
        tosser, low, high = self.model.odds[self.name]
        skips = not low <= frame.luck.get(tosser, 0) < high
        if not (skips or self.name in frame.lost_at or self.name in frame.placed):
            if not self.is_full():
                self.place(frame)
            elif self.stage.full == "block" or not may_drop:
                self.blocked.append((frame, event := self.model.env.event()))
                yield event
            elif self.stage.full == "drop_oldest" and self.ready:
                (oldest := self.ready.popleft()[1]).lost_at.add(self.name)
                self.model.env.process(self.bypass(oldest))
                self.place(frame)
            else:
                frame.lost_at.add(self.name)
        frame.inputs[self.name] += 1
        if frame.inputs[self.name] >= len(self.stage.after):
            if skips or self.name in frame.lost_at:
                self.model.env.process(self.bypass(frame))
            elif self.transfers[-1]:
                self.model.env.timeout(self.model.random.choice(self.transfers)).callbacks.append(
                    lambda _: self.put(frame)
                )
            else:
                self.put(frame)

    def put(self, frame: Frame) -> None:
        self.ready.append((self.model.env.now, frame))
        self.changed.succeed()
        self.changed = self.model.env.event()

    def bypass(self, frame: Frame) -> Process:
        self.places -= self.name in frame.placed
        self.unblock()
        yield from self.model.pass_on(self.name, frame)

    def work(self) -> Process:
        model, env, stage = self.model, self.model.env, self.stage
        while True:
            while len(self.ready) < stage.batch:
                if not self.ready or stage.timeout_ms is None:
                    yield self.changed
                elif (left := self.ready[0][0] + stage.timeout_ms - env.now) > 1e-9:
                    yield self.changed | env.timeout(left)
                else:
                    break
            batch = [self.ready.popleft()[1] for _ in range(min(stage.batch, len(self.ready)))]
            self.idle -= 1
            ms = model.random.choice(self.times) + stage.extra_ms * (len(batch) - 1)
            if thread := stage.thread and model.threads[stage.thread, 0 if stage.shared else batch[0].stream]:
                yield (turn := thread.request())
            self.places -= len(batch)
            self.unblock()
            if stage.cores:
                yield model.cores.get(stage.cores)
            if stage.on == "cpu":
                yield env.timeout(ms)
            else:
                model.cores.put(stage.cores)
                with model.devices[stage.on].request() as request:
                    yield request
                    yield env.timeout(ms)
                yield model.cores.get(stage.cores)
            if stage.cores:
                model.cores.put(stage.cores)
            if thread:
                thread.release(turn)
            for frame in batch:
                yield from model.pass_on(self.name, frame)
            self.idle += 1
            self.unblock()


class Model:
    def __init__(self, pipeline: Pipeline, seed: int) -> None:
        self.pipeline, self.random, self.env = pipeline, random.Random(seed), simpy.Environment()
        stages, streams = pipeline.stages, range(pipeline.streams)
        self.cores = simpy.Container(self.env, init=pipeline.resources["cpu"])
        self.devices = {name: simpy.Resource(self.env, count) for name, count in pipeline.resources.items()}
        threads = {stage.thread for stage in stages.values()} - {None}
        self.threads = {
            (thread, stream): simpy.Resource(self.env, pipeline.threads(thread))
            for thread in threads
            for stream in streams
        }
        self.odds = {name: pipeline.odds(name) for name in stages}
        self.tossers = [name for name, stage in stages.items() if stage.chance < 1]
        self.followers = {name: pipeline.followers(name) for name in stages}
        self.followers[""] = [name for name, stage in stages.items() if not stage.after]
        self.stations = {
            name: [Station(self, name)] * len(streams) if stage.shared else [Station(self, name) for _ in streams]
            for name, stage in stages.items()
        }
        in_flight = pipeline.in_flight or (pipeline.frames if pipeline.fps else 1)
        self.room = [simpy.Container(self.env, init=in_flight) for _ in streams]
        self.left: list[tuple[float, float]] = []
        """When each frame left, and its latency, which is NaN if it was dropped."""
        for stream in streams:
            self.env.process(self.read(stream))

    def film(self, stream: int, waiting: simpy.Store) -> Process:
        period, poisson = 1000 / self.pipeline.fps, self.pipeline.arrivals == "poisson"
        yield self.env.timeout(self.random.random() * period)
        offsets = [self.random.random() * DRIFT_PERIODS for _ in range(self.pipeline.frames // DRIFT_FRAMES + 2)]
        gaps = (period * (1 + np.diff(offsets) * bool(stream) / DRIFT_FRAMES)).tolist()
        for frame in range(self.pipeline.frames):
            waiting.put(self.env.now)
            if self.pipeline.buffer is not None and len(waiting.items) > self.pipeline.buffer:
                waiting.items.pop(0)
                self.left.append((self.env.now, np.nan))
            yield self.env.timeout(self.random.expovariate(1 / period) if poisson else gaps[frame // DRIFT_FRAMES])

    def read(self, stream: int) -> Process:
        waiting = simpy.Store(self.env)
        if self.pipeline.fps:
            self.env.process(self.film(stream, waiting))
        for _ in range(self.pipeline.frames):
            yield self.room[stream].get(1)
            born = (yield waiting.get()) if self.pipeline.fps else self.env.now
            luck = {name: self.random.random() for name in self.tossers}
            yield from self.pass_on("", Frame(stream, born, len(self.followers), luck))

    def pass_on(self, name: str, frame: Frame) -> Process:
        for later in self.followers[name]:
            if name in frame.lost_at:
                frame.lost_at.add(later)
            yield from self.stations[later][frame.stream].receive(frame, bool(name or self.pipeline.fps))
        frame.open -= 1
        if not frame.open:
            self.left.append((self.env.now, np.nan if frame.lost_at else self.env.now - frame.born))
            self.room[frame.stream].put(1)


def simulate(pipeline: Pipeline, seed: int = 0) -> Outcome:
    """Measure the middle four fifths of the frames, as the product does."""
    model, total = Model(pipeline, seed), pipeline.streams * pipeline.frames
    model.env.run()
    when, latency = np.array(model.left[total // 10 : total - total // 10]).T
    finished = ~np.isnan(latency[1:])
    fps = 1000 * finished.sum() / np.ptp(when) / pipeline.streams
    return Outcome(float(fps), float(np.nanmean(latency)), float(1 - finished.mean()))
