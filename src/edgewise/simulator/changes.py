"""What if? Each function returns a changed copy of a pipeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgewise.errors import InputError
from edgewise.simulator.pipeline import Pipeline, Stage, as_stages
from edgewise.simulator.settings import Amount, Count, Factor, Share, checked, names, structure, table, unknown
from edgewise.simulator.times import Time, stretched


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """Resources that it does not name stay as in the pipeline. `speed` is relative to where the times were measured."""

    price: Amount
    resources: Mapping[str, int] = {}
    speed: Mapping[str, float] = {}


def as_machine(value: object, where: str) -> Machine:
    keys, ready = table(value, where), {}
    for key, kind in (("resources", Count), ("speed", Factor)):
        numbers = table(keys.get(key, {}), f"{where}.{key}")
        ready[key] = {name: checked(number, kind, f"{where}.{key}.{name}") for name, number in numbers.items()}
    return structure(keys, Machine, where, **ready)


def _stretched(stage: Stage, factor: float) -> Stage:
    return replace(
        stage, ms=stretched(stage.ms, factor), extra_ms=stage.extra_ms * factor, cold_ms=stage.cold_ms * factor
    )


def scale(pipeline: Pipeline, name: str, factor: float) -> Pipeline:
    """Multiply a stage's times: 0.5 makes it twice as fast."""
    stage = _stretched(pipeline.stage(name), checked(factor, Amount, f"the scale of {name}"))
    return pipeline.replace(stages={**pipeline.stages, name: stage})


def remove(pipeline: Pipeline, name: str) -> Pipeline:
    """Take a stage out. Those after it wait for what it waited for, and keep their odds of running."""
    gone, stages, heir = pipeline.stage(name), {}, None
    for other, stage in pipeline.stages.items():
        after = [kept for before in stage.after for kept in (gone.after if before == name else [before])]
        if stage.condition == name and heir is None:
            heir, stage = other, replace(stage, chance=pipeline.share(other), if_ran=None, if_skipped=None)
        elif stage.condition == name and heir is not None:
            alike = stage.if_ran == pipeline.stages[heir].if_ran
            stage = replace(stage, if_ran=heir if alike else None, if_skipped=None if alike else heir)
        stages[other] = replace(stage, after=after)
    del stages[name]
    return pipeline.replace(stages=stages)


def add(pipeline: Pipeline, name: str, stage: Stage | Mapping[str, Any], *, before: Sequence[str] = ()) -> Pipeline:
    """Add a stage that those in `before` wait for. If neither that nor its `after` places it, it comes last."""
    if name in pipeline.stages:
        raise InputError(f"there is already a stage named {name!r}")
    stages, new = dict(pipeline.stages), as_stages({name: stage}, Path())[name]
    waiting = {other: pipeline.stage(other) for other in names(before, f"{name}.before")}
    if not new.after:
        earlier = [earlier for other in waiting.values() for earlier in other.after if earlier not in waiting]
        new = replace(new, after=earlier if waiting else [last for last in stages if not pipeline.followers(last)])
    for other, later in waiting.items():
        stages[other] = replace(later, after=[*(kept for kept in later.after if kept not in new.after), name])
    return pipeline.replace(stages={**stages, name: new})


def cache(pipeline: Pipeline, stages: Sequence[str], hits: float = 1.0, *, lookup_ms: Time = 0.0) -> Pipeline:
    """Let a share of the frames skip these stages together. Every frame first pays for the lookup, on a core."""
    cached = {name: pipeline.stage(name) for name in names(stages, "the stages to cache")}
    if not cached:
        raise InputError("name at least one stage to cache")
    first, misses = min(cached, key=list(pipeline.stages).index), 1 - checked(hits, Share, "the share of cache hits")
    for name, stage in cached.items():
        if stage.chance < 1 or stage.condition or any(other.condition == name for other in pipeline.stages.values()):
            raise InputError(f"{name!r} is already on a branch taken by chance; change that chance instead")
        cached[name] = replace(stage, chance=misses) if name == first else replace(stage, if_ran=first)
    pipeline = pipeline.replace(stages={**pipeline.stages, **cached})
    if isinstance(lookup_ms, int | float) and not lookup_ms:
        return pipeline
    return add(pipeline, f"{first} lookup", Stage(ms=lookup_ms), before=[first])


def hardware(
    pipeline: Pipeline, resources: Mapping[str, int] | None = None, *, speed: Mapping[str, float] | None = None
) -> Pipeline:
    """Change how many there are of each resource, and how fast each is: a `speed` of 2 halves its stages' times."""
    resources = resources or {}
    for name in [*resources, *(speed or {})]:
        if name not in pipeline.resources:
            raise unknown("resource", name, pipeline.resources)
    speeds = {name: checked(factor, Factor, f"the speed of {name}") for name, factor in (speed or {}).items()}
    stages = {
        name: _stretched(stage, 1 / speeds[stage.on]) if stage.on in speeds and not stage.only_waits else stage
        for name, stage in pipeline.stages.items()
    }
    return pipeline.replace(resources={**pipeline.resources, **resources}, stages=stages)
