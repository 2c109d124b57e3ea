"""HOTA on the development sets, judged by TrackEval, for each way of running edgewise and for its peers."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import peers
from benchmarks.harness import SETS, dev, print_table, sequences
from benchmarks.judge import judge, rules_of
from benchmarks.models import FOLDS, fold_of
from edgewise.tracking.data import Identities, Sequence
from edgewise.tracking.formats.mot import write_rows
from edgewise.tracking.model import load_model
from edgewise.tracking.solve import solve

FILLED_FRAMES = 20
Method = Callable[[Sequence], Identities]


def fill_gaps(tracks: Identities) -> Identities:
    """Interpolate short gaps, as the peers' authors do before they report."""
    tracks = tracks.take(np.lexsort((tracks.frames, tracks.ids)))
    gaps, parts = np.diff(tracks.frames), [tracks]
    for row in np.flatnonzero((np.diff(tracks.ids) == 0) & (gaps > 1) & (gaps < FILLED_FRAMES)):
        boxes = np.linspace(*tracks.boxes[row : row + 2], gaps[row] + 1)[1:-1]
        parts.append(
            Identities(tracks.frames[row] + np.arange(1, gaps[row]), boxes, np.full(len(boxes), tracks.ids[row]))
        )
    return Identities.join(parts).by_frame()


def hota(name: str, results: dict[str, Identities]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for sequence, tracks in results.items():
            with (Path(folder) / f"{sequence}.txt").open("wb") as file:
                write_rows(file, tracks, 1, tracks.ids, [1, -1, -1, -1])
        return judge(dev(name), Path(folder), rules_of(name))["combined"]["HOTA"]


def without_scores(sequence: Sequence) -> Sequence:
    found = sequence.detections
    return replace(sequence, detections=replace(found, scores=None).take(found.scores >= 0.3))


def methods(models: Path) -> dict[str, Method]:
    def run(
        sequence: Sequence, model: str = "default", change: Callable = lambda same: same, **options: object
    ) -> Identities:
        # The shipped model has trained on the dance sequences, so each is tracked by the fold that left it out.
        if model == "default" and sequence.name.startswith("dancetrack"):
            model = f"fold-{fold_of(sequence.name)}"
        shipped = model in ("default", "synthetic")
        return solve(load_model(model if shipped else models / f"{model}.safetensors"), change(sequence), **options)

    no_gmc = partial(replace, camera_motion=None)
    return {
        "online": partial(run, online=True),
        "online, no gmc.txt": partial(run, online=True, change=no_gmc),
        "online, no scores": partial(run, online=True, change=without_scores),
        "online, boxes not refined": lambda video: replace(
            found := run(video, online=True), boxes=video.detections.boxes[found.rows]
        ),
        "delay 1 s": partial(run, delay=1.0),
        "offline": run,
        "offline, three passes": patch("edgewise.tracking.solve.PASSES", 3)(run),
        "offline, no gmc.txt": partial(run, change=no_gmc),
        **{
            f"{model} {mode}": partial(run, model=model, online=mode == "online")
            for model in ("synthetic", "steps-2", "steps-0")
            for mode in ("online", "offline")
        },
        "mpntrack offline": partial(run, model="mpntrack"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, default=Path("build/models"), help=f"with the {FOLDS} folds of `make models`"
    )
    parser.add_argument("--only", nargs="*", help="rows to measure")
    arguments = parser.parse_args()
    videos = {name: sequences(name) for name in SETS}

    def rows():  # noqa: ANN202
        for label, method in (methods(arguments.models) | peers.PEERS).items():
            if arguments.only and label not in arguments.only:
                continue
            track = (lambda video, peer=method: peers.as_tracks(peer(video)())) if label in peers.PEERS else method
            results = {name: {video.name: track(video) for video in videos[name]} for name in SETS}
            yield [label, *(hota(name, results[name]) for name in SETS)]
            if label in peers.PEERS:
                filled = {name: {video: fill_gaps(tracks) for video, tracks in results[name].items()} for name in SETS}
                yield [f"{label}, gaps filled", *(hota(name, filled[name]) for name in SETS)]

    print_table(["HOTA", *SETS], rows())


if __name__ == "__main__":
    main()
