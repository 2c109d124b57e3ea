"""One training run of 50 ms steps, with or without recording. It prints its times."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from statistics import median
from typing import Any

STEP_SECONDS = 0.05


def torch_steps(layers: int, batch: int, threads: int = 1) -> tuple[Callable[[], Any], Callable[[], Any]]:
    import torch

    torch.set_num_threads(threads)
    model = torch.nn.Sequential(*(each for _ in range(layers) for each in (torch.nn.Linear(256, 256), torch.nn.GELU())))
    optimizer, data = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(batch, 256)

    def train() -> None:
        optimizer.zero_grad()
        model(data).square().mean().backward()
        optimizer.step()

    return train, torch.no_grad()(lambda: model(data).argmax(1))


def jax_steps(layers: int, batch: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    import jax

    weights = list(jax.random.normal(jax.random.key(0), (layers, 256, 256)) / 16)
    data = jax.random.normal(jax.random.key(1), (batch, 256))

    def loss(weights: list[Any], rows: Any) -> Any:
        for layer in weights:
            rows = jax.numpy.tanh(rows @ layer)
        return (rows**2).mean()

    train, evaluate = jax.jit(jax.grad(loss)), jax.jit(loss)
    return lambda: jax.block_until_ready(train(weights, data)), lambda: evaluate(weights, data).block_until_ready()


def batch_for(framework: str, layers: int) -> int:
    """The batch size that makes a step take about 50 ms."""
    batch = 512
    for _ in range(3):
        train, _evaluate = MODELS[framework](layers, batch)
        times = []
        for _ in range(15):
            start = time.perf_counter()
            train()
            times.append(time.perf_counter() - start)
        batch = round(batch * STEP_SECONDS / median(times))
    return batch


def run(framework: str, layers: int, batch: int, steps: int, folder: str | None) -> tuple[float, float, float]:
    """Return seconds until the recording is on disk, those of them outside the steps, and all CPU seconds."""
    train, evaluate = MODELS[framework](layers, batch)
    train(), evaluate()
    start, cpu, in_steps = time.perf_counter(), sum(os.times()[:4]), 0.0
    if folder is not None:
        from edgewise.profiler import record
    with record(folder) if folder else nullcontext() as recording:
        for step in range(steps):
            began = time.perf_counter()
            evaluate() if step % 50 == 49 else train()
            in_steps += time.perf_counter() - began
            if recording:
                recording.step()
    seconds = time.perf_counter() - start
    return seconds, seconds - in_steps, sum(os.times()[:4]) - cpu


MODELS = {"PyTorch, one core": torch_steps, "PyTorch": partial(torch_steps, threads=os.cpu_count()), "JAX": jax_steps}

if __name__ == "__main__":
    action, *arguments = json.loads(sys.argv[1])
    print(json.dumps({"batch": batch_for, "run": run}[action](*arguments)))
