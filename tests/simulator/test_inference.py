"""Models from recordings."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from edgewise import InputError, simulator
from edgewise.simulator import Distribution, Pipeline, from_recording, from_tbb, simulate
from edgewise.simulator.times import mean_of
from edgewise.spans import Recording, Span, recording, stage


def shape(pipeline):
    return {name: (set(stage.after), stage.on) for name, stage in pipeline.stages.items()}


def means(pipeline):
    return {name: mean_of(stage.ms) for name, stage in pipeline.stages.items()}


@pytest.mark.parametrize("streams", [1, 2])
def test_a_simulated_run_gives_its_pipeline_back(tmp_path, streams):
    stages = {
        "read": {"ms": Distribution(3, 1)},
        "detect": {"ms": Distribution(10, 3), "after": "read", "on": "gpu", "chance": 0.7},
        "recall": {"ms": 1, "after": "read", "if_skipped": "detect"},
        "flow": {"ms": Distribution(8, 3), "after": "read"},
        "track": {"ms": 2, "after": ["detect", "recall", "flow"]},
    }
    pipeline = Pipeline(streams=streams, frames=1500, in_flight=2, resources={"cpu": 64, "gpu": 1}, stages=stages)
    simulator.export_trace(tmp_path / "run.json.gz", pipeline)
    found = simulator.hardware(from_recording(tmp_path / "run.json.gz"), {"cpu": 64})
    assert (shape(found), found.streams, found.in_flight) == (shape(pipeline), streams, 2)
    assert means(found) == pytest.approx(means(pipeline), rel=0.03)
    for count in (1, 6):
        assert simulate(found, count).fps_per_stream == pytest.approx(simulate(pipeline, count).fps_per_stream, 0.04)


def test_waits_for_a_core_are_taken_out_and_a_librarys_threads_put_in(monkeypatch):
    """Record a simulated run on two time-sliced cores, with the CPU clocks that an operating system would show."""
    monkeypatch.setattr("edgewise.simulator.recorded.thread_count", lambda _: 2)
    cores, ms = np.array([1, 1.8, 1]), np.array([3, 10, 4])
    stages = {
        name: {"ms": Distribution(ms[i], 1), "cores": cores[i], "after": list("ab"[i - 1 : i])}
        for i, name in enumerate("abc")
    }
    pipeline = Pipeline(frames=600, in_flight=4, scheduler="sliced", resources={"cpu": 2}, stages=stages)
    log, made = simulator.timeline(pipeline), Recording()
    times = np.unique([log["start"], log["end"]])
    load = ((log["start"] <= times[:-1, None]) & (times[:-1, None] < log["end"])) @ cores[log["stage"]]
    own, process = (np.r_[0, (rate * np.diff(times)).cumsum()] for rate in (2 / load.clip(2), load.clip(0, 2)))
    for start, end, place, _, frame, _ in log.tolist():
        lengths = [start, end - start, np.ptp(np.interp([start, end], times, own)), np.interp(end, times, process)]
        made.spans.append(Span("abc"[place], frame, None, None, "abc"[place], *(round(1e6 * one) for one in lengths)))
    assert (log["end"] - log["start"])[log["stage"] == 0].mean() > 1.3 * ms[0]
    found = from_recording(made)
    assert list(means(found).values()) == pytest.approx(ms, rel=0.05)
    assert [stage.cores for stage in found.stages.values()] == pytest.approx(cores, rel=0.05)


def test_a_plain_loop_needs_no_frame_numbers():
    with recording() as made:
        with stage("load"):
            pass
        for frame in range(24):
            with stage("step"):
                with stage("read"):
                    time.sleep(0.001)
                with stage("infer", on="gpu"):
                    time.sleep(0.002)
                if frame % 3 == 0:
                    with stage("save"):
                        pass
    found = from_recording(made)
    assert shape(found) == {
        "step": (set(), "cpu"),
        "read": ({"step"}, "cpu"),
        "infer": ({"read"}, "gpu"),
        "save": ({"infer"}, "cpu"),
    }
    assert (found.in_flight, {stage.thread for stage in found.stages.values()}) == (1, {"step"})
    assert found.stages["save"].chance == pytest.approx(1 / 3, abs=0.03)
    assert found.stages["read"].cores < 0.5
    assert means(found)["infer"] >= 2


def test_a_stage_that_is_rarely_skipped_keeps_its_place():
    with recording() as made:
        for frame in range(205):
            for name in ("read", "detect", "track"):
                if name != "detect" or frame % 20:
                    with stage(name):
                        pass
    found = from_recording(made).stages
    assert [stage.after for stage in found.values()] == [(), ("read",), ("detect",)]
    assert found["detect"].chance == 0.95


def test_another_tools_trace(cli):
    def event(name, start, length, thread):
        return {"ph": "X", "name": name, "ts": start, "dur": length, "pid": 1, "tid": thread}

    events = [event("main", 0, 10**6, 1)]
    for start in range(10, 300_000, 5000):
        events += [
            event("read", start, 2000, 1),
            event("parse", start + 5, 500, 1),
            event("infer", start + 2000, 5000, 2),
        ]
    Path("t.json").write_text(json.dumps(events))
    assert means(from_recording("t.json")) == {"read": 2, "infer": 5}
    assert means(from_recording("t.json", stages=["parse", "infer"])) == {"parse": 0.5, "infer": 5}
    assert (
        json.loads(cli("simulate", "t.json", "--resource", "cpu=2", "--json").out)["runs"][0]["bottleneck"] == "infer"
    )
    assert "unknown stage 'infr'" in cli("simulate", "t.json", "--stages", "infr", status=1).err
    Path("t.json").write_text(json.dumps(events[:3]))
    assert "no stage repeats" in cli("simulate", "t.json", status=1).err


def test_real_traces_give_a_model(real_data):
    found = from_recording(real_data / "traces" / "ort_cpu_100runs.json.gz", stages=["model_run"])
    assert simulate(found).bottleneck == "model_run"
    with pytest.raises(InputError, match="name the events that are stages"):
        from_recording(real_data / "traces" / "torch_cpu_200steps.json.gz")


GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph>
<node id="n0"><data key="d0">limit</data></node><node id="n1"><data key="d0">read</data></node>
<node id="n2"><data key="d0">find</data></node><node id="n3"><data key="d0">start</data></node>
<edge source="n3" target="n0"/><edge source="n0" target="n1"/><edge source="n1" target="n2"/>
<edge source="n2" target="n0"/></graph></graphml>"""
TRACEML = """<trace><description><attribute name="Thread"><v/><v/><v/></attribute></description>
<task_begin tid="0" id="tbb_wait" ts="0"/><task_begin tid="0" id="n1" ts="0"/><task_begin tid="1" id="n2" ts="500000"/>
<task_begin tid="0" id="n2" ts="1000000"/><task_end tid="1" ts="3500000"/><task_end tid="0" ts="6000000"/>
<task_end tid="0" ts="7000000"/><task_end tid="0" ts="9000000"/></trace>"""


def test_a_flow_graph_of_onetbb(cli):
    Path("g.graphml").write_text(GRAPHML)
    Path("t.traceml").write_text(TRACEML)
    found = from_tbb("t.traceml", "g.graphml")
    assert means(found) == {"start": 0, "limit": 0, "read": 2, "find": 4}
    assert [stage.after for stage in found.stages.values()] == [(), ("start",), ("limit",), ("read",)]
    assert found.resources == {"cpu": 3}
    assert "find" in cli("simulate", "g.graphml", "t.traceml").out
    assert "together" in cli("simulate", "g.graphml", status=1).err
    for broken, message in ((TRACEML[:-9], "not valid XML"), (TRACEML.replace('ts="0"', 'ts="x"'), "whole ts")):
        Path("t.traceml").write_text(broken)
        with pytest.raises(InputError, match=message):
            from_tbb("t.traceml", "g.graphml")


def test_frame_numbers_that_start_again_are_refused():
    recorded = Recording()
    recorded.spans += [Span("read", at % 20, None, None, "main", at * 10**6, 10**6, 0, 0) for at in range(40)]
    with pytest.raises(InputError, match="'read' start again at 0"):
        from_recording(recorded)


def test_a_known_wait_for_a_core_is_no_part_of_a_stage():
    made, ms = Recording(), 10**6
    for frame in range(30):
        made.spans.append(Span("read", frame, None, None, "main", 5 * frame * ms, 4 * ms, ms, frame * ms, 3 * ms))
    assert means(from_recording(made)) == pytest.approx({"read": 1}, rel=0.05)


def recorded_loop(names, frames=60, numbered=()):
    """One thread that runs these stages for each frame, for a millisecond each."""
    made, ms = Recording(), 10**6
    for at, (frame, name) in enumerate((frame, name) for frame in range(frames) for name in names):
        made.spans.append(Span(name, frame if name in numbered else None, None, None, "main", at * ms, ms, ms, at * ms))
    return made


@pytest.mark.parametrize(
    ("names", "numbered"), [("abbbbc", ""), ("abbbbb", "a"), ("abcbcbc", "a"), ("abbbbb", "ab"), ("aabc", "b")]
)
def test_a_stage_may_run_several_times_a_frame(names, numbered):
    found = from_recording(recorded_loop(names, numbered=numbered))
    assert simulate(found).fps_per_stream == pytest.approx(1000 / len(names), rel=0.03)


@pytest.mark.parametrize("names", ["abbbbb", "abcbcbc", "aaabc"])
def test_counts_that_leave_open_what_a_frame_is_are_refused(names):
    with pytest.raises(InputError, match=r"'a' runs .* unclear what a frame is; give frame="):
        from_recording(recorded_loop(names))


def test_work_between_stages_counts_for_the_next():
    made, ms = Recording(), 10**6
    for frame in range(30):
        for name, start, clock in (("read", 2, 3), ("track", 7, 4)):  # The thread sleeps before it tracks.
            cpu = (4 * frame + clock) * ms
            made.spans.append(Span(name, frame, None, None, "main", (8 * frame + start) * ms, ms, ms, cpu, 0, cpu))
    found = from_recording(made)
    assert means(found) == pytest.approx({"read": 3, "track": 1}, rel=0.02)
    assert [stage.cores for stage in found.stages.values()] == pytest.approx([1, 1], rel=0.05)


@pytest.mark.parametrize(("queue", "keys"), [(3, {}), (None, {}), (None, {"fps": 80})])
def test_a_queue_that_holds_its_sender_back_is_found(tmp_path, queue, keys):
    stages = {"read": {"ms": 2, "queue": 0}, "track": {"ms": Distribution(10, 2), "after": "read", "queue": queue}}
    pipeline = Pipeline(frames=200, in_flight=200, resources={"cpu": 2}, stages=stages, **keys)
    simulator.export_trace(tmp_path / "run.json", pipeline)
    assert from_recording(tmp_path / "run.json").stages["track"].queue == queue


def test_only_a_stage_whose_times_spread_is_given_cold_caches():
    made, rng, now = Recording(), np.random.default_rng(0), 0
    for frame in range(200):
        for name, ns in (("steady", 4 * 10**6), ("varying", int(rng.uniform(2e6, 2.2e6)))):
            made.spans.append(Span(name, frame, None, None, "main", now, ns, ns, now := now + ns))
    found = from_recording(made)
    assert [(stage.cold_ms, stage.paused_ms) for stage in found.stages.values()] == [(0, 0), (0.18, 4)]
    assert simulate(found).fps_per_stream == pytest.approx(1000 / 6.1, rel=0.005)
