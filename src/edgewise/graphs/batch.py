"""Graphs as columns, from whatever holds them: arguments, PyG's `Data` and data sets, or lists of graphs."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from edgewise.arrays import Floats, Indices, ranges
from edgewise.errors import InputError
from edgewise.graphs.cpu.chunks import join_graphs, order_by
from edgewise.graphs.program import ABSENT, FLAT, Level, Shapes
from edgewise.kernels.dense import matrix

ROLES = ("x", "edge_index", "edge_attr", "edge_weight", "batch")
MOST_LINKS, MOST_EMPTY_GRAPHS = 2**31 - 1, 1 << 20
BLOCK_GRAPHS = 1 << 13
"""Graphs of a data set that are collated at once."""
_FLOAT, _INDEX = np.dtype(np.float32), np.dtype(np.int64)
NO_EDGES = np.zeros((2, 0), np.int64)
# One molecule takes a microsecond to score, so a call's own overhead counts. This skips a named tuple's Python code.
_make = tuple.__new__


class Graphs(NamedTuple):
    """Shapes agree and arrays are contiguous. Whether indices are valid shows when they are used."""

    x: Floats
    edge_index: Indices
    edge_attr: Floats | None
    edge_weight: Floats | None
    batch: Indices | None
    size: int
    """The number of graphs."""

    @property
    def shapes(self) -> Shapes:
        x, _, edge_attr, edge_weight, batch, _ = self
        sizes = (
            FLAT if x.ndim == 1 else x.shape[1],
            ABSENT if edge_attr is None else FLAT if edge_attr.ndim == 1 else edge_attr.shape[1],
            ABSENT if edge_weight is None else FLAT if edge_weight.ndim == 1 else edge_weight.shape[1],
            batch is not None,
        )
        return _make(Shapes, sizes)

    def copy(self) -> Graphs:
        """The copy of `x` starts on a cache line, as a tensor does."""
        x = matrix(1, self.x.size).reshape(self.x.shape)
        x[:] = self.x
        return Graphs._make([x, *(part.copy() if isinstance(part, np.ndarray) else part for part in self[1:])])


def _convert(value: Any, dtype: np.dtype, name: str) -> np.ndarray:
    try:
        array = value.numpy(force=True) if hasattr(value, "numpy") else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a dense array or tensor ({error})") from error
    if array.size and array.dtype.kind not in ("iu" if dtype is _INDEX else "biuf"):
        wanted = "whole numbers" if dtype is _INDEX else "numbers"
        raise InputError(f"{name} must hold {wanted}, but is {'None' if value is None else array.dtype}")
    # A read-only array would make Numba compile the interpreter a second time.
    return np.require(array, dtype, ["C", "A", "W", "E"])


def _array(value: Any, dtype: np.dtype, name: str) -> np.ndarray:
    try:
        array = value if type(value) is np.ndarray else value.numpy()
    except AttributeError, TypeError, RuntimeError:
        return _convert(value, dtype, name)
    return array if array.dtype is dtype and array.flags.carray else _convert(array, dtype, name)


def _on_edges(value: Any, edges: int, name: str) -> Floats:
    array = _array(value, _FLOAT, name)
    if not 0 < array.ndim < 3 or len(array) != edges:
        raise InputError(f"{name} must have a row for each of the {edges} edges, but has shape {array.shape}")
    return array


def from_columns(
    x: Any = None, edge_index: Any = NO_EDGES, edge_attr: Any = None, edge_weight: Any = None, batch: Any = None
) -> Graphs:
    x, edge_index, size = _array(x, _FLOAT, "x"), _array(edge_index, _INDEX, "edge_index"), 1
    if not 0 < x.ndim < 3:
        raise InputError(f"x must have shape (nodes, features), but has {x.shape}")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        if edge_index.size:
            raise InputError(f"edge_index must have shape (2, edges), but has {edge_index.shape}")
        edge_index = NO_EDGES
    nodes, edges = len(x), edge_index.shape[1]
    if nodes + edges > MOST_LINKS:
        raise InputError(f"one call takes up to {MOST_LINKS:,} nodes and edges together; pass a list of graphs")
    if batch is not None:
        batch = _array(batch, _INDEX, "batch")
        if batch.ndim != 1 or len(batch) != nodes:
            raise InputError(f"batch must name the graph of each of the {nodes} nodes, but has shape {batch.shape}")
        # Right if the batch is sorted. If it is not, the kernel notices and `arrange` counts again.
        size = batch.item(-1) + 1 if nodes else 0
        size = size if 0 <= size <= nodes + MOST_EMPTY_GRAPHS else 0
    edge_attr = None if edge_attr is None else _on_edges(edge_attr, edges, "edge_attr")
    edge_weight = None if edge_weight is None else _on_edges(edge_weight, edges, "edge_weight")
    return _make(Graphs, (x, edge_index, edge_attr, edge_weight, batch, size))


@dataclass(frozen=True)
class Shuffle:
    """Where `arrange` took each node and edge from, if it moved them."""

    nodes: Indices | None = None
    edges: Indices | None = None

    def undo(self, rows: Floats, level: Level) -> Floats:
        order = {Level.NODE: self.nodes, Level.EDGE: self.edges}.get(level)
        if order is None:
            return rows
        restored = np.empty_like(rows)
        restored[order] = rows
        return restored


def _ascends(values: Indices) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def check_edges(graphs: Graphs) -> None:
    ends, nodes = graphs.edge_index, len(graphs.x)
    if ends.size and not 0 <= ends.min() <= ends.max() < nodes:
        edge = ((ends < 0) | (ends >= nodes)).any(axis=0).argmax()
        raise InputError(f"edge {edge} joins nodes {ends[0, edge]} and {ends[1, edge]}, but x has {nodes} rows")


def arrange(graphs: Graphs) -> tuple[Graphs, Shuffle]:
    """Put nodes and edges in the order of their graphs, or name the index that is wrong."""
    check_edges(graphs)
    x, ends, edge_attr, edge_weight, batch, size = graphs
    if batch is None or not len(batch):
        return graphs, Shuffle()
    if not 0 <= batch.min() <= batch.max() < len(x) + MOST_EMPTY_GRAPHS:
        raise InputError(f"batch must number the graphs from 0, but runs from {batch.min()} to {batch.max()}")
    size, owners, node_order, edge_order = max(size, int(batch.max()) + 1), batch.take(ends[0]), None, None
    if (crossing := owners != batch.take(ends[1])).any():
        first, second = ends[:, crossing.argmax()]
        raise InputError(
            f"edge {crossing.argmax()} joins node {first} of graph {batch[first]} to node {second} of graph "
            f"{batch[second]}; an edge must stay inside its graph"
        )
    if not _ascends(batch):
        node_order = order_by(batch, size)
        places = np.empty_like(node_order)
        places[node_order] = np.arange(len(x))
        x, ends, batch = x.take(node_order, axis=0), places.take(ends), batch.take(node_order)
    if not _ascends(owners):
        edge_order = order_by(owners, size)
        ends = ends.take(edge_order, axis=1)
        edge_attr, edge_weight = (None if a is None else a.take(edge_order, axis=0) for a in (edge_attr, edge_weight))
    return Graphs(x, ends, edge_attr, edge_weight, batch, size), Shuffle(node_order, edge_order)


def joined(columns: Mapping[str, Any], nodes: Indices, edges: Indices, first: int = 0) -> Graphs:
    """Make a batch of graphs that lie end to end and each count their nodes from zero. `first` is for messages."""
    graphs = from_columns(**columns)
    if nodes.sum() != len(graphs.x) or edges.sum() != graphs.edge_index.shape[1]:
        raise InputError("every graph needs x of shape (nodes, features) and edge_index of shape (2, edges)")
    edge_index, batch, wrong = join_graphs(graphs.edge_index, nodes, edges)
    if wrong >= 0:
        raise InputError(f"graph {first + wrong} has an edge that leads outside its {nodes[wrong]} nodes")
    return graphs._replace(edge_index=edge_index, batch=batch, size=len(nodes))


def field(graph: Any, role: str) -> Any:
    if isinstance(graph, dict):
        return graph.get(role)
    if type(graph) is tuple:
        return dict(zip(ROLES, graph, strict=False)).get(role)
    return getattr(graph, role, None)


def is_collection(value: Any) -> bool:
    """PyG's `Data` is iterable too, and its data sets have an `edge_index`."""
    return (
        not isinstance(value, dict)
        and not hasattr(type(value), "to_dict")
        and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))
        and not hasattr(type(value), "shape")
    )


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _concatenate(parts: list[Any], role: str, first: int) -> Any:
    axis = int(role == "edge_index")
    try:
        return sys.modules["torch"].cat(parts, axis) if is_tensor(parts[0]) else np.concatenate(parts, axis)
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"the graphs from number {first} on do not all have {role} of one form ({error})") from error


def _lengths(parts: list[Any], axis: int) -> Indices:
    return np.array([np.shape(part)[axis] if type(part) is list else part.shape[axis] for part in parts])


def _collate(items: list[Any], roles: Sequence[str], first: int) -> Graphs:
    if len(set(map(type, items))) > 1 and any(field(item, "batch") is not None for item in items):
        raise InputError("a list must hold either graphs or batches of them, but has both")
    parts = {role: [field(item, role) for item in items] for role in {"x", "edge_index", *roles} - {"batch"}}
    try:
        nodes, edges = _lengths(parts["x"], 0), _lengths(parts["edge_index"], -1)
    except (AttributeError, IndexError) as error:
        raise InputError("every graph needs x and edge_index: as attributes, as keys, or as a pair") from error
    columns = {"x": _concatenate(parts.pop("x"), "x", first)}
    # The empty arrays of a graph without edges often have another shape or type than the rest.
    with_edges = np.flatnonzero(edges).tolist() or [0]
    for role, values in parts.items():
        values = [values[index] for index in with_edges]
        if any(value is not None for value in values):
            columns[role] = _concatenate(values, role, first)
            if role != "edge_index" and (uneven := _lengths(values, 0) != edges[with_edges]).any():
                raise InputError(f"graph {first + with_edges[uneven.argmax()]} has no row of {role} for each edge")
    return joined(columns, nodes, edges, first)


def _stored_blocks(data_set: Any, roles: Sequence[str]) -> Iterator[Graphs]:
    """An `InMemoryDataset` already holds its graphs end to end, so no `Data` object need be made."""
    names = [role for role in {"x", "edge_index", *roles} - {"batch"} if role in data_set.slices]
    arrays = {role: field(data_set._data, role).numpy(force=True) for role in names}
    bounds = {role: data_set.slices[role].numpy(force=True) for role in names}
    chosen = data_set.indices()
    for first in range(0, len(chosen), BLOCK_GRAPHS):
        block = chosen[first : first + BLOCK_GRAPHS]
        block = np.arange(block.start, block.stop, block.step) if isinstance(block, range) else np.asarray(block)
        block, columns, counts = block % (len(bounds["x"]) - 1), {}, {}
        for role, array in arrays.items():
            starts, stops = bounds[role][block], bounds[role][block + 1]
            counts[role] = stops - starts
            if (starts[1:] == stops[:-1]).all():
                rows = slice(starts[0], stops[-1])
                columns[role] = array[:, rows] if role == "edge_index" else array[rows]
            else:
                columns[role] = array.take(ranges(starts, counts[role]), axis=int(role == "edge_index"))
        yield joined(columns, counts["x"], counts["edge_index"], first)


def _is_stored(data_set: Any) -> bool:
    """Whether its items are plain slices of its storage."""
    methods = (getattr(getattr(type(data_set), name, None), "__qualname__", "") for name in ("get", "__getitem__"))
    return (
        tuple(methods) == ("InMemoryDataset.get", "Dataset.__getitem__")
        and data_set.transform is None
        and {"x", "edge_index"} <= set(data_set.slices or ())
    )


def of_one(graph: Any, roles: Sequence[str], *, counted: bool = False) -> Graphs:
    """A graph, or a batch that is already collated. If `counted`, graphs without nodes at its end have rows too."""
    columns = {role: field(graph, role) for role in {"x", "edge_index", *roles}}
    if columns["edge_index"] is None and "edge_index" not in roles:
        del columns["edge_index"]
    graphs = from_columns(**columns)
    if counted and graphs.batch is not None:
        return graphs._replace(size=max(graphs.size, getattr(graph, "num_graphs", 0)))
    return graphs


def blocks(collection: Iterable[Any], roles: Sequence[str]) -> Iterator[tuple[Graphs, Any]]:
    """Yield batches in order, each with one of its graphs. A loader's batches are taken as they come."""
    if _is_stored(collection):
        yield from ((graphs, collection._data) for graphs in _stored_blocks(collection, roles))  # type: ignore[attr-defined]
        return
    items, first = iter(collection), 0
    for head in items:
        if field(head, "batch") is not None:
            graphs = of_one(head, [*roles, "batch"], counted=True)
        else:
            graphs = _collate([head, *islice(items, BLOCK_GRAPHS - 1)], roles, first)
        first += graphs.size
        yield graphs, head
