import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from edgewise.kernels.assignment import assign


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(0, 25), st.integers(0, 25), st.floats(0, 1), st.sampled_from([0, 1, 12]))
def test_total_weight_equals_scipy(seed, rows, columns, density, decimals):
    rng = np.random.default_rng(seed)
    dense = rng.uniform(-1, 3, (rows, columns)).round(decimals) * (rng.random((rows, columns)) < density)
    sources, targets = rng.permutation(np.argwhere(dense)).T.copy()
    weights = dense[sources, targets]

    chosen = assign(weights, sources, targets, rows, columns)

    edges = chosen[chosen >= 0]
    np.testing.assert_array_equal(targets[edges], np.flatnonzero(chosen >= 0))
    assert len(set(sources[edges])) == len(edges)
    assert (weights[edges] > 0).all()
    gains = dense.clip(0)
    assert weights[edges].sum() == pytest.approx(gains[linear_sum_assignment(gains, maximize=True)].sum())


def test_indices_are_checked():
    with pytest.raises(IndexError):
        assign(np.ones(1), np.array([0]), np.array([1]), 1, 1)
