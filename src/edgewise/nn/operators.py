"""The fused operations as PyTorch custom operators, `torch.ops.edgewise.*`, with fused backward passes.

`linear` and `step` have the signatures of their references, and choose between those and the operators.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from edgewise import extras
from edgewise.kernels.messages import POOLS, RECTIFY
from edgewise.nn import Backend, cpu, outputs, reference

NUMBA, TRITON, TRITON_BFLOAT16 = range(3)
"""Whose kernels an operator runs. The last multiplies in bfloat16, and like the others stores and sums in float32."""
WIDEST_TRITON_LAYER = 128
"""Of the two layers of a step, and of the inputs of a single layer. Past that, cuBLAS is faster."""

_backend: Backend = "auto"
_triton_device = "cuda"

# `torch.library.custom_op` would infer these schemas, at several times the cost per call.
_LINEAR = "Tensor rows, Tensor? context, Tensor layer"
_STEP = (
    "Tensor edges, Tensor? context, Tensor? earlier, Tensor? later, Tensor? sources, Tensor? targets, "
    "Tensor first, Tensor second"
)
_OPTIONS = "SymInt count, bool residual, int finish, int gives, int kernels"
_OUTPUTS = "Tensor out, Tensor future, Tensor past, Tensor d_out, Tensor d_future, Tensor d_past"
_THREE = "(Tensor, Tensor, Tensor)"
_SCHEMAS = {
    "linear": f"({_LINEAR}, bool rectify, int kernels) -> Tensor",
    "linear_gradients": f"({_LINEAR}, Tensor? out, Tensor d_out, bool[] wanted, int kernels) -> {_THREE}",
    "step": f"({_STEP}, {_OPTIONS}) -> {_THREE}",
    "step_gradients": f"({_STEP}, {_OUTPUTS}, bool[] wanted, {_OPTIONS}) -> ({', '.join(['Tensor'] * 6)})",
}


def choose(backend: Backend) -> Backend:
    """Set the backend, and return the one before."""
    global _backend, _triton_device
    if backend == "triton":
        extras.require("gpu", "the triton backend")
        _triton_device = "cpu" if _module(TRITON).INTERPRETED else "cuda"
    before, _backend = _backend, backend
    return before


def _module(kernels: int) -> Any:
    return cpu if kernels == NUMBA else import_module("edgewise.nn.gpu")


def _check_layer(rows: Tensor, context: Tensor | None, layer: Tensor) -> None:
    """Threads and GPU programs each see only part of the rows, so the whole is checked here."""
    if rows.ndim != 2 or layer.ndim != 2 or (context is not None and context.ndim != 2):
        raise ValueError("rows, their context and layers must be matrices")
    if context is not None and context.shape[0] != rows.shape[0]:
        raise ValueError("the context needs one row per input row")
    if layer.shape[0] != rows.shape[1] + (0 if context is None else context.shape[1]) + 1:
        raise ValueError("the first layer needs one row per input column, and one for its bias")


def _check_step(tensors: Sequence[Any], residual: bool) -> None:
    edges, context, earlier, later, sources, targets, first, second = tensors
    _check_layer(edges, context, first)
    if second.ndim != 2 or second.shape[0] != first.shape[1] + 1:
        raise ValueError("the second layer needs one row per hidden column, and one for its bias")
    if residual and edges.shape[1] != second.shape[1]:
        raise ValueError("a residual needs an output as wide as the input")
    if any(nodes is not None and nodes.shape[1:] != first.shape[1:] for nodes in (earlier, later)):
        raise ValueError("node states must be as wide as the hidden layer")
    if any(
        ends is not None and (ends.shape, ends.dtype) != (edges.shape[:1], torch.int64) for ends in (sources, targets)
    ):
        raise ValueError("every edge needs one index at each end, as int64")


def _linear(*arguments: Any) -> Tensor:
    *tensors, rectify, kernels = arguments
    _check_layer(*tensors)
    return _module(kernels).linear(tensors, rectify, kernels == TRITON_BFLOAT16)


def _linear_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, out, d_out, wanted, kernels = arguments
    return _module(kernels).linear_gradients(tensors, out, d_out, wanted, kernels == TRITON_BFLOAT16)


def _step(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, count, residual, finish, gives, kernels = arguments
    _check_step(tensors, residual)
    return _module(kernels).step(tensors, count, residual, finish, gives, kernels == TRITON_BFLOAT16)


def _step_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    tensors, results, d_results, (*options, kernels) = arguments[:8], arguments[8:11], arguments[11:14], arguments[14:]
    return _module(kernels).step_gradients(tensors, results, d_results, *options, kernels == TRITON_BFLOAT16)


def _fake_linear(rows: Tensor, _context: Any, layer: Tensor, *_options: Any) -> Tensor:
    return rows.new_empty(rows.shape[0], layer.shape[1])


def _fake_linear_gradients(rows: Tensor, context: Any, layer: Tensor, *others: Any) -> tuple[Tensor, ...]:
    _, _, wanted, _ = others
    return *outputs.row_gradients(rows, context, wanted), layer.new_empty(layer.shape)


def _fake_step(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, count, _, _, gives, _ = arguments
    return outputs.of_step(tensors, count, gives)


def _fake_step_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    edges, context, *_, wanted, count, _, _, _, _ = arguments
    return *outputs.row_gradients(edges, context, wanted), *outputs.summed_gradients(arguments[:8], count)


def _keep_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, rectify, ctx.kernels = inputs
    ctx.save_for_backward(*tensors, output if rectify else None)


def _linear_backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    found = _operators.linear_gradients.default(*ctx.saved_tensors, d_out, ctx.needs_input_grad[:2], ctx.kernels)
    return _needed(found, ctx.needs_input_grad)


def _keep_step(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    """A result that the backward pass does not read is not kept, so that it can be freed or changed in place."""
    ctx.options = *_, finish, gives, _ = inputs[8:]
    out, nothing, _ = output
    kept = output if gives == POOLS else (out if finish == RECTIFY else nothing, nothing, nothing)
    ctx.save_for_backward(*inputs[:8], *kept)


def _step_backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
    found = _operators.step_gradients.default(*ctx.saved_tensors, *d_outputs, ctx.needs_input_grad[:2], *ctx.options)
    return _needed((*found[:4], None, None, *found[4:]), ctx.needs_input_grad)


def _needed(gradients: Sequence[Tensor | None], needs: Sequence[bool]) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("the fused operations have no second derivatives; use edgewise.nn.backend('reference')")
    return tuple(gradients[index] if needed else None for index, needed in enumerate(needs))


_library = torch.library.Library("edgewise", "DEF")
for _name, _run, _fake in (
    ("linear", _linear, _fake_linear),
    ("linear_gradients", _linear_gradients, _fake_linear_gradients),
    ("step", _step, _fake_step),
    ("step_gradients", _step_gradients, _fake_step_gradients),
):
    _library.define(_name + _SCHEMAS[_name], tags=[torch.Tag.pt2_compliant_tag])
    # Numba and Triton compile on first use, which Dynamo must not try to trace.
    _library.impl(_name, torch.compiler.disable(_run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"edgewise::{_name}", _fake, lib=_library)
torch.library.register_autograd("edgewise::linear", _linear_backward, setup_context=_keep_linear, lib=_library)
torch.library.register_autograd("edgewise::step", _step_backward, setup_context=_keep_step, lib=_library)
_operators = torch.ops.edgewise


def _eager(name: str, keep: Any, backward: Any) -> Any:
    """Call an operator with the same derivative, past a general wrapper that costs as much as a small layer."""
    operator = getattr(_operators, name).default

    def forward(ctx: Any, *inputs: Any) -> Any:
        keep(ctx, inputs, output := operator(*inputs))
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"Fused{name.title()}", (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]


_eager_linear, _eager_step = (
    _eager("linear", _keep_linear, _linear_backward),
    _eager("step", _keep_step, _step_backward),
)


def _is_recording() -> bool:
    return torch.is_grad_enabled() and not torch.compiler.is_compiling()


def _prepare(tensors: tuple[Any, ...], widest: int) -> tuple[int | None, tuple[Any, ...]]:
    """Return whose kernels suit the tensors, if anyone's, and the tensors as those want them."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return None, tensors  # The operators know only reverse mode.
    device = "cpu" if tensors[0].is_cpu else tensors[0].device.type
    if _backend == "triton" and device == _triton_device and widest <= WIDEST_TRITON_LAYER:
        kernels = TRITON
    elif _backend != "reference" and device == "cpu":
        kernels = NUMBA
    else:
        return None, tensors
    if torch.is_autocast_enabled(device):
        kernels = (
            TRITON_BFLOAT16 if kernels == TRITON and torch.get_autocast_dtype(device) == torch.bfloat16 else kernels
        )
        tensors = tuple(
            t.float() if t is not None and t.dtype in (torch.bfloat16, torch.float16) else t for t in tensors
        )
    for tensor in tensors:
        if tensor is not None and tensor.dtype is not torch.float32:
            return None, tensors
    return kernels, tensors


def linear(rows: Tensor, context: Tensor | None, layer: Tensor, rectify: bool) -> Tensor:
    kernels, tensors = _prepare((rows, context, layer), layer.shape[0] - 1)
    if kernels is None:
        return reference.linear(rows, context, layer, rectify)
    return (_eager_linear if _is_recording() else _operators.linear.default)(*tensors, rectify, kernels)


def project(rows: Tensor, context: Tensor | None, layers: Sequence[Tensor]) -> list[Tensor]:
    """One wide layer, since each call costs as much as a few hundred rows."""
    return list(linear(rows, context, torch.cat(list(layers), 1), False).split([layer.shape[1] for layer in layers], 1))


def step(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    first, second = arguments[6:8]
    kernels, tensors = _prepare((*arguments[:4], first, second), max(first.shape[-1], second.shape[-1]))
    ends = [end.long() if end is not None and end.dtype is torch.int32 else end for end in arguments[4:6]]
    if kernels is None:
        return reference.step(*arguments[:4], *ends, *arguments[6:])
    run = _eager_step if _is_recording() else _operators.step.default
    return run(*tensors[:4], *ends, *tensors[4:], *arguments[8:], kernels)
