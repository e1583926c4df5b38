"""The rays of one step of the metal's fit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marpipe.core.geometry import Geometry
from marpipe.operators.sparse import SparseProjector


class Subset:
    """The pixels of a region in some views, each with `subrays` x `subrays` rays.

    `sides` holds the places of each pixel's four neighbours, or its own where they lie outside the region.
    """

    def __init__(self, region: Tensor, geometry: Geometry, views: slice, voxel_mm: float, subrays: int) -> None:
        self.views, region, geometry = views, region[views], geometry.select(views)
        view, row, column = self.pixels = region.nonzero(as_tuple=True)
        vectors = np.hstack([geometry.vectors[:, :6], geometry.vectors[:, 6:] / subrays])
        fine = Geometry(vectors, rows=geometry.rows * subrays, columns=geometry.columns * subrays)
        self._projector = SparseProjector(fine, voxel_mm, region.device)
        down, across = torch.cartesian_prod(*[torch.arange(subrays, device=region.device)] * 2).T[..., None]
        self._rays = self._projector.flat_index(view, row * subrays + down, column * subrays + across)

        own = torch.arange(len(view), device=region.device)
        places = functional.pad(torch.full_like(region, -1, dtype=torch.long), (1, 1, 1, 1), value=-1)
        places[view, row + 1, column + 1] = own
        sides = torch.stack([places[view, row + y, column + x] for y, x in ((0, 1), (2, 1), (1, 0), (1, 2))])
        self.sides = torch.where(sides < 0, own, sides)

        poses = np.stack([geometry.first_pixels - geometry.sources, geometry.row_steps, geometry.column_steps])
        first, per_row, per_column = self._projector.table.new_tensor(poses)[:, view]
        normals = functional.normalize(torch.linalg.cross(per_row, per_column))
        directions = functional.normalize(first + row[:, None] * per_row + column[:, None] * per_column)
        self._slant = 1 / (directions * normals).sum(1).abs()

    def integrals(self, per_mm: Tensor, centers_mm: Tensor) -> Tensor:
        """Through cubes at these places, of shape (rays a pixel, pixels). Differentiable."""
        return self._projector(per_mm, centers_mm, self._rays) * self._slant

    def pick(self, images: Tensor) -> Tensor:
        """The region's pixels of images (..., views, rows, columns) of these views."""
        view, row, column = self.pixels
        return images[..., view, row, column]
