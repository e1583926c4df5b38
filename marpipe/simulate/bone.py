"""Where the bone is, on a coarse copy of the volume that is cheap to probe."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from torch.nn.functional import avg_pool3d

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.simulate.masks import real_span_mm
from marpipe.simulate.tissue import BODY_HU, BONE_HU

_VOXEL_MM = 2.0
_REACH_MM = 150  # along z from the isocentre
_FLARE = 1.8  # bone in a slice through a joint over that through a shaft, at least
_JOINT_MM = 6
_POINTS = 3000
_MIN_BONE_MM3 = 500
_SECTION_MM = 30  # the radius that takes in a shaft's whole cross-section
_SITE_MM = 30  # a dental arch lies within this of its middle
_MUSCLE_HU = 60
_MARROW_MM = 45  # the widest gap that still counts as the inside of one bone


class NoBoneError(MarpipeError):
    """The volume has no bone that can hold the implants asked for."""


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

        z, y, x = (
            first + step * np.arange(count)
            for first, step, count in zip(self._first_mm, self._spacing_mm, self._hu.shape, strict=True)
        )
        is_bone = (self._hu > BONE_HU) & ((self.low_mm < z) & (z < self.high_mm))[:, None, None]
        slices, rows, columns = np.unravel_index(np.flatnonzero(is_bone), is_bone.shape)
        points = np.column_stack([x[columns], y[rows], z[slices]])
        near = points[slice(*points[:, 2].searchsorted([-within_mm, within_mm]))]
        if len(near) * self._spacing_mm.prod() < _MIN_BONE_MM3:
            raise NoBoneError(
                f"There is no bone (above {BONE_HU} HU) to hold implants in the volume's real slices within "
                f"{within_mm:g} mm of the isocentre. Check that the volume is in Hounsfield units, centre it on a "
                "bone with prepare_limb, or raise within_mm."
            )
        points = points[np.sort(rng.integers(len(points), size=_POINTS))]  # in order of z
        self._z_mm, self._xy_mm = points[:, 2].copy(), points[:, 0] + 1j * points[:, 1]
        self._anchors = rng.choice(near, _POINTS)
        squared_mm = (self._anchors**2).sum(axis=1)
        self._cumulative_odds = np.exp((squared_mm.min() - squared_mm) / within_mm**2).cumsum()

    def hu_at(self, points_mm: np.ndarray) -> np.ndarray:
        indices = (points_mm[..., ::-1] - self._first_mm) / self._spacing_mm
        return self._interpolate(self._hu, indices.T, order=1, cval=-1000.0).T

    def anchor(self) -> np.ndarray:
        """A random point of bone, the likelier the nearer it is to the isocentre."""
        return self._anchors[self._cumulative_odds.searchsorted(self.rng.random() * self._cumulative_odds[-1])]

    def site(self, margin_mm: float) -> np.ndarray:
        """The isocentre, or a point of bone if none is near it, moved to `margin_mm` inside the real slices."""
        point = np.zeros(3) if np.linalg.norm(self._anchors, axis=1).min() < _SITE_MM else self.anchor().copy()
        margin_mm = min(margin_mm, (self.high_mm - self.low_mm) / 2)
        point[2] = np.clip(point[2], self.low_mm + margin_mm, self.high_mm - margin_mm)
        return point

    def share_at(self, points_mm: np.ndarray, full_hu: float) -> np.ndarray:
        """How much like bone each point is: 0 in soft tissue, and 1 from `full_hu` up."""
        return ((self.hu_at(points_mm) - _MUSCLE_HU) / (full_hu - _MUSCLE_HU)).clip(0, 1)

    def search(self, score: Callable[..., np.ndarray], *bounds: tuple[float, float]) -> np.ndarray:
        """The parameters of a template that scores best. `score` takes an array of candidates for each."""
        from scipy.optimize import differential_evolution

        return differential_evolution(
            lambda candidates: -score(*candidates),
            bounds,
            popsize=40,
            maxiter=50,
            polish=False,
            vectorized=True,
            updating="deferred",
            seed=self.rng,
        ).x

    def middle(self, point_mm: np.ndarray) -> np.ndarray:
        """The middle of the bone's cross-section near a point, at the same z."""
        x, y, z = point_mm
        slab, middle = self.section(z), complex(x, y)
        # A joint is twice as wide as a shaft, and one condyle must not pass for the whole.
        radius_mm = _SECTION_MM * (2 if self.has_joint and abs(z) < 35 else 1)
        for _ in range(2):
            if len(near := slab[abs(slab - middle) < radius_mm]):
                middle = near.sum() / len(near)
        return np.array([middle.real, middle.imag, z])

    def depth_mm(self, starts_mm: np.ndarray, direction: np.ndarray, reach_mm: int = 70) -> np.ndarray:
        """How far each ray goes until it leaves the bone for good, or NaN where it meets none."""
        steps = np.arange(reach_mm)
        hu = self.hu_at(starts_mm[..., None, :] + steps[:, None] * direction)
        is_bone = hu > BONE_HU
        last_bone = np.maximum.accumulate(np.where(is_bone, steps, 0), axis=-1)
        left = np.logical_or.accumulate((hu < BODY_HU) | (steps - last_bone > _MARROW_MM), axis=-1)
        depth = np.where(is_bone & ~left, steps + 0.5, 0).max(axis=-1)
        return np.where(depth > 0, depth, np.nan)

    @cached_property
    def has_joint(self) -> bool:
        """Whether there is much more bone at the isocentre than in a shaft nearby, as there is at a joint."""
        widest = max(len(self.section(z_mm)) for z_mm in (-12, 12))
        return any(
            0 < _FLARE * len(self.section(z)) < widest for z in (-70, 70) if self.low_mm + 8 < z < self.high_mm - 8
        )

    def run_mm(self, shortest_mm: float) -> tuple[float, float]:
        """The z of the start and the end of a random stretch of bone. Where it can, it leads away from the joint."""
        low_mm, high_mm = self.low_mm + 4, self.high_mm - 4
        halves = [
            (side * _JOINT_MM, end)
            for side, end in ((1, high_mm), (-1, low_mm))
            if side * end >= shortest_mm + _JOINT_MM
        ]
        runs = halves if halves and self.has_joint else [(low_mm, high_mm), (high_mm, low_mm)]
        return runs[self.rng.integers(len(runs))]

    def section(self, z_mm: float) -> np.ndarray:
        """A sample of the bone within 8 mm of a slice, as x + iy."""
        return self._xy_mm[slice(*self._z_mm.searchsorted((z_mm - 8, z_mm + 8)))]

    def holds(self, points_mm: np.ndarray) -> bool:
        """Whether all the points lie within the real slices."""
        return bool(self.low_mm <= points_mm[:, 2].min() and points_mm[:, 2].max() <= self.high_mm)
