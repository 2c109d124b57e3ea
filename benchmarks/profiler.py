"""The profiler's figures: `python -m benchmarks.profiler [reading] [large] [clustering] [recording] [sampling]`.

HolisticTraceAnalysis pins other versions of our libraries, so HTA_PYTHON names the Python of its own environment.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import profiler_inputs as inputs
from benchmarks.harness import command, fastest, print_table
from edgewise import profiler
from edgewise.profiler.phases import METHODS, find_phases

ROUNDS = 5
USUAL = ("PyTorch, one core", 8, 200), ("PyTorch", 8, 200), ("JAX", 8, 200), ("JAX", 48, 200)
HEAVY = ("PyTorch", 60, 200), ("JAX", 48, 1000)
"""Each is a model, its layers and the run's steps."""
_MEASURE = """
import gc, sys, time
{}
start = time.perf_counter()
{}
seconds = time.perf_counter() - start
print(seconds, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024, flush=True)
import os; os._exit(0)
"""
_WARM = "from edgewise import profiler; profiler.profile(sys.argv[2])"
_READERS = {
    "edgewise: read": (_WARM, "profiler.read_trace(sys.argv[1])"),
    "edgewise: read and profile": (_WARM, "profiler.profile(sys.argv[1])"),
    "json.load, collector off": ("import json; gc.disable()", "trace = json.load(open(sys.argv[1]))"),
    "HolisticTraceAnalysis: load": (
        "from hta.trace_analysis import TraceAnalysis",
        "trace = TraceAnalysis(trace_files={3: sys.argv[1]}, trace_dir='/')",
    ),
}


def _measure(name: str, trace: Path) -> tuple[float, float]:
    """Seconds after the imports, and the peak megabytes of the whole process."""
    python = os.environ["HTA_PYTHON"] if name.startswith("Holistic") else sys.executable
    line = [python, "-c", _MEASURE.format(*_READERS[name]), trace, inputs.real("ort_cpu_100runs.json.gz")]
    seconds, megabytes = subprocess.run(line, check=True, capture_output=True).stdout.split()[-2:]
    return float(seconds), float(megabytes)


def reading(folder: Path) -> None:
    inputs.write_repeated(trace := folder / "trace.json", 200e6)
    summary = profiler.profile(trace).summary
    assert (summary.steps, summary.device.busy_us) == (36, 6 * 388_587)
    names = [name for name in _READERS if "HTA_PYTHON" in os.environ or not name.startswith("Holistic")]
    results = {name: min(_measure(name, trace) for _ in range(1 if "Holistic" in name else 3)) for name in names}
    loading = [sys.executable, "-c", "import gc, json, sys; gc.disable(); trace = json.load(open(sys.argv[1]))", trace]
    whole = fastest({"json": partial(subprocess.run, loading, check=True)}, 3)["json"]
    results["json.load, whole process"] = whole, results["json.load, collector off"][1]
    results["`edgewise profile`, whole process"] = min(command("profile", trace) for _ in range(3))
    rows = [(name, f"{seconds:.2f}", round(megabytes)) for name, (seconds, megabytes) in results.items()]
    print_table([f"{trace.stat().st_size / 1e6:.0f} MB trace", "Seconds", "Peak MB"], rows)


def large(folder: Path) -> None:
    trace, rows = folder / "trace.json", []
    writers = {
        "PyTorch's, repeated": partial(inputs.write_repeated, trace, 2e9),
        "Bare events of 86 bytes": partial(inputs.write_steps, trace, 250_000, 100),
    }
    for name, write in writers.items():
        write()
        seconds, megabytes = command("profile", trace)
        rows.append((name, f"{trace.stat().st_size / 1e9:.2f}", seconds, round(megabytes)))
    print_table(["Trace", "GB", "Seconds", "Peak MB"], rows)


def clustering(folder: Path) -> None:
    truth = inputs.write_steps(trace := folder / "trace.json", 100_000, 60)
    ledger = profiler.profile(trace).ledger
    assert all(find_phases(ledger, method).tolist() == truth for method in METHODS)
    seconds = fastest({method: partial(find_phases, ledger, method) for method in METHODS}, 2)
    rows = [(method, f"{seconds[method]:.2f}", command("profile", trace, "--method", method)[0]) for method in METHODS]
    print_table(["100,000 steps", "Seconds to cluster", "Seconds for the whole command"], rows)


def _train(*arguments: object) -> list[float]:
    line = [sys.executable, "-m", "benchmarks.profiler_recording", json.dumps(arguments)]
    return json.loads(subprocess.run(line, check=True, capture_output=True).stdout)


def _recording_row(folder: Path, framework: str, layers: int, steps: int) -> list[object]:
    """A shared host drifts, so each recorded run is set against the bare ones before and after it."""
    run = partial(_train, "run", framework, layers, _train("batch", framework, layers), steps)
    bare, slower, summaries = [run(None)], [], []
    for _ in range(ROUNDS):
        recorded, between, cpu = run(str(folder))
        summaries.append((found := profiler.profile(folder)).summary)
        bare.append(run(None))
        seconds, _, bare_cpu = np.mean(bare[-2:], axis=0)
        slower.append([recorded / seconds - 1, between / (recorded - between), cpu / bare_cpu - 1])
    events, rare = found.ledger.calls.sum() / found.ledger.weight.sum(), list(range(49, steps, 50))
    exact = sum(any(phase.steps == rare for phase in summary.phases) for summary in summaries)
    (least, median, most), step_ms = (
        100 * np.quantile(slower, [0, 0.5, 1], axis=0),
        1000 * np.median(bare, 0)[0] / steps,
    )
    coverage = round(100 * np.median([summary.coverage for summary in summaries]))
    times = [float(step_ms), f"{median[0]:.1f} ({least[0]:.1f} to {most[0]:.1f})", *median[1:].tolist()]
    return [framework, f"{events:,.0f}", steps, *times, coverage, f"{exact} of {ROUNDS}"]


def recording(folder: Path, cases: Iterable[tuple[str, int, int]] = USUAL) -> None:
    header = ["Run", "Events a step", "Steps", "Step, ms", "Slower, %", "In the recorder's calls, %", "More CPU, %"]
    print_table([*header, "Coverage, %", "Rare phase exact"], (_recording_row(folder, *case) for case in cases))


def sampling(folder: Path) -> None:
    recording(folder, HEAVY)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (reading, large, clustering, recording, sampling)}
    for chosen in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as scratch:
            sections[chosen](Path(scratch))
