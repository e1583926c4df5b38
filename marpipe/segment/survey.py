"""A first look at the scan, fine enough for a wire and no finer."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.data import Projections, Volume
from marpipe.core.device import compute_device
from marpipe.core.transfer import move
from marpipe.operators.fdk import fdk

BINNED_PIXEL_MM = 0.65
LARGEST_VOXEL_MM = 0.85
FEWEST_BINS = 96  # along the detector, for small objects under fine pixels


def bin_size(scan: Projections) -> int:
    """Finer pixels than a wire needs would only add noise, time and memory."""
    sides = scan.shape[1:]
    return max(1, int(min(BINNED_PIXEL_MM / scan.geometry.pixel_at_isocenter_mm, max(sides) / FEWEST_BINS, *sides)))


def binned(scan: Projections, size: int) -> Projections:
    """Squares of pixels averaged into one, on the device that computes. What does not fill a square is dropped."""
    _, rows, columns = scan.shape
    geometry = scan.geometry.window(range(0, rows - size + 1, size), range(0, columns - size + 1, size))
    values = F.avg_pool2d(move(scan.values.detach(), compute_device(scan.values)), size)
    return Projections(values, geometry, water_per_mm=scan.water_per_mm)


def first_reconstruction(scan: Projections) -> Volume:
    """FDK with the end rows continued, so that it holds the ends of the cone too, which only some views see."""
    geometry = scan.geometry
    extra = int(np.ceil(0.15 * geometry.rows))
    taller = geometry.window(range(-extra, geometry.rows + extra), range(geometry.columns))
    values = F.pad(scan.values, (0, 0, extra, extra), "replicate")
    grid = geometry.grid(spacing_mm=min(geometry.pixel_at_isocenter_mm, LARGEST_VOXEL_MM))
    slices, depth, width = grid.shape
    shape = (slices + 2 * int(np.ceil(0.06 * slices)), depth, width)
    return fdk(Projections(values, taller, water_per_mm=scan.water_per_mm), shape=shape, spacing_mm=grid.spacing_mm)


def binned_mask(mask: Tensor, size: int) -> Tensor:
    """The squares of `binned` that hold any pixel of the mask."""
    return mask.unfold(1, size, size).unfold(2, size, size).any(dim=(3, 4))


def unbinned(values: Tensor, size: int, rows: int, columns: int, mode: str = "bilinear") -> Tensor:
    """Binned values interpolated back to the detector's own pixels."""
    if size > 1:
        values = F.interpolate(values[:, None], scale_factor=size, mode=mode)[:, 0]
        values = F.pad(values, (0, columns % size, 0, rows % size), "replicate")
    return values
