"""Pixels and voxels averaged into larger ones, and back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.data import Projections
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.core.transfer import move


def binned(scan: Projections, size: int) -> Projections:
    """Squares of pixels averaged into one, on the device that computes. What does not fill a square is dropped."""
    _, rows, columns = scan.shape
    geometry = scan.geometry.window(range(0, rows - size + 1, size), range(0, columns - size + 1, size))
    values = move(scan.values, compute_device(scan.values))
    return Projections(values if size == 1 else F.avg_pool2d(values, size), geometry, water_per_mm=scan.water_per_mm)


def binned_mask(mask: Tensor, size: int) -> Tensor:
    """The squares of `binned` that hold any pixel of the mask."""
    return mask if size == 1 else mask.unfold(1, size, size).unfold(2, size, size).any(dim=(3, 4))


def unbinned(values: Tensor, size: int, rows: int, columns: int, mode: str = "bilinear") -> Tensor:
    """Binned values interpolated back to the detector's own pixels."""
    if size > 1:
        values = F.interpolate(values[:, None], scale_factor=size, mode=mode)[:, 0]
        values = F.pad(values, (0, columns % size, 0, rows % size), "replicate")
    return values


def by_overlap(values: Tensor, source: Grid, target: Grid) -> Tensor:
    """The mean over each of the target's voxels, or linear interpolation where those are finer. Outside is zero."""
    for axis, (old_mm, new_mm) in enumerate(zip(source.axes_mm(), target.axes_mm(), strict=True)):
        narrow_mm, wide_mm = source.spacing_mm[axis], max(source.spacing_mm[axis], target.spacing_mm[axis])
        overlap_mm = ((narrow_mm + wide_mm) / 2 - abs(new_mm[:, None] - old_mm)).clip(0, narrow_mm)
        values = torch.tensordot(values.new_tensor(overlap_mm / wide_mm), values, ([1], [axis])).movedim(0, axis)
    return values.contiguous()
