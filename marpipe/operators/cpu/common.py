"""What the CPU kernels share: compiling, threads and resampling a line."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba
import numpy as np
import torch

from marpipe.core.progress import track

# Not all of fastmath: NaN marks what lies outside the field of view.
kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"})

ZERO, ONE = cast(float, np.float32(0)), cast(float, np.float32(1))  # plain literals would promote to float64
SLICES = 8  # read or written together in turning a volume, each as one long run
QUIET_SECONDS = 2  # before a progress bar appears


def in_threads(work: Callable[[int], object], count: int) -> None:
    """Call work(0) to work(count - 1) on as many threads as torch uses.

    Plain threads sleep when idle, where numba's own pool would spin against torch's.
    """
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        finished, patience = pool.map(work, range(count)), time.monotonic() + QUIET_SECONDS
        for done, _ in enumerate(finished, start=1):
            if time.monotonic() > patience:
                list(track(finished, "Tracing rays", count - done))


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
    # Fixed point with 32 bits of fraction, and unsigned indices, halve the instructions of this innermost loop.
    position, stride = np.int64((start + first * step) * 2**32), np.int64(step * 2**32)
    for index in range(np.uint32(first), np.uint32(stop)):
        below, fraction = _whole_and_fraction(position)
        total[index] += line[below] + fraction * (line[below + np.uint64(1)] - line[below])
        position += stride


@kernel
def spread_resampled(total: np.ndarray, line: np.ndarray, start: float, step: float, first: int, stop: int) -> None:
    """The transpose of `add_resampled`: add total[i] to the two entries of the line round start + i step."""
    position, stride = np.int64((start + first * step) * 2**32), np.int64(step * 2**32)
    for index in range(np.uint32(first), np.uint32(stop)):
        below, fraction = _whole_and_fraction(position)
        value = total[index]
        line[below] += value - fraction * value
        line[below + np.uint64(1)] += fraction * value
        position += stride


@kernel
def _whole_and_fraction(position: np.int64) -> tuple[np.uint64, np.float32]:
    return np.uint64(position) >> np.uint64(32), np.float32(np.int64(np.uint32(position))) * np.float32(2.0**-32)


@kernel
def copy_pair(values: np.ndarray, at: int, pairs: np.ndarray, index: int) -> None:
    """Copy values[at : at + 2] to a numbered pair. Written so, it compiles to one load and one store."""
    first, second = values[np.uint64(at)], values[np.uint64(at) + np.uint64(1)]
    pairs[np.uint64(2 * index)], pairs[np.uint64(2 * index) + np.uint64(1)] = first, second
