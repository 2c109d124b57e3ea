"""Train the shipped models, the folds that measure them, and the baselines. Finished ones are not trained again."""

import argparse
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import dev
from edgewise.tracking.model import model_path

FOLDS = 4
BASE_ROUNDS, TUNING_ROUNDS, SYNTHETIC_ROUNDS, ABLATION_ROUNDS, PAPER_ROUNDS = 50, 12, 20, 12, 10


def fold_of(sequence: str) -> int:
    return sorted(folder.name for folder in dev("dancetrack").iterdir()).index(sequence) % FOLDS


def _dancers(folder: Path, left_out: int | None) -> Path:
    """Link the development dance sequences, whose detections are real, less one fold."""
    folder = folder / f"without-{left_out}" / "dancetrack-val"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for sequence in dev("dancetrack").iterdir():
        if fold_of(sequence.name) != left_out:
            (folder / sequence.name).symlink_to(sequence.absolute())
    return folder


def recipes(folder: Path) -> dict[str, list[object]]:
    """The arguments of `edgewise train` for each model. A data set that is named twice gets twice the share."""
    train = dev("").parent / "train"
    data = [train / name for name in ("dancetrack", "dancetrack", "sportsmot", "mot17", "mot17-frcnn", "kitti")]
    tuning = ["--from", folder / "base.safetensors", "--rounds", TUNING_ROUNDS, "--synthetic", 0.3]
    left_out = {"default": None} | {f"fold-{fold}": fold for fold in range(FOLDS)}
    return {
        "base": [*data, "--rounds", BASE_ROUNDS],
        "synthetic": ["--synthetic", 1, "--rounds", SYNTHETIC_ROUNDS],
        **{f"steps-{steps}": [*data, "--steps", steps, "--rounds", ABLATION_ROUNDS] for steps in (0, 2)},
        "mpntrack": [*data, "--preset", "mpntrack", "--rounds", PAPER_ROUNDS],
        **{name: [*data[1:], *[_dancers(folder, fold)] * 2, *tuning] for name, fold in left_out.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--only", nargs="*", help="models to train")
    options = parser.parse_args()
    wanted = {
        name: arguments for name, arguments in recipes(options.models).items() if name in (options.only or [name])
    }

    def train(name: str) -> None:
        if not (output := options.models / f"{name}.safetensors").exists():
            subprocess.run(
                [sys.executable, "-m", "edgewise", "train", "-o", output, *map(str, wanted[name])], check=True
            )
        if name in ("default", "synthetic"):
            shutil.copy(output, model_path(name))

    with ThreadPoolExecutor(2) as pool:
        for tuned in (False, True):
            list(pool.map(train, [name for name, arguments in wanted.items() if ("--from" in arguments) == tuned]))


if __name__ == "__main__":
    main()
