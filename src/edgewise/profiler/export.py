"""One typical step of each phase, as a trace small enough for Perfetto."""

import gzip
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edgewise.errors import InputError
from edgewise.profiler.excerpts import write_step
from edgewise.profiler.formats.runs import read_ranks
from edgewise.profiler.marks import find_marks, occurrence
from edgewise.profiler.recording import layout, totals
from edgewise.profiler.run import Profile
from edgewise.profiler.steps import assign_steps
from edgewise.storage import PathLike, replacing


def export_paths(run: Profile, folder: PathLike) -> dict[Path, int]:
    """The file for each phase that has operators, and its step."""
    steps: dict[str, int] = {}
    for phase in (phase for phase in run.summary.phases if phase.sampled_steps):
        stem = re.sub(r"\W", "-", phase.name.lower())[:50]
        while stem in steps:
            stem += "_"
        steps[stem] = phase.typical_step
    return {Path(folder) / f"{stem}.json": step for stem, step in steps.items()}


def _copy_examples(recording: Path, rows: dict[Path, int]) -> None:
    with TemporaryDirectory() as scratch:
        examples = layout.examples_folder(recording)
        if recording.name == layout.JOURNAL:
            totals.load(recording, examples := Path(scratch))
        for path, row in rows.items():
            if not (kept := totals.example(examples, row)).is_file():
                raise InputError(f"{kept} is missing; copy the recording's whole folder to export its steps")
            with replacing(path) as draft:
                draft.write_bytes(gzip.decompress(kept.read_bytes()))


def export_steps(run: Profile, folder: PathLike) -> list[Path]:
    """Write the step of median time in each phase, from the first rank that has it. The trace is read again."""
    wanted = export_paths(run, folder)
    paths = list(wanted)
    if files := layout.recordings(run.path):
        _copy_examples(files[0], {path: run.ledger.row[step] for path, step in wanted.items()})
        return paths
    number, again = run.ledger.number, occurrence(run.ledger.number)
    for events in read_ranks(run.path):
        marks = find_marks(events, run.step_name)
        steps = assign_steps(events, marks)
        for path, step in list(wanted.items()):
            for found in np.flatnonzero(marks.number == number[step])[again[step] :][:1]:
                write_step(path, events, steps, found)
                del wanted[path]
        if not wanted:
            break
    return paths
