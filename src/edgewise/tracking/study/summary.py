"""The study's results as a table and as a page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgewise.tracking.study.measuring import Result

if TYPE_CHECKING:
    from edgewise.report import Section

HEADER = ("Task", "Device", "Implementation", "Batch", "ms a step", "ms a graph", "Times eager", "Joules a graph")


def rows(results: Sequence[Result]) -> list[list[object]]:
    eager = {(one.task, one.device, one.batch_size): one.seconds for one in results if one.implementation == "eager"}
    return [
        [
            one.task,
            one.device,
            one.implementation,
            one.batch_size,
            1e3 * one.seconds,
            1e3 * one.seconds / one.batch_size,
            eager.get((one.task, one.device, one.batch_size), 0) / one.seconds or "",
            "not available" if one.joules_per_graph is None else f"{one.joules_per_graph:.3g}",
        ]
        for one in results
    ]


def sections(results: Sequence[Result], setting: str) -> list[Section]:
    from edgewise.report import Section, charts

    def chart(task: str) -> Section:
        curves: dict[str, list[Result]] = {}
        for one in (one for one in results if one.task == task):
            curves.setdefault(f"{one.implementation} on {one.device}", []).append(one)
        lines = [
            charts.Line(
                name, [one.batch_size for one in curve], [1e3 * one.seconds / one.batch_size for one in curve], index
            )
            for index, (name, curve) in enumerate(curves.items())
        ]
        return Section(task.capitalize(), chart=charts.lines(lines, "Graphs in a batch", "ms a graph", log=True))

    tasks = dict.fromkeys(one.task for one in results)
    return [*map(chart, tasks), Section("All figures", setting, header=HEADER, rows=rows(results))]
