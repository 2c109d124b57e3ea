"""A compiled model: takes the module's own arguments, picks the program for their shapes, and returns its outputs."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np

from edgewise import extras
from edgewise.arrays import Floats
from edgewise.errors import InputError
from edgewise.graphs import batch, files, planner
from edgewise.graphs.batch import ROLES, Graphs, Shuffle
from edgewise.graphs.cpu.chunks import find_pieces
from edgewise.graphs.cpu.costs import measured
from edgewise.graphs.cpu.engine import CHUNK_NODES, Engine
from edgewise.graphs.files import Description
from edgewise.graphs.planner import Steps
from edgewise.graphs.program import Program, Shapes
from edgewise.kernels.threads import thread_count
from edgewise.storage import PathLike

_EDGE_FEATURES = ("edge_attr", "edge_weight")


@dataclass(frozen=True)
class _Block:
    graphs: Graphs
    shuffle: Shuffle
    memo: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Prepared:
    """Graphs that will be scored again, by one model or several. Each adjacency is built once, when first needed."""

    _blocks: list[_Block]
    _separate: bool
    _like: Any
    _left_out: frozenset[str]
    """What the graphs had, but the model that prepared them does not take."""

    def with_features(self, x: Any) -> Prepared:
        """The same graphs and adjacencies, with other rows for their nodes."""
        rows, sizes = batch.from_columns(x).x, [len(block.graphs.x) for block in self._blocks]
        if len(rows) != sum(sizes):
            raise InputError(f"x must have a row for each of the {sum(sizes)} nodes, but has {len(rows)}")
        blocks = [
            replace(
                block, graphs=block.graphs._replace(x=part if (order := block.shuffle.nodes) is None else part[order])
            )
            for block, part in zip(self._blocks, np.split(rows, np.cumsum(sizes)), strict=False)
        ]
        return replace(self, _blocks=blocks)


class CompiledModel:
    """Made by `compile` or `load`. Call it as the module, or with a list, a data set, a loader or prepared graphs."""

    def __init__(
        self,
        description: Description,
        programs: Sequence[Program],
        *,
        trace: Callable[[Shapes], Program] | None = None,
        threads: int | None = None,
        device: str = "cpu",
        steps: Steps | None = None,
    ) -> None:
        self.description, self.programs = description, list(programs)
        self._trace, self._threads, self._device = trace, thread_count(threads), str(device)
        self._steps, self._ready = steps or Steps(), dict[Shapes, tuple[Program, Any]]()
        parameters = description.parameters
        self._in_turn = [parameter.role for parameter in parameters]
        self._roles = ROLES if "data" in self._in_turn else tuple(filter(None, self._in_turn))
        self._counted = any(value.operation == "pool" and value.p for value in self.programs[0].values)
        self._required = {parameter.role for parameter in parameters if parameter.required}
        # For numbers of positional arguments that need no closer look: where each role is, or the None after them.
        self._plain = {
            count: itemgetter(*(given.index(role) if role in given else count for role in ROLES))
            for count in range(2, len(parameters) + 1)
            if {"edge_index", *self._required} <= set(given := self._in_turn[:count]) <= set(ROLES)
        }
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(parameter.name, kind, default=empty if parameter.required else None)
                for parameter in sorted(parameters, key=lambda parameter: not parameter.required)
            ]
        )
        self._select(self.programs[0].shapes)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not keywords and (in_roles := self._plain.get(len(arguments))):
            return self._score(batch.from_columns(*in_roles((*arguments, None))), arguments[0])
        if len(arguments) == 1 and not keywords:
            if isinstance(arguments[0], Prepared):
                prepared = arguments[0]
                if lost := " and ".join(sorted(prepared._left_out.intersection(self._roles))):
                    raise InputError(f"these graphs were prepared without their {lost}; prepare them with this model")
                results = [self._run(self._own(block.graphs), prepared._separate, block) for block in prepared._blocks]
                return self._present_all(results, prepared._like, prepared._separate)
            if batch.is_collection(arguments[0]):
                results, sample = [], None
                for graphs, sample in self._blocks(arguments[0]):  # noqa: B007
                    results.append(self._run(graphs, True))
                return self._present_all(results, batch.field(sample, "x"), True)
        graphs, sample = self._bind(arguments, keywords)
        return self._score(graphs, batch.field(sample, "x"))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the programs without the module, and plans for its own CPU."""
        return _rebuild, (self.description, self.programs, self._threads, self._device, self._steps)

    def prepare(self, *arguments: Any, **keywords: Any) -> Prepared:
        """Collate, check and copy graphs once. Takes whatever a call takes."""
        separate = len(arguments) == 1 and not keywords and batch.is_collection(arguments[0])
        blocks, sample, left_out = [], None, set[str]()
        for given, sample in self._blocks(arguments[0]) if separate else [self._bind(arguments, keywords)]:
            left_out |= {
                role for role in ROLES if getattr(given, role) is None and batch.field(sample, role) is not None
            }
            graphs, shuffle = batch.arrange(given)
            blocks.append(_Block(graphs.copy(), shuffle))
        return Prepared(blocks, separate, batch.field(sample, "x"), frozenset(left_out))

    def save(self, path: PathLike) -> None:
        """Write a file that `edgewise.graphs.load` runs without PyTorch."""
        files.write(path, self.description, self.programs)

    def explain(self) -> Explanation:
        """Print what the planner chose and the steps that run, and return the same text."""
        program, engine = self._select(self.programs[0].shapes)
        plan = planner.plan(program.outputs, self._steps, measured())
        choices = [f"  {note}" for note in [*plan.notes, *engine.describe()]]
        lines = [f"{self.description.name}, for {program.shapes}", *choices, *planner.listing(plan.outputs)]
        text = Explanation("\n".join("".join(filter(str.isprintable, line)) for line in lines))
        print(text)
        return text

    def program_for(self, shapes: Shapes) -> Program:
        for program in self.programs:
            if program.accepts(shapes):
                return program
        if self._trace is None:
            known = " or ".join(dict.fromkeys(f"({program.shapes})" for program in self.programs))
            if any(program.accepts(shapes._replace(batch=not shapes.batch)) for program in self.programs):
                raise InputError(f"{self.description.name} {'takes no' if shapes.batch else 'needs a'} batch vector")
            raise InputError(f"{self.description.name} was saved for {known}, but is given ({shapes})")
        self.programs.append(program := self._trace(shapes))
        return program

    def score_apart(self, graphs: Graphs) -> tuple[Program, list[Floats]]:
        """Return each output as a matrix, with every graph of the batch scored as if by itself."""
        return self._run(self._own(graphs), True)

    def _select(self, shapes: Shapes) -> tuple[Program, Any]:
        if shapes not in self._ready:
            program = self.program_for(shapes)
            plan = planner.plan(program.outputs, self._steps, measured())
            if self._device == "cpu":
                self._ready[shapes] = program, Engine(plan, self._threads)
            else:
                extras.require("train", f"scoring on {self._device}")
                from edgewise.graphs.batched import BatchedEngine

                self._ready[shapes] = program, BatchedEngine(plan, self._device)
        return self._ready[shapes]

    def _own(self, graphs: Graphs) -> Graphs:
        unread: dict[str, Any] = {role: None for role in _EDGE_FEATURES if role not in self._roles}
        return graphs._replace(**unread)

    def _bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Graphs, Any]:
        """Return the graphs, and what holds their fields as they were given."""
        if len(arguments) == 1 and not keywords and batch.field(arguments[0], "x") is not None:
            given = {"data": arguments[0]}
        else:
            names = [parameter.name for parameter in self.description.parameters]
            bound = self.__signature__.bind(**dict(zip(names, arguments, strict=False)), **keywords).arguments
            if len(arguments) > len(names):
                raise TypeError(f"{self.description.name} takes {len(names)} arguments, but is given {len(arguments)}")
            given = {}
            for parameter in self.description.parameters:
                if parameter.role is not None and parameter.name in bound:
                    given[parameter.role] = bound[parameter.name]
                elif bound.get(parameter.name) is not None:
                    raise InputError(
                        f"the model was compiled with the default of {parameter.name!r}; leave it out, or if it is "
                        "edge_attr, edge_weight or batch, give it that name in forward"
                    )
        if "data" not in given:
            return batch.from_columns(**given), given
        self._check_fields(given["data"])
        graphs = batch.of_one(given["data"], self._roles, counted=self._counted)
        return graphs, given["data"]

    def _check_fields(self, graph: Any) -> None:
        if type(graph) is tuple and len(graph) == 3 and "edge_weight" in self._roles:
            raise InputError("a graph's third item could be edge_weight or edge_attr; give each graph as a dictionary")
        for wanted, other in (_EDGE_FEATURES, _EDGE_FEATURES[::-1]):
            unclaimed = wanted in self._required and other not in self._roles
            if unclaimed and batch.field(graph, wanted) is None and batch.field(graph, other) is not None:
                raise InputError(f"the model takes {wanted}, but the graphs have {other}; rename it or remove it")

    def _blocks(self, collection: Iterable[Any]) -> Iterable[tuple[Graphs, Any]]:
        for graphs, sample in batch.blocks(collection, self._roles):
            self._check_fields(sample)
            yield graphs, sample

    def _run(self, graphs: Graphs, separate: bool, block: _Block | None = None) -> tuple[Program, list[Floats]]:
        shapes = graphs.shapes
        if separate and not self.programs[0].shapes.batch:
            shapes = shapes._replace(batch=False)
        program, engine = self._ready.get(shapes) or self._select(shapes)
        if block is not None:
            shuffle, outputs = block.shuffle, engine.run(graphs, block.memo)
        else:
            if graphs.batch is None and len(graphs.x) > CHUNK_NODES[-1] and not program.pools:
                graphs = _in_pieces(graphs)
            if (outputs := engine.run(graphs)) is not None:
                return program, outputs
            graphs, shuffle = batch.arrange(graphs if program.pools else _in_pieces(graphs))
            outputs = engine.run(graphs, {})
        return program, [shuffle.undo(rows, value.level) for rows, value in zip(outputs, program.outputs, strict=True)]

    def _score(self, graphs: Graphs, like: Any) -> Any:
        program, outputs = self._run(graphs, False)
        if program.keys is None:
            return _shaped(outputs[0], program.layouts[0], like)
        return _packed(program, [_shaped(*pair, like) for pair in zip(outputs, program.layouts, strict=True)])

    def _present_all(self, results: list[tuple[Program, list[Floats]]], like: Any, separate: bool) -> Any:
        program = results[0][0] if results else self.programs[0]
        shaped = []
        for index, (value, layout) in enumerate(zip(program.outputs, program.layouts, strict=True)):
            rows = np.concatenate(
                [outputs[index] for _, outputs in results] or [np.zeros((0, value.width), np.float32)]
            )
            if separate and layout in ("row", "squeezed"):
                layout = "column" if layout == "squeezed" and value.width == 1 else "matrix"
            shaped.append(_shaped(rows, layout, like))
        return _packed(program, shaped)


class Explanation(str):
    """Text that has been printed, so a prompt or a notebook need not show it again."""

    def __repr__(self) -> str:
        return ""


def _in_pieces(graphs: Graphs) -> Graphs:
    """Where nothing is pooled, any run of nodes that no edge leaves can stand for a graph."""
    pieces = find_pieces(graphs.edge_index, len(graphs.x))
    return graphs._replace(batch=pieces, size=pieces.item(-1) + 1 if len(pieces) else 0)


def _shaped(rows: Floats, layout: str, like: Any) -> Any:
    if layout != "matrix":
        rows = rows.squeeze() if layout == "squeezed" else rows.reshape(-1)
    if type(like) is np.ndarray or not batch.is_tensor(like):
        return rows
    tensor = sys.modules["torch"].from_numpy(rows)
    return tensor if like.is_cpu else tensor.to(like.device)


def _packed(program: Program, outputs: list[Any]) -> Any:
    if program.keys is None:
        return outputs[0]
    return dict(zip(program.keys, outputs, strict=True)) if program.keys else tuple(outputs)


def _rebuild(
    description: Description, programs: list[Program], threads: int, device: str, steps: Steps
) -> CompiledModel:
    return CompiledModel(description, programs, threads=threads, device=device, steps=steps)


def load(
    path: PathLike, *, threads: int | None = None, device: str = "cpu", steps: Steps | None = None
) -> CompiledModel:
    """Open a saved model. On the CPU this needs no PyTorch."""
    return CompiledModel(*files.read(path), threads=threads, device=device, steps=steps)
