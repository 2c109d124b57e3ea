"""The process that adds up a long run's windows and deletes them, so that the user's process loads no kernels."""

import gc
import shutil
import sys
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

from edgewise.errors import InputError
from edgewise.profiler.recording import layout
from edgewise.profiler.recording.totals import Entry, Totals, entries
from edgewise.storage import replacing

GROWTH = 1.02
"""Saving only after this much growth keeps the bytes written in proportion to the run."""


def _written() -> Iterator[Entry]:
    """An entry comes before its window is written, so it is held until the next, or the end of the run."""
    for entry, _ in pairwise(chain(entries(sys.stdin.buffer), [None])):
        if entry is not None:
            yield entry


def keep(windows: Path, path: Path) -> None:
    totals, saved = Totals(windows, layout.examples_folder(path)), 0
    for entry in _written():
        window = totals.add(entry)
        if totals.framework is not None and not (windows / layout.CHOSEN).exists():
            with replacing(windows / layout.CHOSEN) as draft:
                draft.write_text(totals.framework)
        if totals.has_operators and totals.steps > GROWTH * saved:
            totals.ledger().save(path)
            saved = totals.steps
        shutil.rmtree(window, ignore_errors=True)
    totals.ledger().save(path)


if __name__ == "__main__":
    folder, file = map(Path, sys.argv[1:])
    try:
        keep(folder, file)
    except (InputError, OSError) as error:
        sys.exit(f"edgewise: the recording stops here: {error}")
    finally:
        if file.exists():
            shutil.rmtree(folder, ignore_errors=True)
    gc.freeze()  # The run is waiting, and a last collection of Numba's objects takes a tenth of a second.
