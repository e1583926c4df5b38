"""Asking the views about voxels, and the voxels about views: what makes a trace consistent with the geometry."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.filters.morphology import bounding_box
from marpipe.operators.projection import line_integrals

VOTING_VIEWS = 48
QUORUM = 0.15  # the share of all views that must see a voxel, if every one of them agrees
GRAZE_VOXELS = 0.3  # a ray that runs through less metal than this is not in the trace
CHUNK_VOXELS = 2**16


def voting_views(geometry: Geometry) -> list[int]:
    """Enough views to carve a shape, spread over the orbit."""
    return np.unique(np.linspace(0, geometry.views - 1, VOTING_VIEWS).round().astype(int)).tolist()


class Poll:
    """Reads `ballots` (views, rows, columns) at the pixels that voxels project to. A view that misses one gives 0."""

    def __init__(self, ballots: Tensor, geometry: Geometry, grid: Grid) -> None:
        index_to_mm = np.eye(4)
        index_to_mm[2::-1] = np.column_stack([np.diag(grid.spacing_mm), grid.first_voxel_mm])
        _, rows, columns = geometry.shape
        pixel_to_unit = np.array([[2 / columns, 0, 1 / columns - 1], [0, 2 / rows, 1 / rows - 1], [0, 0, 1]])
        self.ballots = ballots[:, None]
        self.matrices = ballots.new_tensor(pixel_to_unit @ geometry.matrices @ index_to_mm).mT

    def mean(self, voxels: Tensor) -> Tensor:
        """The mean ballot of each voxel, given as a row of z, y, x indices."""
        means = []
        for chunk in voxels.split(CHUNK_VOXELS):
            points = chunk.float() @ self.matrices[:, :3] + self.matrices[:, 3:]
            ballots = F.grid_sample(self.ballots, (points[..., :2] / points[..., 2:])[:, None], align_corners=False)
            means.append(ballots.mean(0).flatten())
        return torch.cat(means)


def shadow(metal: Tensor, grid: Grid, geometry: Geometry) -> Tensor:
    """The pixels whose rays cross the voxels of a mask."""
    if not metal.any():
        return torch.zeros(geometry.shape, dtype=torch.bool, device=metal.device)
    box = bounding_box(metal)
    path_mm = line_integrals(metal[box].float(), grid.cropped(box), geometry)
    return path_mm > GRAZE_VOXELS * grid.spacing_mm[0]
