"""The profile of a run: its phases, what each spends its time on, and the bottleneck."""

import re
from dataclasses import replace
from itertools import count

import msgspec
import numpy as np

from edgewise.arrays import Doubles, Indices
from edgewise.profiler.bottleneck import Bottleneck, find_bottleneck
from edgewise.profiler.ledger import FIRST_ROW, UNSAMPLED, Busy, Ledger
from edgewise.profiler.operators import KEYS, Kind, Operator
from edgewise.profiler.phases import find_phases, in_order
from edgewise.profiler.sampling import EXCEPTIONAL, fair_weights, place_unsampled
from edgewise.profiler.steps import OUTSIDE
from edgewise.profiler.wording import duration

_TRAINING = re.compile(
    r"Backward\d|autograd::engine|Optimizer\.step|Backprop|Grad(V\d)?$|ResourceApply|[(_]train_?step"
)
_SAVING = re.compile(r"(?<![a-z])(save|checkpoint|ckpt)(?![a-z])|^SaveV2", re.IGNORECASE)
_COMPILING = re.compile(r"backend_compile")
_COPYING_OUT = re.compile(r"^(aten::)?detach$|DtoH|D2H")


class Usage(msgspec.Struct):
    """An operator's self time: in the sampled steps of all ranks, in a mean step, and as a share of its side's."""

    name: str
    kind: str
    calls: int
    total_us: float
    per_step_us: float
    share: float


class DeviceTime(msgspec.Struct):
    busy_us: float
    idle_us: float

    @classmethod
    def of(cls, time: Busy) -> DeviceTime:
        return cls(time.busy / 1000, time.idle / 1000)


class Phase(msgspec.Struct):
    name: str
    steps: list[int]
    sampled_steps: int
    """How many had their operators recorded."""
    guessed_steps: int
    """How many had neither operators nor a name, and are here because of their time and position."""
    stretches: int
    share: float
    total_us: float
    step_us: dict[str, float]
    split_us: dict[str, float]
    unexplained_us: float
    """What `split_us` lacks of `total_us`: time in steps that were only timed, and are like no sampled one."""
    top_host: list[Usage]
    top_device: list[Usage]
    typical_step: int


class Outside(msgspec.Struct):
    """Before the first step and after the last."""

    total_us: float
    top_host: list[Usage]


class Summary(msgspec.Struct):
    steps: int
    step_source: str
    steps_inferred: bool
    truncated: bool
    ranks: int
    coverage: float
    """The share of steps whose operators were recorded."""
    total_us: float
    split_us: dict[str, float]
    device: DeviceTime
    devices: dict[str, DeviceTime]
    method: str
    phases: list[Phase]
    outside_steps: Outside
    bottleneck: Bottleneck
    notes: list[str]


def _ranked(ledger: Ledger, row: int, on_device: bool, top: int, steps: float = 1) -> list[Usage]:
    own, calls = (matrix[[row]].toarray()[0] for matrix in (ledger.own, ledger.calls))
    side = np.flatnonzero(np.array([each.on_device == on_device for each in ledger.operators], np.bool_) & (calls > 0))
    whole = max(int(own[side].sum()), 1)
    usages = []
    for index in side[np.argsort(-own[side], kind="stable")[:top]]:
        (name, _, kind), time = ledger.operators[index], round(float(own[index]))
        usages.append(Usage(name, KEYS[kind], int(calls[index]), time / 1000, time / 1000 / steps, time / whole))
    return usages


def _names(operators: list[Operator], own: Indices, split: Doubles, steps: Indices, given: list[str]) -> list[str]:
    """Where none is given, guess from times by operator and kind. Only beside training can one be told to evaluate."""
    training, saving, copying, compiling = (
        np.array([pattern.search(each.name) is not None for each in operators], np.bool_)
        for pattern in (_TRAINING, _SAVING, _COPYING_OUT, _COMPILING)
    )
    used, names = own > 0, []
    trains = np.asarray(used[:, training].any(axis=1))
    trained = used[trains].any(axis=0)
    for index, times in enumerate(own):
        # A single step that only sets up shares many small operators with training, and little of its time.
        evidence = used[index] if steps[index] > 1 else times
        only_copies = split[index, Kind.COMPUTE] < min(0.1 * split[index].sum(), 10 * times[copying].sum())
        if times[compiling].sum() > 0.25 * split[index].sum():
            names.append("compile")
        elif times[saving].sum() > 0.25 * times.sum() or (trains.any() and not trains[index] and only_copies):
            names.append("checkpoint")
        elif trains[index] or 2 * evidence[trained].sum() > evidence.sum():
            names.append("train" if trains[index] else "evaluate")
        else:
            names.append(f"phase {index + 1}")
    chosen = list(given)
    for index, name in enumerate(names):
        choices = (f"{name} {number}" if number > 1 else name for number in count(1))
        chosen[index] = given[index] or next(choice for choice in choices if choice not in chosen)
    return chosen


def _phases_of_steps(ledger: Ledger, labels: Indices) -> tuple[Indices, Indices]:
    """Return the phase of each step and of each row. A name is a phase even if none of its steps was sampled."""
    names, unnamed = ledger.row_names[FIRST_ROW:], ledger.name == 0
    of_row, of_step = np.where(names > 0, names, labels + len(ledger.names)), ledger.name.copy()
    known = np.where(ledger.row == UNSAMPLED, -1, of_row[(ledger.row - FIRST_ROW).clip(0)])[unnamed]
    if (known >= 0).any():
        of_step[unnamed] = place_unsampled(np.flatnonzero(unnamed), ledger.time[unnamed], known)
    numbers = np.full(len(ledger.names) + len(labels), -1)
    numbers[of_step] = in_order(of_step)
    return numbers[of_step], numbers[of_row]


def _sampling_notes(phases: list[Phase], coverage: float) -> list[str]:
    notes = [f"Operator coverage is {coverage:.0%}: every step is timed, and splits and operators are from a sample."]
    if guessed := sum(phase.guessed_steps for phase in phases):
        notes.append(
            f"The phases are estimates: {guessed:,} steps were only timed, and are placed by their time and position. "
            "Name each step, as in run.step('train'), to make them exact."
        )
    for phase in phases:
        if not phase.sampled_steps:
            notes.append(f"No step of {phase.name} was sampled, so only its time is known.")
        elif phase.unexplained_us > 0.01 * phase.total_us:
            notes.append(
                f"{phase.unexplained_us / phase.total_us:.0%} of {phase.name} is unexplained, and in no operator or "
                "split: it lies in very slow steps that were only timed. A higher `overhead` samples more steps."
            )
    return notes


def _phase(ledger: Ledger, row: int, name: str, steps: Indices, unexplained: Indices, worth: float, top: int) -> Phase:
    total, unknown = (int(times[steps].sum()) / 1000 for times in (ledger.span, unexplained))
    time, sampled = ledger.time[steps] / 1000, steps[ledger.row[steps] != UNSAMPLED]
    split = ledger.split[row] if ledger.split[row].any() else np.arange(len(Kind)) == Kind.IDLE
    share_of_kind, examples = split / split.sum(), sampled if len(sampled) else steps
    percentiles = dict(zip(("p50", "p90", "p99", "max"), np.percentile(time, [50, 90, 99, 100]).tolist(), strict=True))
    return Phase(
        name=name,
        steps=steps.tolist(),
        sampled_steps=len(sampled),
        guessed_steps=len(steps) - len(sampled) if len(sampled) and not ledger.name[steps[0]] else 0,
        stretches=1 + int((np.diff(steps) > 1).sum()),
        share=total * 1000 / max(int(ledger.span.sum()), 1),
        total_us=total,
        step_us={"mean": float(time.mean())} | percentiles,
        split_us=dict(zip(KEYS, ((total - unknown) * share_of_kind).tolist(), strict=True)),
        unexplained_us=unknown,
        top_host=_ranked(ledger, row, False, top, worth),
        top_device=_ranked(ledger, row, True, top, worth),
        typical_step=int(examples[np.abs(ledger.time[examples] / 1000 - percentiles["p50"]).argmin()]),
    )


def summarise(ledger: Ledger, method: str, top: int) -> tuple[Summary, dict[Operator, float]]:
    """Also return every operator's microseconds in a mean step of the run."""
    (of_step, of_row), sampled = _phases_of_steps(ledger, find_phases(ledger, method)), ledger.row != UNSAMPLED
    weights, unexplained = fair_weights(ledger, of_step)
    counts, spans = np.bincount(of_step), (ledger.span - unexplained).clip(1)
    if (weights != 1).any():
        ledger = replace(ledger, split=ledger.split * weights[:, None], own=(ledger.own * weights[:, None]).tocsr())
    sums = ledger.folded(np.concatenate([of_step[[0, -1]], [len(counts)], of_row]))
    own = sums.own[: len(counts)].toarray()
    given = [ledger.names[code] for code in ledger.name[np.unique(of_step, return_index=True)[1]]]
    names = _names(sums.operators, own, sums.split, counts, given)
    # How many of a phase's mean steps its sums are worth. Sampled steps may be slower or faster than the others.
    mean_sampled = np.bincount(of_step, spans * sampled * weights[ledger.row]) / np.bincount(of_step, sampled).clip(1)
    worth = sums.weight[:OUTSIDE] * (mean_sampled * counts / np.bincount(of_step, spans)).round(9)
    worth = np.where(worth > 0, worth, np.inf).tolist()
    phases = [
        _phase(sums, row, name, np.flatnonzero(of_step == row), unexplained, worth[row], top)
        for row, name in enumerate(names)
    ]
    time = counts / worth @ own / 1000
    facts, notes = ledger.facts, list(ledger.facts.notes)
    if facts.ranks > 1:
        notes.append(f"{facts.ranks} traces are ranks of one run: a step takes as long as on the slowest of them.")
    if not sampled.all():
        notes += _sampling_notes(phases, sampled.mean())
    longest, whole = int(ledger.span.argmax()), int(ledger.span.sum()) / 1000
    slowest, home = ledger.span[longest] / 1000, phases[of_step[longest]]
    if slowest > max(0.1 * whole, EXCEPTIONAL * home.step_us["p50"]):
        notes.append(
            f"Step {longest:,} alone takes {duration(slowest)}, {slowest / whole:.0%} of the run. "
            f"It counts in the figures of {home.name}."
        )
    outside = _ranked(sums, len(counts), False, top)
    summary = Summary(
        steps=len(ledger),
        step_source=facts.step_source,
        steps_inferred=facts.inferred,
        truncated=facts.truncated,
        ranks=facts.ranks,
        coverage=float(sampled.mean()),
        total_us=whole,
        split_us={key: sum(phase.split_us[key] for phase in phases) for key in KEYS},
        device=DeviceTime.of(facts.device),
        devices={name: DeviceTime.of(time) for name, time in facts.devices.items()},
        method=method,
        phases=phases,
        outside_steps=Outside(facts.outside / 1000, outside),
        bottleneck=find_bottleneck(ledger, {phase.name: list(phase.split_us.values()) for phase in phases}, time),
        notes=notes,
    )
    return summary, dict(zip(ledger.operators, (time / len(ledger)).tolist(), strict=True))
