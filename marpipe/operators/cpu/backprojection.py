"""Voxel-driven bilinear backprojection on the CPU, and its exact adjoint."""

import numpy as np
import torch

from marpipe.operators.cpu.common import (
    ONE,
    SLICES,
    ZERO,
    add_resampled,
    copy_pair,
    in_threads,
    kernel,
    span,
    spread_resampled,
)
from marpipe.operators.tables import DETECTOR_BORDER, Tables

LINES = 32  # neighbouring lines of voxels meet the same pixels, so they visit each view together
VIEWS = 4  # that the adjoint serves in one pass through the volume


def backproject(values: torch.Tensor, tables: Tables, out: torch.Tensor, *, weighted: bool, fence: bool) -> None:
    """Add the sum over views to `out`. The border is zero, or with `fence` the edge once more and then NaN."""
    scan = tables.scan(values).numpy()
    scan = np.pad(scan, ((0, 0), (1, 1), (1, 1)), "edge" if fence else "constant")
    scan = np.ascontiguousarray(np.pad(scan, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan if fence else 0))
    matrices, volume = tables.matrices.numpy(), tables.volume(out).numpy()
    in_threads(lambda plane: _backproject(scan, matrices, plane, tables.upright, weighted, volume[plane]), len(volume))


def add_adjoint(values: torch.Tensor, tables: Tables, out: torch.Tensor, *, weighted: bool) -> None:
    """Spread each voxel over the views of `out`, border included, with the weights that `backproject` gathers with."""
    volume, scan = tables.volume(values).contiguous().numpy(), tables.scan(out).numpy()

    def spread(index: int) -> None:
        views = slice(index * VIEWS, (index + 1) * VIEWS)
        sums = np.zeros(scan[views].shape, np.float32)
        _spread(volume, tables.matrices[views].numpy(), tables.upright, weighted, sums)
        scan[views] += sums

    in_threads(spread, -(-len(scan) // VIEWS))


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
                foot = _foot(m, plane, x)
                if upright:
                    _add_upright(totals[x], image, foot, m[1, 2], weighted, False, line)
                else:
                    _locate(image.shape, foot, m, weighted, corners, places)
                    _add_leaning(totals[x], image, corners, places, pairs)
    for low in range(0, height, SLICES):
        for x in range(width):
            for z in range(low, min(low + SLICES, height)):
                out[x, z] += totals[x, z]


@kernel
def _spread(volume: np.ndarray, matrices: np.ndarray, upright: bool, weighted: bool, scan: np.ndarray) -> None:
    planes, width, height = volume.shape
    line = np.zeros(scan.shape[2], np.float32)
    corners, places = np.empty(height, np.uint32), np.empty((3, height), np.float32)
    for plane in range(planes):
        for view in range(len(scan)):
            image, m = scan[view], matrices[view]
            for x in range(width):
                foot = _foot(m, plane, x)
                if upright:
                    _add_upright(volume[plane, x], image, foot, m[1, 2], weighted, True, line)
                else:
                    _locate(image.shape, foot, m, weighted, corners, places)
                    _spread_leaning(volume[plane, x], image, corners, places)


@kernel
def _foot(m: np.ndarray, plane: int, x: int) -> tuple[float, float, float]:
    """Where a line's first voxel projects to, as depth times (column, row, 1)."""
    return (
        m[0, 0] * plane + m[0, 1] * x + m[0, 3],
        m[1, 0] * plane + m[1, 1] * x + m[1, 3],
        m[2, 0] * plane + m[2, 1] * x + m[2, 3],
    )


@kernel
def _add_upright(
    total: np.ndarray, image: np.ndarray, foot: tuple, rise: float, weighted: bool, adjoint: bool, line: np.ndarray
) -> None:
    """The voxels meet one column, which is interpolated once for all of them. The `adjoint` adds to the image."""
    (columns, rows), (column, row, depth) = image.shape, foot
    column = column / depth + DETECTOR_BORDER
    start, step = row / depth + DETECTOR_BORDER, rise / depth
    first, stop = span(start, step, 1, rows - 2.001, len(total))
    if depth <= 0 or not 1 <= column < columns - 2:
        first = stop = 0
    if not adjoint:
        total[:first] += image[0, 0]
        total[stop:] += image[0, 0]
    if first == stop:
        return
    weight = 1 / (depth * depth) if weighted else 1
    left = int(column)
    w0, w1 = np.float32(weight * (left + 1 - column)), np.float32(weight * (column - left))
    ends = start + first * step, start + (stop - 1) * step
    low, high = np.uint32(min(ends) - 0.5), np.uint32(min(max(ends) + 2.5, rows))
    if adjoint:
        spread_resampled(total, line, start, step, first, stop)
        for index in range(low, high):
            image[left, index] += w0 * line[index]
        for index in range(low, high):
            image[left + 1, index] += w1 * line[index]
            line[index] = 0
    else:
        for index in range(low, high):
            line[index] = w0 * image[left, index] + w1 * image[left + 1, index]
        add_resampled(total, line, start, step, first, stop)


@kernel
def _locate(shape: tuple, foot: tuple, m: np.ndarray, weighted: bool, corners: np.ndarray, places: np.ndarray) -> None:
    """For each voxel of a line: the first of its four pixels, how far beyond that it projects, and its weight."""
    columns, rows = shape
    column, row, depth = np.float32(foot[0]), np.float32(foot[1]), np.float32(foot[2])
    column_rise, row_rise, depth_rise, border = m[0, 2], m[1, 2], m[2, 2], np.float32(DETECTOR_BORDER)
    for z in range(len(corners)):
        height = np.float32(np.int32(z))
        scale = ONE / max(depth + height * depth_rise, np.float32(1e-9))
        u = min(max((column + height * column_rise) * scale + border, ZERO), np.float32(columns - 2))
        v = min(max((row + height * row_rise) * scale + border, ZERO), np.float32(rows - 2))
        corners[z] = np.int32(u) * np.int32(rows) + np.int32(v)
        places[0, z], places[1, z], places[2, z] = u - np.floor(u), v - np.floor(v), scale * scale if weighted else ONE


@kernel
def _add_leaning(
    total: np.ndarray, image: np.ndarray, corners: np.ndarray, places: np.ndarray, pairs: np.ndarray
) -> None:
    """The lookups have a loop of their own, so that the compiler vectorises those before and after it."""
    pixels, rows, lefts, rights = image.ravel(), image.shape[1], pairs[0], pairs[1]
    for z in range(len(total)):
        copy_pair(pixels, corners[z], lefts, z)
        copy_pair(pixels, np.uint64(corners[z]) + np.uint64(rows), rights, z)
    for z in range(len(total)):
        left = lefts[2 * z] + places[1, z] * (lefts[2 * z + 1] - lefts[2 * z])
        right = rights[2 * z] + places[1, z] * (rights[2 * z + 1] - rights[2 * z])
        total[z] += (left + places[0, z] * (right - left)) * places[2, z]


@kernel
def _spread_leaning(total: np.ndarray, image: np.ndarray, corners: np.ndarray, places: np.ndarray) -> None:
    pixels, rows, above = image.ravel(), np.uint64(image.shape[1]), np.uint64(1)
    for z in range(len(total)):
        if total[z] != 0:  # as it is wherever FDK's fence made air
            at, up, value = np.uint64(corners[z]), places[1, z], total[z] * places[2, z]
            right = value * places[0, z]
            left = value - right
            pixels[at] += left - up * left
            pixels[at + above] += up * left
            pixels[at + rows] += right - up * right
            pixels[at + rows + above] += up * right
