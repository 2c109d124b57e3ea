"""A forward pass as fixed-shape ONNX at opset 11, for accelerators that compile one static graph.

The pass runs on symbols, which write down the operations. At this opset a scatter can only overwrite, so each node
instead gathers its edges through a padded table and reduces them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgewise.arrays import Floats, Indices, ranges
from edgewise.errors import InputError
from edgewise.kernels.messages import EPSILON, NORMALIZE, POOLS, RECTIFY, SUMS

OPSET, IR_VERSION = 11, 6


@dataclass(frozen=True)
class Symbol:
    operations: Recorder
    name: str
    shape: tuple[int, ...]


class Recorder:
    """Has the interface of `edgewise.nn.operators`. Layers are arrays, and become constants."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[tuple[tuple[int, ...], bytes], onnx.TensorProto] = {}

    def rows(self, name: str, count: int, width: int) -> Symbol:
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (count, width)))
        return Symbol(self, name, (count, width))

    def indices(self, name: str, edges: int, nodes: int, degree: int) -> Symbol:
        """One end of each edge. With it comes the input `NAME_table`; see `neighbour_table`."""
        for suffix, shape in (("", (edges,)), ("_table", (nodes, degree))):
            self._inputs.append(helper.make_tensor_value_info(name + suffix, onnx.TensorProto.INT32, shape))
        return Symbol(self, name, (edges,))

    def _name(self, value: Symbol | Floats | str) -> str:
        if not isinstance(value, np.ndarray):
            return value if isinstance(value, str) else value.name
        key = value.shape, value.tobytes()
        return self._constants.setdefault(key, numpy_helper.from_array(value, f"constant_{len(self._constants)}")).name

    def _apply(self, operator: str, *inputs: Symbol | Floats | str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [name], name, **attributes))
        return name

    def _layer(self, rows: Symbol | str, context: Symbol | None, layer: Floats) -> str:
        rows = rows if context is None else self._apply("Concat", rows, context, axis=1)
        return self._apply("Gemm", rows, layer[:-1], layer[-1])

    def linear(self, rows: Symbol, context: Symbol | None, layer: Floats, rectify: bool) -> Symbol:
        out = self._layer(rows, context, layer)
        return Symbol(self, self._apply("Relu", out) if rectify else out, (rows.shape[0], layer.shape[1]))

    def project(self, rows: Symbol, context: Symbol | None, layers: Sequence[Floats]) -> list[Symbol]:
        return [self.linear(rows, context, layer, False) for layer in layers]

    def _pools(self, edges: Symbol, indices: Symbol, count: int, *, peaks: bool) -> Symbol:
        width = edges.shape[1]
        with_zero = self._apply("Concat", edges, np.zeros((1, width), np.float32), axis=0)
        neighbours = self._apply("Gather", with_zero, f"{indices.name}_table")
        sums = self._apply("ReduceSum", neighbours, axes=[1], keepdims=0)
        if not peaks:
            return Symbol(self, sums, (count, width))
        maxima = self._apply("Relu", self._apply("ReduceMax", neighbours, axes=[1], keepdims=0))
        return Symbol(self, self._apply("Concat", sums, maxima, axis=1), (count, 2 * width))

    def step(self, *arguments: Any) -> tuple[Symbol | None, ...]:
        edges, context, earlier, later, sources, targets, first, second, count, residual, finish, gives = arguments
        hidden = self._layer(edges, context, first)
        for nodes, indices in ((earlier, sources), (later, targets)):
            hidden = hidden if nodes is None else self._apply("Add", hidden, self._apply("Gather", nodes, indices))
        name = self._layer(self._apply("Relu", hidden), None, second)
        name = self._apply("Add", name, edges) if residual else name
        if finish == RECTIFY:
            name = self._apply("Relu", name)
        elif finish == NORMALIZE:
            squares = self._apply("ReduceMean", self._apply("Mul", name, name), axes=[1])
            name = self._apply(
                "Div", name, self._apply("Sqrt", self._apply("Add", squares, np.array([EPSILON], np.float32)))
            )
        out = Symbol(self, name, (edges.shape[0], second.shape[1]))
        future = self._pools(out, sources, earlier.shape[0], peaks=True) if gives == POOLS else None
        return out, future, self._pools(out, targets, count, peaks=gives == POOLS) if gives in (SUMS, POOLS) else None

    def model(self, outputs: dict[str, Symbol]) -> onnx.ModelProto:
        """Whatever no output depends on is left out, inputs too."""
        ends = [helper.make_node("Identity", [symbol.name], [name]) for name, symbol in outputs.items()]
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes + ends):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "edgewise",
            [value for value in self._inputs if value.name in needed],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, out.shape) for name, out in outputs.items()],
            [value for value in self._constants.values() if value.name in needed],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="edgewise")
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def neighbour_table(indices: Indices, edges: int, nodes: int, degree: int) -> NDArray[np.int32]:
    """List each node's edges. The rest of its row points past the last of the shape's `edges`, at zeros."""
    counts = np.bincount(indices, minlength=nodes)
    if counts.max(initial=0) > degree:
        raise InputError(
            f"a node has {counts.max()} edges on one side, but the model was exported with --degree {degree}"
        )
    order, table = np.argsort(indices, kind="stable"), np.full((nodes, degree), edges, np.int32)
    table[indices[order], ranges(np.zeros_like(counts), counts)] = order
    return table


def memory_bytes(model: onnx.ModelProto) -> tuple[int, int]:
    """Return the least that inference and training need, if no operators are fused and nothing is computed twice.

    Inference holds the weights, and each value until its last use. Training also holds the weights' gradients and two
    moments, and whatever a backward pass reads.
    """
    graph = model.graph
    sizes = {
        value.name: 4 * int(np.prod([size.dim_value for size in value.type.tensor_type.shape.dim]))
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    weights = sum(len(constant.raw_data) for constant in graph.initializer)
    last_uses = {name: index for index, node in enumerate(graph.node) for name in node.input}
    read_again = {
        name for node in graph.node if node.op_type in ("Gemm", "Mul", "Div", "ReduceMax") for name in node.input
    }
    read_again |= {node.output[0] for node in graph.node if node.op_type == "Relu"} | {
        value.name for value in graph.input
    }

    def peak(kept: set[str]) -> int:
        live = most = sum(sizes[value.name] for value in graph.input)
        for index, node in enumerate(graph.node):
            live += sizes[node.output[0]]
            most = max(most, live)
            live -= sum(sizes.get(name, 0) for name in set(node.input) - kept if last_uses[name] == index)
        return most

    return weights + peak(set()), 4 * weights + peak(read_again)
