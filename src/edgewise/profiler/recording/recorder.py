"""The part of recording that runs in the user's process: it times every step, and samples operators in windows."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from time import perf_counter_ns
from typing import Self

from edgewise.errors import InputError
from edgewise.profiler.recording import frameworks, layout
from edgewise.profiler.recording.changes import Changes
from edgewise.profiler.recording.journal import Journal
from edgewise.profiler.recording.stopwatch import Stopwatch

FIRST_WINDOW, WINDOW_STEPS, WINDOW_BYTES, WINDOW_NS = 4, 24, 1 << 25, 60 * 10**9
MOST_NAMES = 32
SHORT_WINDOW = 8
"""The steps of a window that a change calls for while the budget is spent."""
FIRST_STEPS, FREE_NS = 50, 200 * 10**6
"""Every step's operators are recorded until there are this many steps, and they have cost this much."""
KEEPER_NS = 400 * 10**6
"""What starting the keeper costs a run that uses every core."""


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and a handled SIGTERM, which would lose a window or leave the framework's profiler on."""
    is_main, held = threading.current_thread() is threading.main_thread(), list[int]()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if is_main and callable(signal.getsignal(number))]
    handlers = {number: signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)


class Recorder:
    """See `record`."""

    def __init__(self, folder: Path, framework: str | None, overhead: float) -> None:
        self.folder, self._framework, self._overhead = folder, framework, overhead
        self.steps = self.sampled_steps = 0
        self._started = self._running = False
        self._window: Path | None = None
        self._mark, self._stopwatch, self._size, self._last_step = ExitStack(), Stopwatch(), FIRST_WINDOW, 0
        self._cost, self._elapsed, self._finished = 0.0, 0, 0
        self._timed: list[int] = []
        self._sampled: list[int] = []
        self._names: list[str] = []
        self._known, self._changes, self._changed = {""}, Changes(), False

    @property
    def coverage(self) -> float:
        """The share of steps whose operators were recorded."""
        return self.sampled_steps / max(self.steps, 1)

    def start(self) -> Self:
        if self._started:
            raise InputError("this recording has already been started; call record() again for another")
        self._frameworks = frameworks.choose(self._framework)
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"cannot record in {self.folder}, since it may not be written to")
        self._journal = Journal(self.folder, *frameworks.place(self._frameworks.values()))
        self._settle()
        try:
            self._begin_step()
        except RuntimeError as error:
            raise InputError(f"cannot start recording; is another profiler running? ({error})") from error
        self._started = self._running = True
        return self

    def step(self, name: str | None = None) -> None:
        """Call this at the end of every step. Steps that are given the same name, such as "evaluate", are one phase."""
        if not self._running:
            raise InputError("step() needs a recording that is running; use `with record(folder) as run:` or start()")
        if not isinstance(name, str | None):
            raise InputError(f"a step's name must be text, such as 'train', but is {name!r}")
        full = self._window is not None and (self.steps >= self._last_step or sum(self._sampled) > WINDOW_NS)
        if full:
            self._settle()
        with _uninterrupted() if full else nullcontext():
            self._end_step(self._admitted(name or ""), wait=full)
            if full:
                self._close_window()
            self._begin_step()

    def stop(self) -> None:
        """What ran since the last `step()` is a step too, if it took at least half as long as a mean one."""
        if not self._running:
            return
        self._running = False
        with closing(self._journal):
            try:
                self._collect(wait=True)
                if 2 * self._stopwatch.running_ns() * self.steps >= self._elapsed:
                    self._settle()
                    self._end_step("", wait=True)
            finally:
                with _uninterrupted():
                    self._mark.close()
                    self._close_window()
        if self._journal.failure:
            warnings.warn(f"the recording in {self.folder} is incomplete: {self._journal.failure}", stacklevel=2)
        else:
            print(
                f"Recorded {self.steps:,} steps in {self.folder}; operator coverage {self.coverage:.0%}.",
                file=sys.stderr,
            )

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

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
        return cost <= self._overhead * self._elapsed * (1 + self._size / self._finished)

    def _settle(self) -> None:
        for framework in self._frameworks.values():
            framework.settle()

    def _collect(self, *, wait: bool) -> None:
        """Windows open and close only after a wait, so these steps are all in the open one, or all in none."""
        for name, time in self._stopwatch.finished(wait=wait):
            (self._timed if self._window is None else self._sampled).append(time)
            self._names.append(name)
            self._changed |= self._changes.after(self._finished, name, time, sampled=self._window is not None)
            self._finished, self._elapsed = self._finished + 1, self._elapsed + time

    def _begin_step(self) -> None:
        wanted, self._changed = self._changed or self._changes.expects(self.steps), False
        opens = self._window is None and (wanted or self._affordable()) and self._journal.has_room()
        if opens:
            self._collect(wait=True)
        with _uninterrupted() if opens else nullcontext():
            if opens:
                self._open_window()
            for framework in self._frameworks.values() if self._window else ():
                self._mark.enter_context(framework.mark(f"ProfilerStep#{self.steps}"))
            self._stopwatch.begin()

    def _end_step(self, name: str, *, wait: bool) -> None:
        self._stopwatch.end(name, next(filter(None, (each.backlog() for each in self._frameworks.values())), None))
        self._collect(wait=wait)
        self._mark.close()
        self.steps += 1

    def _open_window(self) -> None:
        if len(self._frameworks) > 1 and (name := self._journal.chosen_framework()):
            self._frameworks = {name: self._frameworks[name]}
        self._last_step = self.steps - 1 + (self._size if self._affordable() else min(self._size, SHORT_WINDOW))
        began = perf_counter_ns()
        for framework in self._frameworks.values():
            framework.start()
        self._window = layout.window_folder(self._journal.windows, self.steps)
        self._cost += (perf_counter_ns() - began) * (self.steps > 0)

    def _close_window(self) -> None:
        began, window, self._window = perf_counter_ns(), self._window, None
        start_keeper = self._running and self._journal.needs_keeper()
        timed, sampled, names = self._timed, self._sampled, self._names
        self._timed, self._sampled, self._names = [], [], []
        self._journal.write(timed, sampled, names, start_keeper=start_keeper)
        if window is not None:
            for name, framework in self._frameworks.items():
                with suppress(OSError):  # The profile will report the window as lost.
                    framework.stop(window / name)
            fitting = WINDOW_BYTES * len(sampled) // max(self._journal.weigh(window), 1)
            self._size = min(max(fitting, 1), WINDOW_STEPS)
        self.sampled_steps += len(sampled)
        # A profiler adds about as much inside the steps, where it cannot be seen, as it takes to stop.
        self._cost += 2 * (perf_counter_ns() - began) + KEEPER_NS * start_keeper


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
