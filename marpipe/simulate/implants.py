"""Implants: shapes with a pose and a metal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.physics.materials import Material
from marpipe.simulate.shapes import Shape

_MASK_SAMPLE_MM = 0.2
_SAMPLES_AT_ONCE = 2**20

# a @ CROSS_PRODUCT @ b is np.cross(a, b), in a tenth of the time.
CROSS_PRODUCT = np.cross(np.eye(3)[:, None], np.eye(3))


@dataclass(frozen=True, eq=False)
class Implant:
    """`pose` is the rigid 4 x 4 map from the shape's own (x, y, z, 1) to the scanner's."""

    shape: Shape
    pose: np.ndarray
    material: Material

    def __repr__(self) -> str:
        x, y, z = self.corners_mm.mean(axis=0)
        return f"Implant({self.material} {type(self.shape).__name__} at z {z:z.0f}, y {y:z.0f}, x {x:z.0f} mm)"

    @cached_property
    def to_own_frame(self) -> np.ndarray:
        return np.linalg.inv(self.pose)

    @cached_property
    def corners_mm(self) -> np.ndarray:
        """The eight corners of the shape's grid, as the scanner's x, y, z."""
        return move(self.shape.grid.corner_points_mm(), self.pose)

    def may_touch(self, other: "Implant") -> bool:
        """Whether the two grids overlap, by the separating axis theorem."""
        mine, theirs = self.pose[:3, :3], other.pose[:3, :3]
        axes = np.concatenate([mine, theirs, (mine.T @ CROSS_PRODUCT @ theirs).reshape(3, 9)], axis=1)
        first, second = self.corners_mm @ axes, other.corners_mm @ axes
        return not ((first.min(0) > second.max(0) + 1e-9) | (second.min(0) > first.max(0) + 1e-9)).any()


@dataclass(frozen=True, eq=False)
class Implants:
    """The metal in one case. Where two implants overlap, the earlier keeps the space."""

    items: tuple[Implant, ...] = ()

    def __iter__(self) -> Iterator[Implant]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        counts = Counter(f"{item.material} {type(item.shape).__name__}" for item in self)
        return f"Implants({', '.join(f'{count} {kind}' for kind, count in counts.items())})"

    def fractions(self, device: torch.device) -> list[Tensor]:
        """The metal fraction on each shape's own grid, less what earlier implants fill already."""
        fractions: list[Tensor] = []
        for implant in self:
            fraction = _voxelized(implant.shape, device)
            for earlier, filled in zip(self, fractions, strict=False):
                if implant.may_touch(earlier):
                    points = voxel_centers(implant.shape.grid, earlier.to_own_frame @ implant.pose, device)
                    fraction = (fraction - sample(filled, earlier.shape.grid, points)).relu_()
            fractions.append(fraction)
        return fractions


@stage
def implant_mask(implants: Implants, like: Volume) -> Volume:
    """The true metal on the grid of `like`. Each voxel holds the fraction, 0 to 1, that is metal."""
    device, grid = compute_device(like.hu), like.grid
    mask = torch.zeros(grid.shape, device=device)
    counts = np.ceil(np.divide(grid.spacing_mm, _MASK_SAMPLE_MM)).astype(int)
    offsets_mm = voxel_centers(Grid(counts.tolist(), np.divide(grid.spacing_mm, counts)), np.eye(4), device).view(-1, 3)
    for implant, fraction in zip(implants, implants.fractions(device), strict=True):
        extent = (implant.corners_mm[:, ::-1] - grid.first_voxel_mm) / grid.spacing_mm
        low, high = np.maximum(np.floor(extent.min(0)), 0), np.minimum(np.ceil(extent.max(0)) + 1, grid.shape)
        if (high <= low).any():
            continue
        box = tuple(map(slice, low.astype(int), high.astype(int)))
        centers = voxel_centers(grid.cropped(box), implant.to_own_frame, device)
        own_low, own_high = centers.new_tensor(implant.shape.bounds_mm)
        near = (centers - centers.clamp(own_low, own_high)).norm(dim=-1) < max(grid.spacing_mm) + implant.shape.voxel_mm
        centers, own_offsets = centers[near], offsets_mm @ offsets_mm.new_tensor(implant.pose[:3, :3])
        parts = centers.split(max(1, _SAMPLES_AT_ONCE // len(own_offsets)))
        shares = [sample(fraction, implant.shape.grid, part[:, None] + own_offsets).mean(1) for part in parts]
        mask[box][near] += torch.cat(shares)
    return like.with_hu(mask.clamp_(max=1))


def move(points_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Points (x, y, z) under a 4 x 4 map."""
    return points_mm @ pose[:3, :3].T + pose[:3, 3]


def voxel_centers(grid: Grid, pose: np.ndarray, device: torch.device) -> Tensor:
    """The x, y, z of each voxel under a 4 x 4 map, along a last axis."""
    z, y, x = grid.axes_mm()
    steps = np.vstack([np.outer(z, pose[:3, 2]) + pose[:3, 3], np.outer(y, pose[:3, 1]), np.outer(x, pose[:3, 0])])
    along_z, along_y, along_x = torch.tensor(steps, dtype=torch.float32, device=device).split(grid.shape)
    return along_z[:, None, None] + along_y[:, None] + along_x


def sample(values: Tensor, grid: Grid, points_mm: Tensor) -> Tensor:
    """Values interpolated at points (x, y, z), and zero outside the grid."""
    center, half_size = points_mm.new_tensor(np.flip([grid.center_mm, grid.size_mm / 2], axis=1).copy())
    unit = ((points_mm - center) / half_size).view(1, 1, 1, -1, 3)
    return grid_sample(values[None, None], unit, align_corners=False).view(points_mm.shape[:-1])


@lru_cache(maxsize=128)
def _voxelized(shape: Shape, device: torch.device) -> Tensor:
    return shape.voxelize(device)
