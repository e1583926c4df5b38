"""The CPU kernel that walks rays of any pose through a volume, gathering from it or spreading into it.

A ray steps from plane to plane along the axis that it follows most closely. Within a plane, `side` and `level` are
its positions along the other two. A bundle of rays walks together: their weights come from vector instructions, and
their voxels from the cache.
"""

import numpy as np

from marpipe.operators.cpu.common import ONE, ZERO, copy_pair, kernel, span
from marpipe.operators.tables import VOLUME_BORDER

RAYS = 256  # consecutive ones, column after column, so that they read long runs of the last axis
SIDE, SLOPE, LEVEL, CLIMB, STEP_MM = range(5)
FIRST, STOP, PLANE_STRIDE, SIDE_STRIDE, LEVEL_STRIDE = range(5)


@kernel
def taps(fraction: float, slope: float) -> tuple:
    """The weights of four neighbours for a ray that passes `fraction` beyond the second (see docs/operators.md)."""
    scale = ONE / (np.float32(6) * slope * slope + np.float32(1e-12))
    near, far = max(abs(slope) - fraction, ZERO), max(abs(slope) - ONE + fraction, ZERO)
    before, after = near * near * near * scale, far * far * far * scale
    return before, ONE - fraction - before - before + after, fraction + before - after - after, after


@kernel
def heading(ray: np.ndarray, column: int, row: int) -> tuple[float, float, float]:
    return (
        ray[1, 0] + column * ray[2, 0] + row * ray[3, 0],
        ray[1, 1] + column * ray[2, 1] + row * ray[3, 1],
        ray[1, 2] + column * ray[2, 2] + row * ray[3, 2],
    )


@kernel
def length_mm(x: float, y: float, z: float, spacing: np.ndarray) -> float:
    return np.sqrt((x * spacing[0]) ** 2 + (y * spacing[1]) ** 2 + (z * spacing[2]) ** 2)


@kernel
def trace_rays(
    volume: np.ndarray, ray: np.ndarray, spacing: np.ndarray, steep: bool, adjoint: bool, view: np.ndarray
) -> None:
    """Add the integrals to one view, or spread that view's values into the volume."""
    voxels = volume.reshape(-1)
    paths, walks = np.zeros((5, RAYS), np.float32), np.zeros((5, RAYS), np.int32)
    corners, weights, totals = np.empty(RAYS, np.int32), np.empty((8, RAYS), np.float32), np.empty(RAYS, np.float32)
    pairs, rows = np.empty(8 * RAYS, np.float32), view.shape[1]
    for start in range(0, view.size, RAYS):
        count, first, stop = min(RAYS, view.size - start), volume.size, 0
        walks[STOP] = totals[:] = 0
        for i in range(count):
            column, row = divmod(start + i, rows)
            _aim(volume.shape, ray, spacing, column, row, paths[:, i], walks[:, i])
            totals[i] = view[column, row] * paths[STEP_MM, i] if adjoint else 0
            if walks[FIRST, i] < walks[STOP, i]:
                first, stop = min(first, walks[FIRST, i]), max(stop, walks[STOP, i])
        for plane in range(first, stop):
            _footprints(np.int32(plane), paths, walks, steep, corners, weights)
            if adjoint:
                _spread(totals, corners, walks, weights, steep, voxels)
            elif steep:
                _gather_steep(voxels, corners, walks, weights, totals)
            else:
                _gather(voxels, corners, walks, weights, pairs, totals)
        for i in range(0 if adjoint else count):
            view[divmod(start + i, rows)] += totals[i] * paths[STEP_MM, i]


@kernel
def _aim(
    shape: tuple, ray: np.ndarray, spacing: np.ndarray, column: int, row: int, path: np.ndarray, walk: np.ndarray
) -> None:
    direction = heading(ray, column, row)
    major = 0 if abs(direction[0]) >= abs(direction[1]) else 1
    minor, last = 1 - major, 2
    if abs(direction[2]) > abs(direction[major]):
        major, last = last, major
    slope, climb = direction[minor] / direction[major], direction[last] / direction[major]
    side, level = ray[0, minor] - ray[0, major] * slope, ray[0, last] - ray[0, major] * climb
    side, level, planes = side + VOLUME_BORDER, level + VOLUME_BORDER, shape[major] - 2 * VOLUME_BORDER
    across, along = span(side, slope, 2, shape[minor] - 3, planes), span(level, climb, 2, shape[last] - 3, planes)
    ahead = span(-ray[0, major] / direction[major], 1 / direction[major], 0, 1e30, planes)
    strides = shape[1] * shape[2], shape[2], 1
    path[SIDE], path[SLOPE], path[LEVEL], path[CLIMB] = side, slope, level, climb
    path[STEP_MM] = length_mm(*direction, spacing) / abs(direction[major])
    walk[FIRST], walk[STOP] = max(across[0], along[0], ahead[0]), min(across[1], along[1], ahead[1])
    walk[PLANE_STRIDE], walk[SIDE_STRIDE], walk[LEVEL_STRIDE] = strides[major], strides[minor], strides[last]


@kernel
def _footprints(
    plane: int, paths: np.ndarray, walks: np.ndarray, steep: bool, corners: np.ndarray, weights: np.ndarray
) -> None:
    """For each ray, the first of the 4 x 4 voxels round it (outside the volume, of empty ones), and their weights."""
    # Flat arrays put the fields at constant distances, which lets the compiler vectorise.
    path, walk, weight = paths.ravel(), walks.ravel(), weights.ravel()
    for i in range(RAYS):
        slope, climb = path[SLOPE * RAYS + i], path[CLIMB * RAYS + i]
        side, level = (
            path[SIDE * RAYS + i] + np.float32(plane) * slope,
            path[LEVEL * RAYS + i] + np.float32(plane) * climb,
        )
        left, below = np.floor(side), np.floor(level)
        corner = (plane + VOLUME_BORDER) * walk[PLANE_STRIDE * RAYS + i]
        corner += (np.int32(left) - 1) * walk[SIDE_STRIDE * RAYS + i] + (np.int32(below) - 1) * walk[
            LEVEL_STRIDE * RAYS + i
        ]
        inside = (walk[FIRST * RAYS + i] <= plane) & (plane < walk[STOP * RAYS + i])
        corners[i] = np.int32(corner) if inside else np.int32(0)
        weight[i], weight[RAYS + i], weight[2 * RAYS + i], weight[3 * RAYS + i] = taps(side - left, slope)
        weight[5 * RAYS + i], weight[6 * RAYS + i] = ONE - (level - below), level - below
    for i in range(RAYS if steep else 0):
        along = taps(weight[6 * RAYS + i], path[CLIMB * RAYS + i])
        weight[4 * RAYS + i], weight[5 * RAYS + i], weight[6 * RAYS + i], weight[7 * RAYS + i] = along


@kernel
def _gather(
    voxels: np.ndarray,
    corners: np.ndarray,
    walks: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A ray's two levels are neighbours in memory. They are copied side by side, so that the sums vectorise."""
    walk, weight = walks.ravel(), weights.ravel()
    for i in range(RAYS):
        at, side = np.uint64(corners[i]) + np.uint64(1), np.uint64(walk[SIDE_STRIDE * RAYS + i])
        for tap in range(4):
            copy_pair(voxels, at + np.uint64(tap) * side, pairs, tap * RAYS + i)
    for i in range(RAYS):
        across = weight[i], weight[RAYS + i], weight[2 * RAYS + i], weight[3 * RAYS + i]
        below, above = _blend(pairs, 2 * i, 2 * RAYS, across), _blend(pairs, 2 * i + 1, 2 * RAYS, across)
        totals[i] += below + weight[6 * RAYS + i] * (above - below)


@kernel
def _gather_steep(
    voxels: np.ndarray, corners: np.ndarray, walks: np.ndarray, weights: np.ndarray, totals: np.ndarray
) -> None:
    walk, weight = walks.ravel(), weights.ravel()
    for i in range(RAYS):
        if corners[i]:
            at, side, total = np.uint64(corners[i]), np.uint64(walk[SIDE_STRIDE * RAYS + i]), ZERO
            across = weight[i], weight[RAYS + i], weight[2 * RAYS + i], weight[3 * RAYS + i]
            for level in range(4):
                total += weight[(4 + level) * RAYS + i] * _blend(voxels, at, side, across)
                at += np.uint64(walk[LEVEL_STRIDE * RAYS + i])
            totals[i] += total


@kernel
def _spread(
    totals: np.ndarray, corners: np.ndarray, walks: np.ndarray, weights: np.ndarray, steep: bool, voxels: np.ndarray
) -> None:
    for i in range(RAYS):
        if corners[i]:
            for level in range(4) if steep else range(1, 3):
                at, share = corners[i] + level * walks[LEVEL_STRIDE, i], totals[i] * weights[4 + level, i]
                for tap in range(4):
                    voxels[np.uint64(at + tap * walks[SIDE_STRIDE, i])] += share * weights[tap, i]


@kernel
def _blend(voxels: np.ndarray, at: int, stride: int, weights: tuple) -> float:
    return (
        weights[0] * voxels[at]
        + weights[1] * voxels[at + stride]
        + weights[2] * voxels[at + stride + stride]
        + weights[3] * voxels[at + stride + stride + stride]
    )
