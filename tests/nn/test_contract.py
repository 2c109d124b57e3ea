"""Every kernel against the reference in float64: values and gradients, on odd shapes.

Without a GPU, the Triton kernels run in Triton's interpreter.
"""

import os
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgewise import nn
from edgewise.nn import NORMALIZE, PLAIN, RECTIFY, cpu

CUDA = torch.cuda.is_available()
needs_cuda = pytest.mark.skipif(not CUDA, reason="there is no GPU")
interpreted = pytest.mark.skipif(
    os.environ["TRITON_INTERPRET"] != "1" or not find_spec("triton"), reason="Triton is absent, or has a GPU to run on"
)
ENGINES = [
    "numba",
    "numba-threads",
    pytest.param("triton-interpreter", marks=interpreted),
    *(pytest.param(name, marks=needs_cuda) for name in ("cuda-reference", "cuda-triton", "cuda-triton-bf16")),
]

widths = st.integers(1, 70)
finishes = st.sampled_from([PLAIN, NORMALIZE, RECTIFY])
seeds = st.integers(0, 2**32)
counts = st.integers(0, 110)


@contextmanager
def running_on(engine):
    """Yield the device. On a GPU, every new width is another compilation."""
    device, threads = "cuda" if "cuda" in engine else "cpu", torch.get_num_threads()
    torch.set_num_threads(3 if "threads" in engine else 1)
    with (
        pytest.MonkeyPatch.context() as patch,
        nn.backend("triton" if "triton" in engine else "auto"),
        torch.autocast(device, torch.bfloat16, enabled="bf16" in engine),
    ):
        patch.setattr(cpu, "WORK_PER_THREAD", 1)
        try:
            yield device
        finally:
            torch.set_num_threads(threads)


def contract(*strategies, examples=()):
    """Make a property into a test for each engine."""

    def decorate(check):
        @pytest.mark.parametrize("engine", ENGINES)
        def test(engine):
            def one(case):
                check(engine, np.random.default_rng(case[0]), *case[1:])

            cases = settings(max_examples=40 if "numba" in engine else 1 if "cuda" in engine else 8)
            one = cases(given(st.tuples(seeds, *strategies))(one))
            for case in examples:
                one = example(case)(one)
            one()

        return test

    return decorate


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def layers(rng, inputs, hidden, outputs):
    return normal(rng, inputs + 1, hidden) / (inputs + 1) ** 0.5, normal(rng, hidden + 1, outputs) / hidden**0.5


def values_and_gradients(operation, arrays, dtype, device="cpu"):
    tensors = [torch.tensor(array, dtype=dtype, device=device, requires_grad=True) for array in arrays]
    outputs = operation(lambda array: torch.tensor(array, device=device), *tensors)
    rng = np.random.default_rng(0)
    sum((out * torch.tensor(normal(rng, *out.shape), device=device)).sum() for out in outputs).backward()
    return [tensor.to(dtype).numpy(force=True) for tensor in (*outputs, *(tensor.grad for tensor in tensors))]


def check_contract(engine, operation, *arrays):
    expected = values_and_gradients(operation, arrays, torch.float64)
    with running_on(engine) as device:
        found = values_and_gradients(operation, arrays, torch.float32, device)
    for actual, wanted in zip(found, expected, strict=True):
        if "bf16" in engine:  # Coarse rounding flips some ReLUs and maxima.
            assert np.linalg.norm(actual - wanted) <= 0.2 * np.linalg.norm(wanted) + 0.01
        else:
            np.testing.assert_allclose(actual, wanted, atol=1e-4 * max(1, np.abs(wanted).max(initial=0)))
    if engine == "numba":
        for from_arrays, from_tensors in zip(operation(np.asarray, *arrays), found, strict=False):
            np.testing.assert_array_equal(from_arrays, from_tensors)


@contract(
    counts,
    widths,
    st.integers(0, 40),
    widths,
    st.booleans(),
    examples=[(0, 70, 300, 32, 128, True), (0, 70, 32, 32, 272, True)],
)
def test_linear(engine, rng, count, inputs, extra, outputs, rectify):
    def operation(_, rows, context, layer):
        return [nn.linear(layer, rows, context, rectify=rectify)]

    layer = layers(rng, inputs + extra, outputs, 1)[0]
    check_contract(engine, operation, normal(rng, count, inputs), normal(rng, count, extra), layer)


@contract(counts, widths, widths, widths, examples=[(0, 50, 32, 80, 56), (0, 50, 32, 40, 24)])
def test_project(engine, rng, count, inputs, wide, narrow):
    both = [layers(rng, inputs, outputs, 1)[0] for outputs in (wide, narrow)]
    check_contract(engine, lambda _, rows, *both: nn.project(both, rows), normal(rng, count, inputs), *both)


@contract(
    counts,
    widths,
    st.integers(0, 40),
    widths,
    widths,
    st.booleans(),
    examples=[(0, 0, 3, 2, 5, 1, False), (0, 97, 64, 64, 32, 64, True), (0, 50, 16, 0, 8, 1, False)],
)
def test_perceptron(engine, rng, count, inputs, extra, hidden, outputs, residual):
    def operation(_, rows, context, *weights):
        return [nn.perceptron(weights, rows, context, residual=residual)]

    weights = layers(rng, inputs + extra, hidden, inputs if residual else outputs)
    check_contract(engine, operation, normal(rng, count, inputs), normal(rng, count, extra), *weights)


def graph(rng, count, nodes, inputs, hidden):
    ends = rng.integers(nodes, size=count), rng.integers(nodes + 3, size=count)
    return ends, normal(rng, count, inputs), normal(rng, nodes, hidden), normal(rng, nodes + 3, hidden)


@contract(
    counts,
    st.integers(1, 40),
    widths,
    widths,
    widths,
    st.booleans(),
    finishes,
    examples=[
        (0, 0, 4, 3, 5, 7, False, NORMALIZE),  # no edges
        (0, 2, 40, 17, 33, 15, True, NORMALIZE),  # isolated nodes
        (0, 100, 9, 32, 64, 32, False, RECTIFY),  # many edges tie at zero
    ],
)
def test_pass_messages(engine, rng, count, nodes, inputs, hidden, outputs, residual, finish):
    outputs = inputs if residual else outputs
    # One normalized column is ±1 on every edge, so rounding alone would pick the maximum.
    finish = PLAIN if finish == NORMALIZE and outputs <= 2 else finish
    ends, *rows = graph(rng, count, nodes, inputs, hidden)

    def operation(convert, edges, earlier, later, *weights):
        return nn.pass_messages(weights, edges, earlier, later, *map(convert, ends), residual=residual, finish=finish)

    check_contract(engine, operation, *rows, *layers(rng, inputs, hidden, outputs))


@pytest.mark.parametrize("engine", ENGINES)
def test_equal_edges_share_the_gradient_of_their_maximum(engine):
    rng, ends = np.random.default_rng(0), np.zeros(4, np.int64)

    def operation(convert, edges, nodes, *weights):
        return nn.pass_messages(weights, edges, nodes, nodes, convert(ends), convert(ends))

    check_contract(engine, operation, normal(rng, 2, 32)[[0, 1, 0, 1]], normal(rng, 1, 64), *layers(rng, 32, 64, 32))


@contract(counts, widths, widths, widths, st.booleans(), finishes, examples=[(0, 99, 16, 16, 80, False, RECTIFY)])
def test_update_edges(engine, rng, count, inputs, extra, hidden, residual, finish):
    ends, *rows = graph(rng, count, 7, inputs, hidden)

    def operation(convert, edges, earlier, later, context, *weights):
        indices = map(convert, ends)
        return [nn.update_edges(weights, edges, earlier, later, *indices, context, residual=residual, finish=finish)]

    check_contract(engine, operation, *rows, normal(rng, count, extra), *layers(rng, inputs + extra, hidden, inputs))


@contract(counts, widths, widths, widths, finishes, examples=[(0, 99, 16, 56, 32, RECTIFY), (0, 0, 1, 1, 1, PLAIN)])
def test_sum_messages(engine, rng, count, inputs, hidden, outputs, finish):
    ends, edges, nodes, _ = graph(rng, count, 7, inputs, hidden)

    def operation(convert, edges, nodes, *weights):
        return [nn.sum_messages(weights, edges, nodes, *map(convert, ends), 10, finish=finish)]

    check_contract(engine, operation, edges, nodes, *layers(rng, inputs, hidden, outputs))


@pytest.mark.parametrize("engine", ENGINES)
def test_nodes_may_be_columns_of_a_wider_matrix(engine):
    rng = np.random.default_rng(0)
    ends, edges, nodes, _ = graph(rng, 40, 7, 5, 6)

    def operation(convert, edges, nodes, source, target, *weights):
        return [nn.update_edges(weights, edges, *nn.project((source, target), nodes), *map(convert, (ends[0],) * 2))]

    check_contract(engine, operation, edges, nodes, normal(rng, 7, 20), normal(rng, 7, 20), *layers(rng, 5, 20, 3))


def step_arguments():
    rng = np.random.default_rng(0)
    return {
        "layers": layers(rng, 3, 5, 4),
        "edges": normal(rng, 2, 3),
        "earlier": normal(rng, 2, 5),
        "later": normal(rng, 3, 5),
        "sources": np.array([0, 1]),
        "targets": np.array([2, 2]),
    }


def as_tensors(arguments, device="cpu"):
    return torch.utils._pytree.tree_map_only(np.ndarray, lambda array: torch.tensor(array, device=device), arguments)


@pytest.mark.parametrize("engine", ["arrays", "numba", "numba-threads"])
@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"sources": np.array([0, 2])}, IndexError, "does not exist"),
        ({"targets": np.array([-1, 0])}, IndexError, "does not exist"),
        ({"targets": np.array([0])}, ValueError, "one index"),
        ({"edges": np.zeros((2, 4), np.float32)}, ValueError, "first layer"),
        ({"later": np.zeros((3, 4), np.float32)}, ValueError, "as wide as the hidden"),
        ({"residual": True}, ValueError, "residual"),
        ({"finish": 7}, ValueError, "finish must be"),
    ],
)
def test_nothing_reaches_a_kernel_unchecked(engine, change, error, cause):
    arguments = step_arguments() | change
    with running_on(engine), pytest.raises(error, match=cause):
        nn.pass_messages(**arguments if engine == "arrays" else as_tensors(arguments))


@pytest.mark.parametrize("engine", ENGINES)
def test_nan_is_not_swallowed_by_the_relu(engine):
    arguments = step_arguments()
    arguments["edges"][0, 0] = np.nan
    with running_on(engine) as device:
        edges, _, _ = nn.pass_messages(**as_tensors(arguments, device))
    assert edges[0].isnan().all()
    assert edges[1].isfinite().all()
