"""Where the bone is, on a coarse copy of the volume that is cheap to probe."""

import numpy as np
from torch.nn.functional import avg_pool3d

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.simulate.masks import real_span_mm

BONE_HU = 150
_BODY_HU = -500
_VOXEL_MM = 2.0
_REACH_MM = 150  # along z from the isocentre
_POINTS = 3000
_MIN_BONE_MM3 = 500
_MARROW_MM = 30  # the widest gap that still counts as the inside of one bone


class Bone:
    """The bone in a volume's real slices. Points are x, y, z in mm."""

    def __init__(self, volume: Volume, within_mm: float, rng: np.random.Generator) -> None:
        from scipy.ndimage import map_coordinates

        self._interpolate, self.rng = map_coordinates, rng
        kernel = np.clip(np.rint(_VOXEL_MM / np.array(volume.spacing_mm)), 1, volume.shape).astype(int)
        self._hu = avg_pool3d(volume.hu[None], kernel.tolist())[0].numpy(force=True)
        self._spacing_mm = kernel * volume.spacing_mm
        self._first_mm = volume.grid.first_voxel_mm + (kernel - 1) / 2 * volume.spacing_mm
        reach_mm = max(_REACH_MM, within_mm)
        self.low_mm, self.high_mm = np.clip(real_span_mm(volume), -reach_mm, reach_mm)

        voxels = np.unravel_index(np.flatnonzero(self._hu > BONE_HU), self._hu.shape)
        points = (self._first_mm + np.stack(voxels, axis=1) * self._spacing_mm)[:, ::-1]
        points = points[(self.low_mm < points[:, 2]) & (points[:, 2] < self.high_mm)]
        near = points[np.abs(points[:, 2]) < within_mm]
        if len(near) * self._spacing_mm.prod() < _MIN_BONE_MM3:
            raise MarpipeError(
                f"There is no bone (above {BONE_HU} HU) to hold implants in the volume's real slices within "
                f"{within_mm:g} mm of the isocentre. Check that the volume is in Hounsfield units, centre it on a "
                "bone with prepare_limb, or raise within_mm."
            )
        self.points, self._anchors = rng.choice(points, _POINTS), rng.choice(near, _POINTS)
        squared_mm = (self._anchors**2).sum(axis=1)
        self._cumulative_odds = np.exp((squared_mm.min() - squared_mm) / within_mm**2).cumsum()

    def hu_at(self, points_mm: np.ndarray) -> np.ndarray:
        indices = (points_mm[..., ::-1] - self._first_mm) / self._spacing_mm
        return self._interpolate(self._hu, np.moveaxis(indices, -1, 0), order=1, cval=-1000.0)

    def anchor(self) -> np.ndarray:
        """A random point of bone, the likelier the nearer it is to the isocentre."""
        return self._anchors[self._cumulative_odds.searchsorted(self.rng.random() * self._cumulative_odds[-1])]

    def middle(self, point_mm: np.ndarray) -> np.ndarray:
        """The middle of the bone's cross-section near a point, at the same z."""
        slab = self.points[np.abs(self.points[:, 2] - point_mm[2]) < 8, :2]
        middle = point_mm[:2]
        for _ in range(2):
            if len(near := slab[((slab - middle) ** 2).sum(axis=1) < _MARROW_MM**2]):
                middle = near.mean(axis=0)
        return np.append(middle, point_mm[2])

    def depth_mm(self, starts_mm: np.ndarray, direction: np.ndarray, reach_mm: int = 70) -> np.ndarray:
        """How far each ray goes until it leaves the bone for good, or NaN where it meets none."""
        steps = np.arange(reach_mm)
        hu = self.hu_at(starts_mm[..., None, :] + steps[:, None] * direction)
        is_bone = hu > BONE_HU
        last_bone = np.maximum.accumulate(np.where(is_bone, steps, 0), axis=-1)
        left = np.logical_or.accumulate((hu < _BODY_HU) | (steps - last_bone > _MARROW_MM), axis=-1)
        depth = np.where(is_bone & ~left, steps + 0.5, 0).max(axis=-1)
        return np.where(depth > 0, depth, np.nan)

    def holds(self, points_mm: np.ndarray) -> bool:
        """Whether all the points lie within the real slices."""
        return bool(self.low_mm <= points_mm[:, 2].min() and points_mm[:, 2].max() <= self.high_mm)
