"""A table of recorded spans: read from a recording or a trace, freed of nesting, and numbered by frame.

Columns: name, thread, on, stream, frame, start, end, thread_cpu, process_cpu, queued and unmarked, which is the CPU
time that its thread spent in no stage just before it. Times are in milliseconds.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from edgewise import spans
from edgewise.arrays import Indices
from edgewise.errors import InputError
from edgewise.kernels.threads import thread_count
from edgewise.simulator.settings import unknown

MOST_NAMES = 100
LEAST_RESTART = 8
"""A smaller step back in frame numbers may be a thread that takes turns among frames."""
OUT_OF_STEP = 1.5
"""Where the first stage runs this much more or less often than most, either could be the one that counts frames."""
_SCHEMA = dict(
    zip(spans.Span._fields, [pl.String, pl.Int64, pl.Int64, pl.String, pl.String, *[pl.Int64] * 6], strict=True)
)


def _unmarked(table: pl.DataFrame) -> pl.Series:
    """From the last time that a span began or ended on a span's thread, to its start."""
    readings = pl.concat(
        [
            table.select("thread", at="start", clock=pl.col("thread_clock") - pl.col("thread_cpu"), opens=True),
            table.select("thread", at="end", clock="thread_clock", opens=False),
        ]
    )
    worked = pl.col("clock").diff().clip(0, pl.col("at").diff()).over("thread", order_by=["at", "opens"])
    return readings.select(worked.fill_null(0)).to_series().head(len(table))


def _in_ms(table: pl.DataFrame) -> pl.DataFrame:
    start = pl.col("start_ns") - pl.col("start_ns").min()
    return table.select(
        *("name", "thread", "on", "stream", "frame"),
        start=start / 1e6,
        end=(start + pl.col("duration_ns")) / 1e6,
        thread_cpu=pl.col("thread_cpu_ns") / 1e6,
        process_cpu=pl.col("process_cpu_ns") / 1e6,
        queued=pl.col("queued_ns").fill_null(0) / 1e6,
        thread_clock=pl.col("thread_clock_ns") / 1e6,
    ).sort("thread", "start", "end", descending=[False, False, True], maintain_order=True)


def _parents(table: pl.DataFrame) -> Indices:
    """The row of the span that each lies in on its thread, or -1. Rows are in order of thread and start."""
    parents, stack = [], list[tuple[int, str, float]]()
    for row, (thread, start, end) in enumerate(table.select("thread", "start", "end").iter_rows()):
        while stack and (stack[-1][1] != thread or stack[-1][2] < end or stack[-1][2] <= start):
            stack.pop()
        parents.append(stack[-1][0] if stack else -1)
        stack.append((row, thread, end))
    return np.array(parents, np.int64)


def _chosen(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Keep the named stages, or else those that repeat. Loading a model or writing the result is no stage."""
    counts = dict(table["name"].value_counts(sort=True).iter_rows())
    if missing := [name for name in names if name not in counts]:
        raise unknown("stage", missing[0], counts)
    named = pl.col("name").is_in(list(names))
    table = table.filter(named | pl.col("frame").is_not_null().any().over("name") | (pl.len().over("name") > 2))
    table = table.with_columns(unmarked=_unmarked(table))
    return table.filter(named) if names else table


def _outermost(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Unmarked events pass for stages only if they run in step. A framework's operators do not."""
    table = table.filter(_parents(table) < 0)
    kinds = table.group_by("name").agg(count=pl.len(), ms=(pl.col("end") - pl.col("start")).sum()).sort("ms", "name")
    counts = kinds["count"].to_numpy()
    if len(counts) and table["frame"].null_count() and counts.max() > 1.1 * counts.min() + 1:
        longest = ", ".join(f"{name[:60]!r} ({count} times)" for name, count, _ in kinds.reverse().head(5).iter_rows())
        raise InputError(f"{path}: name the events that are stages, with --stages; most time goes to {longest}")
    return table


def of_recording(recording: spans.Recording, names: Sequence[str]) -> tuple[pl.DataFrame, int]:
    """Return the spans, and the number of cores that they ran on."""
    return _chosen(_in_ms(pl.DataFrame(recording.spans.copy(), _SCHEMA, orient="row")), names), thread_count(None)


def of_trace(path: Path, names: Sequence[str]) -> tuple[pl.DataFrame, int]:
    """Where a trace has no events of the category "stage" and none are named, its outermost host events serve."""
    from edgewise.profiler.events import ABSENT, Role
    from edgewise.profiler.formats.runs import read_trace

    events = read_trace(path)
    texts, lanes = pl.Series(events.texts), [spans.read_process(lane.process) for lane in events.lanes]
    staged = (texts == spans.CATEGORY).to_numpy()[events.category]
    wanted = texts.is_in(list(names)).to_numpy()[events.name] if names else events.role == Role.HOST
    rows = np.flatnonzero(staged if staged.any() else wanted & (events.role != Role.DERIVED))
    if names and not len(rows):
        raise unknown("stage", names[0], events.texts[1:], str(path))
    # The recorder shows a thread's time on a device under the device, by the same name.
    threads = [
        lane.thread if staged.any() and any(found) else f"{lane.pid} {lane.tid}"
        for lane, found in zip(events.lanes, lanes, strict=True)
    ]
    table = pl.DataFrame(
        {
            "name": texts.gather(events.name[rows]),
            "thread": pl.Series(threads).gather(events.lane[rows]),
            "on": pl.Series([device for device, _ in lanes], dtype=pl.String).gather(events.lane[rows]),
            "start_ns": events.start[rows],
            "duration_ns": events.duration[rows],
            **{key: pl.Series(events.argument(key, rows)).replace(ABSENT, None) for key in spans.SPAN_NUMBERS},
        }
    )
    if not staged.any():
        # On a kernel, "stream" is one of the GPU's own.
        table = table.with_columns(
            on=pl.when(pl.Series(events.on_device[rows])).then(pl.lit("gpu")),
            stream=pl.when(pl.Series(~events.on_device[rows])).then("stream"),
        )
    table = _chosen(_in_ms(table), names)
    table = table if staged.any() or names else _outermost(table, path)
    return table, next((cores for _, cores in lanes if cores), None) or thread_count(None)


def _awaiting_apart(table: pl.DataFrame) -> pl.DataFrame:
    """Spans of asyncio's tasks overlap without nesting. They hold no thread, and its clocks do not speak of them."""
    start, end, siblings = pl.col("start"), pl.col("end"), ["thread", "parent"]
    crosses = (end.shift().over(siblings) > start) | (start.shift(-1).over(siblings) < end)
    table = table.with_columns(parent=_parents(table)).with_columns(crosses=crosses)
    # In another tool's trace, spans may cross by rounding alone.
    table = table.with_columns(awaits=(pl.col("crosses") & pl.col("thread_clock").is_not_null()).any().over("name"))
    return table.with_columns(
        pl.when("awaits").then(0).otherwise(pl.col("thread_cpu", "queued")).name.keep(),
        thread=pl.when("awaits").then(pl.format("task {}", pl.int_range(pl.len()))).otherwise("thread"),
    ).sort("thread", maintain_order=True)


def _frame_count(stages: pl.DataFrame) -> int:
    """How many frames a stream had, from each stage's `count` of runs and of numbered `frames`, in order of start."""
    if numbered := stages["frames"].max():
        return cast(int, numbered)
    usual = stages.sort("count").row(len(stages) // 2, named=True)
    first = stages.row(0, named=True)
    if not usual["count"] / OUT_OF_STEP < first["count"] < usual["count"] * OUT_OF_STEP:
        raise InputError(
            f"{first['name']!r} runs {first['count']:,} times and {usual['name']!r} {usual['count']:,}, "
            "so it is unclear what a frame is; give frame= to a stage that runs once a frame, or choose with --stages"
        )
    return usual["count"]


def _numbered(table: pl.DataFrame) -> pl.DataFrame:
    """Give frames to the stages that have none: by count, or, where a stage runs more or less often, by time."""
    stage, lacking = ["stream", "name"], pl.col("frame").is_null().all().over("stream", "name")
    table = table.sort("start", maintain_order=True).with_columns(lacking=lacking, count=pl.len().over(stage))
    count = pl.col("count")
    counts = table.group_by(stage, maintain_order=True).agg(
        count.first(), frames=pl.col("frame").drop_nulls().n_unique()
    )
    usual = {stream: _frame_count(stages) for (stream,), stages in counts.group_by("stream")}
    table = table.with_columns(usual=pl.col("stream").replace_strict(usual))
    # Threads may be some frames apart when a recording ends, but the stages of one thread are at most one.
    table = table.with_columns(near=(count - pl.col("usual")).abs() <= 0.1 * pl.col("usual") + 1)
    in_step = pl.col("near") & (count >= count.filter("near").max().over("stream", "thread") - 1)
    # In a pool, frames overtake each other, but a stage that always follows another on its thread has the same one.
    table = table.with_columns(previous=pl.col("name").shift().over("stream", "thread"))
    follows = (pl.col("previous").n_unique() == 1) & pl.col("previous").is_not_null().all()
    counted = pl.col("lacking") & in_step & ~(follows & (pl.col("thread").n_unique() > 1)).over(stage)
    table = table.with_columns(frame=pl.when(counted).then(pl.int_range(pl.len()).over(stage)).otherwise("frame"))
    latest = pl.coalesce(pl.col("frame").forward_fill().over(keys) for keys in (["stream", "thread"], ["stream"]))
    return table.with_columns(frame=pl.when("lacking").then(latest.fill_null(0)).otherwise("frame"))


def _refuse_restarts(table: pl.DataFrame) -> None:
    """Two videos in turn, each counted from 0, would pass for one whose frames take twice as long."""
    frame, own = pl.col("frame"), ["stream", "name"]
    back = (frame == frame.min().over(own)) & (frame.diff().over(*own, "thread") <= -LEAST_RESTART)
    if len(again := table.filter(back & ~frame.is_first_distinct().over(*own, "thread"))):
        raise InputError(
            f"the frame numbers of {again['name'][0]!r} start again at {again['frame'][0]}; "
            "number the frames on from one input to the next, or give each input its own stream="
        )


def _without_joins(table: pl.DataFrame) -> pl.DataFrame:
    """Between its inner stages, an outer one may wait for the frame's stages on other threads. That is not its time."""
    opening, keys = table.filter("opens"), ["stream", "frame"]
    forks, joins = (
        opening.select(*keys, forked="start").sort("forked"),
        opening.select(*keys, joined="end").sort("joined"),
    )
    nearest = partial(pl.DataFrame.join_asof, by=keys, check_sortedness=False)
    table = nearest(table.sort("start"), forks, left_on="start", right_on="forked", strategy="forward")
    table = nearest(table.sort("end"), joins, left_on="end", right_on="joined")
    idle = pl.col("end") - pl.col("start") - pl.col("thread_cpu") - pl.col("queued")
    waited = (pl.col("joined") - pl.col("forked")).fill_null(0).clip(upper_bound=idle).clip(0)
    return table.with_columns(end=pl.col("end") - waited * ~pl.col("opens"))


def pieces(table: pl.DataFrame) -> pl.DataFrame:
    """Cut inner spans out of those around them, whose frame and stream they share, and number the frames.

    `opens` marks a span's first piece. A frame stays unknown only where the stage has frames elsewhere.
    """
    if not len(table):
        raise InputError('no stage repeats in the recording; mark the work on each frame with `with stage("name"):`')
    if (count := table["name"].n_unique()) > MOST_NAMES:
        raise InputError(f"{count} kinds of event repeat in the recording; name those that are stages, with --stages")
    table = _awaiting_apart(table)
    parents = _parents(table)
    inner, (start, end) = np.flatnonzero(parents >= 0), table.select("start", "end").to_numpy().T
    parent = pl.Series(parents).replace(-1, None)
    for key in ("stream", "frame"):
        while (filled := table[key].fill_null(table[key].gather(parent))).null_count() < table[key].null_count():
            table = table.with_columns(filled)
    table = table.with_columns(
        pl.col("stream").fill_null(0), pl.col("thread_cpu").fill_null(pl.col("end") - pl.col("start"))
    )
    _refuse_restarts(table)
    own_ms, own_cpu, queued = (
        whole - np.bincount(parents[inner], whole[inner], len(table))
        for whole in (end - start, table["thread_cpu"].to_numpy(), table["queued"].to_numpy())
    )
    own_ms = np.maximum(own_ms, 1e-9)
    unmarked = np.where(parents < 0, table["unmarked"].to_numpy(), 0)
    table = table.with_columns(thread_cpu=own_cpu.clip(0) / own_ms, queued=queued.clip(0) / own_ms, unmarked=unmarked)
    table = _numbered(table.with_row_index("row")).sort("row")
    owner = np.concatenate([np.arange(len(table)), parents[inner]])
    starts, ends = np.concatenate([start, end[inner]]), np.concatenate([end, start[inner]])
    starts, ends = starts[np.lexsort((starts, owner))], ends[np.lexsort((ends, owner))]
    return _without_joins(
        table[np.sort(owner)]
        .with_columns(start=starts, end=np.maximum(ends, starts), opens=pl.col("row").is_first_distinct())
        .with_columns(pl.col("thread_cpu", "queued") * (pl.col("end") - pl.col("start")))
        .with_columns(pl.col("unmarked") * pl.col("opens"))
    )
