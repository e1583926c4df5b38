"""Voxel-driven bilinear backprojection on the CPU."""

import numpy as np
import torch

from marpipe.operators.cpu.common import ONE, SLICES, ZERO, add_resampled, copy_pair, in_threads, kernel, span
from marpipe.operators.tables import DETECTOR_BORDER, Tables

LINES = 32  # neighbouring lines of voxels meet the same pixels, so they visit each view together


def backproject(values: torch.Tensor, tables: Tables, out: torch.Tensor, *, weighted: bool, fence: bool) -> None:
    """Add the sum over views to `out`. The border is zero, or with `fence` the edge once more and then NaN."""
    scan = tables.scan(values).numpy()
    scan = np.pad(scan, ((0, 0), (1, 1), (1, 1)), "edge" if fence else "constant")
    scan = np.ascontiguousarray(np.pad(scan, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan if fence else 0))
    matrices, volume = tables.matrices.numpy(), tables.volume(out).numpy()
    in_threads(lambda plane: _backproject(scan, matrices, plane, tables.upright, weighted, volume[plane]), len(volume))


@kernel
def _backproject(
    scan: np.ndarray, matrices: np.ndarray, plane: int, upright: bool, weighted: bool, out: np.ndarray
) -> None:
    width, height = out.shape
    line = np.zeros(scan.shape[2], np.float32)
    corners, places = np.empty(height, np.uint32), np.empty((3, height), np.float32)
    totals, pairs = np.zeros((width, height), np.float32), np.empty((2, 2 * height), np.float32)
    for left in range(0, width, LINES):
        for view in range(len(scan)):
            image, m = scan[view], matrices[view]
            for x in range(left, min(left + LINES, width)):
                column = m[0, 0] * plane + m[0, 1] * x + m[0, 3]
                row = m[1, 0] * plane + m[1, 1] * x + m[1, 3]
                depth = m[2, 0] * plane + m[2, 1] * x + m[2, 3]
                if upright:
                    _add_upright(totals[x], image, column, row, depth, m[1, 2], weighted, line)
                else:
                    _add_leaning(totals[x], image, (column, row, depth), m, weighted, corners, places, pairs)
    for low in range(0, height, SLICES):
        for x in range(width):
            for z in range(low, min(low + SLICES, height)):
                out[x, z] += totals[x, z]


@kernel
def _add_upright(
    total: np.ndarray,
    image: np.ndarray,
    column: float,
    row: float,
    depth: float,
    rise: float,
    weighted: bool,
    line: np.ndarray,
) -> None:
    """The voxels meet one column, which is interpolated once for all of them."""
    columns, rows = image.shape
    column = column / depth + DETECTOR_BORDER
    start, step = row / depth + DETECTOR_BORDER, rise / depth
    first, stop = span(start, step, 1, rows - 2.001, len(total))
    if depth <= 0 or not 1 <= column < columns - 2:
        first = stop = 0
    total[:first] += image[0, 0]
    total[stop:] += image[0, 0]
    if first == stop:
        return
    weight = 1 / (depth * depth) if weighted else 1
    left = int(column)
    w0, w1 = np.float32(weight * (left + 1 - column)), np.float32(weight * (column - left))
    ends = start + first * step, start + (stop - 1) * step
    for index in range(np.uint32(min(ends) - 0.5), np.uint32(min(max(ends) + 2.5, rows))):
        line[index] = w0 * image[left, index] + w1 * image[left + 1, index]
    add_resampled(total, line, start, step, first, stop)


@kernel
def _add_leaning(
    total: np.ndarray,
    image: np.ndarray,
    start: tuple,
    m: np.ndarray,
    weighted: bool,
    corners: np.ndarray,
    places: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """The lookups have a loop of their own, so that the compiler vectorises those before and after it."""
    columns, rows = image.shape
    column, row, depth = np.float32(start[0]), np.float32(start[1]), np.float32(start[2])
    column_rise, row_rise, depth_rise, border = m[0, 2], m[1, 2], m[2, 2], np.float32(DETECTOR_BORDER)
    for z in range(len(total)):
        height = np.float32(np.int32(z))
        scale = ONE / max(depth + height * depth_rise, np.float32(1e-9))
        u = min(max((column + height * column_rise) * scale + border, ZERO), np.float32(columns - 2))
        v = min(max((row + height * row_rise) * scale + border, ZERO), np.float32(rows - 2))
        corners[z] = np.int32(u) * np.int32(rows) + np.int32(v)
        places[0, z], places[1, z], places[2, z] = u - np.floor(u), v - np.floor(v), scale * scale if weighted else ONE
    pixels, lefts, rights = image.ravel(), pairs[0], pairs[1]
    for z in range(len(total)):
        copy_pair(pixels, corners[z], lefts, z)
        copy_pair(pixels, np.uint64(corners[z]) + np.uint64(rows), rights, z)
    for z in range(len(total)):
        left = lefts[2 * z] + places[1, z] * (lefts[2 * z + 1] - lefts[2 * z])
        right = rights[2 * z] + places[1, z] * (rights[2 * z + 1] - rights[2 * z])
        total[z] += (left + places[0, z] * (right - left)) * places[2, z]
