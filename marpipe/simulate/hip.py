"""A total hip prosthesis, for a femoral head at the isocentre."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from marpipe.physics.materials import Metal
from marpipe.simulate.bone import Bone
from marpipe.simulate.fitting import Fit, draw_metal, frame
from marpipe.simulate.shapes import Bead, Solid

_CORTEX_MM = 11  # the radius at which a femur's shaft is densest


@dataclass(frozen=True)
class HipStem(Solid):
    """A tapered stem along z, whose neck leaves it at the origin and ends at (`offset_mm`, 0, `rise_mm`)."""

    length_mm: float
    tip_mm: float  # the diameter at its lower end
    width_mm: float  # along x, at the shoulder
    thickness_mm: float  # along y, at the shoulder
    neck_mm: float  # its diameter
    offset_mm: float
    rise_mm: float
    boxiness: float = 2.0  # the power of its section's superellipse

    @property
    def bounds_mm(self) -> np.ndarray:
        half_mm = max(self.thickness_mm, self.neck_mm, self.tip_mm) / 2
        right_mm = max(self.offset_mm + half_mm, self.width_mm)
        return np.array([[-half_mm - 2, -half_mm, -self.length_mm], [right_mm, half_mm, self.rise_mm + half_mm]])

    @property
    def voxel_mm(self) -> float:
        return 0.6

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        height = (1 + z / self.length_mm).clamp(0, 1.1)
        half_width = (self.tip_mm + (self.width_mm - self.tip_mm) * (0.25 * height + 0.75 * height**4)) / 2
        half_thickness = (self.tip_mm + (self.thickness_mm - self.tip_mm) * height.clamp(max=1)) / 2
        # The lateral side is straight, and the medial side flares into the calcar.
        u, v = (x - half_width + half_thickness) / half_width, y / half_thickness
        section = (u.abs() ** self.boxiness + v.abs() ** self.boxiness) ** (1 / self.boxiness)
        tip = (-z - self.length_mm + self.tip_mm / 2).relu() / half_thickness
        reach_mm = math.hypot(self.offset_mm, self.rise_mm)
        cos, sin = self.offset_mm / reach_mm, self.rise_mm / reach_mm
        along = x * cos + z * sin
        body = ((section.hypot(tip) - 1) * half_thickness).maximum(z - 0.1 * self.length_mm).maximum(along - 18)
        neck = ((z * cos - x * sin).hypot(y) - self.neck_mm / 2).maximum(along - reach_mm).maximum(5 - along)
        return body.minimum(neck)


@dataclass(frozen=True)
class HipHead(Bead):
    """The ball on the neck."""

    @property
    def voxel_mm(self) -> float:
        return 0.5


@dataclass(frozen=True)
class HipCup(Solid):
    """Half of a hollow ball, open towards -z, with a hole at its pole."""

    diameter_mm: float
    wall_mm: float
    hole_mm: float = 0.0

    @property
    def bounds_mm(self) -> np.ndarray:
        return np.array([[-1, -1, 0], [1, 1, 1]]) * self.diameter_mm / 2

    @property
    def voxel_mm(self) -> float:
        return 0.5

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        radial = x.hypot(y)
        shell = ((radial.hypot(z) - (self.diameter_mm - self.wall_mm) / 2).abs() - self.wall_mm / 2).maximum(-z)
        return shell.maximum(self.hole_mm / 2 - radial) if self.hole_mm else shell


def fit_hip(bone: Bone) -> list[tuple[Fit, Metal]]:
    """A stem down the femur's canal, a head and a cup. The plastic liner attenuates much as the tissue in its place."""
    rng = bone.rng
    head = bone.site(margin_mm=0) + rng.normal(0, 1, 3)
    up, medial, offset_mm = _shaft(bone, head)
    rise_mm = offset_mm / math.tan(math.radians(rng.uniform(42, 55)))
    stem = HipStem(
        length_mm=rng.uniform(85, 150),
        tip_mm=rng.uniform(6, 12),
        width_mm=rng.uniform(24, 36),
        thickness_mm=rng.uniform(12, 18),
        neck_mm=rng.uniform(10, 14),
        offset_mm=offset_mm,
        rise_mm=rise_mm,
        boxiness=rng.uniform(2, 4),
    )
    stem_pose = frame(head - offset_mm * medial - rise_mm * up, up, np.cross(up, medial))
    cup = HipCup(rng.uniform(44, 60), rng.uniform(2, 6.5), rng.uniform(5, 10) * (rng.random() < 0.6))
    ball = HipHead(rng.uniform(22, min(40, cup.diameter_mm - 2 * cup.wall_mm - 4)))
    cup_pose = frame(head, medial + np.array([0, 0, 1]) + rng.normal(0, 0.15, 3), rng.normal(size=3))
    return [
        (Fit(stem, stem_pose), draw_metal(rng, "titanium", "titanium", "cobalt_chrome", "steel")),
        (Fit(ball, cup_pose), draw_metal(rng, "cobalt_chrome", "cobalt_chrome", "steel", "zirconia")),
        (Fit(cup, cup_pose), draw_metal(rng, "titanium", "titanium", "titanium", "cobalt_chrome", "tantalum")),
    ]


def _shaft(bone: Bone, head_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The direction up the tube of cortex below the head, that from its axis to the head, and their distance."""
    way = 1 if head_mm[2] - bone.low_mm >= min(60, bone.high_mm - head_mm[2]) else -1  # down, unless the CT ends there
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)[:, None, None]

    def axes(slope_x: np.ndarray, slope_y: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        up = np.stack([slope_x, slope_y, np.full_like(turn, way)], axis=-1)
        medial = np.cross(np.stack([np.cos(turn), np.sin(turn), 0 * turn], axis=-1), up)
        return up / np.linalg.norm(up, axis=-1, keepdims=True), medial / np.linalg.norm(medial, axis=-1, keepdims=True)

    def score(slope_x: np.ndarray, slope_y: np.ndarray, turn: np.ndarray, offset_mm: np.ndarray) -> np.ndarray:
        up, medial = axes(slope_x, slope_y, turn)
        canal = head_mm - offset_mm[:, None] * medial - np.array([75, 95, 115, 135, 155])[:, None, None] * up
        ring = _CORTEX_MM * (np.cos(angles) * medial + np.sin(angles) * np.cross(up, medial))
        return bone.share_at(canal[:, None] + ring, full_hu=900).mean((0, 1))

    slope_x, slope_y, turn, offset_mm = bone.search(score, (-0.6, 0.6), (-1.1, 1.1), (-np.pi, np.pi), (26, 52))
    return *axes(slope_x, slope_y, turn), float(offset_mm)
