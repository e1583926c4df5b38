"""Trilinear resampling on a CPU, where torch's `grid_sample` is not vectorized in three dimensions."""

import numpy as np
import torch

from marpipe.operators.cpu.common import in_threads, kernel


def sample_affine(values: torch.Tensor, index: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    """The values at `index @ (k, j, i, 1)` for each voxel (k, j, i) of the shape. The border's values continue."""
    source, sampled = values.contiguous().numpy(force=True), np.empty(shape, np.float32)
    in_threads(lambda k: _sample_slice(source, index, k, sampled[k]), shape[0])
    return torch.from_numpy(sampled)


@kernel
def _sample_slice(values: np.ndarray, index: np.ndarray, k: int, sampled: np.ndarray) -> None:
    for j in range(sampled.shape[0]):
        z, y, x = index[:, 0] * k + index[:, 1] * j + index[:, 3]
        for i in range(sampled.shape[1]):
            z0, z1, dz = _neighbours(z + index[0, 2] * i, values.shape[0])
            y0, y1, dy = _neighbours(y + index[1, 2] * i, values.shape[1])
            x0, x1, dx = _neighbours(x + index[2, 2] * i, values.shape[2])
            lower_front = _mix(values[z0, y0, x0], values[z0, y0, x1], dx)
            lower_back = _mix(values[z0, y1, x0], values[z0, y1, x1], dx)
            upper_front = _mix(values[z1, y0, x0], values[z1, y0, x1], dx)
            upper_back = _mix(values[z1, y1, x0], values[z1, y1, x1], dx)
            sampled[j, i] = _mix(_mix(lower_front, lower_back, dy), _mix(upper_front, upper_back, dy), dz)


@kernel
def _neighbours(at: float, count: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """The indices below and above, unsigned so that they need no test for wrapping, and the way between them."""
    at = min(max(at, 0.0), count - 1.0)
    below = int(at)
    return np.uint64(below), np.uint64(min(below + 1, count - 1)), np.float32(at - below)


@kernel
def _mix(first: float, second: float, share: float) -> float:
    return first + share * (second - first)
