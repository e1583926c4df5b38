"""The fine detail of bone that all views together show, at the detector's own resolution."""

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Projections, Volume
from marpipe.core.grid import Grid
from marpipe.filters.binning import by_overlap
from marpipe.filters.blur import smoothed, widely_smoothed
from marpipe.filters.morphology import bounding_box
from marpipe.operators.projection import line_integrals
from marpipe.reconstruction import grids
from marpipe.reconstruction.fdk import filtered_backprojection

_BODY_HU = -300
_BONE_ABOVE_HU = (30, 110)  # over the soft tissue; a voxel's weight rises from 0 to 1 across this range
_DETAIL_PIXELS = 4.0
_MOST_VOXELS = 320  # across the field of view


def multiview_detail(residual: Projections, prior: Volume) -> Tensor:
    """A W FDK(h), for the fine part h of what the smooth `prior` leaves unexplained, and a weight W that is 1 in bone.

    Noise and streaks reconstruct everywhere but trabeculae only in bone, so W keeps the one and drops the other. The
    forward projection A then brings into each view's trace what the other views saw there.
    """
    geometry = residual.geometry
    box = grids.central_box(prior.grid, geometry.field_of_view_mm[1])
    hu = smoothed(prior.hu[box], 1, axes=(0, 1, 2))
    if not (body := hu[hu > _BODY_HU]).numel():
        return torch.zeros_like(residual.values)
    low, high = _BONE_ABOVE_HU
    bone = ((hu - body.median() - low) / (high - low)).clamp_(0, 1)
    if not (bone == 1).any():
        return torch.zeros_like(residual.values)
    inner = bounding_box(bone == 1, padding=2)
    coarse = prior.grid.cropped(box).cropped(inner)
    voxel_mm = max(geometry.pixel_at_isocenter_mm, geometry.field_of_view_mm[1] / _MOST_VOXELS)
    grid = Grid(np.ceil(coarse.size_mm / voxel_mm).astype(int).tolist(), voxel_mm, coarse.center_mm)

    fine = _fine_part(residual.values)
    thousandths = filtered_backprojection(
        residual.with_values(fine), grid, "shepp-logan", extrapolate=False, fence=False
    )
    per_mm = thousandths.to(bone.device) * by_overlap(bone[inner], coarse, grid) * (residual.water_per_mm / 1000)
    return _fine_part(line_integrals(per_mm, grid, geometry))


def _fine_part(values: Tensor) -> Tensor:
    return values - widely_smoothed(values, _DETAIL_PIXELS, (1, 1))
