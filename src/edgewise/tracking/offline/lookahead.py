"""Track forwards with each detection's future in view, which a pass backwards over a window of frames provides.

One forward solver runs through all windows, so ids are continuous across them by construction.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from edgewise.arrays import Records
from edgewise.tracking.frames import Frame, reverse
from edgewise.tracking.future import Future, note_paths
from edgewise.tracking.model import Model
from edgewise.tracking.solver import Solver, Step
from edgewise.tracking.state import TRACK

type Witness = Callable[[Frame, Step], None]

WINDOW_ROWS = 150_000
"""A path takes about 750 bytes."""
AHEAD_SECONDS, BEHIND_SECONDS = 6.0, 2.0
"""How far a window overlaps the next, and the last."""


class Lookahead:
    """Takes frames as they come, and answers for each once it has seen far enough past it.

    Args:
        delay: The most seconds of video that an answer may wait. Without it, windows are as long as memory allows.
        passes: How many times each window is tracked, in alternate directions that end forwards.
        witness: Sees each step of the pass that runs the online network.
    """

    def __init__(
        self,
        model: Model,
        fps: float,
        image_size: tuple[float, float] | None,
        *,
        delay: float | None = None,
        passes: int = 2,
        witness: Witness | None = None,
    ) -> None:
        self._model, self._video = model, (fps, image_size)
        self._delay, self._passes, self._witness = delay, passes, witness
        self._solver = Solver(model.weights("lookahead"), *self._video)
        self._window: list[Frame] = []
        self._answered = self._first_row = self._waiting_rows = 0
        self._previous = np.empty(0, np.int64)

    def push(self, frame: Frame) -> Iterator[tuple[Frame, Step]]:
        self._window.append(frame)
        self._waiting_rows += len(frame.corners) + 1
        waited = frame.seconds - self._window[self._answered].seconds
        if self._delay is None:
            # Where frames are very crowded, a shorter overlap keeps the window within a few times its size.
            if self._waiting_rows >= WINDOW_ROWS * (1 if waited > 3 * AHEAD_SECONDS else 3):
                yield from self._answer(frame.seconds - min(AHEAD_SECONDS, waited / 3))
        elif waited + 1 / self._video[0] > self._delay * (1 + 1e-9):
            yield from self._answer(frame.seconds - waited / 2)

    def flush(self) -> Iterator[tuple[Frame, Step]]:
        if self._answered < len(self._window):
            yield from self._answer(np.inf)

    def run(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Step]]:
        for frame in frames:
            yield from self.push(frame)
        yield from self.flush()

    def _paths(self, frames: list[Frame], passes: int) -> Records:
        """Track backwards, and return a path for each row of `frames`."""
        backwards, counts = reverse(frames), np.array([len(frame.corners) for frame in frames])
        paths = np.zeros(counts.sum(), TRACK)
        solver = Solver(self._model.weights("lookahead" if passes > 1 else "online"), *self._video)
        future = None
        if passes > 1:
            future = Future(self._paths(backwards, passes - 1), np.full(len(paths), -1), 0, backwards[-1].seconds)
        stop = len(paths)
        for frame in backwards:
            step, start = solver.step(frame, future), stop - len(frame.corners)
            note_paths(solver.scene, solver.tracks, paths[start:stop])
            if future is not None:
                future.previous[len(paths) - stop : len(paths) - start] = step.outcomes["previous"]
            elif self._witness is not None:
                self._witness(frame, step)
            stop = start
        return paths

    def _answer(self, until_seconds: float) -> Iterator[tuple[Frame, Step]]:
        window, row = self._window, len(self._previous)
        paths = self._paths(window, self._passes - 1)
        previous = np.r_[self._previous, np.full(len(paths) - row, -1)]
        future = Future(paths, previous, self._first_row, window[-1].seconds)
        while self._answered < len(window) and (frame := window[self._answered]).seconds <= until_seconds:
            step = self._solver.step(frame, future)
            previous[row : row + len(frame.corners)] = step.outcomes["previous"]
            row += len(frame.corners)
            self._answered += 1
            self._waiting_rows -= len(frame.corners) + 1
            yield frame, step
        oldest = window[self._answered - 1].seconds - min(
            BEHIND_SECONDS, (window[-1].seconds - window[0].seconds) * 2 / 3
        )
        gone = [len(frame.corners) for frame in window if frame.seconds < oldest]
        self._window, self._answered = window[len(gone) :], self._answered - len(gone)
        self._previous, self._first_row = previous[sum(gone) : row], self._first_row + sum(gone)
