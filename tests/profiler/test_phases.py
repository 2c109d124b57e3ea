import gzip
import json

import numpy as np
import pytest

from edgewise.errors import InputError
from edgewise.profiler import profile
from edgewise.profiler.phases import METHODS
from edgewise.profiler.sampling import place_unsampled

FORWARD = ["load", *["linear", "relu", "norm"] * 6, "softmax"]
TRAIN, EVALUATE = [*FORWARD, "loss", *["mm", "sum", "mask"] * 6, "update"], [*FORWARD, "argmax"]
CYCLE = [[step for step in range(200) if step % 50 in places] for places in (range(40), range(40, 49), [49])]
STEADY = {
    "a100_control.json.gz": 6,
    "horovod_timeline.json": 1,
    "jax_tpu_inference.xplane.pb": 100,
    "mi300x_resnet.json.gz": 3,
    "ort_cpu_100runs.json.gz": 100,
    "resnet50_v100_workers0.pt.trace.json.gz": 6,
    "resnet50_v100_workers4.pt.trace.json.gz": 6,
    "tf_cpu_keras.trace.json.gz": 1,
    "tf_gpu_bert.xplane.pb": 1,
    "v100_ns_resolution.json.gz": 5,
}


def phases(path, **options):
    return [phase.steps for phase in profile(path, **options).summary.phases]


@pytest.mark.parametrize("method", METHODS)
def test_real_phases(real_traces, method):
    found = profile(real_traces / "torch_cpu_200steps.json.gz", method=method).summary.phases
    assert [(phase.name, phase.steps) for phase in found] == list(
        zip(["train", "evaluate", "checkpoint"], CYCLE, strict=True)
    )
    for name, steps in STEADY.items():
        assert phases(real_traces / name, method=method) == [list(range(steps))], name


@pytest.mark.parametrize("method", METHODS)
def test_noise_makes_no_phase_and_one_step_does(traces, method):
    random = np.random.default_rng(0)
    steps = [
        [*TRAIN, *random.choice([*TRAIN, "log", "clip"], 4), *["cudaEventQuery"] * random.integers(9)]
        for _ in range(90)
    ]
    assert len(phases(traces.write(traces.steps(steps)), method=method)) == 1
    steps[60] = ["clone", "copy", "write"] * 3
    assert phases(traces.write(traces.steps(steps)), method=method)[1:] == [[60]]


@pytest.mark.parametrize("method", METHODS)
def test_frequencies_alone_tell_phases_apart(traces, method):
    steps = [["a"] * 30 + ["b"], ["a"] + ["b"] * 30] * 5
    assert phases(traces.write(traces.steps(steps)), method=method) == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]


@pytest.mark.parametrize("first", [0, 3])
def test_one_slow_extra_operator_makes_a_phase(traces, first):
    steps = [[*TRAIN, *["save"] * 30 * (step % 5 == first)] for step in range(10)]
    assert [first, first + 5] in phases(traces.write(traces.steps(steps)))


def test_unknown_method(traces):
    with pytest.raises(InputError, match="linear, kmeans, dbscan"):
        profile(traces.write(traces.steps([TRAIN])), method="spectral")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([TRAIN] * 9, [list(range(9))]),
        ([EVALUATE] * 2, [[0, 1]]),
        ([["norm", *FORWARD]] * 4, [[0, 1, 2, 3]]),
        (([TRAIN] * 40 + [EVALUATE] * 9 + [["clone", "write"] * 9]) * 4, CYCLE),
        ([list("abcdefgh")], [[0]]),
    ],
    ids=["steady", "two", "mid-step anchor", "cycle", "no repetition"],
)
def test_steps_from_repetition(traces, steps, expected):
    run = profile(traces.write(traces.steps(steps, marked=False)))
    assert run.summary.steps_inferred
    assert "inferred" in run.summary.step_source
    assert [phase.steps for phase in run.summary.phases] == expected
    assert (np.diff(run.ledger.start) / 1000).tolist() == [10 * len(step) + 5 for step in steps[:-1]]


@pytest.mark.parametrize(
    ("name", "categories", "expected"),
    [
        ("torch_cpu_200steps", {"cpu_op"}, CYCLE),
        ("a100_control", {"cpu_op", "user_annotation"}, [list(range(6))]),
        ("a100_control", {"kernel", "gpu_memcpy"}, [list(range(6))]),
        ("ort_cpu_100runs", {"Node"}, [list(range(100))]),
    ],
)
def test_real_steps_without_their_marks(real_traces, traces, name, categories, expected):
    document = json.loads(gzip.decompress((real_traces / f"{name}.json.gz").read_bytes()))
    events = document["traceEvents"] if isinstance(document, dict) else document
    kept = [e | {"args": {}} for e in events if e.get("cat") in categories and "ProfilerStep" not in e["name"]]
    assert phases(traces.write(kept)) == expected


@pytest.mark.parametrize(("rare", "slower"), [(np.arange(49, 1000, 50), 1), (np.array([20, 333, 700, 811]), 3)])
def test_steps_that_were_only_timed_are_placed_by_cycle_or_by_time(rare, slower):
    truth = np.isin(np.arange(1000), rare).astype(np.int64)
    time = 5e7 * np.where(truth, slower, 1) * np.random.default_rng(0).lognormal(0, 0.03, 1000)
    sampled = np.where(np.arange(1000) % 317 < 64, truth, -1)
    assert place_unsampled(np.arange(len(time)), time.astype(np.int64), sampled).tolist() == truth.tolist()


def test_unsampled_stretches_follow_their_neighbours_where_step_times_overlap():
    truth = np.repeat([0, 1], [300, 900])
    time = np.exp(np.random.default_rng(0).normal(np.array([17.5, 16.5])[truth], np.array([0.9, 0.3])[truth]))
    sampled = np.full(len(truth), -1)
    sampled[:52], sampled[320:328], sampled[660:668] = 0, 1, 1
    assert (place_unsampled(np.arange(len(time)), time.astype(np.int64), sampled) != truth).sum() < 12


def test_an_exhausted_loader_is_neither_a_step_nor_a_phase(traces):
    call, seed = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", ["aten::empty", "aten::random_"]
    epoch = [[call, *TRAIN]] * 12 + [[call, *seed]] + [[call, *EVALUATE]] * 6 + [[call, *seed]]
    assert list(map(len, phases(traces.write(traces.steps(epoch * 2, marked=False))))) == [24, 12]
    shutdown = [traces.mark(5, 9000, 9000), traces.event(call, 9000, 9000)]
    assert phases(traces.write(traces.steps([[call, *TRAIN]] * 5) + shutdown)) == [list(range(6))]


def test_a_little_logging_is_no_step_but_a_save_that_no_operator_shows_is(traces):
    events, train = [], [*TRAIN, "Optimizer.step#SGD.step"]
    for epoch in range(3):
        steps = [train] * 4 + [[*train, "item"]] + [train] * 5 + [["detach"] * 4]
        events += traces.steps(steps, start=6000 * epoch, marked=False)
    assert list(map(len, phases(traces.write(events)))) == [30, 3]


def test_each_call_of_another_jax_program_is_a_step(traces):
    steps = ([["PjitFunction(train_step)", "copy"]] * 20 + [["PjitFunction(score)", "copy"]] * 4) * 3
    assert list(map(len, phases(traces.write(traces.steps(steps, marked=False))))) == [60, 12]


def test_a_step_that_compiles_is_named_so(traces):
    run = profile(traces.write(traces.steps([["backend_compile"] * 30] + [TRAIN] * 5)))
    assert run.summary.phases[0].name == "compile"
