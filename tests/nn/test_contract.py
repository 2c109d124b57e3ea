"""Arrays and float32 tensors run the kernels; float64 tensors run the reference."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from edgewise.nn import NORMALIZE, PLAIN, RECTIFY, linear, pass_messages, perceptron

widths = st.integers(1, 70)
finishes = st.sampled_from([PLAIN, NORMALIZE, RECTIFY])
seeds = st.integers(0, 2**32)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def layers(rng, inputs, hidden, outputs):
    return normal(rng, inputs + 1, hidden) / (inputs + 1) ** 0.5, normal(rng, hidden + 1, outputs) / hidden**0.5


def values_and_gradients(operation, arrays, dtype):
    tensors = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    outputs = operation(torch.from_numpy, *tensors)
    rng = np.random.default_rng(0)
    sum((out * torch.from_numpy(normal(rng, *out.shape))).sum() for out in outputs).backward()
    return [out.detach().numpy() for out in outputs] + [tensor.grad.numpy() for tensor in tensors]


def check_contract(operation, *arrays):
    expected = values_and_gradients(operation, arrays, torch.float64)
    found = values_and_gradients(operation, arrays, torch.float32)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * max(1, np.abs(wanted).max(initial=0)))
    for from_arrays, from_tensors in zip(operation(np.asarray, *arrays), found, strict=False):
        np.testing.assert_array_equal(from_arrays, from_tensors)


@given(seeds, st.integers(0, 110), widths, st.integers(0, 40), widths, widths, st.booleans())
@example(0, 0, 3, 2, 5, 1, False)
@example(0, 97, 64, 64, 32, 64, True)
def test_perceptron(seed, count, inputs, extra, hidden, outputs, residual):
    rng = np.random.default_rng(seed)
    weights = layers(rng, inputs + extra, hidden, inputs if residual else outputs)

    def operation(_, rows, context, *weights):
        return [perceptron(weights, rows, context, residual=residual)]

    check_contract(operation, normal(rng, count, inputs), normal(rng, count, extra), *weights)


@given(seeds, st.integers(0, 110), st.integers(1, 40), widths, widths, widths, st.booleans(), finishes)
@example(0, 0, 4, 3, 5, 7, False, NORMALIZE)  # no edges
@example(0, 2, 40, 17, 33, 15, True, NORMALIZE)  # isolated nodes
def test_pass_messages(seed, count, nodes, inputs, hidden, outputs, residual, finish):
    rng = np.random.default_rng(seed)
    outputs = inputs if residual else outputs
    # One normalized column is ±1 on every edge, so rounding alone would pick the maximum.
    finish = PLAIN if finish == NORMALIZE and outputs <= 2 else finish
    ends = rng.integers(nodes, size=count), rng.integers(nodes + 3, size=count)

    def operation(convert, edges, earlier, later, *weights):
        indices = map(convert, ends)
        return pass_messages(weights, edges, earlier, later, *indices, residual=residual, finish=finish)

    inputs_and_nodes = normal(rng, count, inputs), normal(rng, nodes, hidden), normal(rng, nodes + 3, hidden)
    check_contract(operation, *inputs_and_nodes, *layers(rng, inputs, hidden, outputs))


@given(seeds, st.integers(0, 110), widths, widths, st.booleans())
def test_linear(seed, count, inputs, outputs, rectify):
    rng = np.random.default_rng(seed)
    rows, layer = normal(rng, count, inputs), normal(rng, inputs + 1, outputs)
    expected = linear(torch.tensor(layer).double(), torch.tensor(rows).double(), rectify=rectify)
    np.testing.assert_allclose(linear(layer, rows, rectify=rectify), expected, atol=1e-4)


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


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"sources": np.array([0, 2])}, IndexError, "does not exist"),
        ({"targets": np.array([-1, 0])}, IndexError, "does not exist"),
        ({"targets": np.array([0])}, ValueError, "one index"),
        ({"edges": np.zeros((2, 4), np.float32)}, ValueError, "first layer"),
        ({"later": np.zeros((3, 4), np.float32)}, ValueError, "as wide as the hidden"),
        ({"residual": True}, ValueError, "residual"),
    ],
)
def test_nothing_reaches_a_kernel_unchecked(change, error, cause):
    with pytest.raises(error, match=cause):
        pass_messages(**step_arguments() | change)


def test_nan_is_not_swallowed_by_the_relu():
    arguments = step_arguments()
    arguments["edges"][0, 0] = np.nan
    edges, _, _ = pass_messages(**arguments)
    assert np.isnan(edges[0]).all()
    assert np.isfinite(edges[1]).all()
