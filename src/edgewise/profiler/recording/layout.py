"""The files of a recording. Each rank has either its totals, or the windows that have yet to be added up."""

import re
import shutil
from pathlib import Path

JOURNAL = "steps-1.jsonl"
"""In a folder of windows, a line for each with the steps' times. The number is the format's version."""
CHOSEN = "framework"
"""Beside it, the file in which the keeper names the framework that does the work."""
_OWN = re.compile(r"recording-(\d+)\.(safetensors|steps|\w+\.windows)")


def totals_file(folder: Path, rank: int) -> Path:
    return folder / f"recording-{rank}.safetensors"


def examples_folder(totals: Path) -> Path:
    return totals.with_suffix(".steps")


def window_folder(windows: Path, first_step: int) -> Path:
    return windows / f"from-{first_step}"


def _ranked(folder: Path) -> list[tuple[int, Path]]:
    found = ((_OWN.fullmatch(path.name), path) for path in sorted(folder.iterdir()))
    return [(int(match[1]), path) for match, path in found if match]


def recordings(path: Path) -> list[Path]:
    """The totals or the journal of each rank, or nothing if this is no recording."""
    if not path.is_dir():
        return [path] if path.suffix == ".safetensors" else []
    if (path / JOURNAL).is_file():
        return [path / JOURNAL]
    ranked = _ranked(path)
    files = {rank: each / JOURNAL for rank, each in ranked if (each / JOURNAL).is_file()}
    files |= {rank: each for rank, each in ranked if each.suffix == ".safetensors"}
    return [files[rank] for rank in sorted(files)]


def forget_earlier_run(folder: Path, rank: int, ranks: int) -> None:
    """Each rank removes its own files, and the first also those of ranks that this run lacks."""
    for owner, path in _ranked(folder):
        if owner == rank or rank == 0 < ranks <= owner:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
