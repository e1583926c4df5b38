"""Voxel-driven bilinear backprojection on the GPU, and its exact adjoint."""

import torch
import triton
import triton.language as tl

from marpipe.operators.gpu.cells import add_cell, largest, pack_cells, split, unit
from marpipe.operators.gpu.common import ROUNDER_BITS, add_to, advance, kernel, load_four, locate
from marpipe.operators.tables import DETECTOR_BORDER, Tables

BORDER = tl.constexpr(DETECTOR_BORDER)
# A block's voxels along the three axes, and a warp's along the second. A thread sums one line along the last axis.
BLOCK = {True: (16, 16, 16, 8), False: (16, 16, 16, 8)}  # by whether the orbit is upright


def backproject(values: torch.Tensor, tables: Tables, out: torch.Tensor, *, weighted: bool, fence: bool) -> None:
    """Add the sum over views to `out`."""
    scan = tables.scan(values).mT
    views, rows, columns = scan.shape
    cells = values.new_empty((views, rows + 2 * DETECTOR_BORDER, columns + 2 * DETECTOR_BORDER), dtype=torch.int32)
    peak = largest(values)
    pack_cells(scan, peak, cells, DETECTOR_BORDER, fence=fence)
    _launch(cells, peak, tables, out, weighted=weighted, adjoint=False)


def add_adjoint(values: torch.Tensor, tables: Tables, out: torch.Tensor, *, weighted: bool) -> None:
    """Spread each voxel over the views of `out`, border included, with the weights that `backproject` gathers with."""
    scan = tables.scan(out).mT
    sums = out.new_zeros(scan.shape)
    _launch(sums, sums, tables, values, weighted=weighted, adjoint=True)
    scan += sums


def _launch(
    cells: torch.Tensor, peak: torch.Tensor, tables: Tables, voxels: torch.Tensor, *, weighted: bool, adjoint: bool
) -> None:
    volume, block = tables.volume(voxels), BLOCK[tables.upright]
    blocks = [triton.cdiv(size, step) for size, step in zip(volume.shape, block, strict=False)]
    _backproject[(blocks[0] * blocks[1] * blocks[2],)](
        *(cells, peak, tables.matrices, volume, *cells.shape, *volume.shape, *volume.stride()),
        *(tables.upright, weighted, adjoint, *block),
        num_warps=block[0] * block[1] // 32,
    )


@kernel
def _backproject(
    cells: tl.tensor,
    peak: tl.tensor,
    matrices: tl.tensor,
    out: tl.tensor,
    views: int,
    rows: int,
    columns: int,
    size_y: int,
    size_x: int,
    size_z: int,
    y_stride: tl.tensor,
    x_stride: tl.tensor,
    z_stride: tl.tensor,
    upright: tl.constexpr,
    weighted: tl.constexpr,
    adjoint: tl.constexpr,
    block_y: tl.constexpr,
    block_x: tl.constexpr,
    block_z: tl.constexpr,
    warp_x: tl.constexpr,
) -> None:
    """The `adjoint` reads `out`, and adds to `cells`, which are then plain pixels in single precision."""
    threads: tl.constexpr = block_y * block_x
    thread = tl.arange(0, threads)
    blocks_x, blocks_y = tl.cdiv(size_x, block_x), tl.cdiv(size_y, block_y)
    x = tl.program_id(0) % blocks_x * block_x + thread // (warp_x * block_y) * warp_x + thread % warp_x
    y = tl.program_id(0) // blocks_x % blocks_y * block_y + thread // warp_x % block_y
    bottom = tl.program_id(0) // blocks_x // blocks_y * block_z
    steps = tl.arange(0, block_z)[:, None]

    last_column, last_row = columns - 2.0, rows - 2.0
    per_column, per_row = 1 / last_column, 1 / last_row
    first_column, first_row = per_column * (BORDER - 0.5), per_row * (BORDER - 0.5)
    cells -= tl.cast(columns + 1, tl.int64) * ROUNDER_BITS
    total = tl.zeros((block_z, threads), tl.float32)
    if adjoint:
        at, inside = _voxels(y, x, bottom + steps, size_y, size_x, size_z, y_stride, x_stride, z_stride)
        total = tl.load(out + at.reshape(at.numel), inside.reshape(at.numel), 0.0).reshape(at.shape)
    for view in range(views):
        u, u_rise = _transform(matrices + view * 12, y, x, bottom, threads)
        v, v_rise = _transform(matrices + view * 12 + 4, y, x, bottom, threads)
        depth, depth_rise = _transform(matrices + view * 12 + 8, y, x, bottom, threads)
        if upright:  # the whole line meets one column
            scale = _reciprocal(depth)
            column, right = locate(u * scale * per_column + first_column, last_column)
            row, up = locate((v * scale * per_row + first_row) + steps * (v_rise * scale * per_row), last_row)
        else:
            scale = _reciprocal(depth + steps * depth_rise)
            column, right = locate((u * per_column + steps * (u_rise * per_column)) * scale + first_column, last_column)
            row, up = locate((v * per_row + steps * (v_rise * per_row)) * scale + first_row, last_row)
        corner = advance(advance(cells, column + view * rows * columns, 4), row, 4 * columns)
        if adjoint:
            # All that misses the detector is clamped to the same few cells, where the additions would queue.
            seen = (column > ROUNDER_BITS) & (column < ROUNDER_BITS + columns - 2)
            seen = seen & (row > ROUNDER_BITS) & (row < ROUNDER_BITS + rows - 2)
            value = tl.where(seen, total * (scale * scale) if weighted else total, 0.0)
            _add_pair(corner, value * (0.5 - up), right)
            _add_pair(corner + columns, value * (0.5 + up), right)
        else:
            blend = add_cell(tl.zeros(corner.shape, tl.int32), corner, 0.5 - right)
            middle, rise = split(add_cell(blend, corner + 1, 0.5 + right))
            value = middle + up * rise
            total += value * (scale * scale) if weighted else value

    if not adjoint:
        at, inside = _voxels(y, x, bottom + steps, size_y, size_x, size_z, y_stride, x_stride, z_stride)
        add_to(out, at, total * unit(peak, False), inside)


@triton.jit
def _voxels(
    y: tl.tensor,
    x: tl.tensor,
    z: tl.tensor,
    size_y: int,
    size_x: int,
    size_z: int,
    y_stride: tl.tensor,
    x_stride: tl.tensor,
    z_stride: tl.tensor,
) -> tuple:
    """Their offsets, and which of them exist."""
    at = y.to(tl.int64) * y_stride + x.to(tl.int64) * x_stride + z.to(tl.int64) * z_stride
    return at, (x < size_x) & (y < size_y) & (z < size_z)


@triton.jit
def _add_pair(pixels: tl.tensor, value: tl.tensor, right: tl.tensor) -> None:
    """Share the value between a pixel and the next in its row."""
    count: tl.constexpr = pixels.numel
    pointers, wanted = pixels.reshape(count), value.reshape(count) != 0
    tl.atomic_add(pointers, (value * (0.5 - right)).reshape(count), wanted, sem="relaxed")
    tl.atomic_add(pointers + 1, (value * (0.5 + right)).reshape(count), wanted, sem="relaxed")


@triton.jit
def _transform(matrix_row: tl.tensor, y: tl.tensor, x: tl.tensor, z: tl.tensor, threads: tl.constexpr) -> tuple:
    per_y, per_x, per_z, constant = load_four(matrix_row, threads)
    return (constant + per_z * z + per_y * y + per_x * x)[None, :], per_z[None, :]


@triton.jit
def _reciprocal(depth: tl.tensor) -> tl.tensor:
    """What lies behind the source lands far off the detector."""
    root = tl.rsqrt(tl.maximum(depth, 1e-9))  # one instruction, where a division takes several
    return root * root
