"""Track a whole video's detections: online, with a delay, or offline."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from edgewise.arrays import Indices
from edgewise.errors import InputError
from edgewise.tracking import arguments, mpntrack
from edgewise.tracking.data import Detections, Sequence, Tracks
from edgewise.tracking.frames import Frame, split
from edgewise.tracking.model import Model
from edgewise.tracking.offline import joining, polishing
from edgewise.tracking.offline.draft import Draft
from edgewise.tracking.offline.lookahead import Lookahead
from edgewise.tracking.solver import Solver
from edgewise.tracking.steps import record

PASSES = 2
"""A third gains under half a point of HOTA on average, and takes half as long again."""


def solve_frames(
    model: Model,
    frames: Iterable[Frame],
    fps: float,
    image_size: tuple[float, float] | None,
    whole: Callable[[], Sequence],
    *,
    online: bool = False,
    delay: float | None = None,
) -> Tracks:
    """Track frames as they come. `whole` is called after the last, for the sequence that they came from."""
    if online and delay is not None:
        raise InputError("online tracking has no delay; choose one of the two")
    if online:
        solver = Solver(model.weights("online"), fps, image_size)
        return record(((frame, solver.step(frame)) for frame in frames), boxes=True).tracks()
    if delay is not None:
        lookahead = Lookahead(model, fps, image_size, delay=arguments.number(delay, "delay", positive=True))
        return record(lookahead.run(frames), boxes=True).tracks()
    if "mpntrack" in model.networks:
        for _ in frames:
            pass
        return mpntrack.solve(*model.networks["mpntrack"], whole())
    return _finish(model, Draft.of(record(Lookahead(model, fps, image_size, passes=PASSES).run(frames)), whole()))


def _finish(model: Model, draft: Draft) -> Tracks:
    if not len(draft.members):
        return Tracks.empty()
    draft = joining.join(model.weights("join"), draft, joining.build_graph(draft))
    return Tracks.merge([polishing.polish(model.weights("polish"), *batch) for batch in polishing.build_graphs(draft)])


def tracking_order(found: Detections, *, offline: bool) -> Indices:
    """Online, a frame's rows count in the order given, as in `Tracker`. Offline, their order has no say."""
    return np.lexsort([*found.boxes.T[1::-1], found.frames] if offline else [found.frames])


def with_groups(sequence: Sequence, merged_classes: dict[int, int]) -> Sequence:
    """Replace classes by numbers that are equal where two boxes may share an id."""
    if (found := sequence.detections).classes is None:
        return sequence
    return replace(
        sequence, detections=replace(found, classes=arguments.groups(found.classes, len(found), merged_classes))
    )


def solve(
    model: Model,
    sequence: Sequence,
    *,
    online: bool = False,
    delay: float | None = None,
    merged_classes: dict[int, int] | None = None,
    watch: Callable[[Iterable[Frame]], Iterable[Frame]] = iter,
) -> Tracks:
    """Return tracks sorted by frame, whose rows index the sequence's detections. Frames pass through `watch`."""
    order = tracking_order(sequence.detections, offline=not (online or delay))
    sequence = with_groups(replace(sequence, detections=sequence.detections.take(order)), merged_classes or {})
    frames = watch(split(sequence))
    tracks = solve_frames(
        model, frames, sequence.fps, sequence.image_size, lambda: sequence, online=online, delay=delay
    )
    return tracks.from_rows(order)
