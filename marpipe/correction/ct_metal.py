"""Telling a CT's metal from the glow round it."""

import numpy as np
import torch
from torch import Tensor

from marpipe.core.grid import Grid
from marpipe.filters.morphology import bounding_box, dilate_mm, large_parts

SMALLEST_PART_MM3 = 2.0
# A voxel under this share of the brightest one within reach is that one's glow, or lies outside its blurred edge.
GLOW_SHARE, GLOW_REACH_MM = 0.25, 3.0
EDGE_SHARE, EDGE_REACH_MM = 0.5, 1.8
STREAK_SHARE, STREAK_REACH_MM = 0.15, 6.0
DEEP_MM = 3.0  # inside thick metal, hardening darkens voxels that are metal all the same
CLIPPED_SHARE = 0.05  # of the bright voxels, at the CT's highest value


def bright_parts(hu: Tensor, grid: Grid, metal_hu: float) -> Tensor:
    """The metal with its blurred edge."""
    if (bright := hu > metal_hu).any():
        box = bounding_box(bright)
        bright[box] &= hu[box] > GLOW_SHARE * dilate_mm(hu[box], GLOW_REACH_MM, grid.spacing_mm)
    return large_parts(bright, SMALLEST_PART_MM3 / np.prod(grid.spacing_mm))


def solid_metal(hu: Tensor, bright: Tensor, grid: Grid) -> Tensor:
    """The metal at its true size. Where a CT is clipped, it is taken to be twice as bright as the clip."""
    solid, box = bright.clone(), bounding_box(bright)
    values = hu[box]
    if (top := values == values.max()).sum() > max(CLIPPED_SHARE * int(bright.sum()), 1):
        values = torch.where(top, 2 * values, values)
    inside_edge = values > EDGE_SHARE * dilate_mm(values, EDGE_REACH_MM, grid.spacing_mm)
    no_streak = values > STREAK_SHARE * dilate_mm(values, STREAK_REACH_MM, grid.spacing_mm)
    solid[box] &= inside_edge & no_streak | ~dilate_mm(~bright, DEEP_MM, grid.spacing_mm)[box]
    return solid
