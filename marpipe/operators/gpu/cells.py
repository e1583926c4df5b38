"""Arrays repacked so that one 4-byte load brings what a linear interpolation needs.

A cell lies between two neighbours along the middle axis, and holds their mean and their difference as half floats.
"""

import math

import torch
import triton
import triton.language as tl

from marpipe.operators.gpu.common import kernel, load

TILE = 32, 1, 32  # square across the planes, since one copy of a volume is its transpose
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# `cvt.rn.f16x2.f32` says the same, but cards before Ampere lack it.
IN_BOTH_HALVES = tl.constexpr("{ .reg .b16 half; cvt.rn.f16.f32 half, $1; mov.b32 $0, {half, half}; }")


def largest(values: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(values, torch.inf)


def pack_cells(
    values: torch.Tensor, peak: torch.Tensor, cells: torch.Tensor, border: int, *, hu: bool = False, fence: bool = False
) -> None:
    """Fill `cells` with the values, in units of `unit(peak)`, inside a border of zeros along the last two axes.

    `hu` turns Hounsfield units into thousandths of water. `fence` makes the border repeat the edge once, then NaN.
    """
    tiles = math.prod(map(triton.cdiv, cells.shape, TILE))
    _pack[(tiles,)](values, peak, cells, *values.shape, *values.stride(), *cells.shape[1:], border, hu, fence, *TILE)


@triton.jit
def unit(peak: tl.tensor, hu: tl.constexpr) -> tl.tensor:
    """The power of two that puts the largest value near the top of a half float's range."""
    bound = tl.load(peak) + (1000.0 if hu else 1e-30)
    return (bound.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True) * (1 / 8192)


@triton.jit
def join(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    low, high = low.to(tl.float16).to(tl.uint16, bitcast=True), high.to(tl.float16).to(tl.uint16, bitcast=True)
    return low.to(tl.int32) | high.to(tl.int32) << 16


@triton.jit
def split(cell: tl.tensor) -> tuple:
    low, high = cell.to(tl.int16).to(tl.float16, bitcast=True), (cell >> 16).to(tl.int16).to(tl.float16, bitcast=True)
    return low.to(tl.float32), high.to(tl.float32)


@triton.jit
def add_cell(total: tl.tensor, pointers: tl.tensor, weight: tl.tensor) -> tl.tensor:
    """The total plus a weighted cell, both halves in one instruction."""
    if INTERPRETED:  # which runs no assembly
        middle, rise = split(load(pointers))
        middles, rises = split(total)
        weight = weight.to(tl.float16).to(tl.float32)
        return join(middles + weight * middle, rises + weight * rise)
    else:  # noqa: RET505 (Triton compiles what follows a return)
        both = tl.inline_asm_elementwise(IN_BOTH_HALVES, "=r,r", [weight], tl.int32, True, 1)
        operands = load(pointers), both, total
        return tl.inline_asm_elementwise("fma.rn.f16x2 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.int32, True, 1)


@kernel
def _pack(
    values: tl.tensor,
    peak: tl.tensor,
    cells: tl.tensor,
    planes: int,
    rows: int,
    columns: int,
    plane_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    height: int,
    width: int,
    border: int,
    hu: tl.constexpr,
    fence: tl.constexpr,
    tile_planes: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    across, down = tl.cdiv(width, tile_columns), tl.cdiv(height, tile_rows)
    column = tl.program_id(0) % across * tile_columns + tl.arange(0, tile_columns)[None, None, :]
    row = tl.program_id(0) // across % down * tile_rows + tl.arange(0, tile_rows)[None, :, None]
    plane = tl.program_id(0) // across // down * tile_planes + tl.arange(0, tile_planes)[:, None, None]
    lines = values + plane.to(tl.int64) * plane_stride
    wanted, scale = plane < planes, 1 / unit(peak, hu)
    low = _read(lines, wanted, row - border, column - border, rows, columns, row_stride, column_stride, hu, fence)
    high = _read(lines, wanted, row - border + 1, column - border, rows, columns, row_stride, column_stride, hu, fence)
    cell = join((low + high) * (0.5 * scale), (high - low) * scale)
    tl.store(cells + (plane * height + row) * width + column, cell, wanted & (row < height) & (column < width))


@triton.jit
def _read(
    lines: tl.tensor,
    wanted: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: int,
    columns: int,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    hu: tl.constexpr,
    fence: tl.constexpr,
) -> tl.tensor:
    if fence:
        row += (row == -1).to(tl.int32) - (row == rows).to(tl.int32)
        column += (column == -1).to(tl.int32) - (column == columns).to(tl.int32)
    inside = wanted & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    pointers = lines + row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    if fence:  # flat, since the compiler cannot see that clamped columns are still neighbours
        value = tl.load(pointers.reshape(pointers.numel), inside.reshape(inside.numel), float("nan")).reshape(
            inside.shape
        )
    elif hu:
        value = tl.maximum(tl.load(pointers, inside, -1000.0) + 1000, 0.0)
    else:
        value = tl.load(pointers, inside, 0.0)
    return value
