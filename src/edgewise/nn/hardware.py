"""Where and how a network trains: the device, the precision, and the replay of whole steps."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from edgewise import nn
from edgewise.errors import InputError


def open_device(name: str) -> torch.device:
    """Fail now, and with the cause, if PyTorch cannot use it."""
    try:
        (probe := torch.zeros(1, device=name)).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name!r} cannot be used: {str(error).split('. ')[0].splitlines()[0]}") from error
    return probe.device


@dataclass(frozen=True)
class Hardware:
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    triton: bool = False
    bfloat16: bool = False
    fixed_shapes: bool = False
    """On CUDA, each shape's whole step is also captured as a graph."""

    def __post_init__(self) -> None:
        if self.triton and self.device.type != "cuda":
            raise InputError("--triton needs --device cuda")
        if self.bfloat16 and self.device.type == "cpu":
            raise InputError("--bf16 needs a --device other than the CPU, whose kernels are float32")
        if self.bfloat16 and not torch.amp.is_autocast_available(self.device.type):
            raise InputError(f"PyTorch has no autocast for {self.device.type}, so --bf16 cannot be used")

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        with nn.backend("triton" if self.triton else "auto"):
            if self.bfloat16:
                # Weights that were cast before a capture would be stale in each replay.
                with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
                    yield
            else:
                yield

    def staged(self, tensor: Tensor) -> Tensor:
        """In memory from which a copy to the device does not block."""
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def runner(self, step: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Return a function that runs `step` on the device, given tensors on the host."""
        if self.fixed_shapes and self.device.type == "cuda":
            return Replayed(step, self.device)
        return lambda *inputs: step(*(tensor.to(self.device, non_blocking=tensor.is_pinned()) for tensor in inputs))


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Replayed:
    """Runs a step once for each shape, and then replays it as a CUDA graph: one launch instead of hundreds.

    The step must not read a tensor's value on the host. Its result holds until the next call.
    """

    def __init__(self, step: Callable[..., Tensor], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        with torch.cuda.device(self._device):
            if (capture := self.captures.get(shapes := tuple(tensor.shape for tensor in inputs))) is None:
                return self._run_and_capture(shapes, [tensor.to(self._device, copy=True) for tensor in inputs])
            for fixed, tensor in zip(capture.inputs, inputs, strict=True):
                fixed.copy_(tensor, non_blocking=True)
            capture.graph.replay()
            return capture.output

    def _run_and_capture(self, shapes: tuple[torch.Size, ...], inputs: list[Tensor]) -> Tensor:
        """The warm-up is a real step, and a capture runs nothing, so no step is ever taken twice."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._step(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        gc.collect()  # Freeing an old graph during a capture is an error.
        graph = torch.cuda.CUDAGraph()
        # Another thread pins the next batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            self.captures[shapes] = _Capture(graph, inputs, self._step(*inputs))
        return result
