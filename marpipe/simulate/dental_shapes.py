"""Dental implants, crowns and fillings. In their frame x runs along the arch, and +z towards the bite."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marpipe.simulate.shapes import Screw, Solid


@dataclass(frozen=True)
class DentalImplant(Screw):
    """A threaded root with an inner bore, and at +z a tapered abutment, which `length_mm` includes."""

    abutment_mm: float = 0.0

    @property
    def head_mm(self) -> float:
        return self.diameter_mm

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        radial, height = x.hypot(y), z - self.length_mm / 2 + self.abutment_mm  # over the bone's crest
        root = self.shaft_mm(x, y, z).maximum(height)
        collar = (radial - self.diameter_mm / 2 + 0.12 * height.relu()).maximum(-height - 1)
        solid = root.minimum(collar).maximum(z - self.length_mm / 2)
        if not self.thread.bore:
            return solid
        return solid.maximum((self.thread.bore * self.diameter_mm / 2 - radial).minimum(height + 4))


@dataclass(frozen=True)
class Crown(Solid):
    """A cap with four cusps, open at z = 0. A wall of half its width makes it solid."""

    width_mm: float
    depth_mm: float
    height_mm: float
    wall_mm: float
    cusp_mm: float = 0.0
    boxiness: float = 2.0  # the power of its outline's superellipse

    @property
    def bounds_mm(self) -> np.ndarray:
        half = np.array([self.width_mm, self.depth_mm]) / 2
        return np.array([[*-half, 0], [*half, self.height_mm]])

    @property
    def voxel_mm(self) -> float:
        return 0.15

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        u, v, power = 2 * x / self.width_mm, 2 * y / self.depth_mm, self.boxiness
        level = (u.abs() ** power + v.abs() ** power) ** (1 / power)  # 1 on the outline
        side = x.hypot(y) - torch.where(level > 0, x.hypot(y) / level, self.width_mm / 2)
        fissures = 1 - (u * math.pi).sin().abs() * (v * math.pi).sin().abs()
        top = z - self.height_mm + self.cusp_mm * fissures
        outer = (side + 1).relu().hypot((top + 1).relu()) - 1 + (side + 1).maximum(top + 1).clamp(max=0)
        return outer.maximum(-outer - self.wall_mm).maximum(-z)


@dataclass(frozen=True)
class Filling(Solid):
    """Balls that run into each other, each given as x, y, z and radius, and cut off flat at z = 0."""

    balls_mm: tuple[tuple[float, ...], ...]

    @property
    def bounds_mm(self) -> np.ndarray:
        balls = np.array(self.balls_mm)
        bounds = np.array([(balls[:, :3] - balls[:, 3:]).min(0), (balls[:, :3] + balls[:, 3:]).max(0)])
        bounds[1, 2] = 0
        return bounds

    @property
    def voxel_mm(self) -> float:
        return 0.15

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        balls = [(x - a).hypot(y - b).hypot(z - c) - radius for a, b, c, radius in self.balls_mm]
        return torch.stack(balls).amin(0).maximum(z)
