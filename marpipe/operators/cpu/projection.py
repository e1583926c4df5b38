"""Line integrals on the CPU, and their exact adjoint."""

import numpy as np
import torch

from marpipe.operators.cpu.common import ONE, ZERO, add_resampled, in_threads, kernel, span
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
        in_threads(lambda view: _project_any(packed, rays[view], spacing, tables.steep, scan[view]), len(scan))


def add_adjoint(values: torch.Tensor, tables: Tables, out: torch.Tensor) -> None:
    """Spread each pixel over the voxels of `out` with the weights that `project` gathers them with."""
    scan, spacing = tables.scan(values).numpy(), np.array(tables.spacing_mm)
    slabs = out.tensor_split(min(torch.get_num_threads(), len(out)))  # one a thread, so that no two write one voxel

    def spread(index: int) -> None:
        volume = tables.volume(slabs[index]).numpy()
        rays = tables.from_slice(sum(map(len, slabs[:index]))).rays.numpy()
        sums = np.zeros(np.add(volume.shape, 2 * VOLUME_BORDER), np.float32)
        for ray, view in zip(rays, scan, strict=True):
            _spread(view, ray, spacing, tables.steep, sums)
        volume += sums[(slice(VOLUME_BORDER, -VOLUME_BORDER),) * 3]

    in_threads(spread, len(slabs))


@kernel
def _pack(plane: np.ndarray, hu: bool, packed: np.ndarray) -> None:
    width, height = plane.shape
    for left in range(0, width, 16):  # a cache line of the source at a time
        for z in range(height):
            for x in range(left, min(left + 16, width)):
                value = plane[x, z]
                packed[x + VOLUME_BORDER, z + VOLUME_BORDER] = max(value + np.float32(1000), ZERO) if hu else value


@kernel
def _taps(fraction: float, slope: float) -> tuple[float, float, float, float]:
    """The weights of four neighbours for a ray that passes `fraction` beyond the second (see docs/operators.md)."""
    scale = ONE / (np.float32(6) * slope * slope + np.float32(1e-12))
    near, far = max(abs(slope) - fraction, ZERO), max(abs(slope) - ONE + fraction, ZERO)
    near, far = near * near * near * scale, far * far * far * scale
    return near, ONE - fraction - near - near + far, fraction + near - far - far, far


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
                w0, w1, w2, w3 = _taps(
                    np.float32(across - int(across)), np.float32(direction[minor] / direction[major])
                )
                at = (plane + VOLUME_BORDER) * strides[major] + int(across) * strides[minor]
                a, b, c, d = at - strides[minor], at, at + strides[minor], at + 2 * strides[minor]
                ends = start + first * step, start + (stop - 1) * step
                for z in range(np.uint32(min(ends) - 1), np.uint32(max(ends) + 3)):
                    line[z] = w0 * lines[a, z] + w1 * lines[b, z] + w2 * lines[c, z] + w3 * lines[d, z]
                add_resampled(totals[column - left], line, start, step, first, stop)
        for column in range(left, min(left + COLUMNS, columns)):
            for row in range(rows):
                x, y, z = _direction(ray, column, row)
                out[column, row] += totals[column - left, row] * _length(x, y, z, spacing) / max(abs(x), abs(y))


@kernel
def _direction(ray: np.ndarray, column: int, row: int) -> tuple[float, float, float]:
    return (
        ray[1, 0] + column * ray[2, 0] + row * ray[3, 0],
        ray[1, 1] + column * ray[2, 1] + row * ray[3, 1],
        ray[1, 2] + column * ray[2, 2] + row * ray[3, 2],
    )


@kernel
def _length(x: float, y: float, z: float, spacing: np.ndarray) -> float:
    return np.sqrt((x * spacing[0]) ** 2 + (y * spacing[1]) ** 2 + (z * spacing[2]) ** 2)


@kernel
def _project_any(volume: np.ndarray, ray: np.ndarray, spacing: np.ndarray, steep: bool, out: np.ndarray) -> None:
    voxels = volume.reshape(-1)
    for column in range(out.shape[0]):
        for row in range(out.shape[1]):
            first, stop, strides, start, slopes, step_mm = _path(volume.shape, ray, spacing, column, row)
            side, up = np.uint64(strides[1]), np.uint64(strides[2])
            total = ZERO
            for plane in range(first, stop):
                at, across, along = _crossing(plane, strides, start, slopes)
                weights = _taps(across, slopes[0])
                below, above = _blend(voxels, at + up, side, weights), _blend(voxels, at + up + up, side, weights)
                if steep:
                    w0, w1, w2, w3 = _taps(along, slopes[1])
                    total += w0 * _blend(voxels, at, side, weights) + w1 * below + w2 * above
                    total += w3 * _blend(voxels, at + up + up + up, side, weights)
                else:
                    total += below + along * (above - below)
            out[column, row] += total * step_mm


@kernel
def _spread(view: np.ndarray, ray: np.ndarray, spacing: np.ndarray, steep: bool, sums: np.ndarray) -> None:
    voxels = sums.reshape(-1)
    for column in range(view.shape[0]):
        for row in range(view.shape[1]):
            if view[column, row] == 0:
                continue
            first, stop, strides, start, slopes, step_mm = _path(sums.shape, ray, spacing, column, row)
            for plane in range(first, stop):
                at, across, along = _crossing(plane, strides, start, slopes)
                weights, levels = _taps(across, slopes[0]), _taps(along, slopes[1] if steep else ZERO)
                for level in range(4):
                    share = view[column, row] * step_mm * levels[level]
                    if share != 0:
                        for tap in range(4):
                            voxels[at + np.uint64(tap * strides[1] + level * strides[2])] += share * weights[tap]


@kernel
def _path(shape: tuple, ray: np.ndarray, spacing: np.ndarray, column: int, row: int) -> tuple:
    """The planes that a ray crosses along its fastest axis, and how it moves along the other two."""
    direction = _direction(ray, column, row)
    major = 0 if abs(direction[0]) >= abs(direction[1]) else 1
    minor, last = 1 - major, 2
    if abs(direction[2]) > abs(direction[major]):
        major, last = last, major
    slopes = direction[minor] / direction[major], direction[last] / direction[major]
    start = (
        ray[0, minor] - ray[0, major] * slopes[0] + VOLUME_BORDER,
        ray[0, last] - ray[0, major] * slopes[1] + VOLUME_BORDER,
    )
    planes = shape[major] - 2 * VOLUME_BORDER
    first0, stop0 = span(start[0], slopes[0], 2, shape[minor] - 3, planes)
    first1, stop1 = span(start[1], slopes[1], 2, shape[last] - 3, planes)
    first2, stop2 = span(-ray[0, major] / direction[major], 1 / direction[major], 0, 1e30, planes)
    strides = shape[1] * shape[2], shape[2], 1
    return (
        max(first0, first1, first2),
        min(stop0, stop1, stop2),
        (strides[major], strides[minor], strides[last]),
        (np.float32(start[0]), np.float32(start[1])),
        (np.float32(slopes[0]), np.float32(slopes[1])),
        np.float32(_length(*direction, spacing) / abs(direction[major])),
    )


@kernel
def _crossing(plane: int, strides: tuple, start: tuple, slopes: tuple) -> tuple:
    """The first of the 4 x 4 voxels round the ray in a plane, and how far beyond the second the ray passes."""
    across, along = start[0] + np.float32(plane) * slopes[0], start[1] + np.float32(plane) * slopes[1]
    at = (plane + VOLUME_BORDER) * strides[0] + (int(across) - 1) * strides[1] + (int(along) - 1) * strides[2]
    return np.uint64(at), across - np.floor(across), along - np.floor(along)


@kernel
def _blend(voxels: np.ndarray, at: int, stride: int, weights: tuple) -> float:
    return (
        weights[0] * voxels[at]
        + weights[1] * voxels[at + stride]
        + weights[2] * voxels[at + stride + stride]
        + weights[3] * voxels[at + stride + stride + stride]
    )
