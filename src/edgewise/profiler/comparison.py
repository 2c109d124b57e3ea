"""Why one run's steps take longer than another's."""

import msgspec

from edgewise.profiler.operators import KEYS, Kind, Operator
from edgewise.profiler.run import Profile
from edgewise.profiler.wording import duration, shorten

NOISE = 0.02
"""A smaller change in the mean step gets no cause."""
_CAUSES = ("compute", "communication", "data movement and reshaping", "input loading", "idle time")


class Change(msgspec.Struct):
    """Microseconds in a mean step."""

    name: str
    per_step_us: float
    against_us: float

    @property
    def difference(self) -> float:
        return self.per_step_us - self.against_us


class Comparison(msgspec.Struct):
    against: str
    step: Change
    cause: str | None
    sentence: str
    split: list[Change]
    phases: list[Change]
    host: list[Change]
    device: list[Change]


def _mean_steps(run: Profile) -> tuple[dict[str, float], dict[str, float]]:
    summary = run.summary
    split = {key: time / summary.steps for key, time in summary.split_us.items()}
    return split, {phase.name: phase.total_us / len(phase.steps) for phase in summary.phases}


def _changes(ours: dict[str, float], theirs: dict[str, float]) -> list[Change]:
    return [Change(name, ours.get(name, 0.0), theirs.get(name, 0.0)) for name in ours | theirs]


def compare(run: Profile, against: Profile, *, top: int = 10) -> Comparison:
    """Explain the change from `against` to `run` by the kind of work, and the operator, that moved most with it."""
    split, phases = map(_changes, _mean_steps(run), _mean_steps(against), strict=True)
    step = Change("step", *(each.summary.total_us / each.summary.steps for each in (run, against)))
    operators: dict[Operator, Change] = {
        operator: Change(operator.name, run.per_step_us.get(operator, 0.0), against.per_step_us.get(operator, 0.0))
        for operator in run.per_step_us | against.per_step_us
    }
    times = f"A mean step takes {duration(step.per_step_us)} against {duration(step.against_us)}"
    if abs(step.difference) <= NOISE * step.against_us:
        cause, sentence = None, f"{times}, which is about the same."
    else:
        sign = 1 if step.difference > 0 else -1
        kind = max(Kind, key=lambda kind: sign * split[kind].difference)
        cause, changed = KEYS[kind], split[kind]
        sentence = (
            f"{times}. It is {'slower' if sign > 0 else 'faster'} mainly because of {_CAUSES[kind]}, "
            f"at {duration(changed.per_step_us)} a step against {duration(changed.against_us)}"
        )
        on_device = bool(run.summary.devices) and kind not in (Kind.INPUT, Kind.IDLE)
        suspects = [
            change
            for operator, change in operators.items()
            if operator.on_device == on_device and kind in (operator.kind, Kind.IDLE)
            if sign * change.difference > 0.1 * abs(changed.difference)
        ]
        culprit = max(suspects, key=lambda change: sign * change.difference, default=None)
        sentence += f"; {shorten(culprit.name, 70)} changed most." if culprit else "."
    ranked = sorted(operators.items(), key=lambda item: -abs(item[1].difference))
    host, device = (
        [c for each, c in ranked if each.on_device == side and c.difference][:top] for side in (False, True)
    )
    return Comparison(str(against.path), step, cause, sentence, split, phases, host, device)
