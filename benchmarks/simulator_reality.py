"""Record the video pipeline with one stream, predict other loads from that alone, and then run each for real.

A stream is a process that tracks the video online, as `edgewise track` does. The machine must be otherwise idle.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from benchmarks.harness import by_frame, print_table, sequences
from edgewise import simulator, spans
from edgewise.arrays import Picture
from edgewise.cli.planning import plan_files
from edgewise.jobs import cache_path
from edgewise.tracking import job as jobs
from edgewise.tracking.video import cache, pipeline
from edgewise.tracking.video.decoding import Video
from edgewise.tracking.video.layouts import Found
from edgewise.tracking.video.runtime import as_planes

MOST_STREAMS, SECONDS, SETTLING_FRAMES = 6, 2.5, 8
CASES = {"as recorded": range(1, MOST_STREAMS + 1), "heavy stage": (1, 3, 6), "cached": (1, 3, 6)}
DETR_SIZE, DEVICE_SECONDS, STAND_IN = (128, 160), 0.005, "stand-in"
ROUNDS, RECORDED_SECONDS = 3, 1.8
LEAST_FRAMES = 64
"""Of any run. The first frames are cheap to track, since lost tracks have not yet piled up."""


class Order(NamedTuple):
    video: Path
    detector: str
    case: str
    folder: Path


class StandIn:
    """Prepares the picture on the CPU, sleeps for its turn on a device that all streams share, and knows the boxes."""

    def __init__(self, busy_until: Any) -> None:
        self.names, self.calls, self._busy_until = dict[int, str](), 0, busy_until
        self._boxes = by_frame(sequences("pets09")[0])

    def __call__(self, picture: Picture) -> Found:
        as_planes(picture, (640, 640), standardize=False)
        with spans.stage("network", on="gpu"):
            with self._busy_until.get_lock():
                self._busy_until.value = done = max(self._busy_until.value, time.monotonic()) + DEVICE_SECONDS
            time.sleep(max(done - time.monotonic(), 0))
        found, self.calls = self._boxes[self.calls % len(self._boxes)], self.calls + 1
        return Found(found.boxes, found.scores, np.zeros(len(found), np.int64))


def small_detr() -> Path:
    """facebook/detr-resnet-50 in ONNX, for pictures small enough that a few seconds hold hundreds of frames."""
    path = cache_path("benchmarks", "detr", DETR_SIZE) / "detr.onnx"
    if not path.exists():
        import torch
        from transformers import AutoModelForObjectDetection

        path.parent.mkdir(parents=True, exist_ok=True)
        model = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
        torch.onnx.export(model, (torch.zeros(1, 3, *DETR_SIZE),), path, dynamo=False)
    return path


def keypoints(picture: Picture) -> None:
    """The heavy stage: ORB, which the paper's system has too."""
    cv2.ORB.create(8000).detectAndCompute(cv2.resize(picture, None, fx=1.5, fy=1.5), None)


def with_keypoints(sightings: pipeline.Sightings) -> pipeline.Sightings:
    with contextlib.closing(sightings):
        for shot, found in sightings:
            keypoints(shot.picture)
            yield shot, found


def start_worker(barrier: Any, busy_until: Any) -> None:
    global _barrier, _detected
    load, _barrier, _detected = cache.load_detector, barrier, pipeline.detected
    cache.load_detector = functools.cache(lambda name: StandIn(busy_until) if name == STAND_IN else load(name))


def job_of(order: Order) -> jobs.Job:
    """Only the cached case finds detections in its cache."""
    os.environ["XDG_CACHE_HOME"] = str(order.folder) if order.case == "cached" else tempfile.mkdtemp(dir=order.folder)
    options = jobs.Options(online=True, detector=order.detector)
    return plan_files([str(order.video)], str(order.folder / f"{os.getpid()}.txt"), options, None)[0][0]


def track(order: Order, seconds: float) -> list[float]:
    """Return when each frame was finished."""
    finished: list[float] = []

    def advance(_: int) -> None:
        finished.append(time.monotonic())
        if finished[-1] > finished[0] + seconds and len(finished) >= LEAST_FRAMES:
            raise TimeoutError

    heavy = order.case == "heavy stage"
    pipeline.detected = (lambda *a, **k: pipeline.ahead(with_keypoints(_detected(*a, **k)))) if heavy else _detected
    with contextlib.suppress(TimeoutError):
        jobs.run(job_of(order), lambda label, total: contextlib.nullcontext(advance))
    return finished


def warm_up(order: Order) -> None:
    """No worker returns before all have come, so each gets one call."""
    track(order, 0.3)
    _barrier.wait()


def fill_cache(order: Order) -> None:
    jobs.run(job_of(order._replace(case="cached")))


def record(order: Order) -> simulator.Pipeline:
    """What `--profile` does, for a few seconds."""
    with spans.recording() as recording:
        track(order, RECORDED_SECONDS)
    return simulator.from_recording(recording)


def record_keypoints(video: Path) -> simulator.Stage:
    """The new stage is timed alone, in a thread as it will run: the main thread's allocator is slower."""
    shots = list(itertools.islice(Video(video).shots(), 40))  # Decoding between the spans would count for them.

    def run() -> None:
        for shot in shots:
            with spans.stage("keypoints"):
                keypoints(shot.picture)

    with spans.recording() as recording, ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()
    return simulator.from_recording(recording).stages["keypoints"]


def measure(workers: ProcessPoolExecutor, order: Order, streams: int) -> float:
    """Frames a second per stream, while all streams run."""
    finished = [np.array(times) for times in workers.map(track, [order] * streams, [SECONDS] * streams)]
    start, end = max(times[SETTLING_FRAMES] for times in finished), min(times[-1] for times in finished)
    return float(np.mean([np.ptp(np.interp([start, end], times, range(len(times)))) for times in finished])) / (
        end - start
    )


def predict(model: simulator.Pipeline, heavy: simulator.Stage, case: str, streams: int) -> float:
    if case == "heavy stage":
        model = simulator.add(model, "keypoints", heavy, before=["describe"])
    elif case == "cached":
        model = simulator.cache(model, [name for name in model.stages if name in ("detect", "network")])
    return simulator.simulate(model, streams).fps_per_stream


def recordings(workers: ProcessPoolExecutor, order: Order) -> tuple[simulator.Pipeline, simulator.Stage]:
    return workers.submit(record, order).result(), workers.submit(record_keypoints, order.video).result()


def rows(workers: ProcessPoolExecutor, order: Order) -> Iterator[list[object]]:
    """A shared host's speed drifts by a fifth in minutes, so each run is predicted from the recordings around it."""
    list(workers.map(warm_up, [order] * MOST_STREAMS))
    workers.submit(fill_cache, order).result()
    found = {(case, streams): [] for case, counts in CASES.items() for streams in counts}
    models = deque([recordings(workers, order)], 2)
    for _ in range(ROUNDS):
        for (case, streams), pairs in found.items():
            real = measure(workers, order._replace(case=case), streams)
            models.append(recordings(workers, order))
            pairs.append((np.mean([predict(*model, case, streams) for model in models]), real))
    for key, pairs in found.items():
        predicted, real = np.transpose(pairs)
        least, median, most = np.quantile(predicted / real - 1, [0, 0.5, 1])
        yield [
            *key,
            float(np.median(predicted)),
            float(np.median(real)),
            f"{median:+.1%}",
            f"{least:+.0%} to {most:+.0%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="vtest.avi, from Debian's opencv-doc")
    video, context = parser.parse_args().video, multiprocessing.get_context("spawn")
    detectors = {"DETR on the CPU": str(small_detr()), "A sleep for a GPU": STAND_IN}
    shared = context.Barrier(MOST_STREAMS), context.Value("d", 0.0)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(MOST_STREAMS, context, start_worker, shared) as workers,
    ):
        for title, detector in detectors.items():
            header = [title, "Streams", "Predicted fps", "Real fps", "Error", "Over the rounds"]
            print_table(header, rows(workers, Order(video, detector, "as recorded", Path(folder))))


if __name__ == "__main__":
    main()
