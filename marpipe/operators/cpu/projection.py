"""Line integrals on the CPU, and their exact adjoint."""

import numpy as np
import torch

from marpipe.operators.cpu.common import SLICES, ZERO, add_resampled, in_threads, kernel, span
from marpipe.operators.cpu.rays import heading, length_mm, taps, trace_rays
from marpipe.operators.tables import VOLUME_BORDER, Tables

COLUMNS = 16  # neighbouring columns cross the same voxels, so they walk through the volume together


def pack_volume(values: torch.Tensor, tables: Tables, *, hu: bool) -> np.ndarray:
    """The volume as the kernels read it. `hu` turns Hounsfield units into thousandths of water."""
    volume = tables.volume(values).numpy()
    packed = np.zeros(np.add(volume.shape, 2 * VOLUME_BORDER), np.float32)
    in_threads(lambda plane: _pack(volume[plane], hu, packed[plane + VOLUME_BORDER]), len(volume))
    return packed


def project(packed: np.ndarray, tables: Tables, out: torch.Tensor, gain: float) -> None:
    """Add the line integrals through a packed volume, times the gain, to `out`."""
    rays, scan, spacing = tables.rays.numpy(), tables.scan(out).numpy(), gain * np.array(tables.spacing_mm)
    if tables.upright and not tables.steep:
        in_threads(lambda view: _project_upright(packed, rays[view], spacing, scan[view]), len(scan))
    else:
        in_threads(lambda view: trace_rays(packed, rays[view], spacing, tables.steep, False, scan[view]), len(scan))


def add_adjoint(values: torch.Tensor, tables: Tables, out: torch.Tensor) -> None:
    """Spread each pixel over the voxels of `out` with the weights that `project` gathers them with."""
    scan, spacing = tables.scan(values).numpy(), np.array(tables.spacing_mm)
    slabs = out.tensor_split(min(torch.get_num_threads(), len(out)))  # one a thread, so that no two write one voxel

    def spread(index: int) -> None:
        volume = tables.volume(slabs[index]).numpy()
        rays = tables.from_slice(sum(map(len, slabs[:index]))).rays.numpy()
        sums = np.zeros(np.add(volume.shape, 2 * VOLUME_BORDER), np.float32)
        for ray, view in zip(rays, scan, strict=True):
            trace_rays(sums, ray, spacing, tables.steep, True, view)
        volume += sums[(slice(VOLUME_BORDER, -VOLUME_BORDER),) * 3]

    in_threads(spread, len(slabs))


@kernel
def _pack(plane: np.ndarray, hu: bool, packed: np.ndarray) -> None:
    width, height = plane.shape
    for low in range(0, height, SLICES):
        for x in range(width):
            for z in range(low, min(low + SLICES, height)):
                value = plane[x, z]
                packed[x + VOLUME_BORDER, z + VOLUME_BORDER] = max(value + np.float32(1000), ZERO) if hu else value


@kernel
def _project_upright(volume: np.ndarray, ray: np.ndarray, spacing: np.ndarray, out: np.ndarray) -> None:
    """All rays of a column share one path across the first two axes, so each plane yields one line to resample."""
    columns, rows = out.shape
    height = volume.shape[2]
    lines = volume.reshape(-1, height)
    strides = volume.shape[1], 1
    line = np.zeros(height, np.float32)
    totals = np.empty((COLUMNS, rows), np.float32)
    for left in range(0, columns, COLUMNS):
        totals[:] = 0
        for plane in range(max(volume.shape[:2]) - 2 * VOLUME_BORDER):
            for column in range(left, min(left + COLUMNS, columns)):
                direction = ray[1, 0] + column * ray[2, 0], ray[1, 1] + column * ray[2, 1]
                major = 0 if abs(direction[0]) >= abs(direction[1]) else 1
                minor = 1 - major
                reach = (plane - ray[0, major]) / direction[major]
                across = ray[0, minor] + reach * direction[minor] + VOLUME_BORDER
                if reach <= 0 or plane >= volume.shape[major] - 2 * VOLUME_BORDER:
                    continue
                if not 2 < across < volume.shape[minor] - 3:
                    continue
                start = ray[0, 2] + reach * (ray[1, 2] + column * ray[2, 2]) + VOLUME_BORDER
                step = reach * ray[3, 2]
                first, stop = span(start, step, VOLUME_BORDER - 1, height - VOLUME_BORDER, rows)
                if first == stop:
                    continue
                w0, w1, w2, w3 = taps(np.float32(across - int(across)), np.float32(direction[minor] / direction[major]))
                at = (plane + VOLUME_BORDER) * strides[major] + int(across) * strides[minor]
                a, b, c, d = at - strides[minor], at, at + strides[minor], at + 2 * strides[minor]
                ends = start + first * step, start + (stop - 1) * step
                for z in range(np.uint32(min(ends) - 1), np.uint32(max(ends) + 3)):
                    line[z] = w0 * lines[a, z] + w1 * lines[b, z] + w2 * lines[c, z] + w3 * lines[d, z]
                add_resampled(totals[column - left], line, start, step, first, stop)
        for column in range(left, min(left + COLUMNS, columns)):
            for row in range(rows):
                x, y, z = heading(ray, column, row)
                out[column, row] += totals[column - left, row] * length_mm(x, y, z, spacing) / max(abs(x), abs(y))
