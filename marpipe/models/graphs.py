"""CUDA graphs, which launch a network's hundreds of kernels at the cost of one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor


def warm_up[R](work: Callable[[], R]) -> R:
    """Run work that will be captured. On the default stream, that would spoil the capture."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), _fastest_convolutions():
        result = work()
    torch.cuda.synchronize()
    return result


def capture[R](work: Callable[[], R]) -> tuple[torch.cuda.CUDAGraph, R]:
    """The graph of work that never waits for the device, and the result that each replay writes."""
    graph = torch.cuda.CUDAGraph()
    # The default stream for captures stays on the first GPU that used it.
    with (
        torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"),
        _fastest_convolutions(),
    ):
        return graph, work()


def replayed(function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
    """The function, for tensors shaped like the examples. On a GPU, each call overwrites the last one's result."""
    if not examples[0].is_cuda:
        return function
    inputs = [example.clone() for example in examples]
    with torch.cuda.device_of(inputs[0]):
        warm_up(partial(function, *inputs))
        graph, result = capture(partial(function, *inputs))

    def replay(*arguments: Tensor) -> Tensor:
        for kept, argument in zip(inputs, arguments, strict=True):
            kept.copy_(argument)
        graph.replay()
        return result

    return replay


def _fastest_convolutions() -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)
