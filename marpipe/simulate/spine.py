"""Pedicle screws and rods, for a spine whose canal passes through the isocentre."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from marpipe.physics.materials import Metal
from marpipe.simulate.bone import Bone
from marpipe.simulate.fitting import Fit, axes_of, draw_metal, frame
from marpipe.simulate.shapes import Screw, Solid, Thread

_LEVEL_MM = (18, 36)  # from one vertebra to the next
_ENTRY_MM = 13  # from the pedicle back to the tulip
_MIRRORED_MM = (13, -36), (17, -26), (21, -16), (22, 6), (22, 14), (7, 20)  # out and back from the canal
_SIDES = np.array([-1, 1])


@dataclass(frozen=True)
class PedicleScrew(Screw):
    """A screw with a tulip at +z, which `length_mm` includes. The rod passes along y, under a set screw."""

    tulip_mm: float = 13.0  # its diameter and its height
    rod_mm: float = 5.5

    @property
    def head_mm(self) -> float:
        return self.tulip_mm

    @property
    def seat_mm(self) -> float:
        """The z of the rod's axis."""
        return self.length_mm / 2 - 0.45 * self.tulip_mm

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        radial, below_top, size = x.hypot(y), self.length_mm / 2 - z, self.tulip_mm
        tulip = (radial.hypot((below_top - 0.5 * size).relu()) - size / 2).maximum(-below_top)
        slot = x.hypot((self.seat_mm - z).relu()) - self.rod_mm / 2
        set_screw = (radial - 0.33 * size).maximum(self.seat_mm + self.rod_mm / 2 - z).maximum(0.5 - below_top)
        return self.bored(self.shaft_mm(x, y, z).minimum(tulip).maximum(-slot).minimum(set_screw), radial)


@dataclass(frozen=True)
class Rod(Solid):
    """A rod that is bent smoothly through points x, y, z, in order of z. Its section at each z is a disc."""

    diameter_mm: float
    points_mm: tuple[tuple[float, ...], ...]

    @property
    def bounds_mm(self) -> np.ndarray:
        margin_mm = np.array([1, 1, 0]) * self.diameter_mm / 2
        return np.array([np.min(self.points_mm, axis=0) - margin_mm, np.max(self.points_mm, axis=0) + margin_mm])

    @property
    def voxel_mm(self) -> float:
        return 0.4

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        from scipy.interpolate import PchipInterpolator

        points = np.array(self.points_mm)
        axis = z.new_tensor(PchipInterpolator(points[:, 2], points[:, :2])(z.numpy(force=True)))
        ends = (points[0, 2] - z).maximum(z - points[-1, 2])
        return ((x - axis[..., 0]).hypot(y - axis[..., 1]) - self.diameter_mm / 2).maximum(ends)


def fit_pedicle_screws(bone: Bone, pairs: int) -> list[tuple[Fit, Metal]]:
    """A pair of screws in each of the vertebrae nearest the isocentre, and a rod on each side."""
    rng, levels = bone.rng, _levels(bone, pairs)
    thread, rod_mm = replace(Thread.draw(rng), span=1.0), rng.uniform(3.5, 6.5)
    diameter_mm, tulip_mm = rng.uniform(4, 7.5), rod_mm + rng.uniform(6, 9.5)
    metal = draw_metal(rng, "titanium", "titanium", "steel")
    parts: list[tuple[Fit, Metal]] = []
    seats = []
    for level in levels:
        (pedicles,), (backwards,) = _pedicles(*level[:, None])
        for pedicle, backward in zip(pedicles, backwards, strict=True):
            length_mm = rng.uniform(32, 46) + tulip_mm
            screw = PedicleScrew(diameter_mm + rng.uniform(-0.4, 0.4), length_mm, thread, tulip_mm, rod_mm)
            center = pedicle + (_ENTRY_MM + tulip_mm - length_mm / 2) * backward
            parts.append((Fit(screw, frame(center, backward, np.array([0.0, 0, 1]))), metal))
            seats.append(center + screw.seat_mm * backward)
    rod_metal = draw_metal(rng, metal, metal, "cobalt_chrome")
    for side in np.array(seats[::2]), np.array(seats[1::2]):
        side = side[side[:, 2].argsort()]
        overhang = np.array([0, 0, tulip_mm / 2 + rng.uniform(1, 8)])
        points = np.vstack([side[0] - overhang, side, side[-1] + overhang])
        # The grid turns with the vertebra, so that it stays narrow.
        pose = frame(side.mean(0), np.array([0.0, 0, 1]), axes_of(levels[0][3], np.zeros(()))[1])
        own = (points - pose[:3, 3]) @ pose[:3, :3]
        parts.append((Fit(Rod(rod_mm, tuple(map(tuple, own.tolist()))), pose), rod_metal))
    return parts


def _pedicles(*level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each pedicle and its direction backwards, along (candidate, side)."""
    x, y, z, turn, pitch, half_width_mm, convergence = level
    across, back, _ = axes_of(turn, pitch)[:, :, None]
    outward, convergence = _SIDES[:, None] * across, convergence[:, None, None]
    middles = np.stack([x, y, z], axis=-1)[:, None] + half_width_mm[:, None, None] * outward
    return middles, back * np.cos(convergence) + outward * np.sin(convergence)


def _levels(bone: Bone, count: int) -> list[np.ndarray]:
    """The parameters of `_pedicles` for each vertebra, found upwards and downwards in turn."""

    def score(*level: np.ndarray) -> np.ndarray:
        """Bone along both screws and in the body ahead, none in the canal, and the same on both sides."""
        middles, backwards = _pedicles(*level)
        along_mm = np.array([-26, -20, -14, -8, -4, -2, 0, 2, 4, 9])[:, None, None, None]
        canal, back = middles.mean(1), backwards.mean(1)
        screws = bone.share_at(middles + along_mm * backwards, full_hu=250).mean((0, 2))
        in_body, *in_canal = bone.share_at(canal + np.array([-22, -3, 0, 3])[:, None, None] * back, full_hu=250)
        across = (middles - canal[:, None]) / level[5][:, None, None]
        beside = [canal[:, None] + out_mm * across + back_mm * back[:, None] for out_mm, back_mm in _MIRRORED_MM]
        asymmetry = np.abs(np.diff(bone.share_at(np.array(beside), full_hu=250))).mean((0, 2))
        return screws + 0.2 * in_body - 0.5 * np.mean(in_canal, axis=0) - 0.7 * asymmetry

    def near(value: float, reach: float) -> tuple[float, float]:
        return value - reach, value + reach

    x, y, z = bone.site(margin_mm=25)
    build = (-0.2, 0.2), (8, 17), (0.05, 0.28)
    levels = [bone.search(score, near(x, 12), near(y, 12), near(z, 14), (-np.pi, np.pi), *build)]
    while len(levels) < count:
        lowest, highest = min(levels, key=lambda level: level[2]), max(levels, key=lambda level: level[2])
        has_room = lowest[2] - _LEVEL_MM[1] > bone.low_mm, highest[2] + _LEVEL_MM[1] < bone.high_mm
        upwards = has_room[1] if has_room[0] != has_room[1] else highest[2] - z < z - lowest[2]
        last = highest if upwards else lowest
        height = near(last[2] + (1 if upwards else -1) * np.mean(_LEVEL_MM), np.ptp(_LEVEL_MM) / 2)
        bounds = near(last[0], 7), near(last[1], 7), height, near(last[3], 0.06)
        levels.append(bone.search(score, *bounds, near(last[4], 0.12), near(last[5], 1.5), near(levels[0][6], 0.05)))
    return levels
