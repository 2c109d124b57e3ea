import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from edgewise.tracking.neighbours import HEIGHT_WEIGHT, WIDTH_WEIGHT, nearest, sort_into_bands


@njit
def search(boxes, groups, queries, query_groups, reaches):
    return nearest(sort_into_bands(boxes, groups), queries, query_groups, reaches, 4)


@given(st.integers(0, 2**32), st.integers(0, 400), st.integers(1, 3), st.sampled_from([50, 1000, 1e6]))
def test_equals_all_pairs(seed, count, classes, extent):
    rng = np.random.default_rng(seed)
    boxes, queries = (np.c_[rng.uniform(0, extent, (n, 2)), rng.uniform(10, 90, (n, 2))] for n in (count, 20))
    groups = rng.integers(classes, size=count)
    query_groups = rng.integers(classes, size=20)
    reaches = rng.uniform(0, 9, 20)

    rows = search(boxes, groups, queries, query_groups, reaches).rows

    for query, group, reach, found in zip(queries, query_groups, reaches, rows, strict=True):
        resized = (2 * (boxes[:, 2:] - query[2:]) / (boxes[:, 2:] + query[2:])) ** 2 @ [WIDTH_WEIGHT, HEIGHT_WEIGHT]
        distances = ((boxes[:, :2] - query[:2]) ** 2).sum(1) / query[2:].prod() + resized
        expected = [row for row in distances.argsort() if groups[row] == group and distances[row] < reach**2][:4]
        assert found[found >= 0].tolist() == expected
