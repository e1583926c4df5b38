"""The biharmonic solver on the GPU: one Triton program runs all the iterations for one image.

Vectors lie at their places in the pyramid and stay zero at known places, so neighbours are found by arithmetic.
The threads of a program meet at a barrier before they read what others wrote.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from marpipe.operators.biharmonic.pyramid import COARSE_GAIN, MAX_ITERATIONS, TOLERANCE, Pyramid

_COARSE_GAIN = tl.constexpr(COARSE_GAIN)
_TOLERANCE = tl.constexpr(TOLERANCE)
_MAX_ITERATIONS = tl.constexpr(MAX_ITERATIONS)
_BLOCK = tl.constexpr(1024)


def solve(images: Tensor, pyramid: Pyramid) -> int:
    """Fill float64 `images` (channels, views, rows, columns), zero where unknown. Returns the most iterations."""
    count, (views, size) = images.shape[0] * images.shape[1], pyramid.unknown.shape
    places = pyramid.unknown.nonzero()[:, 1].int()
    if not len(places):
        return 0
    starts = torch.nn.functional.pad(pyramid.counts.flatten().cumsum(0), (1, 0)).int()
    levels = torch.tensor(pyramid.levels, dtype=torch.int32, device=images.device)
    residuals, directions, scratch = images.new_zeros(count, size), torch.zeros_like(images), torch.empty_like(images)
    iterations = starts.new_empty(count)
    with torch.cuda.device_of(images):
        _solve[(count,)](
            images, residuals, directions, scratch, iterations, places, starts, levels, len(levels), views, size,
            num_warps=16,
        )  # fmt: skip
    return int(iterations.max())


@triton.jit
def _mirrored(index: tl.tensor, length: tl.tensor) -> tl.tensor:
    index = tl.maximum(index, -1 - index)
    return tl.maximum(0, tl.minimum(index, 2 * length - 1 - index))


@triton.jit
def _level(levels: tl.tensor, level: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return tl.load(levels + 3 * level), tl.load(levels + 3 * level + 1), tl.load(levels + 3 * level + 2)


@triton.jit
def _block(places: tl.tensor, start: tl.tensor, stop: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The next block of places. Lanes past the end repeat the last one, so only stores and sums need their mask."""
    nodes = start + tl.arange(0, _BLOCK)
    return tl.load(places + tl.minimum(nodes, stop - 1)), nodes < stop


@triton.jit
def _bend(image: tl.tensor, place: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """L L image, at these places."""
    row, column = place // columns, place % columns
    left, right = _mirrored(column - 1, columns), _mirrored(column + 1, columns)
    here = image + row * columns
    above, below = image + _mirrored(row - 1, rows) * columns, image + _mirrored(row + 1, rows) * columns
    near = tl.load(here + left) + tl.load(here + right) + tl.load(above + column) + tl.load(below + column)
    corners = tl.load(above + left) + tl.load(above + right) + tl.load(below + left) + tl.load(below + right)
    far = tl.load(here + _mirrored(column - 2, columns)) + tl.load(here + _mirrored(column + 2, columns))
    far += tl.load(image + _mirrored(row - 2, rows) * columns + column)
    far += tl.load(image + _mirrored(row + 2, rows) * columns + column)
    return 20 * tl.load(here + column) - 8 * near + 2 * corners + far


@triton.jit
def _child(parent: tl.tensor, which: tl.constexpr, length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """One of a node's four children along an axis, and its weight. An odd axis lacks the last two."""
    index = _mirrored(2 * parent + which - 1, length)
    weight = tl.where((which < 2) | (2 * parent + 1 < length), 0.25 + 0.5 * (which % 3 > 0), 0.0)
    return index, weight


@triton.jit
def _from_children(residual: tl.tensor, place: tl.tensor, levels: tl.tensor, level: tl.tensor) -> tl.tensor:
    first, _, columns = _level(levels, level)
    fine_first, fine_rows, fine_columns = _level(levels, level - 1)
    total = tl.zeros([_BLOCK], tl.float64)
    for down in tl.static_range(4):
        row, row_weight = _child((place - first) // columns, down, fine_rows)
        for right in tl.static_range(4):
            column, column_weight = _child((place - first) % columns, right, fine_columns)
            total += row_weight * column_weight * tl.load(residual + fine_first + row * fine_columns + column)
    return total


@triton.jit
def _from_parents(residual: tl.tensor, place: tl.tensor, levels: tl.tensor, level: tl.tensor) -> tl.tensor:
    first, _, columns = _level(levels, level)
    coarse_first, coarse_rows, coarse_columns = _level(levels, level + 1)
    row, column = (place - first) // columns, (place - first) % columns
    near = residual + coarse_first + row // 2 * coarse_columns
    far = residual + coarse_first + _mirrored(row // 2 + row % 2 * 2 - 1, coarse_rows) * coarse_columns
    own, other = column // 2, _mirrored(column // 2 + column % 2 * 2 - 1, coarse_columns)
    total = 9 * tl.load(near + own) + 3 * (tl.load(near + other) + tl.load(far + own)) + tl.load(far + other)
    return total * (_COARSE_GAIN / 16)


@triton.jit
def _precondition(
    residual: tl.tensor, out: tl.tensor, places: tl.tensor, starts: tl.tensor, levels: tl.tensor, depth: tl.tensor
) -> tl.tensor:
    """out = z at the finest level; the coarser levels of `residual` are scratch. Returns r . z."""
    tl.debug_barrier()
    for level in range(1, depth):
        stop = tl.load(starts + level + 1)
        for start in range(tl.load(starts + level), stop, _BLOCK):
            place, live = _block(places, start, stop)
            tl.store(residual + place, _from_children(residual, place, levels, level), live)
        tl.debug_barrier()
    error = tl.zeros([_BLOCK], tl.float64)
    for coarser in range(1, depth):
        level = depth - 1 - coarser
        stop = tl.load(starts + level + 1)
        for start in range(tl.load(starts + level), stop, _BLOCK):
            place, live = _block(places, start, stop)
            own = tl.load(residual + place)
            smoothed = own + _from_parents(residual, place, levels, level)
            if level > 0:
                tl.store(residual + place, smoothed, live)
            else:
                tl.store(out + place, smoothed, live)
                error += tl.where(live, own * smoothed, 0.0)
        tl.debug_barrier()
    return tl.sum(error)


@triton.jit(do_not_specialize=["depth", "views", "size"])
def _solve(
    images: tl.tensor,
    residuals: tl.tensor,
    directions: tl.tensor,
    scratches: tl.tensor,
    iterations: tl.tensor,
    places: tl.tensor,
    starts: tl.tensor,
    levels: tl.tensor,
    depth: tl.tensor,
    views: tl.tensor,
    size: tl.tensor,
) -> None:
    program = tl.program_id(0)
    starts += program % views * depth
    begin, stop = tl.load(starts), tl.load(starts + 1)
    rows, columns = tl.load(levels + 1), tl.load(levels + 2)
    offset = program.to(tl.int64) * rows * columns
    image, direction, scratch = images + offset, directions + offset, scratches + offset
    residual = residuals + program.to(tl.int64) * size

    for start in range(begin, stop, _BLOCK):
        place, live = _block(places, start, stop)
        tl.store(residual + place, -_bend(image, place, rows, columns), live)
    error = _precondition(residual, scratch, places, starts, levels, depth)
    # Triton 3.6 does not carry a variable round a loop if it starts as an alias of what the loop assigns to it.
    first_error, last_error = error, 2 * error
    done = 0
    while (error > first_error * _TOLERANCE) & (done < _MAX_ITERATIONS):
        kept = error / last_error
        for start in range(begin, stop, _BLOCK):
            place, live = _block(places, start, stop)
            tl.store(direction + place, tl.load(scratch + place) + kept * tl.load(direction + place), live)
        tl.debug_barrier()
        energy = tl.zeros([_BLOCK], tl.float64)
        for start in range(begin, stop, _BLOCK):
            place, live = _block(places, start, stop)
            bent = _bend(direction, place, rows, columns)
            tl.store(scratch + place, bent, live)
            energy += tl.where(live, bent * tl.load(direction + place), 0.0)
        step = error / tl.sum(energy)
        tl.debug_barrier()
        for start in range(begin, stop, _BLOCK):
            place, live = _block(places, start, stop)
            tl.store(image + place, tl.load(image + place) + step * tl.load(direction + place), live)
            tl.store(residual + place, tl.load(residual + place) - step * tl.load(scratch + place), live)
        last_error = error
        error = _precondition(residual, scratch, places, starts, levels, depth)
        done += 1
    tl.store(iterations + program, done)
