"""Takes a chunk of graphs through every layer while it is in cache, and then the next.

The network is data, so this compiles once for all models, and a chunk's arithmetic dwarfs reading its instructions.
"""

from typing import NamedTuple

import numpy as np

from edgewise.arrays import Floats, Indices, Record, Records
from edgewise.graphs.cpu import chunks, links, rows
from edgewise.graphs.cpu import instructions as code
from edgewise.graphs.cpu.activations import ONE, ZERO, activate
from edgewise.graphs.cpu.memory import (
    WORD,
    address_of,
    allocate,
    flat,
    floats_at,
    matrix_at,
    places_at,
    some_rows,
    span,
)
from edgewise.kernels.compiler import inline, kernel, part
from edgewise.kernels.dense import CACHE_LINE, LINEAR, RELU, fill_bias
from edgewise.kernels.tile import ROWS

type Triple = tuple[int, int, int]
"""A number for nodes, one for edges and one for graphs."""
MOST_DENSE_NODES = 512
CELLS_PER_PRODUCT = 96
"""What it costs to begin a graph's dense product, which is why the smallest graphs stay sparse."""


class Chunk(NamedTuple):
    """Counts by level, and the addresses of the index arrays. `source` and `target` run over all links."""

    counts: tuple[int, int, int, int, int, int]
    source: int
    target: int
    owner: int
    starts: int
    counting: int


@inline
def _whole_lines(words: int) -> int:
    return (words * WORD + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE


@inline
def _aligned(memory: Floats) -> int:
    return address_of(memory) + -address_of(memory) % CACHE_LINE


@part
def _on_rows(step: Record, out: Floats, a: Floats, weights: int, b: int, chunk: Chunk) -> bool:
    weight, bias = weights + step.weight * WORD, matrix_at(weights + step.bias * WORD, 1, step.width)
    if step.operation == code.PRODUCT:
        floor = RELU if step.kind else LINEAR
        bias = some_rows(bias, 0, step.count)
        rows.product(out, a, matrix_at(weight, step.a_width, step.width), bias, step.c != code.NONE, floor, b)
    elif step.operation == code.ACTIVATE:
        activate(flat(out), step.kind, step.p, step.q)
    elif step.operation == code.COPY:
        rows.copy_columns(out, step.to, a, step.start, step.count)
    elif step.operation == code.POOL:
        rows.pool(out, a, places_at(chunk.starts, len(out) + 1), step.kind)
    elif step.operation == code.SCALE:
        rows.scale(out, matrix_at(weight, 1, step.width), bias)
    elif step.operation == code.COMBINE:
        rows.combine(matrix_at(address_of(out), 1, out.size), matrix_at(b, 1, out.size), step.kind)
    elif step.operation == code.NORMALISE:
        rows.normalise(out, a, step.kind, step.p)
    elif step.operation == code.GATHER:
        chosen = chunk.source if step.kind == code.SOURCE else chunk.target if step.kind == code.TARGET else chunk.owner
        rows.gather(out, a, places_at(chosen, len(out)))
    else:
        return rows.embed(out, a, step.start, matrix_at(weight, step.count, step.width), step.c != code.NONE)
    return True


@part
def _on_links(step: Record, out: Floats, a: Floats, weights: int, b: int, c: int, chunk: Chunk) -> None:
    nodes, edges, graphs, link_count, cells, _ = chunk.counts
    first, second = (chunk.target, chunk.source) if step.backwards else (chunk.source, chunk.target)
    if step.operation >= code.AGGREGATE and step.a_level == code.EDGE:
        first = chunk.counting
    source, target, starts = (
        places_at(first, link_count),
        places_at(second, link_count),
        places_at(chunk.starts, graphs + 1),
    )
    bias = matrix_at(weights + step.bias * WORD, 1, step.width)
    if step.operation == code.AGGREGATE:
        if step.count > 1:
            masks = matrix_at(weights + step.weight * WORD, step.count, step.width)
            used = link_count if step.a_level == code.NODE else edges
            fill_bias(out, bias)
            links.scatter_heads(out, a, matrix_at(b, used, step.count), source, target, masks, step.to)
        elif cells and c and links.all_finite(a):
            links.dense_product(out, a, c, starts, bias)
        else:
            if step.kind:
                links.start_with_loops(out, a, floats_at(b + edges * WORD, nodes), bias)
            else:
                fill_bias(out, bias)
            links.scatter(out, a, floats_at(b, edges), source, target)
    elif step.operation == code.ADJACENCY:
        on_edges, on_loops = floats_at(address_of(out), edges), floats_at(address_of(out) + edges * WORD, nodes)
        links.fill(on_loops, step.p)
        has_loops = step.kind == code.GCN and step.p != ZERO
        if step.a == code.NONE:
            links.unit_weights(on_edges, source, target, ZERO if has_loops else ONE)
        else:
            rows.copy_floats(on_edges, flat(a))
            if has_loops:
                links.absorb_loops(on_edges, on_loops, source, target)
        links.normalise_links(on_edges, on_loops, source, target, step.kind, floats_at(c, nodes))
    elif step.operation == code.DENSIFY:
        if cells:
            links.densify(flat(out), flat(a), source, target, starts, places_at(c, nodes))
    elif step.operation == code.ATTENTION:
        on_edges = flat(some_rows(out, 0, edges))
        if b:
            rows.copy_floats(on_edges, floats_at(b, len(on_edges)))
        else:
            links.fill(on_edges, ZERO)
        fill_bias(some_rows(out, edges, link_count), bias)
        links.attention(out, a, source, target, step.kind, step.p, matrix_at(c, nodes, step.width))
    else:
        links.largest(out, a, source, places_at(second, edges))


@part
def _index(
    memory: int,
    edge_index: Indices,
    batch: Indices,
    first: Triple,
    sizes: Triple,
    density: float,
) -> tuple[bool, Chunk]:
    """Write the chunk's index arrays into `memory`, and return whether its graphs and edges are in order."""
    nodes, edges, graphs = sizes
    row = (nodes + edges) * WORD
    source, target, counting, owner, starts = memory, memory + row, memory + 2 * row, memory + 3 * row, memory + 4 * row
    bounds, owners = places_at(starts, graphs + 1), places_at(owner, nodes)
    valid = chunks.number_nodes(owners, bounds, batch[first[0] :], first[2])
    for end in range(2):
        ends = edge_index[end][first[1] : first[1] + edges]
        valid &= chunks.number_ends(places_at(memory + end * row, nodes + edges), ends, first[0], nodes)
    valid = valid and (graphs == 1 or chunks.stay_inside(places_at(source, edges), places_at(target, edges), owners))
    numbers = places_at(counting, edges)
    for edge in range(edges):
        numbers[edge] = edge
    cells = work = largest = 0
    for graph in range(graphs if valid else 0):
        start, stop = span(bounds, graph)
        size = stop - start
        cells, largest = cells + size * size, max(largest, size)
        work += (size + -size % ROWS) * size + CELLS_PER_PRODUCT
    cells = cells if largest <= MOST_DENSE_NODES and cells < 2**31 and edges >= density * work else 0
    return valid, Chunk((nodes, edges, graphs, nodes + edges, cells, 1), source, target, owner, starts, counting)


@part
def _move_links(links_here: int, whole: int, chunk: Chunk, first: Triple, edges: int, outwards: bool) -> None:
    """Copy coefficients between the chunk and an array of the whole batch's: those of edges, then those of loops."""
    for level in (code.EDGE, code.NODE):
        here, there = (
            floats_at(links_here, chunk.counts[level]),
            floats_at(whole + first[level] * WORD, chunk.counts[level]),
        )
        rows.copy_floats(there if outwards else here, here if outwards else there)
        links_here, whole = links_here + len(here) * WORD, whole + edges * WORD


@part
def _run_chunk(
    steps: Records,
    slots: Indices,
    chunk: Chunk,
    weights: int,
    inputs: tuple[int, int, int],
    known: int,
    out: int,
    first: Triple,
    totals: tuple[int, int, int, int],
) -> bool:
    """Return whether the embeddings have every category. `first` and `totals` place the chunk in the whole batch."""
    for index in range(len(steps)):
        step = steps[index]
        if step.operation == code.RESERVE:
            continue
        # The last slot, which NONE names, holds the address zero.
        result = matrix_at(slots[step.out], chunk.counts[step.level], step.width)
        a = matrix_at(slots[step.a], chunk.counts[step.a_level], step.a_width)
        if step.operation == code.LOAD:
            slots[step.out] = inputs[step.kind] + first[step.level] * step.width * WORD
        elif step.operation == code.STORE:
            if step.level == code.LINK:
                _move_links(slots[step.out], out, chunk, first, totals[code.EDGE], True)
            else:
                rows.copy_floats(floats_at(out + first[step.level] * step.width * WORD, a.size), flat(a))
            out += totals[step.level] * step.width * WORD
        elif step.operation == code.RECALL:
            row = known + step.start * totals[code.LINK] * WORD
            _move_links(slots[step.out], row, chunk, first, totals[code.EDGE], False)
        elif step.operation >= code.ADJACENCY:
            _on_links(step, result, a, weights, slots[step.b], slots[step.c], chunk)
        elif not _on_rows(step, result, a, weights, slots[step.b], chunk):
            return False
    return True


@kernel
def run(
    steps: Records,
    weights: Floats,
    chunk_nodes: int,
    density: float,
    x: Floats,
    edge_index: Indices,
    batch: Indices,
    graphs: int,
    edge_attr: Floats,
    edge_weight: Floats,
    known: Floats,
    out: Floats,
    share: int,
    shares: int,
) -> int:
    """Score one of several shares of a batch. The caller has checked the arrays' shapes, but not their contents.

    Args:
        density: A chunk with at least this many edges per cell gets dense adjacency matrices.
        known: (adjacencies, links) coefficients from an earlier run.
        out: Room for each output in turn, for the whole batch.
    """
    nodes, edges, source = len(batch), edge_index.shape[1], edge_index[0]
    node = chunks.graph_start(batch, nodes * share // shares)
    last_node = chunks.graph_start(batch, nodes * (share + 1) // shares)
    edge = chunks.edges_before(source, node) if share else 0
    last_edge = chunks.edges_before(source, last_node) if share + 1 < shares else edges
    graph = 0 if share == 0 else batch[node] if node < nodes else graphs
    slots, indices, memory = np.zeros(len(steps) + 1, np.int64), weights[:0], weights[:0]
    inputs = address_of(x), address_of(edge_attr), address_of(edge_weight)
    while True:
        next_node = min(chunks.graph_start(batch, node + chunk_nodes), last_node)
        next_edge = chunks.next_edges_before(source, edge, last_edge, next_node) if next_node < last_node else last_edge
        next_graph = batch[next_node] if next_node < nodes else graphs
        if not 0 <= graph <= next_graph <= graphs or next_edge < edge:
            return code.DISORDERED
        first, sizes = (node, edge, graph), (next_node - node, next_edge - edge, next_graph - graph)
        words = 4 * (sizes[0] + sizes[1]) + sizes[2] + 1
        if words > len(indices):
            indices = allocate(2 * words * WORD)
        valid, chunk = _index(address_of(indices), edge_index, batch, first, sizes, density)
        if not valid:
            return code.DISORDERED
        size = 0
        for index in range(len(steps)):
            if steps[index].operation == code.RESERVE:
                slots[steps[index].out] = size
                size += _whole_lines(chunk.counts[steps[index].level] * steps[index].width)
        if size + CACHE_LINE > len(memory) * WORD:
            memory = allocate(size + size // 2 + CACHE_LINE)
        for index in range(len(steps)):
            slots[index] += _aligned(memory)
        totals = nodes, edges, graphs, nodes + edges
        if not _run_chunk(
            steps, slots, chunk, address_of(weights), inputs, address_of(known), address_of(out), first, totals
        ):
            return code.BAD_CATEGORY
        if next_node == last_node:
            return code.DONE
        node, edge, graph = next_node, next_edge, next_graph
