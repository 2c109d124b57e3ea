"""A step ends when its work is done, which in JAX may be dozens of steps after the host has asked for it."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter_ns
from typing import NamedTuple, TypeAlias

Wait: TypeAlias = Callable[[], object]


class _Lap(NamedTuple):
    name: str
    began: int
    ended: int | Future[int]


def _end_of(wait: Wait) -> int:
    with suppress(RuntimeError):  # A computation that fails is reported where the run asks for its result.
        wait()
    return perf_counter_ns()


class Stopwatch:
    """A thread does the waiting, so the host runs as far ahead as it would unrecorded."""

    def __init__(self) -> None:
        self._laps, self._waiter = deque[_Lap](), ThreadPoolExecutor(1, "edgewise-stopwatch")
        self._began = self._ended = 0

    def begin(self) -> None:
        self._began = perf_counter_ns()

    def end(self, name: str, wait: Wait | None) -> None:
        """`wait` returns when the step's work is done, if it is not yet."""
        ended = perf_counter_ns() if wait is None else self._waiter.submit(_end_of, wait)
        self._laps.append(_Lap(name, self._began, ended))

    def finished(self, *, wait: bool) -> Iterator[tuple[str, int]]:
        """Yield the names and nanoseconds of the steps that have ended since the last call."""
        while self._laps and (wait or isinstance(self._laps[0].ended, int) or self._laps[0].ended.done()):
            name, began, ended = self._laps.popleft()
            began = max(began, self._ended)
            self._ended = max(ended if isinstance(ended, int) else ended.result(), began)
            yield name, self._ended - began

    def running_ns(self) -> int:
        """How long the step under way has had the machine to itself."""
        return perf_counter_ns() - max(self._began, self._ended)

    def close(self) -> None:
        self._waiter.shutdown(wait=False, cancel_futures=True)
