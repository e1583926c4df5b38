"""What the CPU kernels share: compiling, threads and resampling a line."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch

# Not all of fastmath: NaN marks what lies outside the field of view.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"})

ZERO, ONE = np.float32(0), np.float32(1)


def in_threads(work: Callable[[int], object], count: int) -> None:
    """Call work(0) to work(count - 1) on as many threads as torch uses.

    Plain threads sleep when idle, where numba's own pool would spin against torch's.
    """
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(work, range(count)))


@kernel
def span(start: float, step: float, low: float, high: float, count: int) -> tuple[int, int]:
    """The range of i below `count` for which start + i step lies between `low` and `high`."""
    if abs(step) < 1e-12:
        return 0, count if low < start < high else 0
    enter, leave = (low - start) / step, (high - start) / step
    first = min(max(np.ceil(min(enter, leave)), 0.0), count)
    return int(first), int(min(max(np.floor(max(enter, leave)) + 1, first), count))


@kernel
def add_resampled(total: np.ndarray, line: np.ndarray, start: float, step: float, first: int, stop: int) -> None:
    """Add line(start + i step), linearly interpolated, to total[i]."""
    for index in range(np.uint32(first), np.uint32(stop)):
        position = np.float32(start) + np.float32(index) * np.float32(step)
        below = np.uint32(np.int32(position))
        total[index] += line[below] + (position - np.float32(np.int32(position))) * (
            line[below + np.uint32(1)] - line[below]
        )
