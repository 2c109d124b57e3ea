"""The fused CPU kernels as differentiable PyTorch functions."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from edgewise.kernels import dense, gradients, messages


def supports(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def _arrays(tensors: Iterable[Tensor]) -> Any:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Any) -> Tensor:
        tensors, context.options = inputs[:-1], inputs[-1:]
        context.save_for_backward(*tensors)
        return torch.from_numpy(dense.perceptron(*_arrays(tensors), *context.options))

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        for_rows = context.needs_input_grad[0]
        arguments: Any = (*_arrays(context.saved_tensors), *context.options, *_arrays([d_out]), for_rows)
        d_rows, *others = map(torch.from_numpy, gradients.perceptron_gradients(*arguments))
        return d_rows if for_rows else None, *others, None


class _PassMessages(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Tensor, ...]:
        tensors, context.options = inputs[:-2], inputs[-2:]
        outputs = tuple(map(torch.from_numpy, messages.pass_messages(*_arrays(tensors), *context.options)))
        context.save_for_backward(*tensors, *outputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        saved, for_edges = _arrays(context.saved_tensors), context.needs_input_grad[0]
        arguments: Any = (*saved[:-3], *context.options, saved[-3:], _arrays(d_outputs), for_edges)
        d_edges, d_earlier, d_later, d_first, d_second = map(torch.from_numpy, gradients.message_gradients(*arguments))
        return d_edges if for_edges else None, d_earlier, d_later, None, None, d_first, d_second, None, None


perceptron = _Perceptron.apply
pass_messages = _PassMessages.apply
