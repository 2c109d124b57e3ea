"""Models of the ways in which threaded programs are written, from recordings with exact clocks."""

import numpy as np
import pytest

from edgewise.simulator import from_recording, simulate
from edgewise.simulator.times import mean_of
from edgewise.spans import Recording, Span

FRAMES = range(100)


@pytest.fixture(autouse=True)
def _eight_cores(monkeypatch):
    monkeypatch.setattr("edgewise.simulator.recorded.thread_count", lambda _: 8)


def model(spans, work=()):
    """Spans are (name, frame, thread, start, length) in ms, and threads compute only in (thread, start, length)."""
    threads, starts, lengths = map(np.array, zip(("", 0, 0), *work, strict=True))

    def cpu_ns(at, thread=None):
        return round(1e6 * (at - starts).clip(0, lengths)[threads == thread if thread else ...].sum())

    made = Recording()
    for name, frame, thread, start, length in spans:
        on, clock = "gpu" if name == "gpu" else None, cpu_ns(start + length, thread)
        times = round(1e6 * start), round(1e6 * length), clock - cpu_ns(start, thread), cpu_ns(start + length)
        made.spans.append(Span(name, frame, None, on, thread, *times, 0, clock))
    return from_recording(made)


def fps(pipeline):
    return pytest.approx(simulate(pipeline).fps_per_stream, rel=0.03)


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("loads_at", [1, 50])
def test_loading_a_model_costs_neither_time_nor_cores(loads_at, marked):
    spans = [("read", frame, "reader", frame, 1) for frame in FRAMES]
    spans += [("infer", frame, "main", 1 + 4 * frame + 900 * (frame >= loads_at), 4) for frame in FRAMES]
    load = ("load", None, "main", 1 + 4 * loads_at, 900)
    found = model(spans + [load] * marked, [span[2:] for span in [*spans, load]]).stages.values()
    assert [mean_of(stage.ms) for stage in found] == pytest.approx([1, 4], rel=0.01)
    assert [stage.cores for stage in found] == pytest.approx([1, 1], rel=0.01)


def test_work_between_stages_that_comes_again_and_again_counts():
    spans = [("read", frame, "main", frame + 40 * (frame // 20), 1) for frame in FRAMES]
    assert mean_of(model(spans, [("main", 0, 260)]).stages["read"].ms) == pytest.approx(255 / 95, rel=0.01)


def test_work_before_a_device_stage_counts():
    spans = [(name, frame, "main", 6 * frame + at, 1) for frame in FRAMES for name, at in (("read", 0), ("gpu", 5))]
    found = model(spans, [("main", 6 * frame, 5) for frame in FRAMES])
    assert (fps(found), found.stages["read"].cores) == (1000 / 6, pytest.approx(1, rel=0.03))


@pytest.mark.parametrize("numbered", [False, True])
def test_stages_share_a_pool_of_threads(numbered):
    spans, free = [("read", frame, "main", frame / 10, 0.1) for frame in FRAMES], [0.1, 0.2, 0.3]
    for frame, ms in enumerate(np.random.default_rng(0).uniform(1, 11, len(FRAMES)).round(1)):
        worker, number = int(np.argmin(free)), frame if numbered else None
        spans += [("a", number, f"{worker}", free[worker], ms), ("b", number, f"{worker}", free[worker] + ms, 6)]
        free[worker] += ms + 6
    found = model(spans)
    assert (fps(found), found.stages["b"].after) == (1000 * len(FRAMES) / np.mean(free), ("a",))


def test_tiles_of_a_frame_run_side_by_side():
    spans = [("read", frame, "main", 5 * frame, 1) for frame in FRAMES]
    spans += [("tile", frame, worker, 5 * frame + 1, 4) for frame in FRAMES for worker in "abc"]
    found = model(spans, [span[2:] for span in spans])
    assert (fps(found), found.stages["tile"].cores, found.stages["tile"].workers) == (200, 3, 1)


def test_an_outer_stage_that_waits_for_other_threads_takes_no_time():
    loop = [("all", "main", 0, 7), ("read", "main", 0, 1), ("a", "a", 1, 3), ("b", "b", 1, 5), ("join", "main", 6, 1)]
    spans = [(name, frame, thread, 7 * frame + at, ms) for frame in FRAMES for name, thread, at, ms in loop]
    assert fps(model(spans)) == 1000 / 7


def test_tasks_of_one_thread_wait_at_the_same_time():
    task = [("read", 0, 1), ("call", 1, 13.5), ("post", 14.5, 1)]
    spans = [(name, frame, "loop", 4 * frame + at, ms) for frame in FRAMES for name, at, ms in task]
    found = model(spans, [span[2:] for span in spans if span[0] != "call"])
    assert (fps(found), found.stages["call"].cores) == (4000 / 15.5, 0)
    assert [stage.thread for stage in found.stages.values()] == ["read", None, "read"]
