"""The event loop against arithmetic, queueing theory, the paper's simulator and SimPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks import simulator as theory
from benchmarks import simulator_peer
from edgewise import InputError
from edgewise.simulator import DeadlockError, Distribution, Pipeline, simulate, timeline


def chain(*stages, cpu=4, devices=None, **keys):
    """Stages named a, b, c and so on, each after the last unless it says otherwise."""
    names = "abcdefgh"
    named = {names[place]: {"after": list(names[place - 1 : place])} | stage for place, stage in enumerate(stages)}
    return Pipeline(resources={"cpu": cpu, "gpu": 1} | (devices or {}), stages=named, **keys)


def spread(mean):
    return Distribution(mean, mean / 2)


GPU = {"on": "gpu"}


@pytest.mark.parametrize(
    ("pipeline", "fps", "latency", "bottleneck"),
    [
        (chain({"ms": 10}, {"ms": 30}), 25, 40, "b"),
        (chain({"ms": 10}, {"ms": 20}, in_flight=3), 50, 60, "b"),
        (chain({"ms": 10}, cpu=2, streams=8), 25, 40, "cpu"),
        (chain({"ms": 10, "cores": 3}, streams=2), 50, 20, "cpu"),
        (chain({"ms": 5}, {"ms": 20} | GPU, cpu=1, streams=4), 12.5, 80, "gpu"),
        (chain({"ms": 20} | GPU, devices={"gpu": 2}, streams=4), 25, 40, "gpu"),
        (chain({"ms": 5} | GPU, {"ms": 10, "on": "npu"}, devices={"npu": 1}, streams=4), 25, 40, "npu"),
        (chain({"ms": 10, "shared": True}, streams=4), 25, 40, "a"),
        (chain({"ms": 10, "workers": 2}, in_flight=4), 200, 20, "a"),
        (chain({"ms": 5}, {"ms": 30}, {"ms": 10, "after": "a"}, {"ms": 5, "after": ["b", "c"]}), 25, 40, "b"),
        (chain({"ms": 10}, {"ms": 20, "transfer_ms": 10}), 25, 40, "b"),
        (chain({"ms": 14, "batch": 4, "extra_ms": 2, "shared": True} | GPU, streams=4), 50, 20, "gpu"),
        (chain({"ms": 10, "batch": 4, "timeout_ms": 15} | GPU), 40, 25, "gpu"),
        (chain({"ms": 10, "thread": "one"}, {"ms": 10, "thread": "one"}, in_flight=4), 50, 80, "one"),
        (chain(*[{"ms": 10, "thread": "pool", "workers": 2}] * 2, in_flight=4), 100, 40, "pool"),
        (chain({"ms": 1, "queue": 0}, {"ms": 10, "queue": 2}, in_flight=100), 100, 50, "b"),
        (chain({"ms": 10, "cores": 0}, cpu=1, streams=50), 100, 10, "a"),
        (chain({"ms": 10}, {"ms": 20}, fps=30), 30, 30, "b"),
        (chain({"ms": 10, "cores": 1.6}, cpu=2, streams=5, scheduler="sliced"), 25, 40, "cpu"),
        (chain({"ms": 10}, cpu=2, streams=2, contention=0.25), 80, 12.5, "cpu"),
        (chain({"ms": 10, "cold_ms": 2}), 100, 10, "a"),
        (chain({"ms": 10, "cold_ms": 2, "paused_ms": 1000}), 125, 8, "a"),
        (chain({"ms": 10, "cold_ms": 2, "paused_ms": 6}, {"ms": 6}), 62.5, 16, "a"),
        (chain({"ms": 10, "cold_ms": 2}, {"ms": 88}), 10, 100, "b"),
        (chain({"ms": 8, "cold_ms": 2}, cpu=1, streams=10, scheduler="sliced"), 10, 100, "cpu"),
    ],
)
def test_each_rule_on_constant_times(pipeline, fps, latency, bottleneck):
    run = simulate(pipeline)
    assert (run.fps_per_stream, run.latency_ms["p50"]) == pytest.approx((fps, latency), rel=2e-3)
    assert (run.bottleneck, run.overloaded, run.dropped) == (bottleneck, False, 0)


def test_a_device_stage_needs_a_core_before_and_after_but_not_meanwhile():
    stages = {"ms": 10}, {"ms": 4, "after": []} | GPU, {"ms": 20, "after": "a"}, {"ms": 1, "after": "b"}
    log = timeline(chain(*stages, cpu=1, frames=1))
    assert {"abcd"[row["stage"]]: row["start"] for row in log} == {"a": 0, "b": 10, "c": 10, "d": 30}


def test_branches_by_chance_are_taken_together_or_instead():
    pipeline = chain({"ms": 10, "chance": 0.25}, {"ms": 10, "if_ran": "a"}, {"ms": 4, "if_skipped": "a"}, frames=20_000)
    assert simulate(pipeline).latency_ms["mean"] == pytest.approx(0.25 * 20 + 0.75 * 4, rel=0.02)
    log = timeline(pipeline.replace(frames=200))
    a, b, c = (set(log["frame"][log["stage"] == place]) for place in range(3))
    assert a == b == set(range(200)) - c


@pytest.mark.parametrize(
    ("stage", "keys", "latency"),
    [
        ({"queue": 2, "full": "drop"}, {}, 70),
        ({"queue": 2, "full": "drop_oldest"}, {}, 40),
        ({}, {"buffer": 1, "in_flight": 1}, 30),
    ],
)
def test_a_slow_stage_drops_what_it_cannot_take(stage, keys, latency):
    run = simulate(chain({"ms": 25.01} | stage, fps=100, **keys))
    assert (run.fps_per_stream, run.drop_rate) == pytest.approx((40, 0.6), rel=0.01)
    assert run.latency_ms["mean"] == pytest.approx(latency, abs=0.5)
    assert not run.overloaded


@pytest.mark.parametrize("keys", [{}, {"in_flight": 2}, {"arrivals": "poisson"}])
def test_an_overload_is_named(keys):
    run = simulate(chain({"ms": 10} | GPU, fps=30, streams=4, **keys))
    assert run.overloaded
    assert run.fps_per_stream == pytest.approx(25, rel=0.01)
    assert "Overloaded" in run.verdict
    assert not simulate(chain({"ms": 10} | GPU, fps=23, streams=4, **keys)).overloaded


@pytest.mark.parametrize(
    ("pipeline", "waits"),
    [
        (chain({"ms": 1, "batch": 8, "shared": True}, streams=3), "'a' has 3 of the 8 frames.*in_flight is 1"),
        (chain({"ms": 1, "batch": 8}, in_flight=2, fps=30, buffer=0), "'a' has 2 of the 8 frames.*in_flight is 2"),
        (
            chain({"ms": 1}, {"ms": 1, "batch": 8}, {"ms": 1, "after": ["a", "b"], "queue": 2}, fps=30),
            "'a' waits for a place in the full queue of 'c'; 'b' has 4 of the 8 .*'c' waits for 'b'",
        ),
    ],
)
def test_a_deadlock_says_who_waits_for_whom(pipeline, waits):
    with pytest.raises(DeadlockError, match=waits):
        simulate(pipeline)


def test_an_overload_with_idle_hardware_is_blamed_on_the_frames_in_flight():
    run = simulate(chain({"ms": 20}, {"ms": 21} | GPU, fps=25, in_flight=1))
    assert (run.overloaded, run.bottleneck) == (True, "in_flight")


def test_a_thread_takes_a_frame_from_its_queue_only_when_it_is_free():
    stages = {"ms": 1, "queue": 0}, {"ms": 2, "thread": "one", "queue": 1}, {"ms": 8, "thread": "one"}
    log = timeline(chain(*stages, in_flight=50, frames=50))
    read, taken = (log["start"][log["stage"] == place] for place in (0, 1))
    assert set(read[10:]) <= set(taken)


def test_cameras_drift_so_the_latency_does_not_hang_on_how_they_started():
    runs = [simulate(chain({"ms": 5} | GPU, fps=25, streams=2, frames=20_000), seed=seed) for seed in range(8)]
    # Two frames overlap for a quarter of all offsets, and one of them then waits for half the other's time.
    assert [run.latency_ms["mean"] for run in runs] == pytest.approx([5 + 2.5 / 8] * 8, abs=0.1)
    assert [run.fps_per_stream for run in runs] == pytest.approx([25] * 8, rel=1e-4)


@pytest.mark.parametrize("arrivals", ["regular", "poisson"])
@pytest.mark.parametrize("load", [0.97, 1.02])
def test_a_narrow_overload_is_told_from_bad_luck(load, arrivals):
    pipeline = chain({"ms": Distribution(10 * load, 10)}, fps=100, arrivals=arrivals)
    assert [simulate(pipeline, seed=seed).overloaded for seed in range(10)] == [load > 1] * 10


@pytest.mark.parametrize("ms", [0, 0.001, 1])
def test_a_file_that_is_read_far_faster_than_a_dropping_queue_empties(ms):
    run = simulate(chain({"ms": ms}, {"ms": 20, "queue": 2, "full": "drop"}, in_flight=8))
    assert run.fps_per_stream == pytest.approx(50, rel=0.03)
    assert (run.bottleneck, run.drop_rate > 0.9) == ("b", True)


def test_the_last_batch_need_not_be_full():
    log = timeline(chain({"ms": 1, "batch": 4}, in_flight=4, frames=10))
    assert log["size"].tolist() == [4] * 8 + [2] * 2
    shared = chain({"ms": spread(5)}, {"ms": 1, "batch": 4, "shared": True}, streams=7, frames=51)
    assert len(timeline(shared)) == 2 * 7 * 51


def test_a_seed_fixes_the_result():
    pipeline = chain({"ms": spread(10)}, {"ms": [1, 5, 9]} | GPU, streams=3)
    assert simulate(pipeline, seed=1) == simulate(pipeline, seed=1) != simulate(pipeline, seed=2)


def test_a_pipeline_without_time_and_a_run_without_end_are_refused():
    with pytest.raises(InputError, match="no stage takes any time"):
        simulate(chain({"ms": 0}))
    with pytest.raises(InputError, match="frames"):
        chain({"ms": 1}, frames=10**15)
    with pytest.raises(InputError, match="lower 'frames'"):
        chain({"ms": 1}, frames=10**9, streams=10)


def test_agrees_with_the_papers_simulator():
    if (path := theory.reference_file()) is None:
        pytest.skip(f"{theory.REFERENCE} is not in EDGEWISE_DATA")
    assert max(abs(error) for errors in theory.reference_errors(path).values() for error in errors) < 0.02


@pytest.mark.parametrize(("servers", "load"), [(1, 0.5), (4, 0.8)])
def test_intervals_hold_the_latency_of_an_open_queue(servers, load):
    pipeline, exact = theory.open_queue(servers, load, 50_000)
    runs = [simulate(pipeline, seed=seed) for seed in range(30)]
    assert sum(run.latency_interval[0] <= exact <= run.latency_interval[1] for run in runs) >= 25
    assert np.mean([run.latency_ms["mean"] for run in runs]) == pytest.approx(exact, rel=0.02)
    assert np.mean([run.utilisation["cpu"] for run in runs]) == pytest.approx(load, rel=0.01)
    assert not any(run.overloaded for run in runs)


@pytest.mark.parametrize("streams", [1, 4, 12])
def test_intervals_hold_the_rate_of_a_closed_network(streams):
    pipeline, exact = theory.closed_network(streams, 2000)
    runs = [simulate(pipeline, seed=seed) for seed in range(30)]
    assert sum(run.fps_interval[0] <= exact <= run.fps_interval[1] for run in runs) >= 25
    assert np.mean([run.fps_per_stream for run in runs]) == pytest.approx(exact, rel=0.01)


def test_drops_follow_erlangs_loss_formula():
    stage = {"ms": spread(10), "workers": 3, "queue": 0, "full": "drop"}
    run = simulate(chain(stage, fps=200, arrivals="poisson", frames=200_000))
    terms = [2**count / math.factorial(count) for count in range(4)]
    assert run.drop_rate == pytest.approx(terms[-1] / sum(terms), rel=0.02)


def test_time_slices_give_the_latency_of_processor_sharing():
    stage = {"ms": [1, 19], "workers": 1000}
    run = simulate(chain(stage, cpu=1, scheduler="sliced", fps=60, arrivals="poisson", frames=200_000))
    assert run.latency_ms["mean"] == pytest.approx(10 / (1 - 0.6), rel=0.03)


def random_pipeline(seed, frames):
    rng, stages = np.random.default_rng(seed), {}
    for name in "abcde"[: rng.integers(2, 6)]:
        stage = {"ms": spread(rng.uniform(2, 10)), "after": [other for other in stages if rng.random() < 0.6]}
        options = [
            GPU if rng.random() < 0.7 else {"cores": 2},
            {"shared": True} if rng.random() < 0.5 else {"thread": "one"},
            {"workers": 2},
            {"chance": 0.6},
            {"batch": 3, "timeout_ms": 4.0, "extra_ms": 1.0},
            {"transfer_ms": spread(3)},
            {"queue": int(rng.integers(1, 4)), "full": str(rng.choice(["block", "drop", "drop_oldest"]))},
        ]
        for option in options:
            stage |= option if rng.random() < 0.3 else {}
        stages[name] = stage
    camera = {"fps": 60, "arrivals": "poisson", "buffer": 2} if rng.random() < 0.4 else {}
    resources = {"cpu": int(rng.integers(2, 5)), "gpu": int(rng.integers(1, 3))}
    return Pipeline(
        streams=3, frames=frames, in_flight=int(rng.integers(1, 5)), resources=resources, stages=stages, **camera
    )


@pytest.mark.parametrize("seed", range(16))
def test_agrees_with_simpy_on_random_pipelines(seed):
    """Tiny delays keep requests from falling in one instant, where the two simulators order them differently."""
    pipeline = random_pipeline(seed, 2500)
    apart = {
        name: replace(stage, transfer_ms=stage.transfer_ms or spread(0.01)) for name, stage in pipeline.stages.items()
    }
    pipeline = pipeline.replace(stages=apart)
    ours, peer = simulate(pipeline.replace(frames=20_000)), simulator_peer.simulate(pipeline)
    assert ours.fps_per_stream == pytest.approx(peer.fps_per_stream, rel=0.05)
    assert ours.latency_ms["mean"] == pytest.approx(peer.latency_ms, rel=0.07)
    assert ours.drop_rate == pytest.approx(peer.drop_rate, abs=0.025)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 40))
def test_no_rule_is_broken_in_any_timeline(seed, frames):
    pipeline = random_pipeline(seed, frames)
    try:
        log = timeline(pipeline, seed=seed)
    except DeadlockError:
        assert any(stage.queue and len(stage.after) > 1 for stage in pipeline.stages.values())
        return
    names, stages = list(pipeline.stages), list(pipeline.stages.values())
    ends = {(names[row["stage"]], row["stream"], row["frame"]): row["end"] for row in log}
    assert len(ends) == len(log)
    if not pipeline.fps and all(stage.full == "block" and stage.chance == 1 for stage in stages):
        assert len(log) == pipeline.streams * frames * len(stages)
    for row in log:
        assert all(
            ends.get((name, row["stream"], row["frame"]), 0) <= row["start"] for name in stages[row["stage"]].after
        )
    for resource, count in pipeline.resources.items():
        held = np.array([stage.cores * (stage.on == resource) for stage in stages])[log["stage"]] / log["size"]
        running = (log["start"] <= log["start"][:, None]) & (log["start"][:, None] < log["end"])
        assert (running @ held <= count + 1e-9).all()
    assert 0 <= simulate(pipeline, seed=seed).fps_per_stream < math.inf


@pytest.mark.parametrize(
    ("pipeline", "fps"),
    [
        (chain({"ms": 30, "workers": 8}, {"ms": 10}, cpu=1, fps=30), 25),
        (chain({"ms": 10}, {"ms": 30}, cpu=1, fps=50, scheduler="sliced"), 25),
        (chain({"ms": 30}, {"ms": 10, "shared": True}, cpu=1, fps=10, streams=4), 6.25),
        (chain({"ms": 10} | GPU, {"ms": 10, "shared": True} | GPU, fps=25, streams=10), 5),
        (chain({"ms": 10} | GPU, {"ms": 10, "shared": True} | GPU, in_flight=1000, streams=10), 5),
        (chain({"ms": 30, "workers": 8}, {"ms": 10}, cpu=1, in_flight=10**6), 25),
    ],
)
def test_a_backlog_of_half_done_frames_does_not_skew_the_rate(pipeline, fps):
    run = simulate(pipeline)
    assert run.fps_per_stream == pytest.approx(fps, rel=0.005)
    assert run.overloaded == bool(pipeline.fps)


def test_one_frame_from_each_camera_is_no_overload():
    assert not simulate(chain({"ms": 10}, {"ms": 30}, frames=1, fps=10, streams=3)).overloaded


def test_a_buffer_that_could_never_fill_is_refused():
    with pytest.raises(InputError, match="'buffer' would never fill"):
        chain({"ms": 40}, fps=30, buffer=2)
    assert simulate(chain({"ms": 40, "queue": 0}, fps=50, buffer=2)).drop_rate == pytest.approx(0.5, abs=0.01)
