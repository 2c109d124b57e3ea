"""The part of recording that runs in the user's process: it times steps, and writes windows of operators."""

import json
import os
import secrets
import subprocess
import sys
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter_ns
from typing import IO, Self

from edgewise.errors import InputError
from edgewise.profiler.recording import frameworks, layout
from edgewise.profiler.recording.changes import Changes

FIRST_WINDOW, WINDOW_STEPS, WINDOW_BYTES, WINDOW_NS = 4, 24, 1 << 25, 60 * 10**9
MOST_NAMES = 32
SHORT_WINDOW = 8
"""The steps of a window that a change calls for while the budget is spent."""
KEEPER_BYTES, KEEPER_NS = 24 << 20, 400 * 10**6
"""Windows are left as they are until they take this much room, since starting the keeper costs a busy machine this."""
MOST_WAITING_BYTES = 1 << 27
"""While the keeper is this far behind, apart from the latest window, steps are only timed."""
FIRST_STEPS, FREE_NS = 50, 200 * 10**6
"""Every step's operators are recorded until there are this many steps, and they have cost this much."""


class Recorder:
    """See `record`."""

    def __init__(self, folder: Path, framework: str | None, overhead: float) -> None:
        self.folder, self._framework, self._overhead = folder, framework, overhead
        self.steps = self.sampled_steps = 0
        self._keeper: subprocess.Popen[bytes] | None = None
        self._journal: IO[bytes] | None = None
        self._running, self._failure = False, ""
        self._window: Path | None = None
        self._mark, self._size, self._cost, self._elapsed, self._began = ExitStack(), FIRST_WINDOW, 0.0, 0, 0
        self._waiting: dict[Path, int] = {}
        self._timed: list[int] = []
        self._sampled: list[int] = []
        self._names: list[str] = []
        self._known, self._changes, self._changed, self._limit = {""}, Changes(), False, FIRST_WINDOW

    @property
    def coverage(self) -> float:
        """The share of steps whose operators were recorded."""
        return self.sampled_steps / max(self.steps, 1)

    def start(self) -> Self:
        if self._began:
            raise InputError("this recording has already been started; call record() again for another")
        self._frameworks = frameworks.choose(self._framework)
        self._rank, self._ranks = frameworks.place(self._frameworks.values())
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"cannot record in {self.folder}, since it may not be written to")
        self._windows = self.folder.resolve() / f"recording-{self._rank}.{secrets.token_hex(4)}.windows"
        try:
            self._begin_step()
        except RuntimeError as error:
            raise InputError(f"cannot start recording; is another profiler running? ({error})") from error
        self._running = True
        return self

    def step(self, name: str | None = None) -> None:
        """Call this at the end of every step. Steps that are given the same name, such as "evaluate", are one phase."""
        if not self._running:
            raise InputError("step() needs a recording that is running; use `with record(folder) as run:` or start()")
        if not isinstance(name, str | None):
            raise InputError(f"a step's name must be text, such as 'train', but is {name!r}")
        full = len(self._sampled) + 1 >= self._limit or sum(self._sampled) > WINDOW_NS
        self._end_step(self._admitted(name or ""), settle=full)
        if self._window is not None and full:
            self._close_window()
        self._begin_step()

    def stop(self) -> None:
        """What ran since the last `step()` is a step too, if it took at least half as long as a mean one."""
        if not self._running:
            return
        self._running = False
        try:
            if 2 * (perf_counter_ns() - self._began) * self.steps >= self._elapsed:
                self._end_step("", settle=True)
            self._mark.close()
            self._close_window()
        finally:
            self._close_journal()
        if self._failure:
            warnings.warn(f"the recording in {self.folder} is incomplete: {self._failure}", stacklevel=2)
        else:
            print(
                f"Recorded {self.steps:,} steps in {self.folder}; operator coverage {self.coverage:.0%}.",
                file=sys.stderr,
            )

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _open_journal(self) -> IO[bytes]:
        """Only now that there is something to take its place is an earlier run removed."""
        layout.forget_earlier_run(self._windows.parent, self._rank, self._ranks)
        self._windows.mkdir()
        return (self._windows / layout.JOURNAL).open("wb")

    def _start_keeper(self, journal: IO[bytes]) -> IO[bytes]:
        """Return what now takes the journal's lines."""
        journal.close()
        totals = layout.totals_file(self._windows.parent, self._rank)
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # In a session of its own it outlives Ctrl-C, and saves what it was given even if this process is killed.
        self._keeper = subprocess.Popen(
            [sys.executable, "-m", "edgewise.profiler.recording.keeper", self._windows, totals],
            stdin=subprocess.PIPE,
            env=os.environ | environment,
            start_new_session=True,
        )
        assert self._keeper.stdin is not None
        self._keeper.stdin.write((self._windows / layout.JOURNAL).read_bytes())
        self._cost += KEEPER_NS
        return self._keeper.stdin

    def _close_journal(self) -> None:
        if self._keeper is not None:
            self._keeper.communicate(b"\n")  # Forked workers may hold the pipe open, so an empty line marks the end.
            self._failure = "see the error above" if self._keeper.returncode else self._failure
        elif self._journal is not None:
            with suppress(OSError):
                self._journal.close()

    def _admitted(self, name: str) -> str:
        if name not in self._known and len(self._known) > MOST_NAMES:
            warnings.warn(f"a name is for a kind of step; all but the first {MOST_NAMES} are ignored", stacklevel=3)
            return ""
        self._known.add(name)
        return name.encode(errors="replace").decode()

    def _affordable(self) -> bool:
        """Whether the budget will still hold at the end of another window."""
        if self.sampled_steps < FIRST_STEPS or self._cost <= FREE_NS:
            return True
        cost = self._cost * (1 + self._size / self.sampled_steps)
        return cost <= self._overhead * self._elapsed * (1 + self._size / self.steps)

    def _may_sample(self) -> bool:
        if not (self._changed or self._affordable()) or self._failure:
            return False
        self._waiting = {window: size for window, size in self._waiting.items() if window.exists()}
        return sum(list(self._waiting.values())[:-1]) < MOST_WAITING_BYTES

    def _begin_step(self) -> None:
        if self._window is None and self._may_sample():
            self._open_window()
        if self._window is not None:
            for framework in self._frameworks.values():
                self._mark.enter_context(framework.mark(f"ProfilerStep#{self.steps}"))
        self._began = perf_counter_ns()

    def _end_step(self, name: str, *, settle: bool) -> None:
        for framework in self._frameworks.values() if settle and self._window is not None else ():
            framework.settle()
        time = perf_counter_ns() - self._began
        self._mark.close()
        (self._timed if self._window is None else self._sampled).append(time)
        self._names.append(name)
        self._changed = self._changes.after(self.steps, name, time, sampled=self._window is not None)
        self.steps, self._elapsed = self.steps + 1, self._elapsed + time

    def _open_window(self) -> None:
        if len(self._frameworks) > 1 and (chosen := self._windows / layout.CHOSEN).exists():
            name = chosen.read_text()
            self._frameworks = {name: self._frameworks[name]}
        self._limit = self._size if self._affordable() else min(self._size, SHORT_WINDOW)
        began, window = perf_counter_ns(), layout.window_folder(self._windows, self.steps)
        for framework in self._frameworks.values():
            framework.start()
        self._window, self._cost = window, self._cost + (perf_counter_ns() - began) * (self.steps > 0)

    def _write_entry(self) -> None:
        """On this, the keeper reads the window before, on a core that the run leaves idle while it writes the next."""
        entry = {"timed": self._timed, "sampled": self._sampled, "names": self._names}
        try:
            self._journal = self._journal or self._open_journal()
            if self._running and self._keeper is None and sum(self._waiting.values()) >= KEEPER_BYTES:
                self._journal = self._start_keeper(self._journal)
            self._journal.write(json.dumps(entry).encode() + b"\n")
            self._journal.flush()
        except OSError as error:  # A full disk is no reason to lose the run that is being profiled.
            self._failure = str(error)

    def _close_window(self) -> None:
        began, window, self._window = perf_counter_ns(), self._window, None
        if not self._failure:
            self._write_entry()
        if window is not None:
            for name, framework in self._frameworks.items():
                with suppress(OSError):  # The profile will report the window as lost.
                    framework.stop(window / name)
            written = self._waiting[window] = sum(file.stat().st_size for file in window.rglob("*"))
            self._size = min(max(WINDOW_BYTES * len(self._sampled) // max(written, 1), 1), WINDOW_STEPS)
        self.sampled_steps += len(self._sampled)
        self._timed, self._sampled, self._names = [], [], []
        self._cost += (1 + max(each.unseen_cost for each in self._frameworks.values())) * (perf_counter_ns() - began)


def record(folder: str | os.PathLike[str], *, framework: str | None = None, overhead: float = 0.03) -> Recorder:
    """Record a whole PyTorch or JAX run, for `edgewise profile FOLDER`.

    Use it in a `with` block, or call `start()` and `stop()`, and call `step()` at the end of every step.

    Args:
        framework: "torch" or "jax". By default, whichever is imported and does the work.
        overhead: While recording operators has cost more than this share of the run, steps are only timed, but for
            a few wherever the run seems to turn to other work.
    """
    if not overhead > 0:
        raise InputError(f"overhead must be a positive share of the run, such as 0.03, but is {overhead!r}")
    return Recorder(Path(folder), framework, overhead)
