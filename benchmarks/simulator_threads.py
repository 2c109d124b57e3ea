"""Record small threaded programs with one stream, predict other loads, and run each for real, in one process.

They check the way that models are built on programs unlike the video pipeline. The machine must be otherwise idle.
"""

import hashlib
import queue
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from benchmarks.harness import print_table
from edgewise import simulator, spans

SECONDS, SETTLING, ROUNDS, QUEUE, STREAMS = 1.5, 0.3, 5, 2, (1, 2, 4, 6)
Stages = dict[str, Callable[[], object]]


def programs() -> dict[str, tuple[Stages, bool]]:
    """Each has its stages, and whether they have a thread each. All work releases the global lock."""
    rng, device, busy_until = np.random.default_rng(0), threading.Lock(), 0.0
    picture = cv2.GaussianBlur(rng.integers(0, 255, (720, 1280, 3), np.uint8), (15, 15), 5)
    raw, jpeg = picture.tobytes(), cv2.imencode(".jpg", picture)[1]

    def on_device() -> None:
        nonlocal busy_until
        with device:
            busy_until = done = max(busy_until, time.monotonic()) + 0.006
        time.sleep(max(done - time.monotonic(), 0))

    pictures = {
        "decode": lambda: cv2.imdecode(jpeg, cv2.IMREAD_COLOR),
        "infer": lambda: cv2.medianBlur(picture, 5),
        "encode": lambda: cv2.imencode(".jpg", picture),
    }
    hashing = {
        "read": lambda: hashlib.sha256(raw),
        "infer": lambda: hashlib.sha512(raw),
        "pack": lambda: zlib.crc32(raw),
    }
    return {
        "Pictures, a thread a stage": (pictures, True),
        "Hashes, a thread a stage": (hashing, True),
        "Pictures and a sleep for a GPU, one loop": (pictures | {"network": on_device}, False),
    }


def run(stages: Stages, threaded: bool, streams: int) -> float:
    """Frames a second per stream."""
    began, finished = time.monotonic(), list[float]()

    def frames() -> Iterator[int]:
        frame = 0
        while time.monotonic() < began + SECONDS:
            yield (frame := frame + 1)

    def work(stream: int, names: list[str], source: queue.Queue | None, sink: queue.Queue | None) -> None:
        for frame in iter(source.get, None) if source else frames():
            for name in names:
                with spans.stage(name, frame=frame, stream=stream, on="gpu" if name == "network" else None):
                    stages[name]()
            sink.put(frame) if sink else finished.append(time.monotonic())
        if sink:
            sink.put(None)

    groups = [[name] for name in stages] if threaded else [list(stages)]
    with ThreadPoolExecutor(streams * len(groups)) as threads:
        for stream in range(streams):
            queues = [None, *(queue.Queue(QUEUE) for _ in groups[1:]), None]
            for place, names in enumerate(groups):
                threads.submit(work, stream, names, *queues[place : place + 2])
    return sum(SETTLING <= when - began < SECONDS for when in finished) / (SECONDS - SETTLING) / streams


def recorded(stages: Stages, threaded: bool) -> simulator.Pipeline:
    with spans.recording() as recording:
        run(stages, threaded, 1)
    return simulator.from_recording(recording)


def errors(stages: Stages, threaded: bool) -> list[float]:
    """A shared host's speed drifts by a tenth in seconds, so each run is predicted from the recordings around it."""
    found, after = [], recorded(stages, threaded)
    for removed, streams in [*((None, count) for count in STREAMS), *(("infer", count) for count in STREAMS[::3])]:
        real = run({name: work for name, work in stages.items() if name != removed}, threaded, streams)
        before, after = after, recorded(stages, threaded)
        models = (simulator.remove(model, removed) if removed else model for model in (before, after))
        found.append(np.mean([simulator.simulate(model, streams).fps_per_stream for model in models]) / real - 1)
    return found


if __name__ == "__main__":
    cv2.setNumThreads(1)
    # Until it has freed a large block, glibc returns pictures' pages in some runs and not others, doubling "decode".
    np.empty(30 << 20, np.uint8)
    header = [
        "Error",
        *(f"{count} stream(s)" for count in STREAMS),
        *(f"A stage less, {count}" for count in STREAMS[::3]),
    ]
    medians = {name: np.median([errors(*program) for _ in range(ROUNDS)], 0) for name, program in programs().items()}
    print_table(header, [[name, *(f"{error:+.1%}" for error in row)] for name, row in medians.items()])
