"""What a fit has spent, what it may still spend, and what happened in each epoch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Literal

import msgspec
from numba.core import event

from edgewise import energy
from edgewise.errors import InputError

type Stop = Literal["converged", "epochs", "time", "energy"]


class Epoch(msgspec.Struct, frozen=True):
    action: str
    """What the governor tried."""
    kept: bool
    """False if the epoch was rolled back."""
    held_rmse: float | None
    """On the ratings held aside, in the ratings' units. None once they are trained on."""
    step: float
    penalty: float
    """On the factors of a row with 100 ratings."""
    factors: int
    updates: int
    seconds: float
    """Since the fit began."""
    sample_rmse: float | None = None
    """The thesis's measure: on the sample just trained."""


def energy_meter() -> energy.Meter:
    if (meter := energy.cpu_meter()) is None:
        raise InputError("an energy budget needs RAPL counters that this user may read; give a time budget instead")
    return meter


class _Spending(event.Listener):
    """A meter that stands still while Numba compiles or loads kernels, which is no part of a fit's work."""

    def __init__(self, meter: Callable[[], float]) -> None:
        self._meter, self._waived, self._depth = meter, 0.0, 0

    def __call__(self) -> float:
        return self._meter() - self._waived

    def on_start(self, _: object) -> None:
        self._depth += 1
        if self._depth == 1:
            self._began = self._meter()

    def on_end(self, _: object) -> None:
        if self._depth == 1:
            self._waived += self._meter() - self._began
        self._depth = max(self._depth - 1, 0)  # Another thread may have begun to compile before this fit did.


class Progress:
    def __init__(
        self, seconds: float | None, joules: float | None, on_epoch: Callable[[Epoch], object] | None = None
    ) -> None:
        began = perf_counter()
        self.seconds = lambda: perf_counter() - began
        self.epochs: list[Epoch] = []
        self.stop: Stop = "converged"
        self._on_epoch = on_epoch
        self._limits: list[tuple[Stop, _Spending, float]] = []
        if seconds is not None:
            self._limits.append(("time", _Spending(self.seconds), seconds))
        if joules is not None:
            self._limits.append(("energy", _Spending(energy_meter()), joules))
        self.has_budget = bool(self._limits)
        self._spent = self._costs = [0.0] * len(self._limits)

    @contextmanager
    def metered(self) -> Iterator[Progress]:
        with ExitStack() as stack:
            for _, meter, _ in self._limits:
                stack.enter_context(event.install_listener("numba:compiler_lock", meter))
            yield self

    def begin(self) -> None:
        """Mark the start of the first epoch, so that the preparation is not taken for its cost."""
        self._spent = [meter() for _, meter, _ in self._limits]

    def record(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        if self._on_epoch is not None:
            self._on_epoch(epoch)
        before = self._spent
        self.begin()
        self._costs = [now - then for now, then in zip(self._spent, before, strict=True)]

    def allows(self, epochs: int) -> bool:
        """Tell whether so many more epochs like the last one fit in the budgets."""
        for (name, meter, limit), cost in zip(self._limits, self._costs, strict=True):
            if meter() + epochs * cost >= limit:
                self.stop = name
                return False
        return True
