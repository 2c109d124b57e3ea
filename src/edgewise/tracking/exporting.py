"""One network of a model as fixed-shape ONNX, and the graphs that it is fed."""

from typing import NamedTuple

import msgspec
import numpy as np
import onnx
import onnxruntime

from edgewise.arrays import Floats
from edgewise.errors import InputError
from edgewise.nn.export import Recorder, neighbour_table
from edgewise.nn.packing import padded
from edgewise.tracking.columns import LAYOUTS
from edgewise.tracking.graph import Graph
from edgewise.tracking.model import Model, answer, input_widths

GC200_BYTES = 1472 * 624 * 1024
"""The tiles of one Graphcore GC200, and the memory of each."""
MOST_ROWS = 100_000_000
"""Of any input, tables included."""
TOLERANCE = 1e-4
CHECKED_EDGES = 50_000


class Shape(NamedTuple):
    nodes: int
    """Of each kind."""
    edges: int
    degree: int
    """The most edges that a node has on one side."""


def to_onnx(model: Model, task: str, shape: Shape) -> onnx.ModelProto:
    if max(shape.edges, shape.nodes * shape.degree) > MOST_ROWS:
        raise InputError(f"a batch may have up to {MOST_ROWS:,} edges, and as many nodes times degree")
    network, recorder = model.only(task).networks[task], Recorder()
    counts = shape.nodes, shape.nodes, shape.edges
    rows = map(recorder.rows, Graph._fields[:3], counts, input_widths(task, network.sizes), strict=True)
    ends = (recorder.indices(name, shape.edges, shape.nodes, shape.degree) for name in ("sources", "targets"))
    exported = recorder.model(
        dict(zip(("answers", "qualities"), answer(task, network, Graph(*rows, *ends)), strict=False))
    )
    columns = dict(zip(Graph._fields, LAYOUTS[task][:3], strict=False))
    onnx.helper.set_model_props(exported, {"network": task, "columns": msgspec.json.encode(columns).decode()})
    return exported


def run(session: onnxruntime.InferenceSession, graph: Graph) -> list[Floats]:
    """Pad a graph to an exported model's shape, run it, and return the real rows. No edge is dropped to fit."""
    shapes, inputs = {value.name: value.shape for value in session.get_inputs()}, {}
    for name, rows in graph._asdict().items():
        if name in shapes:
            if len(rows) > shapes[name][0]:
                raise InputError(f"the graph has {len(rows)} {name}, but the model was exported for {shapes[name][0]}")
            inputs[name] = padded(rows.astype(np.float32 if rows.ndim == 2 else np.int32), shapes[name][0])
        if table := shapes.get(f"{name}_table"):
            inputs[f"{name}_table"] = neighbour_table(rows, shapes["edges"][0], *table)
    real = len(graph.edges), len(graph.detections)
    return [out[:count] for out, count in zip(session.run(None, inputs), real, strict=False)]


def check(model: Model, task: str, shape: Shape, exported: onnx.ModelProto) -> float:
    """Return ONNX Runtime's largest difference from our kernels on a random graph, against the outputs' scale.

    A shape too large to try here is tried on a smaller one, which differs only in its constants.
    """
    if max(shape.edges, shape.nodes * shape.degree // 8) > CHECKED_EDGES:
        shape = Shape(min(shape.nodes, 1000), min(shape.edges, CHECKED_EDGES), min(shape.degree, 100))
        exported = to_onnx(model, task, shape)
    rng, network = np.random.default_rng(0), model.networks[task]
    nodes = -(-shape.nodes * 9 // 10)
    edges = -(-min(shape.edges, nodes * shape.degree) * 9 // 10)
    rows = (
        rng.standard_normal(size, np.float32)
        for size in zip((nodes, nodes, edges), input_widths(task, network.sizes), strict=True)
    )
    graph = Graph(*rows, *(rng.permutation(nodes * shape.degree)[:edges] % nodes for _ in range(2)))
    found = run(onnxruntime.InferenceSession(exported.SerializeToString()), graph)
    difference = max(
        float(np.abs(theirs - ours).max() / max(np.abs(ours).max(), 1))
        for theirs, ours in zip(found, answer(task, network, graph), strict=True)
    )
    if not difference < TOLERANCE:
        raise InputError(f"ONNX Runtime's answers differ from ours by {difference:.1g}, so nothing was written")
    return difference
