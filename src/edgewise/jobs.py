"""Many inputs, over this machine's cores or Ray. Either a list, of which one may fail alone, or a stream."""

import hashlib
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, contextmanager, suppress
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from edgewise import extras
from edgewise.errors import InputError
from edgewise.storage import replacing

JOBS_PER_WORKER = 2
"""In a stream: one that runs, and one that is ready when it ends."""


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


def _attempt[Job, Result](
    work: Callable[[Job], Result], index: int, job: Job, folder: Path
) -> tuple[int, Result | Exception]:
    """A worker starts in a folder of its own, where the job's relative paths would mean something else."""
    try:
        with chdir(folder):
            return index, work(job)
    except Exception as error:
        return index, error


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    extras.require("ray", "--ray")
    import ray

    try:
        ray.init(address=address, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _on_ray[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], address: str
) -> Iterator[tuple[int, Result | Exception]]:
    with _cluster(address) as ray:
        remote = ray.remote(_attempt)
        waiting = {remote.remote(work, index, job, Path.cwd()): index for index, job in enumerate(jobs)}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            index = waiting.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield index, error


def _on_cores[Job, Result](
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


def run_all[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], *, processes: int = 1, ray_address: str | None = None
) -> Iterator[tuple[int, Result | Exception]]:
    """Yield each job's index with its result or its error, in the order that they finish."""
    if ray_address is not None:
        yield from _on_ray(work, jobs, ray_address)
    elif processes > 1 and len(jobs) > 1:
        yield from _on_cores(work, dict(enumerate(jobs)), min(processes, len(jobs)))
    else:
        yield from (_attempt(work, index, job, Path.cwd()) for index, job in enumerate(jobs))


_unpickle = lru_cache(maxsize=1)(pickle.loads)


def _resume(work: bytes, job: object) -> tuple[int, Any]:
    """A worker sets up the work once, however many of a stream's jobs it gets."""
    return _attempt(lambda job: _unpickle(work)(job), 0, job, Path.cwd())


def _in_window[Job](
    submit: Callable[[Job], Any], fetch: Callable[[Any], tuple[int, Any]], jobs: Iterable[Job], size: Callable[[], int]
) -> Iterator[Any]:
    def oldest() -> Any:
        if isinstance(result := fetch(running.popleft())[1], Exception):
            raise result
        return result

    running = deque[Any]()
    for job in jobs:
        running.append(submit(job))
        if len(running) > JOBS_PER_WORKER * size():
            yield oldest()
    while running:
        yield oldest()


def stream[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], *, processes: int = 1, ray_address: str | None = None
) -> Generator[Result]:
    """Yield results in the order of the jobs, and raise the first error. `work` must be one that can be pickled.

    Jobs are drawn only a few ahead of the results that have been taken, so a stream may be of any length.
    """
    if ray_address is not None:
        with _cluster(ray_address) as ray:
            remote, shared = ray.remote(_resume), ray.put(pickle.dumps(work))

            def cores() -> int:
                return int(ray.cluster_resources().get("CPU", 1))

            try:
                yield from _in_window(lambda job: remote.remote(shared, job), ray.get, jobs, cores)
            except ray.exceptions.RayError as error:
                raise OSError(f"a job failed on the Ray cluster: {error}") from error
    elif processes > 1:
        from joblib.externals.loky import ProcessPoolExecutor

        pool, packed = ProcessPoolExecutor(processes), pickle.dumps(work)
        try:
            yield from _in_window(lambda job: pool.submit(_resume, packed, job), Future.result, jobs, lambda: processes)
        except BrokenProcessPool as error:
            raise OSError("a worker process died, perhaps for lack of memory") from error
        finally:
            pool.shutdown()  # Only a few jobs are left, and killing their workers can print a traceback of loky's.
    else:
        yield from map(work, jobs)
