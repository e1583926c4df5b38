"""A first look at the scan, fine enough for a wire and no finer."""

import math

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.data import Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.reconstruction.fdk import fdk

BINNED_PIXEL_MM = 0.65
LARGEST_VOXEL_MM = 0.85
FEWEST_BINS = 96  # along the detector, for small objects under fine pixels
_NOISE_VIEWS = 8


def bin_size(scan: Projections) -> int:
    """Finer pixels than a wire needs would only add noise, time and memory."""
    sides = scan.shape[1:]
    return max(1, int(min(BINNED_PIXEL_MM / scan.geometry.pixel_at_isocenter_mm, max(sides) / FEWEST_BINS, *sides)))


def first_reconstruction(scan: Projections) -> Volume:
    """FDK with the detector's ends continued, so that it holds the ends of the cone too, which only some views see."""
    values, longer = lengthened(scan.values, scan.geometry, 0.15)
    grid = taller_grid(scan.geometry, min(scan.geometry.pixel_at_isocenter_mm, LARGEST_VOXEL_MM))
    return fdk(
        Projections(values, longer, water_per_mm=scan.water_per_mm), shape=grid.shape, spacing_mm=grid.spacing_mm
    )


def lengthened(values: Tensor, geometry: Geometry, share: float) -> tuple[Tensor, Geometry]:
    """The detector longer along z by that share at each end, with its end pixels repeated. It may lie on its side."""
    row_rise, column_rise = (
        np.abs(steps[:, 2] / np.linalg.norm(steps, axis=1)).mean()
        for steps in (geometry.row_steps, geometry.column_steps)
    )
    rows = math.ceil(share * geometry.rows) if row_rise >= column_rise else 0
    columns = 0 if rows else math.ceil(share * geometry.columns)
    window = geometry.window(range(-rows, geometry.rows + rows), range(-columns, geometry.columns + columns))
    return F.pad(values, (columns, columns, rows, rows), "replicate"), window


def taller_grid(geometry: Geometry, voxel_mm: float) -> Grid:
    """The field of view and the ends of the cone."""
    slices, depth, width = geometry.grid(spacing_mm=voxel_mm).shape
    return Grid((slices + 2 * math.ceil(0.06 * slices), depth, width), voxel_mm)


def noise_in_air(values: Tensor, *, order: int) -> Tensor:
    """The standard deviation of an unattenuated pixel, from the median difference of that order along the rows.

    The first order counts the anatomy's slopes as noise too.
    """
    some = values[:: -(-len(values) // _NOISE_VIEWS)]
    steps = some.diff(order, dim=2, append=some[..., -1:].expand(-1, -1, order)).abs_().mul_((some / -2).exp_())
    return steps.median() / (0.6745 * math.comb(2 * order, order) ** 0.5)
