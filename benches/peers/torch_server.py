"""What `benches::python` calls in PyTorch. A function is timed as a CUDA graph, so Python's own cost does not count."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F  # noqa: F401

warnings.simplefilter("ignore")
TURN_SECONDS = 4e-3
graphs: dict[int, tuple[torch.cuda.CUDAGraph, int]] = {}


def receive(name: str, dtype: str) -> None:
    globals()[name] = torch.frombuffer(bytearray(Path("tensor").read_bytes()), dtype=getattr(torch, dtype)).cuda()


def compiled(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def seconds(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def prepare(number: int, function: Callable[[], torch.Tensor], step: int) -> None:
    function().flatten()[::step].float().cpu().numpy().tofile("tensor")
    graph, calls = torch.cuda.CUDAGraph(), int(TURN_SECONDS / seconds(function)) + 1
    with torch.cuda.graph(graph):
        for _ in range(calls):
            function()
    graphs[number] = graph, calls


def time_of(number: int) -> float:
    graph, calls = graphs[number]
    # The first run brings the GPU back from the other process.
    graph.replay()
    return seconds(graph.replay) / calls
