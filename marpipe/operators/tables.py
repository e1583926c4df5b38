"""A geometry as the kernels see it: in voxel indices, with the axes in the order that suits the orbit."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid

VOLUME_BORDER = 4  # empty voxels round a volume, so that the kernels need no bounds checks
DETECTOR_BORDER = 2  # pixels round a view, for the same reason
STEEP_SLOPE = 0.3  # beyond this, interpolating linearly along the last axis would misjudge a thin wire


@dataclass(frozen=True)
class Tables:
    """The last volume axis is the one that rays cross least, and the detector's rows count along it."""

    order: tuple[int, int, int]  # the volume's axes in the kernels' order
    turned: bool  # whether the kernels' rows are the detector's columns
    upright: bool  # whether the row step is parallel to the last axis in every view
    steep: bool  # whether some ray climbs the last axis faster than STEEP_SLOPE
    spacing_mm: tuple[float, float, float]
    rays: torch.Tensor  # (views, 4, 3): source, source to pixel [0, 0], column step, row step
    matrices: torch.Tensor  # (views, 3, 4): from voxel indices to w (column, row, 1)

    def volume(self, values: torch.Tensor) -> torch.Tensor:
        """A z, y, x array as the kernels index it."""
        return values.permute(self.order)

    def scan(self, values: torch.Tensor) -> torch.Tensor:
        """A view, row, column array as the kernels index it: view, column, row."""
        return values if self.turned else values.mT

    def select(self, views: slice) -> "Tables":
        return replace(self, rays=self.rays[views], matrices=self.matrices[views])

    def from_slice(self, first: int) -> "Tables":
        """The tables for a slab that starts at this z index."""
        if not first:
            return self
        axis = self.order.index(0)
        rays, matrices = self.rays.clone(), self.matrices.clone()
        rays[:, 0, axis] -= first
        matrices[:, :, 3] += first * matrices[:, :, axis]
        return replace(self, rays=rays, matrices=matrices)


@dataclass(frozen=True)
class _Exact:
    """A cache key that, unlike `Geometry` and `Grid`, tolerates no rounding."""

    key: Hashable
    value: Any = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> "_Exact":
        if isinstance(value, Geometry):
            return cls((value.vectors.tobytes(), value.shape), value)
        if isinstance(value, Grid):
            return cls((value.shape, value.spacing_mm, value.center_mm), value)
        return cls(value, value)


def remembered[R](count: int) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Keep the last `count` results of a function of geometries, grids and hashable values."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.lru_cache(count)
        @torch.inference_mode(False)  # a later caller may need gradients
        def compute(*keys: _Exact) -> R:
            return function(*(key.value for key in keys))

        def lookup(*arguments: Any) -> R:
            return compute(*map(_Exact.of, arguments))

        return functools.update_wrapper(lookup, function)

    return decorate


@remembered(512)
def tables_for(geometry: Geometry, grid: Grid, device: torch.device) -> Tables:
    """The tables on a device. Iterative methods return to the same subsets of views, so they are kept."""
    sources, pixels = geometry.sources[:, ::-1], geometry.first_pixels[:, ::-1]
    steps = [geometry.column_steps[:, ::-1], geometry.row_steps[:, ::-1]]
    rays = np.stack([sources - grid.first_voxel_mm, pixels - sources, *steps], axis=1) / grid.spacing_mm

    slopes = _steepest_slopes(rays, geometry)
    last = 0 if slopes[0] <= STEEP_SLOPE else int(slopes.argmin())
    order = ((1, 2, 0), (0, 2, 1), (0, 1, 2))[last]
    rays = rays[:, :, order]
    alignment = (np.abs(rays[:, 2:, 2]) / np.linalg.norm(rays[:, 2:], axis=2)).mean(axis=0)
    if turned := bool(alignment[0] > alignment[1]):
        rays = rays[:, (0, 1, 3, 2)]
    upright = bool(np.abs(rays[:, 3, :2]).max() * max(geometry.rows, geometry.columns) < 1e-3)

    inverse = np.linalg.inv(rays[:, (2, 3, 1)].transpose(0, 2, 1))
    matrices = np.concatenate([inverse, -inverse @ rays[:, 0, :, None]], axis=2)
    both = torch.from_numpy(np.stack([rays.reshape(-1, 12), matrices.reshape(-1, 12)]).astype(np.float32)).to(device)
    spacing = (grid.spacing_mm[order[0]], grid.spacing_mm[order[1]], grid.spacing_mm[order[2]])
    steep = bool(slopes[last] > STEEP_SLOPE)
    return Tables(order, turned, upright, steep, spacing, both[0].view(-1, 4, 3), both[1].view(-1, 3, 4))


def _steepest_slopes(rays: np.ndarray, geometry: Geometry) -> np.ndarray:
    """For each axis, the largest rise along it for a unit step across it, over a lattice of pixels."""
    columns, rows = np.meshgrid(np.linspace(0, geometry.columns - 1, 3), np.linspace(0, geometry.rows - 1, 3))
    squares = (np.stack([np.ones(9), columns.ravel(), rows.ravel()], axis=1) @ rays[:, 1:]) ** 2
    share = (squares / squares.sum(axis=2, keepdims=True)).max(axis=(0, 1))
    return np.sqrt(share / np.maximum(1 - share, 1e-12))
