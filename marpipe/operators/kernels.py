"""The compiled kernels for a device: numba on the CPU, Triton on a GPU. Both compute the same sums."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch

from marpipe.core.errors import MarpipeError

FOLDERS = {"cpu": "cpu", "cuda": "gpu"}


@contextmanager
def kernels_on(device: torch.device, name: str) -> Iterator[ModuleType]:
    """The module `projection` or `backprojection` for the device, ready to launch inside the `with` block."""
    try:
        module = importlib.import_module(f"marpipe.operators.{FOLDERS[device.type]}.{name}")
    except ModuleNotFoundError as error:
        raise MarpipeError(
            f"Projecting on {device} needs the package {error.name}. Install it, or use another device."
        ) from None
    # Triton launches on the current GPU, and autocast would put the filter's weights in half precision.
    with torch.cuda.device(device if device.type == "cuda" else -1), torch.autocast(device.type, enabled=False):
        yield module
