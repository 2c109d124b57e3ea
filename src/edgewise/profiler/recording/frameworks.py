"""Each framework's own profiler, switched on for one window of steps at a time."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from edgewise.errors import InputError
from edgewise.profiler.recording.stopwatch import Wait


class Framework(Protocol):
    unseen_cost: float
    """What its profiler adds inside the steps, against what it takes to stop."""

    def place(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""

    def start(self) -> None: ...

    def mark(self, name: str) -> AbstractContextManager[Any]: ...

    def backlog(self) -> Wait | None:
        """What waits for all the work that has been asked for, unless that is done."""

    def settle(self) -> None:
        """Wait for the device, so that its backlog counts for the window's last step and not for the recorder."""

    def stop(self, folder: Path) -> None:
        """Make the folder, and leave a trace in it."""


class Torch:
    unseen_cost = 1.0

    def __init__(self) -> None:
        # Kineto would print two lines for every window.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        import torch

        self._torch = torch
        self._device = next((name for name in ("cuda", "xpu") if getattr(torch, name).is_available()), None)

    def place(self) -> tuple[int, int]:
        group = self._torch.distributed
        return (group.get_rank(), group.get_world_size()) if group.is_available() and group.is_initialized() else (0, 1)

    def start(self) -> None:
        # torch.profiler.profile wraps this, and takes a second to start.
        self._profile = self._torch.autograd.profiler.profile(use_kineto=True, use_device=self._device)
        self._profile.__enter__()

    def mark(self, name: str) -> AbstractContextManager[Any]:
        return self._torch.autograd.profiler.record_function(name)

    def backlog(self) -> None:
        """A device's queue holds a thousand launches or so, which keeps the host within a few steps of it."""

    def settle(self) -> None:
        if self._device is not None:
            getattr(self._torch, self._device).synchronize()

    def stop(self, folder: Path) -> None:
        self._profile.__exit__(None, None, None)
        folder.mkdir(parents=True)
        self._profile.export_chrome_trace(str(folder / "window.json"))
        del self._profile


class Jax:
    unseen_cost = 0.2

    def __init__(self) -> None:
        import jax

        def edgewise_step() -> Any:
            return jax.numpy.zeros(1)

        # This also starts the backend, without which a device has no tracer.
        self._last_in_line = jax.jit(edgewise_step).lower().compile()
        self._jax, self._options = jax, jax.profiler.ProfileOptions()
        self._options.python_tracer_level, self._options.enable_hlo_proto = 0, False

    def place(self) -> tuple[int, int]:
        return self._jax.process_index(), self._jax.process_count()

    def start(self) -> None:
        # jax.profiler.stop_trace wraps this, and spends two thirds of its time on a JSON copy.
        from jaxlib._profiler import ProfilerSession  # type: ignore[import-not-found]

        self._session = ProfilerSession(self._options)

    def mark(self, name: str) -> AbstractContextManager[Any]:
        return self._jax.profiler.TraceAnnotation(name)

    def backlog(self) -> Wait | None:
        """A device runs programs in order. The step's own results will not do, since the next may take them over."""
        last = self._last_in_line()
        return None if last.is_ready() else last.block_until_ready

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
