"""Where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

import torch

from marpipe.core.errors import MarpipeError

_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


@contextmanager
def use_device(device: str | torch.device) -> Iterator[torch.device]:
    """Run the stages inside the `with` block on `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU where there is one."""
    token = _chosen.set(None if device == "auto" else _checked(device))
    try:
        yield compute_device()
    finally:
        _chosen.reset(token)


def compute_device(*inputs: torch.Tensor) -> torch.device:
    """The device that the user chose, else the GPU that holds an input, else any GPU, else the CPU."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    if not _has_triton():
        return torch.device("cpu")
    for tensor in inputs:
        if tensor.is_cuda:
            return tensor.device
    return _checked("cuda" if torch.cuda.is_available() else "cpu")


def synchronize(device: torch.device) -> None:
    """Wait for queued GPU work, so that a clock read afterwards includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@cache
def _has_triton() -> bool:
    """The GPU's kernels need it, and PyTorch for Windows comes without it."""
    return find_spec("triton") is not None


def _checked(name: str | torch.device) -> torch.device:
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise MarpipeError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MarpipeError(
            f"Device '{name}' was asked for, but PyTorch {torch.__version__} finds no GPU. "
            "Use the device cpu, or install an NVIDIA driver and a CUDA build of PyTorch."
        )
    if not _has_triton():
        raise MarpipeError(f"Device '{name}' needs Triton, which is not installed. Use the device cpu, or Linux.")
    if index and int(index) >= (count := torch.cuda.device_count()):
        raise MarpipeError(f"There is no device '{name}': PyTorch finds {count} GPU(s), numbered from 0.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
