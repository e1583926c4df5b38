"""Implant shapes, each in its own frame, in mm, with its long axis along z."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from marpipe.core.grid import Grid


class Shape(ABC):
    """Something that fills part of a box of fine voxels."""

    @property
    @abstractmethod
    def bounds_mm(self) -> np.ndarray:
        """The lowest and the highest x, y, z."""

    @property
    @abstractmethod
    def voxel_mm(self) -> float:
        """A voxel size that resolves the finest detail."""

    @abstractmethod
    def voxelize(self, device: torch.device) -> Tensor:
        """The filled fraction of each voxel of `grid`."""

    @cached_property
    def grid(self) -> Grid:
        """The bounds with an empty voxel all round."""
        low, high = self.bounds_mm[:, ::-1]
        return Grid(np.ceil((high - low) / self.voxel_mm).astype(int) + 2, self.voxel_mm, (low + high) / 2)


class Solid(Shape):
    """A shape given by its signed distance."""

    @abstractmethod
    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """Negative inside. It need be a true distance only within a voxel of the surface."""

    def voxelize(self, device: torch.device) -> Tensor:
        z, y, x = (
            torch.tensor(np.concatenate(self.grid.axes_mm()), dtype=torch.float32).to(device).split(self.grid.shape)
        )
        return (0.5 - self.distance_mm(x, y[:, None], z[:, None, None]) / self.voxel_mm).clamp_(0, 1)


def rod_bounds(diameter_mm: float, length_mm: float) -> np.ndarray:
    return np.outer([-0.5, 0.5], [diameter_mm, diameter_mm, length_mm])


def _pointed_rod(radial: Tensor, z: Tensor, radius_mm: float, length_mm: float) -> Tensor:
    """A cylinder round the origin, whose end at -z is a cone of 60 degrees."""
    cone = radial * math.cos(math.pi / 6) - (z + length_mm / 2) * math.sin(math.pi / 6)
    return (radial - radius_mm).maximum(cone).maximum(z - length_mm / 2)


@dataclass(frozen=True)
class Bead(Solid):
    """A ball."""

    diameter_mm: float

    @property
    def bounds_mm(self) -> np.ndarray:
        return rod_bounds(self.diameter_mm, self.diameter_mm)

    @property
    def voxel_mm(self) -> float:
        return min(self.diameter_mm / 16, 0.25)

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return x.hypot(y).hypot(z) - self.diameter_mm / 2


@dataclass(frozen=True)
class Wire(Solid):
    """A Kirschner wire, with its point at -z."""

    diameter_mm: float
    length_mm: float

    @property
    def bounds_mm(self) -> np.ndarray:
        return rod_bounds(self.diameter_mm, self.length_mm)

    @property
    def voxel_mm(self) -> float:
        return self.diameter_mm / 12

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return _pointed_rod(x.hypot(y), z, self.diameter_mm / 2, self.length_mm)


@dataclass(frozen=True)
class Thread:
    """A V thread. `pitch`, `core` and `bore` are shares of the screw's diameter, and `span` of its length."""

    pitch: float = 0.4
    core: float = 0.68
    bore: float = 0.0
    span: float = 1.0

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Thread":
        """A third are cannulated, and a fifth are threaded only near the tip."""
        core = rng.uniform(0.55, 0.88)
        bore = core * rng.uniform(0.3, 0.6) if rng.random() < 1 / 3 else 0.0
        span = rng.uniform(0.3, 0.7) if rng.random() < 1 / 5 else 1.0
        return cls(rng.uniform(0.18, 0.6), core, bore, span)


@dataclass(frozen=True)
class Screw(Solid):
    """A bone screw with a V thread, and at +z a ball head with a socket. The diameter is over the thread."""

    diameter_mm: float
    length_mm: float
    thread: Thread = Thread()

    @property
    def head_mm(self) -> float:
        """The head's diameter."""
        return self.diameter_mm + 2.5

    @property
    def bounds_mm(self) -> np.ndarray:
        return rod_bounds(self.head_mm, self.length_mm)

    @property
    def voxel_mm(self) -> float:
        return self.diameter_mm / 20

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        radial, below_top = x.hypot(y), self.length_mm / 2 - z
        head = (radial.hypot(below_top - 1) - self.head_mm / 2).maximum(-below_top)
        socket = (radial - 0.22 * self.head_mm).maximum(below_top - 0.3 * self.head_mm)
        return self.bored(self.shaft_mm(x, y, z).minimum(head).maximum(-socket), radial)

    def shaft_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """The distance to the threaded shaft, which runs the whole length."""
        radial, outer_mm, pitch_mm = x.hypot(y), self.diameter_mm / 2, self.thread.pitch * self.diameter_mm
        off_crest = ((z / pitch_mm - y.atan2(x) / math.tau).remainder(1) - 0.5).abs() * pitch_mm
        ridge = (radial - outer_mm) * math.sin(math.pi / 6) + off_crest * math.cos(math.pi / 6)
        if self.thread.span < 1:
            ridge = ridge.maximum(z - (self.thread.span - 0.5) * self.length_mm)
        threaded = ridge.minimum(radial - self.thread.core * outer_mm)
        return threaded.maximum(_pointed_rod(radial, z, outer_mm, self.length_mm))

    def bored(self, distance_mm: Tensor, radial_mm: Tensor) -> Tensor:
        """The solid less its cannulation, if it has one."""
        if not self.thread.bore:
            return distance_mm
        return distance_mm.maximum(self.thread.bore * self.diameter_mm / 2 - radial_mm)


@dataclass(frozen=True)
class Nail(Solid):
    """A hollow intramedullary nail, with two locking holes along x near each end."""

    diameter_mm: float
    length_mm: float
    hole_mm = 5.0

    @property
    def holes_z_mm(self) -> np.ndarray:
        return np.outer([-1, 1], self.length_mm / 2 - np.array([10, 24])).ravel()

    @property
    def bounds_mm(self) -> np.ndarray:
        return rod_bounds(self.diameter_mm, self.length_mm)

    @property
    def voxel_mm(self) -> float:
        return 0.3

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        radial, radius_mm = x.hypot(y), self.diameter_mm / 2
        rounded_rod = radial.hypot((z.abs() - self.length_mm / 2 + radius_mm).relu()) - radius_mm
        holes = y.hypot((z[..., None] - z.new_tensor(self.holes_z_mm)).abs().amin(-1)) - self.hole_mm / 2
        return rounded_rod.maximum(0.35 * radius_mm - radial).maximum(-holes)


@dataclass(frozen=True)
class Plate(Solid):
    """A strip with round ends and a row of holes, bent to lie on a bone that is towards -y.

    It widens by `flare_mm` towards +z, into a head with holes of its own.
    Its underside is y = bend(z) + x twist(z) - x^2 / (2 radius). The polynomials start with their highest power.
    """

    length_mm: float
    width_mm: float
    thickness_mm: float
    hole_mm: float
    flare_mm: float = 0.0
    bend: tuple[float, ...] = (0.0,)
    twist: tuple[float, ...] = (0.0,)
    radius_mm: float = math.inf

    @cached_property
    def holes_mm(self) -> np.ndarray:
        """The x, z of each hole."""
        reach_mm = (self.length_mm - self.width_mm) / 2
        row = np.linspace(-reach_mm, reach_mm, 1 + round(2 * reach_mm / (3 * self.hole_mm)))
        beside = [(self.half_width_mm(z) - 1.2 * self.hole_mm, z) for z in (row[:-1] + row[1:]) / 2]
        head = [(side * x, z) for x, z in beside if x > 1.6 * self.hole_mm for side in (-1, 1)]
        return np.array([(0, z) for z in row] + head)

    def half_width_mm(self, z: np.ndarray) -> np.ndarray:
        return self.width_mm / 2 + self.flare_mm / 4 * (1 + np.tanh((z - self.length_mm / 2 + 35) / 12))

    def underside_mm(self, x: np.ndarray | float, z: np.ndarray | float) -> np.ndarray:
        return np.polyval(self.bend, z) + x * np.polyval(self.twist, z) - x**2 / (2 * self.radius_mm)

    @cached_property
    def bounds_mm(self) -> np.ndarray:
        z = np.linspace(-0.5, 0.5, 65)[:, None] * self.length_mm
        y = self.underside_mm(np.linspace(-1, 1, 9) * self.half_width_mm(z), z)
        bounds = rod_bounds(self.width_mm + self.flare_mm, self.length_mm)
        bounds[:, 1] = y.min(), y.max() + self.thickness_mm
        return bounds

    @property
    def voxel_mm(self) -> float:
        return 0.4

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        xs, zs, corner_mm = x.numpy(force=True), z.numpy(force=True), self.width_mm / 2
        inset = (np.abs(xs) - self.half_width_mm(zs), np.abs(zs) - self.length_mm / 2)
        edge = np.hypot(*(np.maximum(side + corner_mm, 0) for side in inset)) - corner_mm
        underside, outline = y.new_tensor(np.stack([self.underside_mm(xs, zs), edge]))
        hole_x, hole_z = y.new_tensor(self.holes_mm.T)[..., None, None, None]
        holes = (x - hole_x).hypot(z - hole_z).amin(0) - self.hole_mm / 2
        sheet = (y - underside - self.thickness_mm / 2).abs() - self.thickness_mm / 2
        return sheet.maximum(outline.maximum(-holes))
