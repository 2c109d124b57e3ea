"""When a run seems to have turned to other work, whose operators are worth recording whatever the budget."""

import math
from collections import Counter
from statistics import median

BLOCK, SHIFT, QUIET = 16, 1.5, 256
"""Step times have shifted when the median of a block of steps moves by this factor. Where nothing shows a change, a
window still comes after `QUIET` steps without one, or after as many as went before them if those are more."""
ODD = 3
"""Steps that are this many times slower or faster than their neighbours are a kind, as if they had a name."""
type Kind = str | tuple[int]


class Changes:
    """A sign counts the 1st, 2nd, 4th, 8th... time that it comes, so the cost grows with the run's logarithm."""

    def __init__(self) -> None:
        self._seen = Counter[Kind | int]()
        self._sampled: set[Kind] = set()
        self._last: dict[Kind, int] = {}
        self._expected: set[int] = set()
        self._block: list[int] = []
        self._level, self._latest_sampled = 0.0, 0

    def _counts(self, sign: Kind | int) -> bool:
        self._seen[sign] += 1
        return self._seen[sign].bit_count() == 1

    def _kind(self, name: str, time: int) -> Kind:
        return name or (int(math.log(max(time, 1) / self._level, ODD)) if self._level else 0,)

    def _new_kind(self, step: int, kind: Kind) -> bool:
        """A kind is known only when its step is over, so a rare one is awaited where its rhythm puts the next."""
        last, self._last[kind] = self._last.get(kind), step
        if kind in self._sampled or not self._counts(kind):
            return False
        if last is not None:
            self._expected.add(2 * step - last)
        return True

    def _shifted(self, time: int) -> bool:
        self._block.append(max(time, 1))
        if len(self._block) < BLOCK:
            return False
        level, before, self._block = median(self._block), self._level, []
        if before / SHIFT < level < before * SHIFT:
            return False
        self._level = level
        return before > 0 and self._counts(round(math.log(level, SHIFT)))

    def after(self, step: int, name: str, time: int, *, sampled: bool) -> bool:
        """Take note of a step, and say whether it calls for a window."""
        kind = self._kind(name, time)
        if sampled:
            self._sampled.add(kind)
            self._latest_sampled = step
        new, shifted = self._new_kind(step, kind), not name and self._shifted(time)
        quiet = step - self._latest_sampled > max(QUIET, self._latest_sampled)
        return new or shifted or quiet

    def expects(self, step: int) -> bool:
        return step in self._expected
