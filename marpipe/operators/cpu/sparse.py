"""The sums of `SparseProjector` on the CPU."""

import numpy as np
import torch
from torch import Tensor

from marpipe.operators.cpu.common import ONE, ZERO, in_threads, kernel

BLOCK = 1024  # cubes whose footprints stay in the cache
HALF = np.float32(0.5)


def add_cubes(values: Tensor, centers_mm: Tensor, table: Tensor, images: Tensor) -> None:
    amounts, centers, views, out = (part.numpy() for part in (values, centers_mm, table, images))
    in_threads(lambda view: _add_cubes(amounts, centers, views[view], out[view]), len(out))


def sum_pixels(images: Tensor, centers_mm: Tensor, table: Tensor) -> Tensor:
    sums = images.new_zeros(centers_mm.shape[1])
    arrays = images.numpy(), centers_mm.numpy(), table.numpy(), sums.numpy()
    cuts = np.linspace(0, len(sums), torch.get_num_threads() + 1).astype(int)
    in_threads(lambda part: _sum_pixels(*arrays, cuts[part], cuts[part + 1]), len(cuts) - 1)
    return sums


@kernel
def _footprints(
    centers: np.ndarray, first: int, count: int, m: np.ndarray, shape: tuple, corners: np.ndarray, shares: np.ndarray
) -> None:
    """Each cube's first pixel, its shares in the next column and row, and its weight. This loop vectorises."""
    rows, columns = shape
    xs, ys, zs = centers[0, first:], centers[1, first:], centers[2, first:]
    m0, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, column_span, row_span, gain = m
    for i in range(count):
        x, y, z = xs[i], ys[i], zs[i]
        depth = m8 * x + m9 * y + m10 * z + m11
        u = min(max((m0 * x + m1 * y + m2 * z + m3) / depth + ONE, ZERO), np.float32(columns - 2))
        v = min(max((m4 * x + m5 * y + m6 * z + m7) / depth + ONE, ZERO), np.float32(rows - 2))
        corners[i] = np.int32(v) * np.int32(columns) + np.int32(u)
        shares[0, i] = min(max((u - np.floor(u) - HALF) * max(depth / column_span, ONE) + HALF, ZERO), ONE)
        shares[1, i] = min(max((v - np.floor(v) - HALF) * max(depth / row_span, ONE) + HALF, ZERO), ONE)
        shares[2, i] = gain / (depth * depth)


@kernel
def _add_cubes(values: np.ndarray, centers: np.ndarray, view: np.ndarray, image: np.ndarray) -> None:
    corners, shares = np.empty(BLOCK, np.uint32), np.empty((3, BLOCK), np.float32)
    pixels, right, down = image.ravel(), np.uint64(1), np.uint64(image.shape[1])
    for first in range(0, len(values), BLOCK):
        count, some = min(BLOCK, len(values) - first), values[first:]
        _footprints(centers, first, count, view, image.shape, corners, shares)
        for i in range(count):
            at, amount, across = np.uint64(corners[i]), some[i] * shares[2, i], shares[0, i]
            lower = amount * shares[1, i]
            upper = amount - lower
            pixels[at] += upper - upper * across
            pixels[at + right] += upper * across
            pixels[at + down] += lower - lower * across
            pixels[at + down + right] += lower * across


@kernel
def _sum_pixels(
    images: np.ndarray, centers: np.ndarray, table: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    corners, shares = np.empty(BLOCK, np.uint32), np.empty((3, BLOCK), np.float32)
    right, down = np.uint64(1), np.uint64(images.shape[2])
    for first in range(start, stop, BLOCK):
        count, some = min(BLOCK, stop - first), sums[first:]
        for view in range(len(images)):
            pixels = images[view].ravel()
            _footprints(centers, first, count, table[view], images[view].shape, corners, shares)
            for i in range(count):
                at, across = np.uint64(corners[i]), shares[0, i]
                upper = pixels[at] + across * (pixels[at + right] - pixels[at])
                lower = pixels[at + down] + across * (pixels[at + down + right] - pixels[at + down])
                some[i] += (upper + shares[1, i] * (lower - upper)) * shares[2, i]
