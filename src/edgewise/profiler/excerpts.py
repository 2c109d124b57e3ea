"""One step of a trace, as a trace of its own."""

from pathlib import Path

import numpy as np

from edgewise import spans
from edgewise.profiler.events import ABSENT, Events, Role
from edgewise.profiler.steps import Steps


def write_step(path: Path, events: Events, steps: Steps, step: int) -> None:
    """Write a step's events, and the kernels that it launched, with times from its start."""
    rows = np.flatnonzero(steps.of_event == step)
    rows = rows[(events.role[rows] != Role.DERIVED) | (events.end(rows) <= steps.finish[step])]
    arguments = {key: events.argument(key, rows).tolist() for key in events.arguments if key != "step_name"}
    processes = [f"{lane.process} ({lane.pid})" if lane.pid != lane.process else lane.pid for lane in events.lanes]
    threads = [lane.thread if lane.tid in lane.thread else f"{lane.thread} ({lane.tid})" for lane in events.lanes]
    start = events.start[rows] - events.start[rows[:1]]
    columns = events.name[rows], events.category[rows], start, events.duration[rows], events.lane[rows]
    spans.write_trace(
        path,
        (
            spans.Event(
                *(events.texts[name], events.texts[category], time, duration, processes[lane], threads[lane]),
                {key: values[index] for key, values in arguments.items() if values[index] != ABSENT},
            )
            for index, (name, category, time, duration, lane) in enumerate(
                zip(*map(np.ndarray.tolist, columns), strict=True)
            )
        ),
    )
