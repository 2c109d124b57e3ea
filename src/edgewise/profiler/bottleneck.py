"""What costs a run most, and the most that removing it could gain."""

import msgspec
import numpy as np

from edgewise.arrays import Doubles
from edgewise.profiler.ledger import FIRST_ROW, UNSAMPLED, Ledger
from edgewise.profiler.operators import KEYS, Kind
from edgewise.profiler.steps import OUTSIDE
from edgewise.profiler.wording import shorten

WORTH_FIXING = 0.15
"""Another kind of work is the bottleneck if it takes this share of the run, and more than any one compute operator."""
DOMINANT = 0.7
"""One operator before or after the steps is the bottleneck if it takes this share of the whole trace."""
_OF_A_DEVICE = {
    Kind.COMPUTE: "compute: it takes {:.0%} of the run",
    Kind.COMMUNICATION: "communication: it takes {:.0%} of the run with no compute beside it",
    Kind.MOVEMENT: "data movement and reshaping: it takes {:.0%} of the run with no compute beside it",
    Kind.INPUT: "input loading: the device waits for it during {:.0%} of the run",
    Kind.IDLE: "the host: it leaves the device idle for {:.0%} of the run",
}
_OF_THE_HOST = _OF_A_DEVICE | {
    Kind.INPUT: "input loading: it takes {:.0%} of the run with no other work beside it",
    Kind.IDLE: "time outside operators (Python, dispatch or waiting): it takes {:.0%} of the run",
}


class Bottleneck(msgspec.Struct):
    kind: str
    operator: str | None
    share: float
    """Of the run, that the sentence proposes to remove."""
    most_speedup: float | None
    sentence: str


def _leader(ledger: Ledger, time: Doubles, kind: Kind) -> tuple[str | None, float]:
    """The operator of a kind with the most time, and that time on one device."""
    devices = len(ledger.facts.devices) / ledger.facts.ranks
    suspects = [
        (each.name, float(own / max(devices, 1)))
        for each, own in zip(ledger.operators, time, strict=True)
        if each.kind == kind != Kind.IDLE and (each.on_device == bool(devices) or kind == Kind.INPUT)
    ]
    return max(suspects, key=lambda suspect: suspect[1], default=(None, 0.0))


def _concluded(ledger: Ledger, kind: str, name: str | None, share: float, text: str) -> Bottleneck:
    speedup = 1 / (1 - share) if share < 0.999 else None
    gain = f"the run would be at most {speedup:.2f} times as fast" if speedup else "almost nothing would remain"
    sampled = int((ledger.row != UNSAMPLED).sum())
    opening = "The" if sampled == len(ledger) else f"Estimated from {sampled:,} of {len(ledger):,} steps, the"
    return Bottleneck(kind, name, share, speedup, f"{opening} bottleneck is {text}, {gain}.")


def find_bottleneck(ledger: Ledger, phases: dict[str, list[float]], time: Doubles) -> Bottleneck:
    """Choose among the kinds of work that could be hidden or removed, and the largest compute operator.

    Args:
        phases: Each phase's microseconds of each kind.
        time: Each operator's microseconds over the whole run, on one rank.
    """
    splits = np.array(list(phases.values()))
    whole = max(int(ledger.span.sum()) / 1000, 1e-9)
    shares = splits.sum(axis=0) / whole
    largest = min(_leader(ledger, time, Kind.COMPUTE)[1] / whole, float(shares[Kind.COMPUTE]))
    kind = Kind(1 + int(shares[1:].argmax())) if shares[1:].max() >= max(WORTH_FIXING, largest) else Kind.COMPUTE
    name, share = _leader(ledger, time, kind)[0], float(shares[kind])
    text = (_OF_A_DEVICE if ledger.facts.devices else _OF_THE_HOST)[kind].format(share)
    if len(phases) > 1 and splits[:, kind].max() > 0.5 * splits[:, kind].sum():
        text += f", mostly in {list(phases)[splits[:, kind].argmax()]}"
    if name is None:
        text += "; without that"
    elif kind == Kind.COMPUTE:
        text, share = f"{text}, led by {shorten(name, 60)} with {largest:.0%}; without that operator", largest
    else:
        text += f", led by {shorten(name, 60)}; without it"
    if (unexplained := 1 - float(shares.sum())) > max(share, WORTH_FIXING):
        text = f"in steps whose operators were not sampled: {unexplained:.0%} of the run is unexplained; without that"
        return _concluded(ledger, "unexplained", None, unexplained, text)
    outside, run = ledger.own[[FIRST_ROW + OUTSIDE]].toarray()[0] / 1000, whole + ledger.facts.outside / 1000
    if min(outside.max(initial=0), ledger.facts.outside / 1000) > DOMINANT * run:
        name, share = ledger.operators[outside.argmax()].name, min(outside.max() / run, 1 - whole / run)
        text = f"outside the steps: {shorten(name, 60)} takes {share:.0%} of the trace; without it"
        return _concluded(ledger, "outside_steps", name, float(share), text)
    return _concluded(ledger, KEYS[kind], name, share, text)
