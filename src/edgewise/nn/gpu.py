"""Launches the Triton kernels, with the interface of `edgewise.nn.cpu`. Nothing here waits for the device."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from edgewise.kernels.messages import POOLS
from edgewise.nn import outputs, triton_kernels

INTERPRETED = not isinstance(triton_kernels.step, triton.JITFunction)
"""Whether TRITON_INTERPRET was set when this was imported, so that the kernels run on the CPU."""
# `debug` keeps the check of indices, and would also add checks of overflow.
OPTIONS = {"num_warps": 4, "num_stages": 1, "debug": True, "sanitize_overflow": False, "enable_fp_fusion": True}
LINEAR_LANES = 64
"""A single layer's columns go to several programs, since nodes are too few to fill a GPU with their rows alone."""


def _launch(kernel: Any, rows: Tensor, *arguments: Any, **constants: Any) -> None:
    if len(rows):
        parts = triton.cdiv(constants.get("HIDDEN", 1), constants.get("HIDDEN_LANES", 1))
        with torch.cuda.device(rows.device.index if rows.is_cuda else -1):
            kernel[triton.cdiv(len(rows), triton_kernels.BLOCK.value), parts](*arguments, **constants, **OPTIONS)


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [tensor if tensor is None else tensor.contiguous() for tensor in tensors]


def _zeroed(*tensors: Tensor) -> tuple[Tensor, ...]:
    """In one launch, which at these sizes costs more than the filling."""
    if filled := [tensor for tensor in tensors if tensor.numel()]:
        torch._foreach_zero_(filled)
    return tensors


def _width(name: str, layer: Tensor) -> dict[str, int]:
    return {name: layer.shape[1], f"{name}_LANES": max(16, triton.next_power_of_2(layer.shape[1]))}


def _first_layer(rows: Tensor, context: Tensor | None, layer: Tensor, half: bool) -> dict[str, Any]:
    """Three TF32 products come close to one in float32, on tensor cores."""
    precision = "bf16" if half else "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"
    widths = {"INPUTS": rows.shape[1], "CONTEXT": 0 if context is None else context.shape[1]}
    return widths | _width("HIDDEN", layer) | {"PRECISION": precision}


def _given(*tensors: Tensor) -> list[Tensor | None]:
    return [tensor if tensor.numel() else None for tensor in tensors]


def _launch_linear(kernel: Any, tensors: Sequence[Any], others: Sequence[Any], half: bool, **constants: Any) -> None:
    constants |= _first_layer(tensors[0], tensors[1], tensors[2], half)
    constants["HIDDEN_LANES"] = min(constants["HIDDEN_LANES"], LINEAR_LANES)
    _launch(kernel, tensors[0], *_dense(*others), len(tensors[0]), **constants)


def linear(tensors: Sequence[Any], rectify: bool, half: bool) -> Tensor:
    rows, _, layer = tensors
    out = rows.new_empty(len(rows), layer.shape[1])
    _launch_linear(triton_kernels.linear, tensors, (out, *tensors), half, RECTIFIED=rectify)
    return out


def linear_gradients(
    tensors: Sequence[Any], out: Tensor | None, d_out: Tensor, wanted: Sequence[bool], half: bool
) -> tuple[Tensor, ...]:
    rows, context, layer = tensors
    found = *outputs.row_gradients(rows, context, wanted), layer.new_empty(layer.shape)
    _zeroed(*found if layer.shape[1] > LINEAR_LANES else found[2:])
    _launch_linear(triton_kernels.linear_gradients, tensors, (*_given(*found), *tensors, out, d_out), half)
    return found


def _launch_step(
    kernel: Any,
    others: Sequence[Any],
    tensors: Sequence[Any],
    count: int,
    residual: bool,
    finish: int,
    gives: int,
    half: bool,
) -> None:
    edges, context, earlier, later, *rest = tensors
    counts = len(edges), 0 if earlier is None else len(earlier), count
    constants = _first_layer(edges, context, rest[-2], half) | _width("OUT", rest[-1])
    nodes = [side if side is None or side.stride(1) == 1 else side.contiguous() for side in (earlier, later)]
    for name, side in zip(("EARLIER_STRIDE", "LATER_STRIDE"), nodes, strict=True):
        constants[name] = 0 if side is None else side.stride(0)
    arguments = *_dense(*others, edges, context), *nodes, *_dense(*rest), *counts
    _launch(kernel, edges, *arguments, RESIDUAL=residual, FINISH=finish, GIVES=gives, **constants)


def step(tensors: Sequence[Any], count: int, residual: bool, finish: int, gives: int, half: bool) -> tuple[Tensor, ...]:
    out, *pools = outputs.of_step(tensors, count, gives)
    _launch_step(triton_kernels.step, (out, *_zeroed(*pools)), tensors, count, residual, finish, gives, half)
    return out, *pools


def _ties(out: Tensor, pools: Tensor, indices: Tensor) -> Tensor:
    ties = out.new_zeros(len(pools), out.shape[1])
    _launch(
        triton_kernels.count_ties, out, *_dense(ties, out, pools, indices), len(out), len(pools), **_width("OUT", out)
    )
    return ties


def step_gradients(
    tensors: Sequence[Any],
    results: Sequence[Tensor],
    d_results: Sequence[Tensor],
    wanted: Sequence[bool],
    count: int,
    residual: bool,
    finish: int,
    gives: int,
    half: bool,
) -> tuple[Tensor, ...]:
    (edges, context, _, _, sources, targets, _, _), (out, future, past) = tensors, results
    found = *outputs.row_gradients(edges, context, wanted), *_zeroed(*outputs.summed_gradients(tensors, count))
    ties = (_ties(out, future, sources), _ties(out, past, targets)) if gives == POOLS else (None, None)
    others = *_given(*found), *results, *d_results, *ties
    _launch_step(triton_kernels.step_gradients, others, tensors, count, residual, finish, gives, half)
    return found
