"""Files and folders as runs. A folder holds the ranks of one run, its consecutive records, or both."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgewise.errors import InputError
from edgewise.profiler.events import Builder, Events, NoTraceError, Role
from edgewise.profiler.formats.chrome import read_chrome
from edgewise.profiler.formats.thunks import extend_to_ends
from edgewise.profiler.recording.layout import recordings
from edgewise.profiler.roles import find_roles
from edgewise.storage import PathLike, by_number

_TRACE = re.compile(r"[^.].*\.(json|pb)(\.gz)?", re.IGNORECASE)
_XPLANE = re.compile(r"\.(pb|xplane)(\.gz)?$", re.IGNORECASE)
# TensorBoard keeps summaries as protocol buffers beside the XPlane file, and a JSON copy of it.
_SUMMARY = re.compile(r"\.(input_pipeline|overview_page|kernel_stats|tensorflow_stats|op_stats|memory_profile)\.")
_COPIES = ("{}.trace.json.gz", "{}.trace.json", "perfetto_trace.json.gz")


def trace_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        return [path]
    found = {
        file
        for file in path.rglob("*")
        if _TRACE.fullmatch(file.name) and not _SUMMARY.search(file.name) and file.is_file()
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    }
    hosts = [(file, file.name.removesuffix(".xplane.pb")) for file in found if file.name.endswith(".xplane.pb")]
    found -= {file.with_name(copy.format(host)) for file, host in hosts for copy in _COPIES}
    found -= {file.with_name(f"{file.name}.gz") for file in found}
    if not found:
        raise InputError(f"{path} holds no trace: no file ends in .json, .json.gz or .xplane.pb")
    return sorted(found, key=by_number)


def input_files(path: Path) -> list[Path]:
    return recordings(path) or trace_files(path)


def _read_file(path: Path) -> Builder:
    if _XPLANE.search(path.name):
        from edgewise.profiler.formats.xplane import read_xplane

        events = read_xplane(path)
    else:
        events = read_chrome(path)
    if not len(events):
        cause = events.notes[-1] if events.truncated else "Is it a trace, and was the profiler running?"
        raise NoTraceError(f"{path} holds no events with a duration. {cause}")
    return events


def _follows(later: Builder, earlier: Builder) -> bool:
    """Records of one rank may overlap by a little, since a device lags behind its host."""
    (start, end), (earlier_start, earlier_end) = later.span[:2], earlier.span[:2]
    overlap = min(end, earlier_end) - max(start, earlier_start)
    return later.rank == earlier.rank and 2 * overlap < max(min(end - start, earlier_end - earlier_start), 1)


def _by_rank(records: list[Builder]) -> list[list[Builder]]:
    """Files are different ranks if they say so, or cover the same time."""
    ranks: list[list[Builder]] = []
    for record in sorted(records, key=lambda record: record.span[0]):
        fitting, lanes = [rank for rank in ranks if _follows(record, rank[-1])], {lane[:2] for lane in record.lanes}
        if fitting:
            max(fitting, key=lambda rank: sum(lane[:2] in lanes for lane in rank[-1].lanes)).append(record)
        else:
            ranks.append([record])
    return sorted(ranks, key=lambda rank: (rank[0].rank or 0, by_number(rank[0].path)))


def _join(records: list[Builder]) -> Events:
    events, spans = records[0], np.array([record.span[::2] for record in records])
    while len(records) > 1:
        events.extend(records.pop(1))
    extend_to_ends(events)
    role = find_roles(events)
    if not np.isin(role, [Role.HOST, Role.KERNEL, Role.DEVICE]).any():
        raise InputError(f"{events.path} holds no operators or kernels, only the profiler's own events")
    return events.build(role, spans)


def read_ranks(path: PathLike) -> Iterator[Events]:
    """Yield one event table for each rank. In a folder, JSON files that are no traces are passed over with a note."""
    records, skipped = [], []
    for file in trace_files(Path(path)):
        try:
            records.append(_read_file(file))
        except NoTraceError as error:
            skipped.append(error)
    if not records:
        raise skipped[0]
    ranks = _by_rank(records)
    ranks[0][0].notes += [f"Left out: {error}" for error in skipped]
    records.clear()
    while ranks:
        yield _join(ranks.pop(0))


def read_trace(path: PathLike) -> Events:
    """Read a Chrome trace or an XPlane file, plain or gzipped, or a folder of one rank's records."""
    events, *others = read_ranks(path)
    if others:
        raise InputError(f"{path} holds {1 + len(others)} traces that ran at the same time; give one of them")
    return events
