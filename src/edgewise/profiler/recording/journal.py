"""Where one rank's windows and step times go: into a folder while the run is short, and then to the keeper."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from edgewise.profiler.recording import layout

KEEPER_BYTES = 24 << 20
"""Windows are left as they are until they take this much room, since the keeper is costly to start."""
MOST_WAITING_BYTES = 1 << 27
"""While the keeper is this far behind, apart from the latest window, steps are only timed."""


class Journal:
    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        self.windows = folder.resolve() / f"recording-{rank}.{secrets.token_hex(4)}.windows"
        self.failure = ""
        """Why it ended early. A full disk is no reason to lose the run that is being profiled."""
        self._rank, self._ranks = rank, ranks
        self._lines: IO[bytes] | None = None
        self._keeper: subprocess.Popen[bytes] | None = None
        self._waiting: dict[Path, int] = {}

    def has_room(self) -> bool:
        self._waiting = {window: size for window, size in self._waiting.items() if window.exists()}
        return not self.failure and sum(list(self._waiting.values())[:-1]) < MOST_WAITING_BYTES

    def needs_keeper(self) -> bool:
        return not self.failure and self._keeper is None and sum(self._waiting.values()) >= KEEPER_BYTES

    def chosen_framework(self) -> str | None:
        chosen = self.windows / layout.CHOSEN
        return chosen.read_text() if chosen.exists() else None

    def weigh(self, window: Path) -> int:
        """Take note of a window that has been written, and return its size."""
        self._waiting[window] = sum(file.stat().st_size for file in window.rglob("*"))
        return self._waiting[window]

    def _open(self) -> IO[bytes]:
        """Only now that there is something to take its place is an earlier run removed."""
        layout.forget_earlier_run(self.windows.parent, self._rank, self._ranks)
        self.windows.mkdir()
        return (self.windows / layout.JOURNAL).open("wb")

    def _start_keeper(self, file: IO[bytes]) -> IO[bytes]:
        file.close()
        totals = layout.totals_file(self.windows.parent, self._rank)
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # In a session of its own it outlives Ctrl-C, and saves what it was given even if this process is killed.
        self._keeper = subprocess.Popen(
            [sys.executable, "-m", "edgewise.profiler.recording.keeper", self.windows, totals],
            stdin=subprocess.PIPE,
            env=os.environ | environment,
            start_new_session=True,
        )
        assert self._keeper.stdin is not None
        self._keeper.stdin.write((self.windows / layout.JOURNAL).read_bytes())
        return self._keeper.stdin

    def write(self, timed: list[int], sampled: list[int], names: list[str], *, start_keeper: bool) -> None:
        """Announce a window. The keeper then reads the one before, on a core that is idle while this is written."""
        if self.failure:
            return
        try:
            self._lines = self._lines or self._open()
            if start_keeper:
                self._lines = self._start_keeper(self._lines)
            self._lines.write(json.dumps({"timed": timed, "sampled": sampled, "names": names}).encode() + b"\n")
            self._lines.flush()
        except OSError as error:
            self.failure = str(error)

    def close(self) -> None:
        if self._keeper is not None:
            self._keeper.communicate(b"\n")  # Forked workers may hold the pipe open, so an empty line marks the end.
            self.failure = "see the error above" if self._keeper.returncode else self.failure
        elif self._lines is not None:
            with suppress(OSError):
                self._lines.close()
