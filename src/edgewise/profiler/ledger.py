"""A run's accounts: every step's time, and what each operator took. It is all that phases are found from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.sparse import csr_array

from edgewise.arrays import Doubles, Indices
from edgewise.errors import InputError
from edgewise.profiler.marks import occurrence
from edgewise.profiler.operators import Kind, Operator
from edgewise.profiler.steps import LEADING
from edgewise.storage import Format

FIRST_ROW, UNSAMPLED = -LEADING, -1
"""The rows before the first are those of `steps.LEADING`, `TRAILING` and `OUTSIDE`."""
_PER_STEP = ("number", "start", "time", "span", "row", "name")


class Busy(msgspec.Struct, frozen=True):
    """Nanoseconds between a device's first event and its last."""

    busy: int = 0
    idle: int = 0

    def __add__(self, other: Busy) -> Busy:
        return Busy(self.busy + other.busy, self.idle + other.idle)


class Facts(msgspec.Struct, frozen=True):
    step_source: str
    inferred: bool = False
    on_device: bool = False
    """Whether steps were found on a device. The host then runs ahead of them, and says nothing about their phase."""
    truncated: bool = False
    ranks: int = 1
    outside: int = 0
    """Nanoseconds before the first step and after the last."""
    device: Busy = Busy()
    devices: dict[str, Busy] = {}
    notes: list[str] = []


class _Stored(msgspec.Struct):
    facts: Facts
    operators: list[Operator]
    names: list[str]


RECORDING = Format("profiler recording", 1, _Stored)


@dataclass(frozen=True)
class Ledger:
    """A row holds the sums of one step, of all ranks' shares of it, or of many steps that are alike."""

    facts: Facts
    operators: list[Operator]
    number: Indices
    start: Indices
    """From the first step's start. Times are nanoseconds."""
    time: Indices
    span: Indices
    """Its part of the whole run, which includes the gap before it."""
    row: Indices
    weight: Indices
    """(rows,) how many steps were added up."""
    split: Doubles
    """(rows, kinds)"""
    calls: csr_array = field(repr=False)
    own: csr_array = field(repr=False)
    """(rows, operators) self time."""
    name: Indices
    names: list[str]
    """What `name` indexes: the names that steps were recorded under. The first is empty, for steps without one."""

    def __len__(self) -> int:
        return len(self.number)

    @property
    def row_names(self) -> Indices:
        names, sampled = np.zeros(len(self.weight), np.int64), self.row != UNSAMPLED
        names[self.row[sampled]] = self.name[sampled]
        return names

    def folded(self, target: Indices) -> Ledger:
        """Add each row into a target row, or drop it if that is negative."""
        rows = np.flatnonzero(target >= 0)
        shape, where = (target.max() + 1, len(target)), (target[rows].astype(np.int32), rows.astype(np.int32))
        adding = csr_array((np.ones(len(rows), np.int32), where), shape)
        sums = {name: adding @ getattr(self, name) for name in ("weight", "split", "calls", "own")}
        return replace(self, row=np.where(self.row == UNSAMPLED, UNSAMPLED, target[self.row]), **sums)

    def steps(self, kept: Indices) -> Ledger:
        return replace(self, **{name: getattr(self, name)[kept] for name in _PER_STEP})

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in (*_PER_STEP, "weight", "split")}
        for name in ("calls", "own"):
            arrays |= {f"{name}.{part}": getattr(getattr(self, name), part) for part in ("data", "indices", "indptr")}
        RECORDING.save(path, arrays, _Stored(self.facts, self.operators, self.names))

    @classmethod
    def load(cls, path: Path) -> Ledger:
        arrays, stored = RECORDING.load(path)
        try:
            shape = len(arrays["weight"]), len(stored.operators)
            for name in ("calls", "own"):
                matrix = csr_array(tuple(arrays.pop(f"{name}.{part}") for part in ("data", "indices", "indptr")), shape)
                matrix.check_format()
                arrays[name] = matrix
            ledger = cls(stored.facts, stored.operators, names=stored.names, **arrays)
            if len({arrays[name].shape for name in _PER_STEP}) > 1 or ledger.split.shape != (shape[0], len(Kind)):
                raise ValueError("its arrays differ in length")
            if ledger.row.min() < UNSAMPLED or not FIRST_ROW <= ledger.row.max() < shape[0]:
                raise ValueError("its steps have no operators")
            if not 0 <= ledger.name.min() <= ledger.name.max() < len(ledger.names):
                raise ValueError("the names of its steps are missing")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error})") from error
        return ledger


def stacked(ledgers: Sequence[Ledger]) -> Ledger:
    """All steps and rows, one ledger after the other, with the facts of the first."""
    columns = {operator: None for ledger in ledgers for operator in ledger.operators}
    column_of = {operator: index for index, operator in enumerate(columns)}
    offsets = np.cumsum([0, *(len(ledger.weight) for ledger in ledgers)])
    arrays = {
        name: np.concatenate([getattr(each, name) for each in ledgers]) for name in (*_PER_STEP, "weight", "split")
    }
    arrays["row"] += np.repeat(offsets[:-1], [len(each) for each in ledgers]) * (arrays["row"] != UNSAMPLED)
    names = list(dict.fromkeys(name for each in ledgers for name in each.names))
    arrays["name"] = np.concatenate([np.array(list(map(names.index, each.names)))[each.name] for each in ledgers])
    renamed = [np.array([column_of[operator] for operator in each.operators], np.int32) for each in ledgers]
    for name in ("calls", "own"):
        parts = [getattr(each, name) for each in ledgers]
        indices = np.concatenate([columns[part.indices] for columns, part in zip(renamed, parts, strict=True)])
        ends = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum().astype(np.int32)
        data = np.concatenate([part.data for part in parts])
        arrays[name] = csr_array((data, indices, ends), (offsets[-1], len(columns)))
    # Every ledger begins with the rows that belong to no step. They are added into the first's.
    local = np.concatenate([np.arange(len(each.weight)) for each in ledgers])
    target = np.where(local < FIRST_ROW, local, (local >= FIRST_ROW).cumsum() + FIRST_ROW - 1)
    return Ledger(ledgers[0].facts, list(column_of), names=names, **arrays).folded(target)


def step_keys(ledger: Ledger) -> Indices:
    """(steps, 2) what identifies a step on every rank."""
    return np.column_stack([occurrence(ledger.number), ledger.number])


def across_ranks(ledgers: Sequence[Ledger]) -> Ledger:
    """Ranks share their steps. A step takes as long as on its slowest rank, and device times are the ranks' mean."""
    if len(ledgers) == 1:
        return ledgers[0]
    whole, keys = stacked(ledgers), np.concatenate([step_keys(each) for each in ledgers])
    _, first, step = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    sampled, unset = whole.row != UNSAMPLED, len(whole.weight)
    lowest, time, target = np.full(len(first), unset), np.zeros(len(first), np.int64), np.arange(unset)
    np.minimum.at(lowest, step[sampled], whole.row[sampled])
    np.maximum.at(time, step, whole.time)
    # A row joins the one that most of its steps have on the first rank that sampled them.
    pairs, votes = np.unique(np.column_stack([whole.row, lowest[step]])[sampled], axis=0, return_counts=True)
    pairs = pairs[np.argsort(votes, kind="stable")]
    target[pairs[:, 0]] = pairs[:, 1]
    span = (np.bincount(step, whole.span) / np.bincount(step)).astype(np.int64)
    facts = [each.facts for each in ledgers]
    with_devices = [each.device for each in facts if each.devices] or [Busy()]
    total = sum(with_devices, Busy())
    merged = msgspec.structs.replace(
        facts[0],
        truncated=any(each.truncated for each in facts),
        ranks=len(facts),
        device=Busy(total.busy // len(with_devices), total.idle // len(with_devices)),
        devices={f"rank {rank} {name}": busy for rank, each in enumerate(facts) for name, busy in each.devices.items()},
        notes=list(dict.fromkeys(note for each in facts for note in each.notes)),
    )
    row = np.where(lowest == unset, UNSAMPLED, lowest)
    joined = replace(whole.steps(first), facts=merged, start=span.cumsum() - span, time=time, span=span, row=row)
    return joined.folded(np.unique(target, return_inverse=True)[1])
