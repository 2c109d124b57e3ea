"""A light recorder of named stages for any threaded pipeline, and the one writer of Chrome traces."""

import gzip
import operator
import os
import re
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgewise.errors import InputError
from edgewise.kernels.threads import thread_count
from edgewise.storage import PathLike, replacing

CATEGORY = "stage"
SPAN_NUMBERS = ("frame", "stream", "thread_cpu_ns", "process_cpu_ns", "queued_ns", "thread_clock_ns")
"""The integer arguments of a stage's event."""
MOST_SPANS = 200_000
"""A span takes about 300 bytes."""
MOST_WATCHED_THREADS = 64
"""Watching a thread's waits for a core takes one of the process's open files."""


class Event(NamedTuple):
    """A stretch of time on one row of a trace viewer. A row is named by its process and its thread."""

    name: str
    category: str
    start_ns: int
    duration_ns: int
    process: str
    thread: str
    args: Mapping[str, object] | None = None


def _microseconds(nanoseconds: int) -> msgspec.Raw:
    """A float would round the nanoseconds of a time since 1970."""
    return msgspec.Raw(b"%s%d.%03d" % (b"-" * (nanoseconds < 0), *divmod(abs(nanoseconds), 1000)))


def _entries(events: Iterable[Event]) -> Iterator[dict[str, object]]:
    processes, threads = dict[str, int](), dict[tuple[str, str], dict[str, int]]()
    for name, category, start_ns, duration_ns, process, thread, args in events:
        if process not in processes:
            processes[process] = len(processes) + 1
            yield {"ph": "M", "name": "process_name", "pid": processes[process], "args": {"name": process}}
        if (row := threads.get((process, thread))) is None:
            row = threads[process, thread] = {"pid": processes[process], "tid": len(threads) + 1}
            yield {"ph": "M", "name": "thread_name", **row, "args": {"name": thread}}
        times = {"ts": _microseconds(int(start_ns)), "dur": _microseconds(int(duration_ns))}
        yield {"ph": "X", "name": name, "cat": category, **row, **times, "args": args or {}}


def write_trace(path: PathLike, events: Iterable[Event]) -> None:
    """Write complete events as they come, in the JSON that Perfetto opens. A name ending in .gz is compressed."""
    with replacing(path) as draft, gzip.open(draft, "wb") if Path(path).suffix == ".gz" else draft.open("wb") as file:
        file.write(b'{"traceEvents":[')
        for index, entry in enumerate(_entries(events)):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(entry))
        file.write(b"\n]}\n")


def device_process(device: str) -> str:
    """The name under which a viewer groups a device's spans."""
    return f"device {device}"


def read_process(name: str) -> tuple[str | None, int | None]:
    """Return the device or the number of cores that a process of ours has in its name."""
    found = re.fullmatch(r"device (.+)|python \d+ on ([1-9]\d{0,5}) cores", name, re.DOTALL)
    return (found[1], int(found[2]) if found[2] else None) if found else (None, None)


class Span(NamedTuple):
    name: str
    frame: int | None
    stream: int | None
    on: str | None
    thread: str
    start_ns: int
    duration_ns: int
    thread_cpu_ns: int
    """How long its own thread ran, without waits for a core, a lock or a device."""
    process_cpu_ns: int
    """How long all threads had run by its end. Its growth shows what a library's own threads do for each stage."""
    queued_ns: int = 0
    """How long its thread was ready but had no core. Only Linux tells."""
    thread_clock_ns: int | None = None
    """How long its thread had run by its end. Its growth between spans is work that no stage marks."""


class Recording:
    """The first `limit` spans of all threads, in the order that they ended. Later stages are not timed."""

    def __init__(self, limit: int = MOST_SPANS) -> None:
        self.spans: list[Span] = []
        self.limit = limit

    def events(self) -> Iterator[Event]:
        host = f"python {os.getpid()} on {thread_count(None)} cores"
        for span in self.spans.copy():
            args = {key: value for key in SPAN_NUMBERS if (value := getattr(span, key)) is not None}
            process = device_process(span.on) if span.on else host
            yield Event(span.name, CATEGORY, span.start_ns, span.duration_ns, process, span.thread, args)

    def save(self, path: PathLike) -> None:
        write_trace(path, self.events())


_active: Recording | None = None
_IDLE = nullcontext()
_threads, _watched = threading.local(), weakref.WeakSet["_Thread"]()


def _stop() -> None:
    global _active, _threads
    _active, _threads = None, threading.local()


if hasattr(os, "register_at_fork"):  # A child's spans would never reach its parent's recording.
    os.register_at_fork(after_in_child=_stop)


@contextmanager
def recording(path: PathLike | None = None, *, limit: int = MOST_SPANS) -> Iterator[Recording]:
    """Record the stages of every thread of this process. The trace goes to `path` even if the block is interrupted."""
    global _active
    if _active is not None:
        raise InputError("stages are already being recorded; a process has one recording at a time")
    _active = started = Recording(limit)
    try:
        yield started
    finally:
        _stop()
        if path is not None and started.spans:
            started.save(path)


class _Thread:
    """Its statistics stay open. Opening them for each span would slow a pipeline of 2 ms frames by a tenth."""

    def __init__(self) -> None:
        thread, self._file = threading.current_thread(), None
        self.name = f"{thread.name} ({thread.native_id})"
        if len(_watched) < MOST_WATCHED_THREADS:
            with suppress(OSError):
                self._file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
                weakref.finalize(self, os.close, self._file)
                _watched.add(self)

    def queued_ns(self) -> int:
        try:
            return 0 if self._file is None else int(os.pread(self._file, 80, 0).split()[1])
        except OSError:  # A generator's span may outlive the thread that began it.
            return 0


@contextmanager
def _timed(into: Recording, name: str, frame: int | None, stream: int | None, on: str | None) -> Iterator[None]:
    thread = _threads.own = getattr(_threads, "own", None) or _Thread()
    queued, start, began = thread.queued_ns(), time.perf_counter_ns(), time.thread_time_ns()
    yield
    clock, process_cpu, duration = time.thread_time_ns(), time.process_time_ns(), time.perf_counter_ns() - start
    cpu = clock - began
    queued = max(min(thread.queued_ns() - queued, duration - cpu), 0)
    into.spans.append(Span(name, frame, stream, on, thread.name, start, duration, cpu, process_cpu, queued, clock))


def stage(
    name: str, *, frame: int | None = None, stream: int | None = None, on: str | None = None
) -> AbstractContextManager[None]:
    """Time a block if a recording is on, and do nothing otherwise. A block that raises is left out.

    Args:
        frame: Which item this is. Without it, a stage's n-th run counts as its stream's frame n.
        stream: Which camera or input it belongs to.
        on: The device that the block waits for, as "gpu".
    """
    if (active := _active) is None or len(active.spans) >= active.limit:
        return _IDLE
    try:
        frame, stream = (None if number is None else operator.index(number) for number in (frame, stream))
    except TypeError:
        raise InputError(
            f"stage {name!r}: frame and stream must be whole numbers, but are {frame!r} and {stream!r}"
        ) from None
    return _timed(active, str(name), frame, stream, None if on == "cpu" else on)


def produced[Item](name: str, items: Iterable[Item], *, stream: int | None = None) -> Generator[Item]:
    """Yield the items, and time the making of each as a stage."""
    source, frame = iter(items), 0
    while True:
        try:
            with stage(name, frame=frame, stream=stream):
                item = next(source)
        except StopIteration:
            return
        yield item
        frame += 1
