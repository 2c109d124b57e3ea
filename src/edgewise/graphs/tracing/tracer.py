"""Traces a module for each shape of its arguments, and checks each trace against the module itself."""

import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data

from edgewise.errors import InputError
from edgewise.graphs import batch
from edgewise.graphs.features import Features, SmilesFeatures
from edgewise.graphs.files import Description
from edgewise.graphs.model import CompiledModel
from edgewise.graphs.molecules import widths
from edgewise.graphs.program import ABSENT, FEATURES, FLAT, Program, Shapes
from edgewise.graphs.tracing.arguments import find_arguments
from edgewise.graphs.tracing.recording import Recorder, TraceError, arguments_for, private_copy

PROBE_NODES, PROBE_TOLERANCE = (7, 1, 5, 10), 1e-3


def _check_module(module: Any) -> None:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"compile takes a plain torch.nn.Module, but is given a {type(module).__name__}")
    for name, part in module.named_modules():
        if part.training:
            raise InputError(f"{name or type(part).__name__} is in training mode; call model.eval() first")
    for name, weight in module.named_parameters():
        if torch.nn.parameter.is_lazy(weight):
            raise InputError(f"{name} is not initialised; run the model once or load its state")
        if weight.is_floating_point() and weight.dtype != torch.float32:
            raise InputError(f"{name} is {weight.dtype}, and compiled models work in float32; call model.float() first")


def _agree(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    bound = PROBE_TOLERANCE * float(theirs.nan_to_num(0, 0, 0).abs().max()) + 1e-6
    return theirs.shape == ours.shape and torch.allclose(ours, theirs.float(), 0, bound, equal_nan=True)


class Tracer:
    def __init__(self, module: Any, features: Features | None, example: Any) -> None:
        module = getattr(module, "_orig_mod", module)  # What `torch.compile` wraps.
        _check_module(module)
        self._module, self._recorder = private_copy(module), Recorder(module)
        fixed = dict(zip(FEATURES, widths(features), strict=False)) if isinstance(features, SmilesFeatures) else {}
        if example is not None:
            shapes = batch.of_one(example, batch.ROLES).shapes
            fixed = {name: size for name, size in zip(FEATURES, shapes, strict=False) if size != ABSENT} | fixed
        parameters, first = find_arguments(module, self._recorder, fixed)
        self.description = Description(type(module).__name__, parameters, features)
        self.programs = [self._checked(first)]
        # A saved model has no module to trace again, so it takes along the other ways to call it.
        options = [{size, ABSENT} | ({FLAT, 1} if size in (FLAT, 1) else set()) for size in first.shapes[:3]]
        for shapes in map(Shapes._make, product(*map(sorted, options), {first.shapes.batch, False})):
            if shapes.x != ABSENT and not any(program.accepts(shapes) for program in self.programs):
                with suppress(InputError):
                    self.programs.append(self.trace(shapes))

    def trace(self, shapes: Shapes) -> Program:
        try:
            return self._checked(self._recorder.record(self.description.parameters, shapes)[0])
        except TraceError as error:
            if not shapes.batch:
                # Modules often make a batch vector of zeros. The check tells whether this one does.
                with suppress(InputError):
                    program, _ = self._recorder.record(self.description.parameters, shapes._replace(batch=True))
                    return self._checked(replace(program, shapes=shapes))
            raise InputError(f"given {shapes}{'' if shapes.batch else ', no batch'}: {error}") from error

    def _checked(self, program: Program) -> Program:
        """Tracing cannot see everything, such as a hook inside a layer. So a few awkward graphs go through both."""
        compiled = CompiledModel(self.description, [program], threads=1)
        for probe, expected in self._probes(program):
            found = compiled(
                **arguments_for(self.description.parameters, {r: getattr(probe, r) for r in batch.ROLES}, probe)
            )
            if program.keys is None:
                expected, found = [expected], [found]
            elif program.keys:
                expected, found = expected.values(), found.values()
            if not all(map(_agree, expected, found, strict=True)):
                raise InputError(
                    f"{self.description.name}.forward does something that tracing cannot follow: on a test graph its "
                    "result differs from the trace's. Look for hooks, state that changes, random numbers, and branches "
                    "on a dtype"
                )
        return program

    def _probes(self, program: Program) -> list[tuple[Data, Any]]:
        """Return graphs with loops, duplicates, one-way edges and a lone node, and what the module makes of them.

        Their features are floats or integers, in each way that the module takes, since one trace serves for all.
        """
        random, shapes = np.random.default_rng(0), program.shapes
        tables = [len(value.weight) for value in program.values if value.operation == "embed"]

        def features(rows: int, size: int, whole: bool) -> torch.Tensor | None:
            shape = (rows,) if size == FLAT else (rows, size)
            if size == ABSENT:
                return None
            numbers = random.integers(min(tables), size=shape) if tables else random.uniform(0.1, 1.5, shape)
            return torch.tensor(numbers, dtype=torch.int64 if whole else torch.float32)

        probes, failures = [], []
        for whole_nodes, whole_edges in product((False, True), (False, True)[: 1 + ("edge_attr" in program.reads)]):
            graphs = [
                Data(
                    features(nodes, shapes.x, whole_nodes),
                    torch.tensor(random.integers(max(nodes - 1, 1), size=(2, 2 * nodes - 2))),
                    features(2 * nodes - 2, shapes.edge_attr, whole_edges),
                    edge_weight=features(2 * nodes - 2, shapes.edge_weight, False),
                )
                for nodes in PROBE_NODES
            ]
            probe = Batch.from_data_list(graphs) if shapes.batch else graphs[-1]
            given = probe.clone()
            try:
                with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                    columns = {role: getattr(given, role) for role in batch.ROLES}
                    probes.append((probe, self._module(**arguments_for(self.description.parameters, columns, given))))
            except Exception as error:
                failures.append(error)
        if probes:
            return probes
        failure = failures[-1 if tables else 0]
        raise InputError(
            f"{self.description.name} itself fails on a test graph with {shapes}: {failure!r}"
        ) from failure
