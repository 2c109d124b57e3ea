"""The operations in plain PyTorch, for any device and precision. They define what the kernels must compute."""

from collections.abc import Sequence

import torch
from torch import Tensor

from edgewise.kernels.messages import EPSILON, NORMALIZE, RECTIFY


def linear(rows: Tensor, layer: Tensor, rectify: bool = False) -> Tensor:
    out = torch.addmm(layer[-1], rows, layer[:-1])
    return out.relu() if rectify else out


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), 1)


def _pool(edges: Tensor, nodes: Tensor, count: int) -> Tensor:
    empty = edges.new_zeros(count, edges.shape[1])
    peaks = empty.scatter_reduce(0, nodes[:, None].expand_as(edges), edges, "amax")
    return torch.cat([empty.index_add(0, nodes, edges), peaks], 1)


def perceptron(rows: Tensor, context: Tensor, first: Tensor, second: Tensor, residual: bool) -> Tensor:
    out = linear(linear(torch.cat([rows, context], 1), first).relu(), second)
    return out + rows if residual else out


def pass_messages(
    edges: Tensor,
    earlier: Tensor,
    later: Tensor,
    sources: Tensor,
    targets: Tensor,
    first: Tensor,
    second: Tensor,
    residual: bool,
    finish: int,
) -> tuple[Tensor, Tensor, Tensor]:
    hidden = linear(edges, first) + earlier.index_select(0, sources) + later.index_select(0, targets)
    out = linear(hidden.relu(), second)
    if residual:
        out = out + edges
    if finish == RECTIFY:
        out = out.relu()
    elif finish == NORMALIZE:
        out = torch.nn.functional.rms_norm(out, out.shape[1:], eps=EPSILON)
    return out, _pool(out, sources, len(earlier)), _pool(out, targets, len(later))
