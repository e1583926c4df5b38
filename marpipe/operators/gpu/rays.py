"""The GPU kernel that walks rays through a volume, gathering from it or spreading into it.

A ray steps from plane to plane along the axis that it follows most closely. Within a plane, `side` is its position
along the contiguous axis and `level` along the other. y, x and z name the volume's axes in the kernels' order.
"""

import triton
import triton.language as tl

from marpipe.operators.gpu.cells import add_cell, split, unit
from marpipe.operators.gpu.common import ROUNDER_BITS, add_to, advance, kernel, load, locate
from marpipe.operators.tables import VOLUME_BORDER

BORDER = tl.constexpr(VOLUME_BORDER)


@kernel
def trace_rays(
    cells: tl.tensor,
    peak: tl.tensor,
    rays: tl.tensor,
    values: tl.tensor,
    views: int,
    columns: int,
    rows: int,
    view_stride: tl.tensor,
    column_stride: tl.tensor,
    row_stride: tl.tensor,
    size_y: int,
    size_x: int,
    size_z: int,
    y_mm: float,
    x_mm: float,
    z_mm: float,
    hu: tl.constexpr,
    upright: tl.constexpr,
    steep: tl.constexpr,
    adjoint: tl.constexpr,
    block_columns: tl.constexpr,
    block_rows: tl.constexpr,
    warp_columns: tl.constexpr,
    thread_rows: tl.constexpr,
) -> None:
    thread = tl.arange(0, block_columns * block_rows)[None, :]
    across = tl.cdiv(columns, block_columns)
    column = tl.program_id(0) % across * block_columns
    column += thread // (warp_columns * block_rows) * warp_columns + thread % warp_columns
    view = tl.program_id(0) // across % views  # rows change last, so that the slab in use stays in the cache
    top = (tl.program_id(0) // across // views * block_rows + thread // warp_columns % block_rows) * thread_rows
    row = top + tl.arange(0, thread_rows)[:, None]
    inside = (column < columns) & (row < rows)
    pixel = view.to(tl.int64) * view_stride + column * column_stride + row * row_stride

    ray = rays + view * 12
    y, x, z = _direction(ray, column, top), _direction(ray + 1, column, top), _direction(ray + 2, column, top)
    axis = tl.where(tl.abs(y) >= tl.abs(x), 0, 1)
    if steep:
        axis = tl.where(tl.abs(z) > tl.maximum(tl.abs(y), tl.abs(x)), 2, axis)
    forward = _roles(axis, y, x, z)[0] > 0
    z = _direction(ray + 2, column, row)
    if not upright:  # otherwise a thread's rays share their y and x, and all that follows from those
        y, x = _direction(ray, column, row), _direction(ray + 1, column, row)
    major, slope, climb = _roles(axis, y, x, z)
    slope, climb = slope / major, climb / major
    y, x, z = y * y_mm, x * x_mm, z * z_mm
    step_mm = tl.sqrt(y * y + x * x + z * z) / tl.abs(major)
    source, side, level = _roles(axis, tl.load(ray), tl.load(ray + 1), tl.load(ray + 2))
    side, level = side - source * slope, level - source * climb
    planes, width, height = _roles(axis, size_y, size_x, size_z)

    first = tl.where(forward, tl.maximum(source, 0.0), 0.0)
    last = tl.where(forward, planes - 1.0, tl.minimum(source, planes - 1.0))
    enter, leave = _narrow(first, last, side, slope, width)
    enter, leave = _narrow(enter, leave, level, climb, height)
    hits = inside & (enter <= leave)
    start = tl.min(tl.where(hits, enter, 1e9)).to(tl.int32)
    stop = tl.max(tl.where(hits, leave + 1, 0.0)).to(tl.int32)

    width, height = width + 2 * BORDER, height + 2 * BORDER
    cells += tl.where(axis > 0, size_y * (size_z + 2 * BORDER) * (size_x + 2 * BORDER), 0)
    cells += tl.where(axis > 1, size_x * (size_z + 2 * BORDER) * (size_y + 2 * BORDER), 0)
    cells -= (width + 1).to(tl.int64) * ROUNDER_BITS - (0 if steep else width)
    last_side, last_level = width - 4.0, height - 4.0
    side, side_step = (side + (BORDER - 1.5)) / last_side, slope / last_side
    level, level_step = (level + (BORDER - 1.5)) / last_level, climb / last_level
    total = load(values + tl.where(inside, pixel, 0)) * step_mm if adjoint else tl.zeros(row.shape, tl.float32)
    position = start.to(tl.float32)
    for plane in range(start, stop):
        present = (position >= first) & (position <= last)  # if not, the ray is sent to the empty border
        left, right = locate(side + position * side_step, last_side)
        below, up = locate(level + position * level_step, tl.where(present, last_level, 0.0))
        line = advance(cells, left + tl.minimum(plane, planes - 1) * (height * width), 4)
        corner, weights = advance(line, below, 4 * width), _taps(right, slope)
        if adjoint:
            here = hits & (position >= enter) & (position <= leave) & (total != 0)
            levels = _taps(up, climb) if steep else (0.5 - up, 0.5 + up)
            for above in tl.static_range(4 if steep else 2):
                _spread(corner + above * width, total * levels[above], weights, here)
        elif steep:
            w0, w1, w2, w3 = _taps(up, climb)
            middle, rise = _gather(corner, weights)
            total += (w0 + w1) * middle + (w1 - w0) * 0.5 * rise
            middle, rise = _gather(corner + 2 * width, weights)
            total += (w2 + w3) * middle + (w3 - w2) * 0.5 * rise
        else:
            middle, rise = _gather(corner, weights)
            total += middle + up * rise
        position += 1
    if not adjoint:
        add_to(values, pixel, total * step_mm * unit(peak, hu), inside)


@triton.jit
def _direction(ray: tl.tensor, column: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.load(ray + 3) + column * tl.load(ray + 6) + row * tl.load(ray + 9)


@triton.jit
def _roles(axis: tl.tensor, y: tl.tensor, x: tl.tensor, z: tl.tensor) -> tuple:
    """Three values in the order of plane, side and level."""
    return tl.where(axis == 0, y, tl.where(axis == 1, x, z)), tl.where(axis == 1, y, x), tl.where(axis == 2, y, z)


@triton.jit
def _narrow(first: tl.tensor, last: tl.tensor, start: tl.tensor, step: tl.tensor, size: tl.tensor) -> tuple:
    """The planes between `first` and `last` in which start + plane step is within reach of a voxel."""
    step = tl.where(tl.abs(step) < 1e-9, 1e-9, step)
    enter, leave = (-2 - start) / step, (size + 1 - start) / step
    return tl.maximum(first, tl.minimum(enter, leave)), tl.minimum(last, tl.maximum(enter, leave))


@triton.jit
def _taps(offset: tl.tensor, slope: tl.tensor) -> tuple:
    """The weights of four neighbours for a ray that passes `offset` beyond their middle (see docs/operators.md)."""
    reach, scale = tl.abs(slope) - 0.5, 1 / (6 * slope * slope + 1e-12)
    near = tl.minimum(tl.maximum(reach - offset, 0.0), 1.0)
    far = tl.minimum(tl.maximum(reach + offset, 0.0), 1.0)
    near, far = near * near * (near * scale), far * far * (far * scale)
    bend = far - near
    return near, (0.5 - offset) + bend - near, (0.5 + offset) - bend - far, far


@triton.jit
def _gather(corner: tl.tensor, weights: tl.tuple) -> tuple:
    blend = add_cell(add_cell(tl.zeros(corner.shape, tl.int32), corner, weights[0]), corner + 3, weights[3])
    return split(add_cell(add_cell(blend, corner + 1, weights[1]), corner + 2, weights[2]))


@triton.jit
def _spread(corner: tl.tensor, value: tl.tensor, weights: tl.tuple, wanted: tl.tensor) -> None:
    count: tl.constexpr = corner.numel
    for tap in tl.static_range(4):
        share = (value * weights[tap]).reshape(count)
        tl.atomic_add(corner.reshape(count) + tap, share, wanted.reshape(count) & (share != 0), sem="relaxed")
