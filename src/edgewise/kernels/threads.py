"""Threads for long kernels, which release the GIL. Unlike Numba's pools, they survive a fork and many callers."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache
from itertools import pairwise

from edgewise.errors import InputError

MOST_THREADS, AHEAD = 256, 4


def thread_count(threads: int | None) -> int:
    """None stands for every core that this process may use."""
    if threads is None:
        from joblib import cpu_count

        return min(cpu_count(), MOST_THREADS)
    if not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MOST_THREADS}, but is {threads!r}")
    return threads


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads. They start as they are needed."""
    return ThreadPoolExecutor(MOST_THREADS, "edgewise")


def even_slices(length: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(length * index // count for index in range(count + 1))]


def in_threads[Share, Result](work: Callable[[Share], Result], shares: Sequence[Share]) -> list[Result]:
    """Give each share a thread, the caller's among them, and return the results in order."""
    others = [_pool(os.getpid()).submit(work, share) for share in shares[1:]]
    try:
        return [*map(work, shares[:1]), *(other.result() for other in others)]
    finally:
        if others:
            wait(others)


def ahead[Item](items: Generator[Item]) -> Generator[Item]:
    """Run a generator in a thread of its own, a few items ahead. Its errors arrive in their turn."""
    with closing(items), ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(lambda: next(items, None)) for _ in range(AHEAD))
        try:
            while (item := pending.popleft().result()) is not None:
                pending.append(thread.submit(lambda: next(items, None)))
                yield item
        finally:
            thread.shutdown(cancel_futures=True)
