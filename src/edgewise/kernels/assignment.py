"""Exact maximum-weight matching on a list of edges.

SciPy's dense solver needs all pairs, and its sparse one takes longer than the whole rest of a frame. This one grows
the matching by shortest augmenting paths, and visits only the edges that compete.
"""

import numpy as np

from edgewise.arrays import Doubles, Indices
from edgewise.kernels.compiler import kernel, part
from edgewise.kernels.messages import check_indices


@part
def integers(count: int, value: int) -> Indices:
    out = np.empty(count, np.int64)
    for index in range(count):
        out[index] = value
    return out


@part
def doubles(count: int, value: float) -> Doubles:
    out = np.empty(count, np.float64)
    for index in range(count):
        out[index] = value
    return out


@kernel
def assign(weights: Doubles, sources: Indices, targets: Indices, source_count: int, target_count: int) -> Indices:
    """Choose at most one edge per source and per target, for the greatest total weight.

    Edges may come in any order. Those without a positive weight are never chosen.

    Returns:
        (target_count,) each target's edge, or -1.
    """
    check_indices(sources, len(weights), source_count)
    check_indices(targets, len(weights), target_count)
    first_edge, next_edge = integers(source_count, -1), integers(len(weights), -1)
    for edge in range(len(weights)):
        if weights[edge] > 0:
            next_edge[edge], first_edge[sources[edge]] = first_edge[sources[edge]], edge

    chosen, held = integers(target_count, -1), integers(source_count, -1)
    price, distance = doubles(target_count, 0.0), doubles(target_count, np.inf)
    # `seen` lists the targets that a search has reached: the first `settled` of them at their final distance.
    seen, reached_by = integers(target_count, -1), integers(target_count, -1)
    for root in range(source_count):
        source, offset, settled, count = root, 0.0, 0, 0
        # A path ends at a free target, or at a source that gives up its target and stays unmatched.
        shortest, end = 0.0, -1
        while True:
            edge = first_edge[source]
            while edge >= 0:
                target = targets[edge]
                length = offset + price[target] - weights[edge]
                if length < distance[target]:
                    if distance[target] == np.inf:
                        seen[count] = target
                        count += 1
                    distance[target], reached_by[target] = length, edge
                edge = next_edge[edge]
            nearest = settled
            for slot in range(settled + 1, count):
                if distance[seen[slot]] < distance[seen[nearest]]:
                    nearest = slot
            if settled == count or distance[seen[nearest]] >= shortest:
                break
            target = seen[nearest]
            if chosen[target] < 0:
                shortest, end = distance[target], target
                break
            seen[nearest], seen[settled] = seen[settled], target
            settled += 1
            source, offset = sources[chosen[target]], distance[target] + weights[chosen[target]] - price[target]
            if offset < shortest:
                shortest, end = offset, target
            # The price takes the distance now, and rounding can then never reopen a settled target.
            price[target] -= distance[target]
            distance[target] = -np.inf

        for slot in range(count):
            distance[seen[slot]] = np.inf
            if slot < settled:
                price[seen[slot]] += shortest
        while end >= 0:
            edge = chosen[end] = reached_by[end]
            held[sources[edge]], end = end, held[sources[edge]]
    return chosen
