"""The data sets, the clock and the table that all benchmarks use."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from edgewise.tracking import data
from edgewise.tracking.formats.detections import Hints
from edgewise.tracking.formats.sequences import DETECTION_FILES, find_sources, read_sequence

SETS = ("dancetrack", "dancetrack-5fps", "mot17", "mot17-5fps", "mot17-frcnn", "kitti", "pets09")


def dev(name: str) -> Path:
    return Path(os.environ["EDGEWISE_DATA"]) / "tracking" / "dev" / name


def sequences(name: str) -> list[data.Sequence]:
    return [read_sequence(source, Hints())[0] for source in find_sources(dev(name), DETECTION_FILES)]


def by_frame(sequence: data.Sequence) -> list[data.Detections]:
    found = sequence.detections
    return [found.take(found.frames == frame) for frame in range(found.frames.max() + 1)]


def fastest(runs: dict[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Return each run's least seconds. They take turns, so a slow moment of the machine is no one's alone."""
    times = dict.fromkeys(runs, float("inf"))
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run `edgewise`, and return its seconds and its peak megabytes."""
    # A fresh, small parent, since a child's peak starts from that of the process that forked it.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    line = [sys.executable, "-c", measure, sys.executable, "-m", "edgewise", *map(str, arguments)]
    seconds, megabytes = subprocess.check_output(line, env=os.environ | environment).split()
    return float(seconds), float(megabytes)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
