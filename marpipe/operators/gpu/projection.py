"""Line integrals on the GPU, and their exact adjoint.

The volume is packed once for each axis that rays step along, so that neighbouring rays read neighbouring addresses.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import triton

from marpipe.operators.gpu.cells import largest, pack_cells
from marpipe.operators.gpu.rays import trace_rays
from marpipe.operators.tables import VOLUME_BORDER, Tables

COPIES = (0, 2, 1), (1, 2, 0), (2, 0, 1)  # the third is for steep rays only
# A block's threads along the columns and the rows, a warp's along the columns, and the rows of one thread.
BLOCKS = {"upright": (64, 2, 32, 8), "leaning": (64, 2, 32, 4), "steep": (16, 8, 8, 1)}


@dataclass(frozen=True)
class Packed:
    cells: torch.Tensor
    peak: torch.Tensor
    shape: tuple[int, ...]
    hu: bool = False


def pack_volume(values: torch.Tensor, tables: Tables, *, hu: bool) -> Packed:
    """The volume as the kernel reads it. `hu` turns Hounsfield units into thousandths of water."""
    volume = tables.volume(values)
    packed = Packed(values.new_empty(_size(volume, tables), dtype=torch.int32), largest(values), volume.shape, hu)
    for source, copy in _copies(volume, tables, packed.cells):
        pack_cells(source, packed.peak, copy, VOLUME_BORDER, hu=hu)
    return packed


def project(packed: Packed, tables: Tables, out: torch.Tensor, gain: float) -> None:
    """Add the line integrals through a packed volume, times the gain, to `out`."""
    _launch(packed, tables, out, gain, adjoint=False)


def add_adjoint(values: torch.Tensor, tables: Tables, out: torch.Tensor) -> None:
    """Spread each pixel over the voxels of `out` with the weights that `project` gathers them with."""
    volume = tables.volume(out)
    sums = out.new_zeros(_size(volume, tables))
    _launch(Packed(sums, sums, volume.shape), tables, values, 1.0, adjoint=True)
    inside = slice(VOLUME_BORDER, -VOLUME_BORDER)
    for target, copy in _copies(volume, tables, sums):
        target += copy[:, inside, inside]


def _shapes(volume: torch.Tensor, tables: Tables) -> list[tuple[int, int, int]]:
    size, border = volume.shape, 2 * VOLUME_BORDER
    return [(size[a], size[b] + border, size[c] + border) for a, b, c in COPIES[: 2 + tables.steep]]


def _size(volume: torch.Tensor, tables: Tables) -> int:
    return sum(map(math.prod, _shapes(volume, tables)))


def _copies(volume: torch.Tensor, tables: Tables, buffer: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    start = 0
    for order, shape in zip(COPIES, _shapes(volume, tables), strict=False):
        yield volume.permute(order), buffer[start : start + math.prod(shape)].view(shape)
        start += math.prod(shape)


def _launch(packed: Packed, tables: Tables, values: torch.Tensor, gain: float, *, adjoint: bool) -> None:
    scan = tables.scan(values)
    views, columns, rows = scan.shape
    block = BLOCKS["steep" if tables.steep else "upright" if tables.upright else "leaning"]
    blocks = triton.cdiv(columns, block[0]) * triton.cdiv(rows, block[1] * block[3]) * views
    trace_rays[(blocks,)](
        *(packed.cells, packed.peak, tables.rays, scan, *scan.shape, *scan.stride(), *packed.shape),
        *(gain * size for size in tables.spacing_mm),
        *(packed.hu, tables.upright and not tables.steep, tables.steep, adjoint, *block),
        num_warps=block[0] * block[1] // 32,
    )
