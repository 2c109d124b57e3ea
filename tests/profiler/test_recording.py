import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edgewise.errors import InputError
from edgewise.profiler import export_steps, profile, read_trace, record
from edgewise.profiler.phases import METHODS
from edgewise.profiler.recording.changes import Changes
from edgewise.profiler.recording.frameworks import Torch

STORED = Path(__file__).parents[1] / "stored" / "profile-recording-1.safetensors"
WINDOWS = STORED.with_name("profile-windows-1")
RECORDER, JOURNAL = (f"edgewise.profiler.recording.{module}" for module in ("recorder", "journal"))


@pytest.fixture(params=[0, 1 << 40], ids=["long", "short"])
def keeper_bytes(request, monkeypatch):
    """A long run is added up as it goes, and a short one when it is read."""
    monkeypatch.setattr(f"{JOURNAL}.KEEPER_BYTES", request.param)
    return request.param


@pytest.fixture
def train():
    torch = pytest.importorskip("torch")

    def train(run, steps, device="cpu"):
        """Every 50th step evaluates."""
        model, data = torch.nn.Linear(8, 8).to(device), torch.ones(4, 8, device=device)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        with run:
            for step in range(steps):
                if step % 50 == 49:
                    with torch.no_grad():
                        model(data).argmax(1).sort()
                else:
                    optimizer.zero_grad()
                    model(data).square().mean().backward()
                    optimizer.step()
                run.step()

    return train


def test_a_whole_run_in_windows(tmp_path, train, capsys, keeper_bytes):
    shutil.copytree(WINDOWS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "recording-1.safetensors").write_bytes(STORED.read_bytes())
    train(record(tmp_path, framework="torch", overhead=1e9), 151)
    assert "operator coverage 100%" in capsys.readouterr().err
    run = profile(tmp_path, top=99)
    first, rare = run.summary.phases
    assert (run.summary.steps, first.name, rare.name, rare.steps) == (151, "train", "evaluate", [49, 99, 149])
    assert {each.name: each.calls for each in first.top_host}["aten::linear"] == 148
    kept = [".windows"] if keeper_bytes else [".safetensors", ".steps"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == kept
    assert len(run.ledger.weight) < 30
    assert ["aten::sort" in read_trace(path).texts for path in export_steps(run, tmp_path / "steps")] == [False, True]


def test_sampling_times_every_step_and_finds_the_rare_phase(tmp_path, train, cli, monkeypatch):
    monkeypatch.setattr(f"{RECORDER}.FREE_NS", 0)
    train(record(tmp_path, framework="torch", overhead=1e-9), 301)
    run = profile(tmp_path)
    assert run.summary.steps == 301
    assert 52 / 301 <= run.summary.coverage < 0.5
    assert (run.ledger.time > 0).all()
    assert 49 in run.summary.phases[1].steps
    said = cli("profile", tmp_path).out
    assert f"Operator coverage is {run.summary.coverage:.0%}" in said
    assert "Phases, estimated" in said
    assert "Estimated from" in run.summary.bottleneck.sentence


def test_names_are_phases_whether_sampled_or_not(tmp_path, cli, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(f"{RECORDER}.FREE_NS", 0)
    names = ["track"] * 80 + (["learn"] * 29 + ["../\x1b[2Jsave"]) * 4 + ["track"] * 20 + ["end"]
    names[3] = None
    with record(tmp_path, framework="torch", overhead=1e-9) as run:
        for name in names:
            torch.ones(3).sum()
            run.step(name)
        with pytest.raises(InputError, match="must be text"):
            run.step(7)
    for method in METHODS:
        phases = profile(tmp_path, method=method).summary.phases
        for name in set(names) - {None}:
            [phase] = (phase for phase in phases if phase.name == name)
            assert phase.steps == [step for step, each in enumerate(names) if each == name]
            assert (bool(phase.top_host), phase.guessed_steps) == (name != "end", 0)
    said = cli("profile", tmp_path, "--export", tmp_path / "steps", "--report", tmp_path / "page.html").out
    assert "No step of end was sampled" in said
    assert "\x1b" not in said
    assert {path.stem for path in (tmp_path / "steps").iterdir()} >= {"track", "learn", "-----2jsave"}


@pytest.mark.parametrize("name", [None, "train"])
def test_a_slow_first_step_does_not_stand_for_unsampled_ones(tmp_path, monkeypatch, name):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(f"{RECORDER}.FREE_NS", 0)
    data = torch.ones(300, 300)
    with record(tmp_path, framework="torch", overhead=1e-9) as run:
        time.sleep(0.4)
        for _ in range(1000):
            data @ data
            run.step(name)
    summary = profile(tmp_path).summary
    assert 0.35e6 < summary.split_us["idle"] < 0.4e6 + 0.4 * (summary.total_us - 0.4e6)
    assert sum(each.calls for phase in summary.phases for each in phase.top_host if each.name == "aten::mm") >= 52
    assert all(path.exists() for path in export_steps(profile(tmp_path), tmp_path / "steps"))


def calls_for_a_window(times):
    changes = Changes()
    return [
        step
        for step, time in enumerate(times)
        if changes.after(step, "", time, sampled=step < 50) or changes.expects(step + 1)
    ]


def test_a_shift_in_step_times_or_a_long_quiet_calls_for_a_window():
    assert calls_for_a_window([2000] * 112 + [1000] * 400)[:2] == [127, 306]


def test_a_rare_slow_step_is_awaited_by_its_rhythm():
    assert calls_for_a_window(([1000] * 79 + [50_000]) * 3) == [79, 159, 238]


def sampled_run(tmp_path, monkeypatch, steps, unusual):
    """Steps of one product, where `unusual` may do something else first."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(f"{RECORDER}.FREE_NS", 0)
    data = torch.ones(300, 300)
    with record(tmp_path, framework="torch", overhead=1e-9) as run:
        for step in range(steps):
            unusual(step, torch)
            data @ data
            run.step("train")
    return profile(tmp_path).summary


def test_a_stall_that_was_only_timed_is_charged_to_no_operator(tmp_path, monkeypatch):
    summary = sampled_run(tmp_path, monkeypatch, 200, lambda step, _: time.sleep(1) if step == 150 else None)
    [phase] = summary.phases
    assert phase.unexplained_us + phase.split_us["idle"] > 0.9e6
    assert sum(phase.split_us.values()) + phase.unexplained_us == pytest.approx(phase.total_us)
    assert phase.top_host[0].per_step_us * 200 < phase.total_us - 0.9e6
    assert summary.bottleneck.kind in ("unexplained", "idle")


def test_stalls_that_recur_stand_for_those_that_were_only_timed(tmp_path, monkeypatch):
    def load(step, torch):
        if step % 20 == 19:
            with torch.profiler.record_function("get_batch"):
                time.sleep(0.1)

    [phase] = sampled_run(tmp_path, monkeypatch, 200, load).phases
    assert (phase.sampled_steps, phase.unexplained_us) == (52, 0)
    assert phase.split_us["input_wait"] == pytest.approx(1e6, rel=0.25)


def test_jax_beside_torch(tmp_path, keeper_bytes):
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, the framework must be named")
    data = jax.numpy.ones((128, 128))
    multiply, order = jax.jit(lambda x: x @ x), jax.jit(lambda x: x.sort().argmax())
    multiply(data), order(data)
    run = record(tmp_path).start()
    for step in range(21):
        (order if step % 10 == 9 else multiply)(data).block_until_ready()
        run.step()
    run.stop()
    summary = profile(tmp_path, top=99).summary
    assert summary.steps == 21
    assert summary.phases[1].steps == [9, 19]
    assert ["sort" in str(phase.top_host) for phase in summary.phases] == [False, True]


@pytest.mark.parametrize("free_ns", [0, 10**12], ids=["sampled", "whole"])
def test_a_jax_loop_that_never_waits_for_its_results(tmp_path, monkeypatch, free_ns):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(f"{RECORDER}.FREE_NS", free_ns)
    weights, other = jax.numpy.eye(600), jax.numpy.ones((300, 300))
    train, evaluate = jax.jit(lambda x: jax.numpy.tanh(x @ x), donate_argnums=0), jax.jit(lambda x: x.sort())
    weights, _ = train(weights), evaluate(other)
    began = time.perf_counter()
    with record(tmp_path, framework="jax", overhead=1e-9) as run:
        for step in range(100):
            if step % 10 == 9:
                evaluate(other)
            else:
                weights = train(weights)
            run.step()
        weights.block_until_ready()
    seconds, summary = time.perf_counter() - began, profile(tmp_path, top=99).summary
    assert (summary.steps, summary.phases[1].steps[:5]) == (100, [9, 19, 29, 39, 49])
    assert ["sort" in str(phase.top_host) for phase in summary.phases] == [False, True]
    assert "edgewise" not in str(summary.phases)
    assert summary.total_us < 1e6 * seconds
    assert summary.phases[0].step_us["p50"] > 0.2 * summary.phases[0].step_us["mean"]


def test_cuda_kernels_are_recorded(tmp_path, train):
    if not sys.modules["torch"].cuda.is_available():
        pytest.skip("no GPU")
    train(record(tmp_path, framework="torch"), 10, "cuda")
    summary = profile(tmp_path).summary
    assert summary.device.busy_us > 0
    assert summary.phases[0].top_device


@pytest.mark.parametrize("replayed", [False, True], ids=["eager", "graph"])
def test_a_cuda_loop_that_never_waits_for_its_results(tmp_path, monkeypatch, replayed):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    from edgewise.nn.hardware import Replayed

    monkeypatch.setattr(f"{RECORDER}.FREE_NS", 0)
    data = torch.ones(4096, 4096, device="cuda")

    def train():
        return (data @ data).tanh()

    step = Replayed(train, data.device) if replayed else train
    with record(tmp_path, framework="torch", overhead=1e-9) as run:
        for _ in range(300):
            step()
            run.step()
    summary = profile(tmp_path).summary
    usual = max(summary.phases, key=lambda phase: len(phase.steps))
    assert summary.steps == 300
    assert usual.top_device
    assert usual.step_us["p50"] > 500  # No GPU does these 137 billion operations faster; the host asks in 20 µs.


def test_a_killed_run_keeps_its_finished_windows(tmp_path, keeper_bytes):
    pytest.importorskip("torch")
    script = f"""
import os, signal, torch, {RECORDER} as recorder, {JOURNAL} as journal
journal.KEEPER_BYTES = {keeper_bytes}
with recorder.record({str(tmp_path)!r}, overhead=1e9) as run:
    for step in range(70):
        torch.ones(3).sum()
        run.step()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    # The keeper shares the pipes, so this returns when it has finished.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ | {"RANK": "0"})
    assert result.returncode == -signal.SIGKILL
    assert profile(tmp_path).summary.steps == 52
    assert bool(list(tmp_path.glob("*.windows"))) == bool(keeper_bytes)


def test_ctrl_c_while_a_window_is_written_loses_nothing(tmp_path, train, monkeypatch):
    stop = Torch.stop

    def interrupted(self, folder):
        signal.raise_signal(signal.SIGINT)
        stop(self, folder)

    monkeypatch.setattr(Torch, "stop", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(record(tmp_path, framework="torch"), 20)
    summary = profile(tmp_path).summary
    assert (summary.steps >= 4, summary.coverage, summary.notes) == (True, 1, [])
    assert not sys.modules["torch"].autograd._profiler_enabled()


def test_ranks_keep_each_other_s_files(tmp_path, train, monkeypatch):
    shutil.copy(STORED, tmp_path / "recording-0.safetensors")
    monkeypatch.setenv("RANK", "1")
    train(record(tmp_path, framework="torch"), 3)
    assert (profile(tmp_path).summary.ranks, profile(next(tmp_path.glob("recording-1.*"))).summary.steps) == (2, 3)


def test_misuse(tmp_path):
    with pytest.raises(InputError, match="needs a recording that is running"):
        record(tmp_path).step()
    with pytest.raises(InputError, match="torch or jax"):
        record(tmp_path, framework="theano").start()
    with pytest.raises(InputError, match="positive share"):
        record(tmp_path, overhead=0)


def test_the_stored_recording_opens_alone_and_as_ranks(tmp_path):
    for rank in range(2):
        shutil.copy(STORED, tmp_path / f"recording-{rank}.safetensors")
    alone, both = profile(STORED).summary, profile(tmp_path).summary
    assert (alone.steps, alone.phases[1].steps, both.ranks) == (100, [49, 99], 2)
    assert [phase.steps for phase in both.phases] == [phase.steps for phase in alone.phases]
    assert both.phases[0].top_host[0].per_step_us == alone.phases[0].top_host[0].per_step_us


def test_stored_windows_open_and_damage_to_them_is_named(tmp_path):
    assert [(phase.name, phase.steps) for phase in profile(WINDOWS).summary.phases] == [
        ("train", [0, 1, 2]),
        ("save", [3]),
    ]
    [journal] = shutil.copytree(WINDOWS, tmp_path / "copy").rglob("*.jsonl")
    whole = journal.read_text()
    journal.write_text(whole + '{"timed": [], "sampled": [5], "names": [""]}\n{"timed": [1')
    summary = profile(tmp_path / "copy").summary
    assert (summary.steps, summary.notes[0]) == (5, "The operators of 1 window(s) are lost: its files are missing.")
    journal.write_text(whole.replace("9000", "-1"))
    with pytest.raises(InputError, match=r"steps-1.jsonl is damaged after 2 steps"):
        profile(tmp_path / "copy")


def test_a_full_disk_stops_the_recording_and_not_the_run(tmp_path, train):
    resource = pytest.importorskip("resource")
    limits, run = resource.getrlimit(resource.RLIMIT_FSIZE), record(tmp_path, framework="torch")
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.warns(UserWarning, match="incomplete.*too large"):
            train(run, 40)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run.steps == 40


def test_a_damaged_recording_is_refused_by_name(tmp_path):
    (tmp_path / "recording-0.safetensors").write_bytes(STORED.read_bytes()[:-10])
    with pytest.raises(InputError, match=r"recording-0\.safetensors is damaged"):
        profile(tmp_path)
