"""Build a pipeline from a oneTBB flow graph: its nodes and edges in GraphML, and its tasks in TraceML."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from edgewise.errors import InputError
from edgewise.simulator.pipeline import CPU, Pipeline, Stage
from edgewise.simulator.times import condensed
from edgewise.storage import PathLike

NAME_KEY = "d0"


def _elements(path: Path, *tags: str) -> Iterator[tuple[str, ElementTree.Element]]:
    """Yield whole elements without their namespace, and keep none of them."""
    above = []
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start":
                    above.append(element)
                    continue
                above.pop()
                if (tag := element.tag.rpartition("}")[2]) in tags:
                    yield tag, element
                if above and (tag in tags or len(above) == 1):
                    del above[-1][:]
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from None


def _read_graphs(paths: Sequence[Path]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return each node's name by its id, and the edges between names."""
    names, edges = {}, []
    for path in paths:
        for tag, element in _elements(path, "node", "edge"):
            if tag == "node":
                key = element.get("id", "")
                names[key] = element.findtext(f"{{*}}data[@key='{NAME_KEY}']", "").strip() or key
            else:
                edges.append((path, element.get("source", ""), element.get("target", "")))
    for path, *ends in edges:
        if missing := [end for end in ends if end not in names]:
            raise InputError(f"{path}: an edge ends at {missing[0]!r}, which is no node")
    if not names:
        raise InputError(f"{', '.join(map(str, paths))}: found no nodes of a flow graph")
    return names, [(names[source], names[target]) for _, source, target in edges]


def _read_tasks(path: Path, names: Mapping[str, str]) -> tuple[dict[str, list[float]], int]:
    """Return each node's times, without those of nodes that ran inside it, and the number of threads."""
    times, stacks, threads = defaultdict[str, list[float]](list), defaultdict[str, list[Any]](list), 0
    for tag, element in _elements(path, "task_begin", "task_end", "attribute"):
        if tag == "attribute":
            threads = len(element) if element.get("name") == "Thread" else threads
            continue
        try:
            stack, now = stacks[element.attrib["tid"]], int(element.attrib["ts"])
        except KeyError, ValueError:
            raise InputError(f"{path}: a {tag} needs a tid and a whole ts, but has {element.attrib}") from None
        if tag == "task_begin":
            name = names.get(element.get("id", ""))
            stack.append([None if name is None or name.startswith("tbb_") else name, now, 0])
        elif stack:
            name, began, inner = stack.pop()
            if now - began < inner:
                raise InputError(f"{path}: a task of {name or 'oneTBB'} that ends at ts {now} has a negative time")
            if name is not None:
                times[name].append((now - began - inner) / 1e6)
            if stack:
                stack[-1][2] += inner if name is None else now - began
    if not times:
        raise InputError(f"{path} has no task of any node in the GraphML; give the files of one run")
    return times, max(threads, len(stacks))


def _without_feedback(names: list[str], edges: list[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the nodes before each. An edge back to an earlier node lets a new frame in, which `in_flight` models."""
    followers = {name: [target for source, target in edges if source == name] for name in names}
    after, targets = dict[str, list[str]](), {target for _, target in edges}
    for root in sorted(names, key=targets.__contains__):
        path = {} if root in after else {root: iter(followers[root])}
        after.setdefault(root, [])
        while path:
            if (target := next(path[name := next(reversed(path))], None)) is None:
                del path[name]
            elif target not in path:
                if target not in after:
                    path[target] = iter(followers[target])
                after.setdefault(target, []).append(name)
    return after


def from_tbb(traceml: PathLike, *graphml: PathLike) -> Pipeline:
    """Nodes of one name are one stage, with a copy for each stream. Nodes that ran no task take no time."""
    names, edges = _read_graphs(list(map(Path, graphml)))
    times, threads = _read_tasks(Path(traceml), names)
    copies = Counter(names.values())
    streams = max(copies[name] for name in times)
    stages = {
        name: Stage(after=after, ms=condensed(np.array(times[name])), shared=copies[name] == 1 < streams)
        if name in times
        else Stage(after=after, ms=0, cores=0)
        for name, after in _without_feedback(list(copies), list(dict.fromkeys(edges))).items()
    }
    return Pipeline(streams=streams, resources={CPU: threads}, stages=stages)
