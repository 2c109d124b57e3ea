"""The operations in plain PyTorch, for any device and precision. They define what the kernels must compute."""

import torch
from torch import Tensor

from edgewise.kernels.messages import EPSILON


def _linear(rows: Tensor, layer: Tensor) -> Tensor:
    return torch.addmm(layer[-1], rows, layer[:-1])


def _pool(edges: Tensor, nodes: Tensor, count: int) -> Tensor:
    empty = edges.new_zeros(count, edges.shape[1])
    peaks = empty.scatter_reduce(0, nodes[:, None].expand_as(edges), edges, "amax")
    return torch.cat([empty.index_add(0, nodes, edges), peaks], 1)


def perceptron(rows: Tensor, context: Tensor, first: Tensor, second: Tensor, residual: bool) -> Tensor:
    out = _linear(_linear(torch.cat([rows, context], 1), first).relu(), second)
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
    normalize: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    hidden = _linear(edges, first) + earlier.index_select(0, sources) + later.index_select(0, targets)
    out = _linear(hidden.relu(), second)
    if residual:
        out = out + edges
    if normalize:
        out = torch.nn.functional.rms_norm(out, out.shape[1:], eps=EPSILON)
    return out, _pool(out, sources, len(earlier)), _pool(out, targets, len(later))
