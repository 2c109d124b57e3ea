"""What the pages of `track`, `eval` and `train` show."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from edgewise.arrays import Indices, previous_with_same
from edgewise.report import Section, charts
from edgewise.report.charts import Line
from edgewise.tracking.boxes import X, Y, to_centres
from edgewise.tracking.data import Tracks

if TYPE_CHECKING:
    from edgewise.tracking.scoring.evaluation import Evaluation

# Limits that keep the page of a long video small enough to open.
MOST_TRACKS, MOST_POINTS, MOST_LINKS, MOST_SWITCHES = 300, 150, 30, 2000
DOUBTFUL = 0.9


def _longest(tracks: Tracks) -> Iterator[tuple[int, Indices]]:
    order = np.argsort(tracks.ids, kind="stable")
    ids, starts, counts = np.unique(tracks.ids[order], return_index=True, return_counts=True)
    for index in np.sort(np.argsort(-counts, kind="stable")[:MOST_TRACKS]):
        yield int(ids[index]), order[starts[index] : starts[index] + counts[index]]


def _doubtful_links(tracks: Tracks, frames: Indices) -> list[list[object]]:
    seen = np.flatnonzero(~tracks.filled)
    previous = previous_with_same(tracks.ids[seen])
    doubtful = np.flatnonzero((previous >= 0) & (tracks.links[seen] < DOUBTFUL))
    doubtful = doubtful[np.argsort(tracks.links[seen[doubtful]], kind="stable")[:MOST_LINKS]]
    return [
        [int(tracks.ids[row]), int(frames[before]), int(frames[row]), float(tracks.links[row]), f"{x:.0f}, {y:.0f}"]
        for row, before, (x, y, _, _) in zip(
            seen[doubtful], seen[previous[doubtful]], to_centres(tracks.boxes[seen[doubtful]]), strict=True
        )
    ]


def track_sections(tracks: Tracks, first_frame: int) -> list[Section]:
    count, frames = len(np.unique(tracks.ids)), tracks.frames + first_frame
    summary = Section("Summary", f"{count} tracks with {len(tracks)} boxes, of which {tracks.filled.sum()} fill gaps.")
    if not count:
        return [summary]
    span = int(frames[-1] - frames[0]) + 1
    width = -(-span // (10 * MOST_POINTS))  # The frames in about one pixel; no shorter gap can be seen.
    timeline, paths = [], []
    for identity, rows in _longest(tracks):
        seen = frames[rows]
        gaps = np.diff(seen) > width
        firsts, lasts = seen[np.r_[True, gaps]], seen[np.r_[gaps, True]]
        spans = np.c_[firsts - 0.5, lasts + 0.5, np.full(len(firsts), np.nan)].ravel()
        timeline.append(Line(f"id {identity}", spans, np.full(len(spans), identity), identity))
        centres = to_centres(tracks.boxes[rows[:: -(-len(rows) // MOST_POINTS)]])
        paths.append(Line(f"id {identity}", centres[:, X], centres[:, Y], identity))
    present = np.bincount((frames - frames[0]) // width) / np.diff(np.r_[np.arange(0, span, width), span])
    counts = Line("objects", frames[0] + width * np.arange(len(present)), present, 0)
    shown = f" The {MOST_TRACKS} longest tracks are shown." if count > MOST_TRACKS else ""
    links = _doubtful_links(tracks, frames)
    return [
        summary,
        Section(
            "Links to check first",
            "Where the tracker was least sure that it kept to one object." if links else "No link is in doubt.",
            header=["id", "from frame", "to frame", "probability", "at x, y"],
            rows=links,
        ),
        Section(
            "Timeline",
            "When each track is in view." + shown,
            charts.lines(timeline, "frame", "id", legend=False, width=5),
        ),
        Section(
            "Paths", "Box centres in the picture." + shown, charts.lines(paths, "x", "y", legend=False, picture=True)
        ),
        Section("Objects in view", chart=charts.lines([counts], "frame", "objects", legend=False)),
    ]


def evaluation_sections(results: Mapping[str, Evaluation]) -> list[Section]:
    from edgewise.tracking.scoring.evaluation import SWITCH_HEADER, score_table, switch_rows

    names, switches = list(next(iter(results.values())).sequences), switch_rows(results)
    hota = {label: [result.sequences[name]["HOTA"] for name in names] for label, result in results.items()}
    shown = f" The first {MOST_SWITCHES} are listed." if len(switches) > MOST_SWITCHES else ""
    return [
        Section("Scores", "Rates are in percent.", None, *score_table(results)),
        Section("HOTA by sequence", chart=charts.bars(names, hota, "HOTA")),
        Section("Identity switches", f"{len(switches)} in all." + shown, None, SWITCH_HEADER, switches[:MOST_SWITCHES]),
    ]


def training_sections(history: tuple[str, ...], losses: list[dict[str, float]]) -> list[Section]:
    tasks, rounds = dict.fromkeys(task for found in losses for task in found), range(1, len(losses) + 1)
    curves = [
        Line(task, rounds, [found.get(task, np.nan) for found in losses], index) for index, task in enumerate(tasks)
    ]
    note = "Each network's loss on links. Every round tracks new clips, so the curves are noisy."
    return [
        Section("Loss", note, charts.lines(curves, "round", "loss")),
        Section("What the model has seen", header=["training"], rows=[[entry] for entry in history]),
    ]
