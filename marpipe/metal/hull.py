"""The visual hull of a trace (Laurentini 1994): the voxels that project into it in every view."""

import math

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.filters.morphology import dilate
from marpipe.metal.votes import QUORUM, voting_views
from marpipe.metal.voxels import Voxels
from marpipe.operators.sparse import SparseProjector

MISSED_SHARE = 0.08  # of the views that see a voxel; a found trace has gaps
WIDTH_FIELDS = 1.6  # metal beside the field of view shades the same rays
HALVINGS = 3


def visual_hull(mask: Tensor, geometry: Geometry, voxel_mm: float) -> Voxels:
    """Carved from coarse to fine. A cube is tested by its centre, against the trace widened by the cube's reach."""
    views = voting_views(geometry)
    mask, geometry = mask[views], geometry.select(views)
    coarse_mm = voxel_mm * 2**HALVINGS
    height_mm, width_mm, _ = geometry.field_of_view_mm
    width_mm = min(WIDTH_FIELDS * width_mm, np.linalg.norm(geometry.sources, axis=1).min())  # clear of the source
    grid = Grid([math.ceil(size / coarse_mm) + 2 for size in (1.25 * height_mm, width_mm, width_mm)], coarse_mm)
    numbers = torch.arange(math.prod(grid.shape), device=mask.device).view(grid.shape)
    hull = Voxels(grid, numbers[1:-1, 1:-1, 1:-1].flatten())
    projector = SparseProjector(geometry, voxel_mm, mask.device)
    seen = torch.ones_like(mask, dtype=torch.float32)
    for level in range(HALVINGS + 1):
        hull = hull.halved()[0] if level else hull
        reach = math.ceil(0.7 * hull.voxel_mm / geometry.pixel_at_isocenter_mm)
        inside, seeing = (
            projector.adjoint(images, hull.centers_mm) for images in (dilate(mask, reach, axes=(1, 2)).float(), seen)
        )
        enough = QUORUM * len(views) * voxel_mm**3 / geometry.pixel_at_isocenter_mm**2
        hull = hull.select((inside > (1 - MISSED_SHARE) * seeing) & (seeing > enough))
    return hull
