"""A network as a graph of values, each made by one of a few operations. Tracing writes it and back ends run it.

A value is a matrix with a row per node, edge or graph. Making one checks its operands, so a program that exists, traced
or loaded, is one that the kernels can run within bounds.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from edgewise.arrays import Doubles
from edgewise.errors import InputError

MOST_COLUMNS = 1 << 16


class Level(IntEnum):
    """What a row stands for. The links are the edges, followed by one loop for each node."""

    NODE = 0
    EDGE = 1
    GRAPH = 2
    LINK = 3


FEATURES = {"x": Level.NODE, "edge_attr": Level.EDGE, "edge_weight": Level.EDGE}
type Operation = Literal[
    "input", "linear", "scale", "activate", "combine", "join", "columns", "embed", "normalise",
    "gather", "pool", "adjacency", "attention", "aggregate",
]  # fmt: skip
KINDS: dict[Operation, tuple[str, ...]] = {
    "input": tuple(FEATURES),
    "linear": ("", "relu"),
    "activate": ("clamp", "leaky_relu", "elu", "sigmoid", "tanh", "gelu", "softplus", "exp", "trunc"),
    "combine": ("add", "multiply", "maximum"),
    "normalise": ("softmax", "log_softmax", "length"),
    "gather": ("source", "target", "graph"),
    "pool": ("sum", "mean", "max"),
    "adjacency": ("sum", "mean", "left", "both", "gcn"),
    "attention": ("no loops", "constant", "sum", "mean"),
    "aggregate": ("sum", "max"),
}
NOTHING = np.zeros(0)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of an operation, where `a` and `b` are its operands and `p` and `q` its numbers.

    | Operation | Result |
    |---|---|
    | input | The features named by `kind`, `p` columns wide |
    | linear | `a @ weight + bias [+ b]`, rectified if `kind` says so |
    | scale | `a * weight + bias`, by column |
    | activate | clamp to `p` and `q`; leaky_relu of slope `p`; elu of alpha `p`; or a function without numbers |
    | combine, join | `a` and `b` element by element; all operands side by side |
    | columns, embed | `a[:, p:q]`; `weight[a[:, p]] [+ b]` |
    | normalise | Each row by itself; `p` is the least length |
    | gather | For each edge the row of one end, or for each node that of its graph |
    | pool | A graph's nodes reduced. `p` is 1 if the module tells it the batch's number of graphs. |
    | adjacency | A coefficient per link from edge weights `[a]`; loops weigh `p`. See `cpu.links.normalise_links` |
    | attention | A coefficient per link and head, from source and target scores `a`, edge scores `[b]` and slope `p`. |
    | | `kind` says how a loop gets its edge score, and `bias` is the constant one. |
    | aggregate | Rows `a` of nodes or edges, summed with the coefficients `b`, `+ bias`; or their maximum |
    """

    operation: Operation
    operands: tuple[Value, ...] = ()
    kind: str = ""
    p: float = 0.0
    q: float = 0.0
    weight: Doubles = field(default_factory=lambda: NOTHING)
    bias: Doubles = field(default_factory=lambda: NOTHING)
    backwards: bool = False
    """Messages flow from an edge's second node to its first."""
    layer: str = ""
    level: Level = field(init=False)
    width: int = field(init=False)

    def __post_init__(self) -> None:
        level, width = _infer(self)
        _require(self.kind in KINDS.get(self.operation, ("",)), f"{self.kind!r} is no kind of {self.operation}")
        _require(0 < width <= MOST_COLUMNS, f"a layer may be 1 to {MOST_COLUMNS:,} columns wide, but one is {width:,}")
        _require(bool(np.isfinite(self.weight).all() & np.isfinite(self.bias).all()), "its weights are not all finite")
        object.__setattr__(self, "level", level)
        object.__setattr__(self, "width", width)

    def on(self, *operands: Value) -> Value:
        return self if operands == self.operands else replace(self, operands=operands)


class ShapeError(InputError):
    """Operands do not fit their operation."""


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ShapeError(otherwise)


def _expect(value: Value, level: Level, width: int | None = None) -> None:
    found, wanted = value.level.name.lower(), level.name.lower()
    _require(value.level == level, f"it takes a row for each {wanted}, but gets one for each {found}")
    _require(width in (None, value.width), f"it takes {width} columns, but gets {value.width}")


def _infer(value: Value) -> tuple[Level, int]:
    weight, bias = value.weight.shape, value.bias.shape
    match value.operation, value.operands:
        case "input", () if value.kind in FEATURES:
            return FEATURES[value.kind], int(value.p)
        case "linear", (a, *addend) if len(weight) == 2 and bias == weight[1:] and len(addend) < 2:
            _expect(a, a.level, weight[0])
            level, width = a.level, weight[1]
        case "embed", (a, *addend) if len(weight) == 2 and 0 <= value.p < a.width and len(addend) < 2:
            level, width = a.level, weight[1]
        case "scale", (a,) if len(weight) == 1 and bias == weight:
            _expect(a, a.level, weight[0])
            return a.level, a.width
        case "activate" | "normalise", (a,):
            return a.level, a.width
        case "combine", (a, b):
            level, width, addend = a.level, a.width, [b]
        case "join", (a, *others):
            for other in others:
                _expect(other, a.level)
            return a.level, sum(operand.width for operand in value.operands)
        case "columns", (a,) if 0 <= value.p < value.q <= a.width:
            return a.level, int(value.q) - int(value.p)
        case "gather", (a,):
            _expect(a, Level.GRAPH if value.kind == "graph" else Level.NODE)
            return Level.NODE if value.kind == "graph" else Level.EDGE, a.width
        case "pool", (a,):
            _expect(a, Level.NODE)
            return Level.GRAPH, a.width
        case "adjacency", () | (_,):
            for weights in value.operands:
                _expect(weights, Level.EDGE, 1)
            return Level.LINK, 1
        case "attention", (a, *edges) if len(bias) == 1 and len(edges) < 2:
            _expect(a, Level.NODE, 2 * bias[0])
            for scores in edges:
                _expect(scores, Level.EDGE, bias[0])
            return Level.LINK, bias[0]
        case "aggregate", (a, *links) if len(links) == (value.kind == "sum") and bias == (a.width,):
            _expect(a, Level.EDGE if a.level == Level.EDGE else Level.NODE)
            for coefficients in links:
                _expect(coefficients, Level.LINK)
                _require(a.width % coefficients.width == 0, "its heads differ in width")
            return Level.NODE, a.width
        case _:
            raise ShapeError(f"its operands do not fit the operation {value.operation!r}")
    for other in addend:
        _expect(other, level, width)
    return level, width


def in_order(outputs: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """Every value that the outputs need and that is not yet known, once, after its operands."""
    done: dict[Value, None] = {}
    waiting = [output for output in outputs if output not in known][::-1]
    while waiting:
        if missing := [operand for operand in waiting[-1].operands if operand not in done and operand not in known]:
            waiting += missing[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def readers(outputs: Sequence[Value]) -> dict[Value, int]:
    """How often each value is read. An output is read once more, by the caller."""
    counts = dict.fromkeys(in_order(outputs), 0)
    for value in [*outputs, *(operand for reader in counts for operand in reader.operands)]:
        counts[value] += 1
    return counts


def rewrite(outputs: Sequence[Value], rule: Callable[[Value, list[bool]], Value]) -> list[Value]:
    """Replace each value by `rule(value, private)`, where `private` marks the operands that nothing else reads."""
    counts, new = readers(outputs), dict[Value, Value]()
    for value in counts:
        rebuilt = value.on(*(new[operand] for operand in value.operands))
        new[value] = rule(rebuilt, [counts[operand] == 1 for operand in value.operands])
    return [new[output] for output in outputs]


def linear(rows: Value, weight: Doubles, bias: Doubles | None = None, layer: str = "") -> Value:
    return Value(
        "linear", (rows,), weight=weight, bias=np.zeros(weight.shape[1]) if bias is None else bias, layer=layer
    )


def scale(rows: Value, factor: Doubles | float, shift: Doubles | float = 0.0) -> Value:
    weight, bias, _ = np.broadcast_arrays(factor, shift, np.zeros(max(np.size(factor), np.size(shift))))
    if weight.size == 1:
        weight, bias = np.full(rows.width, weight.item(), float), np.full(rows.width, bias.item(), float)
    return Value("scale", (rows,), weight=weight, bias=bias)


def activate(rows: Value, kind: str, p: float = 0.0, q: float = 0.0) -> Value:
    return Value("activate", (rows,), kind, float(p), float(q))


def relu(rows: Value) -> Value:
    return activate(rows, "clamp", 0, np.inf)


def combine(kind: str, left: Value, right: Value) -> Value:
    return Value("combine", (left, right), kind)


def join(values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else Value("join", tuple(values))


def columns(rows: Value, start: int, stop: int) -> Value:
    return rows if (start, stop) == (0, rows.width) else Value("columns", (rows,), p=start, q=stop)


def aggregate(rows: Value, links: Value, layer: str = "") -> Value:
    return Value("aggregate", (rows, links), "sum", bias=np.zeros(rows.width), backwards=links.backwards, layer=layer)


class Shapes(NamedTuple):
    """The arguments of a call: each one's columns, or FLAT for a vector, or ABSENT; and whether there is a batch."""

    x: int
    edge_attr: int
    edge_weight: int
    batch: bool

    def __str__(self) -> str:
        names = {FLAT: "{} as a vector", ABSENT: "no {}"}
        sizes = zip(FEATURES, self, strict=False)
        return ", ".join(names.get(size, "{} of {} columns").format(name, size) for name, size in sizes)


FLAT, ABSENT = -1, -2
type Layout = Literal["matrix", "column", "row", "squeezed"]
"""A tensor's shape: (rows, columns), (rows,), (columns,) for one graph, or without any axis of size one."""


@dataclass(frozen=True, eq=False)
class Program:
    """A module's forward pass, for arguments of certain shapes."""

    shapes: Shapes
    outputs: tuple[Value, ...]
    layouts: tuple[Layout, ...]
    keys: tuple[str, ...] | None
    """Names if the module returns a dictionary, none if it returns a tuple, and None if it returns one tensor."""

    def __getstate__(self) -> dict[str, object]:
        """Operands go first, so that sending a deep network to another process does not recurse through it."""
        return {"values": self.values} | vars(self)

    @cached_property
    def values(self) -> list[Value]:
        return in_order(self.outputs)

    @cached_property
    def pools(self) -> bool:
        """Whether it matters which graph a node belongs to."""
        return any(value.level == Level.GRAPH for value in self.values)

    @cached_property
    def reads(self) -> set[str]:
        return {value.kind for value in self.values if value.operation == "input"}

    def accepts(self, shapes: Shapes) -> bool:
        """Features that it was given and never read may have any width."""
        return shapes.batch == self.shapes.batch and all(
            mine == theirs or (name not in self.reads and ABSENT not in (mine, theirs))
            for name, mine, theirs in zip(FEATURES, self.shapes, shapes, strict=False)
        )
