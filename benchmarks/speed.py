"""Frames per second beside the peers, cost per box as crowds grow, and whole commands."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import supervision

import edgewise
from benchmarks import peers
from benchmarks.harness import by_frame, command, dev, fastest, print_table, sequences
from edgewise.tracking.data import Detections, Sequence
from edgewise.tracking.formats.detections import Hints, read_detections
from edgewise.tracking.formats.mot import write_rows
from edgewise.tracking.model import load_model
from edgewise.tracking.scoring.evaluation import read_references, score
from edgewise.tracking.solve import solve


def crowd(objects: int, frames: int) -> Detections:
    """Boxes that circle about, as densely at every size, with some jitter and some misses."""
    rng = np.random.default_rng(0)
    phase = np.arange(frames)[:, None] * rng.uniform(-0.01, 0.01, objects) + rng.uniform(0, 7, objects)
    places = (
        rng.uniform(0, 150 * objects**0.5, (objects, 2)) + 300 + 250 * np.dstack([np.cos(phase), np.sin(phase)])
    ).reshape(-1, 2)
    boxes = np.hstack([places, places + np.array([40, 100])]) + rng.normal(0, 1.5, (len(places), 4))
    scores = np.where(rng.random(len(boxes)) < 0.03, 0.2, rng.uniform(0.8, 0.95, len(boxes)))
    return Detections(np.arange(frames).repeat(objects), boxes, scores)


def write(path: Path, found: Detections) -> Path:
    with path.open("wb") as file:
        write_rows(file, found, 1, -1, [found.scores, -1, -1, -1])
    return path


def through_supervision(sequence: Sequence) -> peers.Run:
    frames = [supervision.Detections(found.boxes, confidence=found.scores) for found in by_frame(sequence)]

    def run() -> list[tuple[np.ndarray, np.ndarray]]:
        return [(found.xyxy, found.tracker_id) for found in map(edgewise.Tracker(sequence.fps).update, frames)]

    return run


def side_by_side(native: bool) -> Iterator[list[object]]:
    videos, model, references = sequences("mot17"), load_model("default"), read_references(dev("mot17"))
    ours = {
        "edgewise `update`": peers.ours,
        "edgewise `update`, no gmc.txt": lambda video: peers.ours(video, gmc=False),
        "edgewise `update`, supervision's types": through_supervision,
        "edgewise offline": lambda video: lambda: solve(model, video),
    }
    quick = {name: peer for name, peer in peers.PEERS.items() if "OccluBoost" not in name}  # It takes minutes.
    runs = {
        name: list(map(prepare, videos)) for name, prepare in (ours | quick | (peers.NATIVE if native else {})).items()
    }
    hota = {}
    for name, parts in runs.items():
        results = (run() if "offline" in name else peers.as_tracks(run()) for run in parts)
        hota[name] = score(references, dict(zip(references, results, strict=True))).combined["HOTA"]
    times = fastest({name: lambda parts=parts: [run() for run in parts] for name, parts in runs.items()}, 3)
    frames = sum(len(by_frame(video)) for video in videos)
    for name, seconds in times.items():
        yield [name, round(frames / seconds), times["trackers ByteTrack"] / seconds, hota[name]]


def crowds() -> Iterator[list[object]]:
    for objects in (10, 100, 1000, 5000):
        video = Sequence("", 30, crowd(objects, 100))
        times = fastest(
            {"online": peers.ours(video), "offline": lambda video=video: solve(load_model("default"), video)}, 3
        )
        yield [objects, *(f"{1e6 * seconds / len(video.detections):.2f}" for seconds in times.values())]


def commands(folder: Path) -> Iterator[list[object]]:
    def track(path: Path, *flags: str, **environment: str) -> tuple[float, float]:
        return command("track", path, "--fps", 30, "-o", folder / "out.txt", *flags, **environment)

    def row(label: str, measured: tuple[float, float]) -> list[object]:
        return [label, f"{measured[0]:.2f}", round(measured[1])]

    short = write(folder / "short.txt", crowd(50, 500))
    yield row("`--help`", min(command("--help") for _ in range(5)))
    for mode, flags in (("online", ["--online"]), ("offline", [])):
        yield row(
            f"500 frames of 50 boxes, {mode}, first run", track(short, *flags, NUMBA_CACHE_DIR=str(folder / mode))
        )
        yield row(f"500 frames of 50 boxes, {mode}", min(track(short, *flags) for _ in range(5)))
    for label, frames in (("Six minutes", 10_800), ("An hour", 108_000)):
        yield row(f"{label} of 50 boxes a frame, offline", track(write(folder / "long.txt", crowd(50, frames))))
    long = write(folder / "long.txt", crowd(50, 100_000))
    yield [
        "Reading 5 million detections, in process",
        f"{fastest({'': lambda: read_detections(long, Hints())}, 3)['']:.2f}",
        "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--native", action="store_true", help="also build and time boxmot's C++ ByteTrack")
    print_table(["dev/mot17", "Frames a second", "Times ByteTrack's", "HOTA"], side_by_side(parser.parse_args().native))
    print_table(["Boxes a frame", "Online, µs a box", "Offline, µs a box"], crowds())
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Command", "Seconds", "Peak MB"], commands(Path(folder)))


if __name__ == "__main__":
    main()
