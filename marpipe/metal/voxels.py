"""A few cubes out of a large grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.filters.binning import by_overlap
from marpipe.operators.sparse import SparseProjector


@dataclass(frozen=True, eq=False)
class Voxels:
    """`numbers` are the cubes' indices into the flattened grid, in rising order. None lies on the grid's border."""

    grid: Grid
    numbers: Tensor

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def voxel_mm(self) -> float:
        return self.grid.spacing_mm[0]

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.grid.shape[1] * self.grid.shape[2], self.grid.shape[2], 1

    @cached_property
    def indices(self) -> Tensor:
        """Along z, y and x, of shape (3, count)."""
        return torch.stack([self.numbers // step % n for step, n in zip(self.strides, self.grid.shape, strict=True)])

    @cached_property
    def centers_mm(self) -> Tensor:
        """Along x, y and z, of shape (3, count)."""
        centers_mm = self.indices * self.voxel_mm
        return (centers_mm + centers_mm.new_tensor(self.grid.first_voxel_mm)[:, None]).flip(0)

    @cached_property
    def neighbours(self) -> Tensor:
        """The places of the next and the previous cube along each axis, (2, 3, count). A missing one's is `count`."""
        wanted = self.numbers + self.numbers.new_tensor(np.outer([1, -1], self.strides))[..., None]
        places = torch.searchsorted(self.numbers, wanted).clamp_(max=len(self) - 1)
        return torch.where(self.numbers[places] == wanted, places, len(self)).int()

    def beside(self, values: Tensor, side: slice | int = slice(None)) -> Tensor:
        """The values of `neighbours[side]`, and zero for a missing one."""
        places = self.neighbours[side]
        return torch.cat([values, values.new_zeros(1)]).index_select(0, places.flatten()).view(places.shape)

    def grown(self, mask: Tensor, steps: int = 1) -> Tensor:
        """A mask of the cubes, spread to those that share a face."""
        for _ in range(steps):
            mask = mask | self.beside(mask).flatten(0, 1).any(dim=0)
        return mask

    def connected(self, mask: Tensor, seeds: Tensor) -> Tensor:
        """The parts of a mask, joined by faces, that hold a seed."""
        from scipy.sparse import coo_array, csgraph

        axes, cubes = (mask & self.beside(mask, 0)).nonzero(as_tuple=True)
        links = cubes.numpy(force=True), self.neighbours[0, axes, cubes].numpy(force=True)
        graph = coo_array((np.ones(len(cubes), bool), links), shape=(len(self), len(self)))
        parts = torch.from_numpy(csgraph.connected_components(graph, directed=False)[1]).to(mask.device)
        return mask & torch.isin(parts, parts[seeds].unique())

    def select(self, kept: Tensor) -> "Voxels":
        return Voxels(self.grid, self.numbers[kept])

    def halved(self) -> tuple["Voxels", Tensor]:
        """Each cube cut into eight, and the place of each new cube's parent."""
        grid = Grid([2 * length for length in self.grid.shape], self.voxel_mm / 2, self.grid.center_mm)
        strides = self.numbers.new_tensor([grid.shape[1] * grid.shape[2], grid.shape[2], 1])
        corners = torch.cartesian_prod(*[self.numbers.new_tensor([0, 1])] * 3)
        firsts = (2 * self.indices * strides[:, None]).sum(0)
        numbers, order = (firsts[:, None] + (corners * strides).sum(1)).flatten().sort()
        return Voxels(grid, numbers), order // 8

    def shadow(self, geometry: Geometry) -> Tensor:
        """The pixels whose rays meet the cubes."""
        projector = SparseProjector(geometry, self.voxel_mm, self.numbers.device)
        return projector.project(torch.ones_like(self.centers_mm[0]), self.centers_mm) > 0

    def resampled(self, values: Tensor, grid: Grid) -> Tensor:
        """The values on another grid, and zero beside the cubes."""
        centers_mm = self.centers_mm.flip(0)
        middle_mm, size_mm = (centers_mm.new_tensor(along)[:, None] for along in (grid.center_mm, grid.size_mm))
        near = ((centers_mm - middle_mm).abs() < size_mm / 2 + self.voxel_mm).all(dim=0)
        if not near.any():
            return values.new_zeros(grid.shape)
        indices = self.indices[:, near]
        low, high = indices.amin(1), indices.amax(1) + 1
        box = values.new_zeros((high - low).tolist()).index_put_(tuple(indices - low[:, None]), values[near])
        return by_overlap(box, self.grid.cropped(tuple(map(slice, low.tolist(), high.tolist()))), grid)
