"""Each framework's own profiler, switched on for one window of steps at a time."""

import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Protocol

from edgewise.errors import InputError
from edgewise.profiler.recording.stopwatch import DeviceClock, Pending


class Framework(Protocol):
    def place(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""

    def start(self) -> None: ...

    def mark(self, name: str) -> AbstractContextManager[Any]: ...

    def backlog(self) -> Pending | None:
        """When all the work that has been asked for will be done, unless it is."""

    def settle(self) -> None:
        """Wait for the device, so that its backlog counts for the window's last step and not for the recorder."""

    def stop(self, folder: Path) -> None:
        """Make the folder, and leave a trace in it."""


class Torch:
    def __init__(self) -> None:
        # Kineto would print two lines for every window.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        import torch

        self._torch = torch
        self._device = next((name for name in ("cuda", "xpu") if getattr(torch, name).is_available()), None)
        self._profile: Any = None
        self._clocks: dict[int, DeviceClock] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        """A loader's worker inherits the open window, and would add to it for as long as it lives."""
        if self._profile is not None:
            self._torch.autograd._enable_record_function(False)

    def place(self) -> tuple[int, int]:
        group = self._torch.distributed
        return (group.get_rank(), group.get_world_size()) if group.is_available() and group.is_initialized() else (0, 1)

    def start(self) -> None:
        # torch.profiler.profile wraps this, and takes a second to start.
        self._profile = self._torch.autograd.profiler.profile(use_kineto=True, use_device=self._device)
        self._profile.__enter__()

    def mark(self, name: str) -> AbstractContextManager[Any]:
        return self._torch.autograd.profiler.record_function(name)

    def _gpus(self) -> Any:
        """None until the run uses one, since any call would claim memory on the first."""
        gpus = self._device and getattr(self._torch, self._device)
        return gpus if gpus and gpus.is_initialized() else None

    def backlog(self) -> Pending | None:
        if (gpus := self._gpus()) is None:
            return None
        (event := gpus.Event(enable_timing=True)).record()
        return self._clocks.setdefault(gpus.current_device(), DeviceClock()).moment(event)

    def settle(self) -> None:
        if (gpus := self._gpus()) is not None:
            gpus.synchronize()

    def stop(self, folder: Path) -> None:
        profile, self._profile = self._profile, None
        profile.__exit__(None, None, None)
        folder.mkdir(parents=True)
        try:
            profile.export_chrome_trace(str(folder / "window.json"))
        except RuntimeError as error:  # How it reports a full disk.
            raise OSError(error) from error


def _when_ready(array: Any) -> int:
    with suppress(RuntimeError):  # A computation that fails is reported where the run asks for its result.
        array.block_until_ready()
    return perf_counter_ns()


class Jax:
    def __init__(self) -> None:
        import jax

        def edgewise_step() -> Any:
            return jax.numpy.zeros(1)

        # This also starts the backend, without which a device has no tracer.
        self._program = jax.jit(edgewise_step).lower().compile()
        self._jax, self._options = jax, jax.profiler.ProfileOptions()
        self._options.python_tracer_level, self._options.enable_hlo_proto = 0, False
        self._waiter = ThreadPoolExecutor(1, "edgewise-stopwatch")

    def place(self) -> tuple[int, int]:
        return self._jax.process_index(), self._jax.process_count()

    def _last_in_line(self) -> Any:
        with self._jax.disable_jit(False):
            return self._program()

    def start(self) -> None:
        # jax.profiler.stop_trace wraps this, and spends two thirds of its time on a JSON copy.
        from jaxlib._profiler import ProfilerSession  # type: ignore[import-not-found]

        self._session = ProfilerSession(self._options)

    def mark(self, name: str) -> AbstractContextManager[Any]:
        return self._jax.profiler.TraceAnnotation(name)

    def backlog(self) -> Pending | None:
        """A device runs programs in order. The step's own results will not do, since the next may take them over."""
        last = self._last_in_line()
        return None if last.is_ready() else self._waiter.submit(_when_ready, last)

    def settle(self) -> None:
        self._jax.block_until_ready([self._last_in_line(), *self._jax.live_arrays()])

    def stop(self, folder: Path) -> None:
        trace = self._session.stop()
        folder.mkdir(parents=True)
        (folder / "window.xplane.pb").write_bytes(trace)


_FRAMEWORKS: dict[str, type[Torch | Jax]] = {"torch": Torch, "jax": Jax}


def place(frameworks: Iterable[Framework]) -> tuple[int, int]:
    """Before its process group starts, only the launcher knows a rank. Zero ranks stands for an unknown number."""
    rank, ranks = max((each.place() for each in frameworks), key=lambda found: found[1])
    for names in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")) if ranks == 1 else ():
        stated, size = (os.environ.get(name, "") for name in names)
        if stated.isdecimal():
            return int(stated), int(size) if size.isdecimal() else 0
    return rank, ranks


def choose(name: str | None) -> dict[str, Framework]:
    """Where both are in use, as JAX with PyTorch's data loader is, both record until it shows which does the work."""
    if name is not None and name not in _FRAMEWORKS:
        raise InputError(f"the framework must be torch or jax, but is {name!r}")
    names = [each for each in _FRAMEWORKS if each in sys.modules and name in (None, each)]
    if not names:
        raise InputError(f"import {name or 'torch or jax'} before recording; for other programs, use edgewise.spans")
    if len(names) > 1 and sys.modules["torch"].cuda.is_available():
        # Only one profiler can watch a GPU.
        if not sys.modules["torch"].cuda.is_initialized():
            raise InputError('both PyTorch and JAX could use the GPU; give framework="torch" or framework="jax"')
        names = ["torch"]
    return {each: _FRAMEWORKS[each]() for each in names}
