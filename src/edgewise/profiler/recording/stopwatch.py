"""A step ends when its work is done, which may be dozens of steps after the host has asked for it."""

from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol


class Pending(Protocol):
    """A moment to come, on the clock of `perf_counter_ns`."""

    def done(self) -> bool: ...

    def result(self) -> int: ...


class _Reading(NamedTuple):
    done: Callable[[], bool]
    result: Callable[[], int]


class DeviceClock:
    """Puts a GPU's timing events on the host's clock. A thread that waited for them would break a graph's capture."""

    def __init__(self) -> None:
        self._event: Any = None
        self._at = 0

    def moment(self, event: Any) -> Pending:
        """Each event is measured from the last, so their results must be asked for in order."""
        asked = perf_counter_ns()

        def result() -> int:
            event.synchronize()
            now = perf_counter_ns()
            measured = now if self._event is None else self._at + round(1e6 * self._event.elapsed_time(event))
            self._event, self._at = event, min(max(measured, asked), now)
            return self._at

        # Only a wait can place the first.
        return _Reading(event.query if self._event is not None else lambda: True, result)


class _Lap(NamedTuple):
    name: str
    began: int
    ended: int | Pending


class Stopwatch:
    """It waits only when asked to, so the host runs as far ahead as it would unrecorded."""

    def __init__(self) -> None:
        self._laps = deque[_Lap]()
        self._began = self._ended = 0

    def begin(self) -> None:
        self._began = perf_counter_ns()

    def end(self, name: str, backlog: Pending | None) -> None:
        self._laps.append(_Lap(name, self._began, perf_counter_ns() if backlog is None else backlog))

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
