"""Many inputs, over this machine's cores or a Ray cluster. One that fails does not stop the others."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from edgewise import extras
from edgewise.errors import InputError
from edgewise.storage import replacing

Job = TypeVar("Job")
Result = TypeVar("Result")


def cache_path(kind: str, *parts: object) -> Path:
    """A place in the user's cache, named by everything that its content depends on."""
    return user_cache_path("edgewise") / kind / hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def versions(paths: Iterable[Path | None]) -> list[tuple[str, int, int]]:
    """Describe files, and the files in folders, in a way that changes when they do."""
    files = (file for path in paths if path for file in (sorted(path.iterdir()) if path.is_dir() else [path]))
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files if file.is_file()]


class Receipt:
    """Remembers that an output was made from these inputs and settings, until any of them or the output changes."""

    def __init__(self, outputs: Sequence[Path], inputs: Iterable[Path | None], settings: object) -> None:
        self._outputs, self._path = outputs, cache_path("finished", outputs[0].resolve())
        self._made_from = version("edgewise"), versions(inputs), settings

    def _text(self) -> str:
        return hashlib.sha256(repr((self._made_from, versions(self._outputs))).encode()).hexdigest()

    def is_valid(self) -> bool:
        return self._path.is_file() and self._path.read_text() == self._text()

    def write(self) -> None:
        # Without a writable cache, a rerun only repeats the work.
        with suppress(OSError), replacing(self._path) as draft:
            draft.write_text(self._text())


def _attempt(work: Callable[[Job], Result], index: int, job: Job, folder: Path) -> tuple[int, Result | Exception]:
    """A worker starts in a folder of its own, where the job's relative paths would mean something else."""
    try:
        with chdir(folder):
            return index, work(job)
    except Exception as error:
        return index, error


def _on_ray(
    work: Callable[[Job], Result], jobs: Sequence[Job], address: str
) -> Iterator[tuple[int, Result | Exception]]:
    extras.require("ray", "--ray")
    import ray

    try:
        ray.init(address=address, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
    try:
        remote = ray.remote(_attempt)
        waiting = {remote.remote(work, index, job, Path.cwd()): index for index, job in enumerate(jobs)}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            index = waiting.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield index, error
    finally:
        ray.shutdown()


def _on_cores(
    work: Callable[[Job], Result], jobs: dict[int, Job], processes: int
) -> Iterator[tuple[int, Result | Exception]]:
    import joblib

    waiting, parallel = dict(jobs), joblib.Parallel(processes, return_as="generator_unordered", batch_size=1)
    try:
        for index, result in parallel(joblib.delayed(_attempt)(work, *entry, Path.cwd()) for entry in jobs.items()):
            del waiting[index]
            yield index, result
    except BrokenProcessPool:
        if len(jobs) == 1:
            yield next(iter(jobs)), OSError("its process died, perhaps for lack of memory")
            return
        # A dead process takes its neighbours with it, so those that may have been running go again one at a time.
        suspects = list(waiting)[:processes]
        for index in suspects:
            yield from _on_cores(work, {index: waiting.pop(index)}, processes)
        yield from _on_cores(work, waiting, processes) if waiting else ()


def run_all(
    work: Callable[[Job], Result], jobs: Sequence[Job], *, processes: int = 1, ray_address: str | None = None
) -> Iterator[tuple[int, Result | Exception]]:
    """Yield each job's index with its result or its error, in the order that they finish."""
    if ray_address is not None:
        yield from _on_ray(work, jobs, ray_address)
    elif processes > 1 and len(jobs) > 1:
        yield from _on_cores(work, dict(enumerate(jobs)), min(processes, len(jobs)))
    else:
        yield from (_attempt(work, index, job, Path.cwd()) for index, job in enumerate(jobs))
