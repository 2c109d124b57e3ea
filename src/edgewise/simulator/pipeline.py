"""What is simulated: stages, the order that frames take through them, and the hardware that they share."""

import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from edgewise.errors import InputError
from edgewise.simulator.settings import (
    Amount,
    Count,
    Factor,
    Milliseconds,
    Name,
    Places,
    Share,
    checked,
    names,
    structure,
    table,
    unknown,
)
from edgewise.simulator.times import Time, as_time

CPU = "cpu"
TIMES = ("ms", "transfer_ms")
MOST_STAGES, MOST_STREAMS = 1_000, 100_000
MOST_VISITS = 2 * 10**9
"""Streams times frames times stages: a few minutes of work."""
COOLING_MS = 8.0
"""After a pause this long, a stage pays 63% of its `cold_ms`. `benchmarks.simulator_caches` measures it."""

Flag = Annotated[bool, Meta(description="true or false")]


class Stage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One step of the work on a frame. docs/simulator.md has the rules for each field."""

    after: Sequence[str] = ()
    on: Name = CPU
    cores: Annotated[float, Meta(ge=0, le=1e6, description="a number of cores, 0 or more")] = 1.0
    thread: Name | None = None
    workers: Count = 1
    shared: Flag = False
    chance: Share = 1.0
    if_ran: Name | None = None
    if_skipped: Name | None = None
    batch: Count = 1
    timeout_ms: Milliseconds | None = None
    extra_ms: Milliseconds = 0.0
    queue: Places | None = None
    full: Annotated[Literal["block", "drop", "drop_oldest"], Meta(description="block, drop or drop_oldest")] = "block"
    transfer_ms: Time = 0.0
    cold_ms: Milliseconds = 0.0
    paused_ms: Milliseconds = 0.0
    ms: Time

    @property
    def condition(self) -> str | None:
        return self.if_ran or self.if_skipped

    @property
    def only_waits(self) -> bool:
        """It needs neither a core nor a device, as a call to another machine."""
        return self.on == CPU and not self.cores


class Pipeline(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The keys of a pipeline file. Stages may be given as `Stage` or as dictionaries; a bad one is refused here."""

    streams: Annotated[int, Meta(ge=1, le=MOST_STREAMS, description=f"a whole number from 1 to {MOST_STREAMS:,}")] = 1
    frames: Count = 2000
    in_flight: Count | None = None
    fps: Factor | None = None
    arrivals: Annotated[Literal["regular", "poisson"], Meta(description="regular or poisson")] = "regular"
    buffer: Places | None = None
    scheduler: Annotated[Literal["fifo", "sliced"], Meta(description="fifo or sliced")] = "fifo"
    contention: Amount = 0.0
    resources: Mapping[str, int]
    stages: Mapping[str, Stage]

    def __post_init__(self) -> None:
        for field in _PLAIN_FIELDS:
            msgspec.structs.force_setattr(self, field.name, checked(getattr(self, field.name), field.type, field.name))
        counts = table(self.resources, "resources")
        resources = {name: checked(count, Count, f"resources.{name}") for name, count in counts.items()}
        msgspec.structs.force_setattr(self, "resources", resources)
        msgspec.structs.force_setattr(self, "stages", _ordered(as_stages(self.stages, Path())))
        if CPU not in resources:
            raise InputError("resources needs the key 'cpu', the number of cores")
        if self.fps is None and (self.buffer is not None or self.arrivals != "regular"):
            raise InputError("'buffer' and 'arrivals' describe cameras, and need their rate in 'fps'")
        first = [stage for stage in self.stages.values() if not stage.after]
        holds_back = self.in_flight or any(stage.queue is not None and stage.full == "block" for stage in first)
        if self.buffer is not None and not holds_back:
            raise InputError(
                "'buffer' would never fill, since every frame enters at once; "
                "also give 'in_flight', or a 'queue' that blocks to the first stage"
            )
        if self.streams * self.frames * len(self.stages) > MOST_VISITS:
            raise InputError(
                f"streams × frames × stages is {self.streams:,} × {self.frames:,} × {len(self.stages)}, and may be "
                f"at most {MOST_VISITS:,}; lower 'frames', of which a few thousand usually give the rate within 1%"
            )
        for name in self.stages:
            self._check(name)

    def _check(self, name: str) -> None:
        stage, where = self.stages[name], f"stages.{name}"
        if stage.on not in self.resources:
            raise unknown("resource", stage.on, self.resources, f"{where}.on (see [resources])")
        if stage.cores > self.resources[CPU] and self.scheduler == "fifo":
            raise InputError(
                f"{where} holds {stage.cores:g} cores and would wait forever: cpu is {self.resources[CPU]}"
            )
        if stage.full != "block" and stage.queue is None:
            raise InputError(f"{where}: 'full' needs the size of the queue in 'queue'")
        if stage.batch == 1 and (stage.timeout_ms is not None or stage.extra_ms):
            raise InputError(f"{where}: 'timeout_ms' and 'extra_ms' need a 'batch' of 2 or more")
        if stage.thread and {(stage.thread, not stage.shared)} & {
            (one.thread, one.shared) for one in self.stages.values()
        }:
            raise InputError(f"{where}: either all stages of the thread {stage.thread!r} are shared, or none is")
        if sum((stage.chance < 1, bool(stage.if_ran), bool(stage.if_skipped))) > 1:
            raise InputError(f"{where}: choose one of 'chance', 'if_ran' and 'if_skipped'")
        if (other := stage.condition) and other not in self.stages:
            raise unknown("stage", other, self.stages, where)
        if other and self.stages[other].condition:
            raise InputError(f"{where} depends on whether {other!r} ran, which must have a 'chance' of its own")

    def replace(self, **changes: Any) -> Pipeline:
        """Return a copy with other values for these keys."""
        keys = msgspec.structs.asdict(self)
        if strange := [key for key in changes if key not in keys]:
            raise unknown("key", strange[0], keys)
        return Pipeline(**keys | changes)

    def stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise unknown("stage", name, self.stages)
        return self.stages[name]

    def followers(self, name: str) -> list[str]:
        return [other for other, stage in self.stages.items() if name in stage.after]

    def threads(self, name: str) -> int:
        """How many threads go by this name: a pool, if all of its stages have several workers."""
        return min(stage.workers for stage in self.stages.values() if stage.thread == name)

    def odds(self, name: str) -> tuple[str, float, float]:
        """A stage runs where the draw of the named stage, from 0 to 1, lies between the two numbers."""
        stage = self.stages[name]
        chance = self.stages[tosser := stage.condition or name].chance
        return (tosser, chance, 1.0) if stage.if_skipped else (tosser, 0.0, chance)

    def share(self, name: str) -> float:
        """The share of the frames that a stage runs for."""
        _, low, high = self.odds(name)
        return high - low


_PLAIN_FIELDS = [field for field in msgspec.structs.fields(Pipeline) if not field.required]


def as_stages(value: object, folder: Path) -> dict[str, Stage]:
    stages, given = {}, table(value, "stages")
    if not 1 <= len(given) <= MOST_STAGES:
        raise InputError(f"a pipeline has from 1 to {MOST_STAGES:,} stages, but this one has {len(given):,}")
    for name, stage in given.items():
        keys = table(stage, where := f"stages.{checked(name, Name, 'the name of a stage')}")
        times = {key: as_time(keys[key], f"{where}.{key}", folder) for key in TIMES if key in keys}
        stages[name] = structure(keys, Stage, where, after=names(keys.get("after", ()), f"{where}.after"), **times)
    return stages


def _ordered(stages: dict[str, Stage]) -> dict[str, Stage]:
    """Put every stage after those that it waits for."""
    for name, stage in stages.items():
        if missing := [other for other in stage.after if other not in stages]:
            raise unknown("stage", missing[0], stages, f"stages.{name}.after")
    try:
        order = list(graphlib.TopologicalSorter({name: stage.after for name, stage in stages.items()}).static_order())
    except graphlib.CycleError as error:
        raise InputError(f"the stages form a cycle: {' → '.join(error.args[1])}") from None
    places = {name: place for place, name in enumerate(stages)}
    in_order = all(places[other] < places[name] for name, stage in stages.items() for other in stage.after)
    return stages if in_order else {name: stages[name] for name in order}
