"""Exact accounting, against counting microseconds one by one."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewise import spans
from edgewise.errors import InputError
from edgewise.profiler import profile
from edgewise.profiler.operators import KEYS, kind_of

SPANS = st.tuples(st.integers(0, 60), st.integers(0, 39), st.integers(0, 2))
KERNELS = {"gemm": "compute", "ncclKernel_AllReduce": "communication", "Memcpy HtoD": "data_movement"}


def times(usages):
    return {each.name: each.total_us for each in usages if each.total_us}


@given(found=st.lists(SPANS, min_size=1, max_size=12, unique=True))
def test_self_time(reused, found):
    events = [reused.event(f"op{index}", ts, dur, tid=tid) for index, (ts, dur, tid) in enumerate(found)]
    expected = Counter()
    for tid in range(3):
        for now in range(100):
            if running := [e for e in events if e["tid"] == tid and e["ts"] <= now < e["ts"] + e["dur"]]:
                expected[max(running, key=lambda event: (event["ts"], -event["dur"]))["name"]] += 1
    (phase,) = profile(reused.write([*events, reused.mark(0, 0, 100)]), top=99).summary.phases
    assert times(phase.top_host) == expected
    assert phase.split_us["compute"] == pytest.approx(len({t for ts, dur, _ in found for t in range(ts, ts + dur)}))


@given(found=st.lists(st.tuples(SPANS, st.sampled_from(list(KERNELS))), min_size=1, max_size=10), wait=SPANS)
def test_device_time(reused, found, wait):
    events = [reused.mark(0, 0, 100), reused.event("enumerate(DataLoader)#_Iter.__next__", *wait[:2])]
    for stream, ((ts, dur, device), name) in enumerate(found):
        events += [reused.event(name, ts, dur, "kernel", device, stream)]
        events += [reused.event("forward", 0, 99, "gpu_user_annotation", device, stream)]
    devices, expected = {device for (*_, device), _ in found}, dict.fromkeys(KEYS, 0)
    for device in devices:
        for now in range(100):
            kinds = [KERNELS[name] for (ts, dur, on), name in found if on == device and ts <= now < ts + dur]
            kinds += ["input_wait"] * (0 <= now - wait[0] < wait[1])
            expected[min(kinds, key=KEYS.index, default="idle")] += 1 / len(devices)
    summary = profile(reused.write(events)).summary
    busy = len({now for (ts, dur, _), _ in found for now in range(ts, ts + dur)})
    span = max(ts + dur for (ts, dur, _), _ in found) - min(ts for (ts, *_), _ in found)
    assert (summary.device.busy_us, summary.device.idle_us) == (busy, span - busy)
    assert summary.split_us == pytest.approx(expected)


def test_device_times_of_real_traces(real_traces):
    for name, expected in json.loads((real_traces / "expected.json").read_text()).items():
        summary = profile(real_traces / name, top=5).summary
        assert (summary.device.busy_us, summary.device.idle_us) == (expected["busy_us"], expected["idle_us"])
        assert times(summary.phases[0].top_device) == dict(expected["top_device_operators_us"])


def test_self_time_equals_pytorch_s(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8))
    with torch.autograd.profiler.profile(use_kineto=True) as recorded, torch.profiler.record_function("ProfilerStep#0"):
        model(torch.ones(4, 8)).square().mean().backward()
    recorded.export_chrome_trace(str(tmp_path / "trace.json"))
    expected = {each.key: each.self_cpu_time_total for each in recorded.key_averages() if each.key != "ProfilerStep*"}
    assert times(profile(tmp_path / "trace.json", top=99).summary.phases[0].top_host) == pytest.approx(
        expected, abs=0.01
    )


def test_a_kernel_belongs_to_the_step_that_launched_it(traces):
    events = traces.steps([["a"] * 9, ["b"] * 9, ["c"] * 9])
    events += [
        *traces.launch("early", 1, 3, 100),
        *traces.launch("late", 50, 120, 90),
        *traces.launch("own", 99, 220, 5),
    ]
    events += [traces.event("unlaunched", 211, 5, "kernel", 0, 7), *traces.launch("last", 200, 230, 5)]
    phases = profile(traces.write(events)).summary.phases
    assert [set(times(phase.top_device)) for phase in phases] == [{"early", "late"}, {"unlaunched", "own"}, {"last"}]


def test_the_oldest_pytorch_links_kernels_by_arrows(traces):
    events = [*traces.steps([["a"], ["b"]]), traces.event("a", 20, 3, "", "CUDA functions", 0)]
    arrow = {"cat": "cpu_to_cuda", "name": "a", "id": 1}
    events += [arrow | {"ph": "s", "ts": 0, "pid": 100, "tid": 1}]
    events += [arrow | {"ph": "f", "ts": 20, "pid": "CUDA functions", "tid": 0}]
    assert [times(phase.top_device) for phase in profile(traces.write(events)).summary.phases] == [{"a": 3}, {}]


def test_operators_between_steps_go_to_the_nearest_with_all_they_call(traces):
    events = [traces.mark(0, 0, 10), traces.event("a", 0, 9), traces.mark(1, 100, 10), traces.event("b", 100, 9)]
    events += [traces.event("log", 12, 60), traces.event("flush", 70, 2), traces.event("fetch", 90, 5)]
    events += [traces.event("epoch", -1, 112, "user_annotation"), traces.event("compile", -500, 400)]
    summary = profile(traces.write(events)).summary
    assert [times(phase.top_host) for phase in summary.phases] == [
        {"log": 58, "a": 9, "flush": 2},
        {"b": 9, "fetch": 5},
    ]
    assert times(summary.outside_steps.top_host) == {"compile": 400}


def test_no_step_is_dropped_or_doubled(traces):
    events = [*traces.steps([["a", "b"]] * 3), *traces.steps([["a", "b"]] * 2, start=100), traces.mark(2, 150, 0)]
    events += [traces.mark(0, 1, 20) | {"tid": 2}, traces.mark(0, 30, 20) | {"cat": "gpu_user_annotation"}]
    assert [phase.steps for phase in profile(traces.write(events)).summary.phases] == [[0, 1, 2, 3, 4, 5]]


def test_steps_on_two_threads_at_once(traces):
    events = []
    for tid, name in enumerate("ab"):
        events += [traces.event("model_run", tid, 50, tid=tid), traces.event(name, 10, 30, tid=tid)]
    assert [times(phase.top_host) for phase in profile(traces.write(events)).summary.phases] == [{"a": 30}, {"b": 30}]


def test_a_named_step(traces):
    path = traces.write([traces.event(f"batch {index}", 10 * index, 8) for index in range(3)])
    summary = profile(path, step="batch").summary
    assert (summary.steps, summary.steps_inferred, summary.split_us["compute"]) == (3, False, 24)
    with pytest.raises(InputError, match="no host event is named 'bat'"):
        profile(path, step="bat")


def test_python_frames_count_only_where_they_load_input(traces):
    frames = {"dataloader_test.py(3): train": (0, 100), "train.py(9): get_batch": (0, 60)}
    events = [traces.event(name, *span, "python_function") for name, span in frames.items()]
    events += [traces.mark(0, 0, 100), traces.event("aten::mm", 10, 10), traces.event("aten::mm", 70, 20)]
    summary = profile(traces.write(events)).summary
    assert (summary.split_us["input_wait"], summary.split_us["compute"]) == (60, 20)


def test_a_loader_s_frames_leave_its_time_to_its_annotation(traces):
    frame = traces.event("torch/utils/data/dataloader.py(783): _next_data", 1, 58, "python_function")
    [phase] = profile(
        traces.write([traces.mark(0, 0, 100), traces.event("enumerate(DataLoader)#x", 0, 60), frame])
    ).summary.phases
    assert [(each.name, each.total_us) for each in phase.top_host] == [("enumerate(DataLoader)#x", 60)]


def test_a_frame_is_a_step(tmp_path):
    events = []
    for stream in range(2):
        for frame in range(5):
            known = {"frame": frame, "stream": stream}
            events += [spans.Event("decode", "stage", 1000 * frame, 1000, "python", f"reader {stream}", known)]
            events += [
                spans.Event("detect", "stage", 1000 + 9000 * (2 * frame + stream), 9000, "python", "main", known)
            ]
    spans.write_trace(tmp_path / "trace.json", events)
    summary = profile(tmp_path / "trace.json").summary
    (phase,) = summary.phases
    assert (summary.steps, summary.total_us, phase.step_us["p50"]) == (10, 91, 10)
    assert (summary.bottleneck.kind, summary.bottleneck.operator) == ("compute", "detect")


def test_frames_of_the_next_video_are_other_steps(traces):
    events = [traces.event("detect", 10 * index, 10, "stage", frame=index % 3) for index in range(6)]
    summary = profile(traces.write([*events, traces.event("detect", 60, 500, "stage")])).summary
    assert (summary.steps, summary.total_us, summary.outside_steps.total_us) == (6, 60, 500)
    assert "outside the steps" in summary.bottleneck.sentence


@pytest.mark.parametrize(
    ("kind", "names"),
    {
        "compute": ["aten::conv_transpose2d", "aten::addmm", "broadcast_add_fusion.1", "input_transpose_fusion_add"],
        "data_movement": ["aten::_to_copy", "copy-done.2", "Transpose", "cudnn::nchwToNhwcKernel<float>", "MemcpyH2D"],
        "communication": ["ncclDevKernel_Generic", "all-reduce-start.3", "gloo:all_gather", "CollectiveReduceV2"],
        "input_wait": ["IteratorGetNext", "infeed.1", "## load_batch ##", "data_loading"],
        "idle": ["cudaStreamSynchronize", "hipLaunchKernel", "ExecutorState::Process"],
    }.items(),
)
def test_kinds(kind, names):
    assert {name: KEYS[kind_of(name, "", False)] for name in names} == dict.fromkeys(names, kind)


def test_an_operator_in_xlas_pool_lasts_until_its_work_is_done(traces):
    """`dot` returns at 10. Another thread finishes it at 70, runs what waited for it, and marks the end at 90."""
    pool = [("ThreadpoolListener::StartRegion", 20, 0), ("tanh", 70, 20), ("end: tanh", 89, 0), ("end: dot", 90, 0)]
    events = [traces.mark(0, 0, 100), traces.event("dot", 0, 10, ""), traces.event("Buffer::Await", 10, 80, "")]
    [phase] = profile(traces.write(events + [traces.event(*each, "", tid=2) for each in pool])).summary.phases
    assert {each.name: each.total_us for each in phase.top_host} == {"Buffer::Await": 80, "dot": 70, "tanh": 20}
    assert (phase.split_us["compute"], phase.split_us["idle"]) == (90, 10)
