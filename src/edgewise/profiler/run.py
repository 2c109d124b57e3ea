"""Profile a trace, a folder of traces or a recording."""

from dataclasses import dataclass, field
from pathlib import Path

from edgewise.errors import InputError
from edgewise.profiler.accounts import account
from edgewise.profiler.events import Events
from edgewise.profiler.formats.runs import read_ranks
from edgewise.profiler.ledger import Ledger, across_ranks
from edgewise.profiler.marks import find_marks
from edgewise.profiler.operators import Operator
from edgewise.profiler.recording import layout, totals
from edgewise.profiler.steps import assign_steps
from edgewise.profiler.summary import Summary, summarise
from edgewise.storage import PathLike


@dataclass(frozen=True)
class Profile:
    path: Path
    step_name: str | None
    summary: Summary = field(repr=False)
    """What `edgewise profile --json` prints."""
    ledger: Ledger = field(repr=False)
    per_step_us: dict[Operator, float] = field(repr=False)


def _ledger(events: Events, step_name: str | None) -> Ledger:
    marks = find_marks(events, step_name)
    return account(events, marks, assign_steps(events, marks))


def profile(path: PathLike, *, method: str = "linear", step: str | None = None, top: int = 10) -> Profile:
    """Find a run's steps and phases, each phase's top operators, and the bottleneck.

    Args:
        path: A Chrome trace, an XPlane file, a folder of ranks or consecutive records, or a folder from `record`.
        method: "linear", "kmeans" or "dbscan".
        step: The name of the host event that marks each step, where the usual marks are missing or wrong.
        top: How many operators to list for each phase and side.
    """
    if top < 1:
        raise InputError(f"top must be at least 1, but is {top}")
    if files := layout.recordings(Path(path)):
        if step is not None:
            raise InputError(f"{path} is a recording, whose steps were fixed when it was made; leave out the step name")
        ledgers = [totals.load(file) for file in files]
    else:
        ledgers = [_ledger(events, step) for events in read_ranks(path)]
    ledger = across_ranks(ledgers)
    summary, per_step_us = summarise(ledger, method, top)
    return Profile(Path(path), step, summary, ledger, per_step_us)
