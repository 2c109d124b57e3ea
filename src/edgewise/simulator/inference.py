"""Build a pipeline from a recording: its stages and their times, the graph, the threads and the branches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from edgewise.arrays import Doubles, Flags
from edgewise.errors import InputError
from edgewise.simulator import demand, recorded
from edgewise.simulator.pipeline import CPU, Pipeline
from edgewise.simulator.times import condensed
from edgewise.spans import Recording
from edgewise.storage import PathLike

WARM_UP_FRAMES = 5
IN_ORDER = 0.995
"""A stage follows another if it starts after that one's end for this share of the frames."""
LEAST_QUEUED = 20
"""Fewer frames do not show the size of a queue."""
LEAST_CORES = 0.02
"""A stage that computes less than this only waits."""
ONE_OFF_MS, ONE_OFF_TIMES = 10, 10
"""Work between stages is no part of the routine if it is this long, and this many times the third longest."""


def _steady(pieces: pl.DataFrame) -> tuple[pl.DataFrame, Doubles]:
    """Leave out each stream's first frames and one-off work, in which models load. Also return when those were."""
    place, count = pl.col("frame").rank("dense").over("stream"), pl.col("frame").drop_nulls().n_unique().over("stream")
    warm = pl.col("frame").is_null() | (place > ((count + 8) // 10).clip(0, WARM_UP_FRAMES))
    warm_ups = pieces.filter(~warm).group_by("stream").agg(pl.min("start"), pl.max("end")).drop("stream")
    pieces, unmarked = pieces.filter(warm), pl.col("unmarked")
    once = unmarked > (ONE_OFF_TIMES * unmarked.top_k(3).min().over("name")).clip(ONE_OFF_MS)
    one_offs = pieces.filter(once).select(start=pl.col("start") - unmarked, end="start")
    return pieces.with_columns(unmarked * ~once), pl.concat([warm_ups, one_offs]).to_numpy()


def _work_before(pieces: pl.DataFrame) -> Doubles:
    """What a thread does between stages, as taking a frame from a queue, counts for its next stage on the CPU."""
    worked = pl.when(pl.col("on").is_null()).then(pl.col("unmarked").cum_sum())
    before = (worked - worked.forward_fill().shift().fill_null(0)).over("thread", order_by="start")
    return pieces.select(before.fill_null(0)).to_series().to_numpy()


def _with_demand(pieces: pl.DataFrame, unsteady: Doubles, whole: pl.DataFrame, cores: int) -> pl.DataFrame:
    """Add `ms`, the time that a piece needs, the `cpu` time of its own thread, and the `cores` of its stage."""
    start, end, own, queued = pieces.select("start", "end", "thread_cpu", "queued").to_numpy().T
    host, unmarked = pieces["on"].is_null().to_numpy(), _work_before(pieces)
    start, own = start - unmarked, own + unmarked
    ms, busy, stage = end - start, np.ones(len(pieces)), np.full(len(pieces), -1)
    stage[host] = number = pieces["name"].filter(host).rank("dense").to_numpy().astype(np.int64) - 1
    clock = whole.filter(pl.col("end") >= start.min()).select("end", "process_cpu").drop_nulls().sort("end")
    if len(clock) > 1 and host.any():
        at, process_cpu = clock.to_numpy().T
        cpu = np.bincount(number, own[host]) + demand.helper_cpu(stage, start, end, own, at, process_cpu, unsteady)
        cpu = np.minimum(cpu, cores * np.bincount(number, ms[host]))
        ms[host], needs = demand.undisturbed(number, start[host], end[host], own[host], queued[host], cpu, cores)
        busy[host] = np.where(needs < LEAST_CORES, 0, needs)[number]
    for device in pieces["on"].drop_nulls().unique():
        rows = pieces["on"].eq_missing(device).to_numpy()
        ms[rows] = demand.device_turns(start[rows], end[rows])
    return pieces.with_columns(ms=ms, cpu=own, cores=busy)


def _most_at_once(table: pl.DataFrame, within: str | None) -> int:
    changes = pl.concat(table.select("stream", at=key, change=sign) for key, sign in (("start", 1), ("end", -1)))
    running = pl.col("change").cum_sum()
    return max(changes.sort("at", "change").select((running.over(within) if within else running).max()).item(), 1)


def _graph(start: Doubles, end: Doubles) -> Flags:
    """Return [a, b]: stage b comes right after stage a. Columns are stages in order; NaN is a stage not run."""
    count = start.shape[1]
    before, reaches = np.zeros((count, count), bool), np.zeros((count, count), bool)
    for later in range(count):
        both = ~np.isnan(end[:, :later] + start[:, [later]])
        ordered = (end[:, :later] <= start[:, [later]] + 1e-6).sum(0) >= IN_ORDER * both.sum(0)
        for earlier in np.flatnonzero(ordered & both.any(0))[::-1]:
            if not reaches[earlier, later]:
                before[earlier, later] = reaches[earlier, later] = True
                reaches[:, later] |= reaches[:, earlier]
    return before


def _odds(names: list[str], ran: Flags, streams: np.ndarray) -> list[dict[str, Any]]:
    """Frames that were under way when the recording began or ended lack stages too, and are no branch."""
    odds: list[dict[str, Any]] = []
    for place, here in enumerate(ran.T):
        gaps = (np.diff(np.flatnonzero(here)) > 1) & (np.diff(streams[here]) == 0)
        if here.mean() > 0.8 and not gaps.any():
            odds.append({})
            continue
        found: dict[str, Any] = {"chance": round(float(here.mean()), 6)}
        for other in (other for other in range(place) if "chance" in odds[other]):
            if (agreement := (here == ran[:, other]).mean()) in (0, 1):
                found = {"if_ran" if agreement else "if_skipped": names[other]}
        odds.append(found)
    return odds


def _threading(pieces: pl.DataFrame, names: list[str]) -> dict[str, dict[str, Any]]:
    """Stages that run on the same threads take turns. Those whose one thread serves several streams are shared."""
    found, teams = dict[str, dict[str, Any]](), dict[tuple[object, ...], list[str]]()
    for name in names:
        own = pieces.filter(name=name)
        shared = own["thread"].n_unique() < own["stream"].n_unique()
        found[name] = {"shared": shared, "workers": _most_at_once(own, None if shared else "stream")}
        teams.setdefault((shared, *own["thread"].unique().sort()), []).append(name)
    for team in (team for team in teams.values() if len(team) > 1):
        own, shared = pieces.filter(pl.col("name").is_in(team)), found[team[0]]["shared"]
        threads = own["thread"].n_unique() // (1 if shared else own["stream"].n_unique())
        threads = min(threads, _most_at_once(own, None if shared else "stream"))
        for name in team:
            found[name] |= {"thread": team[0], "workers": threads}
    return found


def _width(runs: pl.DataFrame) -> float:
    """How many threads work on a frame side by side, as on its tiles."""
    length, start, end = runs.select("length", "start", "end").to_numpy().T
    return max(float(length.sum() / max(np.minimum(length, end - start).sum(), 1e-9)), 1.0)


def _queue(sender: pl.DataFrame, taker: pl.DataFrame) -> dict[str, int]:
    """A queue that is nearly always as long as it ever gets holds its sender back. One stream stands for all."""
    sent, taken = (runs.filter(stream=sender["stream"][0]) for runs in (sender, taker))
    waiting = np.searchsorted(sent["end"].sort(), taken["start"].sort()) - np.arange(len(taken))
    if len(taken) < LEAST_QUEUED or (full := int(np.median(waiting))) < 2:
        return {}
    # The sender itself holds one of the frames while it waits for room.
    return {"queue": full - 1} if waiting.max() <= full + 1 and (waiting == full).mean() > 0.7 else {}


def _is_hand_over(sender: dict[str, Any], taker: dict[str, Any]) -> bool:
    """Every frame of a stream goes from one thread to another."""
    plain = all(
        stage["workers"] == 1 and not stage["shared"] and not stage.keys() & {"chance", "if_ran", "if_skipped"}
        for stage in (sender, taker)
    )
    return plain and (sender.get("thread") is None or sender["thread"] != taker.get("thread"))


def _cold_caches(runs: pl.DataFrame, shared: bool) -> dict[str, float]:
    pause = pl.col("start").diff() - pl.col("ms").shift()
    pauses = runs.sort("start").select(pause if shared else pause.over("stream")).drop_nulls().to_series().to_numpy()
    cold, paused = demand.cold_caches(runs["cpu"].to_numpy(), pauses)
    return {"cold_ms": cold, "paused_ms": paused} if cold else {}


def _model(whole: pl.DataFrame, cores: int) -> Pipeline:
    pieces = _with_demand(*_steady(recorded.pieces(whole)), whole, cores)
    # An outer span counts as coming before those in it, so only its first piece has a say in the order.
    runs = (
        pieces.drop_nulls("frame")
        .with_columns(length=pl.col("end") - pl.col("start"), ready=pl.when("opens").then("end"))
        .group_by("stream", "frame", "name")
        .agg(pl.min("start"), pl.max("end", "ready"), pl.sum("ms", "cpu", "length"))
        .sort("stream", "frame")
    )
    offset = (pl.col("start") - pl.min("start").over("stream", "frame")).alias("offset")
    names = runs.with_columns(offset).group_by("name").agg(pl.mean("offset")).sort("offset", "name")["name"].to_list()
    frames = runs.group_by("stream", "frame", maintain_order=True).agg(pl.min("start"), pl.max("end"))
    rows = runs.select(pl.struct("stream", "frame").rle_id()).to_series().to_numpy()
    start, ready = np.full((2, len(frames), len(names)), np.nan)
    cells = rows, runs["name"].replace_strict(names, range(len(names))).to_numpy()
    start[cells], ready[cells] = runs["start"], runs["ready"]
    before, odds = _graph(start, ready), _odds(names, ~np.isnan(start), frames["stream"].to_numpy())

    stages, threading = dict[str, dict[str, Any]](), _threading(pieces.drop_nulls("frame"), names)
    clocked = pieces["process_cpu"].is_not_null().any()
    for place, name in enumerate(names):
        own, timed = pieces.filter(name=name), runs.filter(name=name)
        # Work for all frames at once, as an offline tracker's last pass, is spread over them.
        count = own.group_by("stream").agg(pl.max("frame") + 1)["frame"].to_numpy().sum()
        spread = own.filter(pl.col("frame").is_null())["ms"].to_numpy().sum() / max(count, 1)
        width = 1 if own["on"][0] else _width(timed)
        stages[name] = stage = {
            "after": [names[earlier] for earlier in np.flatnonzero(before[:, place])],
            "on": own["on"][0] or CPU,
            "cores": round(own["cores"][0] * width, 3),
            "ms": condensed(timed["ms"].to_numpy() / width + spread),
            **odds[place],
            **threading[name],
            "workers": max(round(threading[name]["workers"] / width), 1),
        }
        if stage["on"] == CPU and stage["cores"] and clocked:
            stage |= _cold_caches(timed, stage["shared"])
        if len(stage["after"]) == 1 and _is_hand_over(stages[sender := stage["after"][0]], stage):
            stage |= _queue(runs.filter(name=sender), timed)
    return Pipeline(
        streams=frames["stream"].n_unique(),
        in_flight=_most_at_once(frames, "stream"),
        scheduler="sliced",
        resources={stage["on"]: 1 for stage in stages.values()} | {CPU: cores},
        stages=stages,  # type: ignore[arg-type]
    )


def from_recording(source: Recording | PathLike, *, stages: Sequence[str] = ()) -> Pipeline:
    """Model a threaded pipeline from a `spans` recording or a Chrome trace, best one of a single stream.

    Args:
        stages: The events to take as stages, where not all that repeat are.
    """
    if isinstance(source, Recording):
        return _model(*recorded.of_recording(source, stages))
    table, cores = recorded.of_trace(Path(source), stages)
    try:
        return _model(table, cores)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
