"""The two metal parts of a total knee prosthesis. In their frame x runs across the knee, +y back and +z up."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from marpipe.simulate.bone import Bone, NoBoneError
from marpipe.simulate.fitting import Fit, frame
from marpipe.simulate.shapes import Solid
from marpipe.simulate.tissue import BODY_HU

_SHELL_MM = 8.0
_INSERT_MM = 8.0  # the plastic bearing between the parts, which attenuates much as the tissue in its place
_TRAY_MM = 4.0
_STEM_MM = 38.0


@dataclass(frozen=True)
class FemoralComponent(Solid):
    """A shell over the femur's end: a flange in front, two condyles behind, and two pegs. Its lowest point is z = 0."""

    width_mm: float

    @property
    def bounds_mm(self) -> np.ndarray:
        return self.width_mm * np.array([[-0.5, -0.45, 0], [0.5, 0.45, 0.7]])

    @property
    def voxel_mm(self) -> float:
        return 0.5

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        size = self.width_mm
        off_condyle = x.abs() - 0.3 * size
        bearing = (
            (y.abs() - 0.12 * size).relu().hypot((0.33 * size - z).relu()) - 0.33 * size + off_condyle**2 / size / 1.6
        )
        behind_wall, under_floor = y.abs() - (0.45 * size - _SHELL_MM), _SHELL_MM - z
        cuts = behind_wall.maximum(under_floor).maximum((behind_wall + under_floor + 0.14 * size) * math.sqrt(0.5))
        top = z - 0.58 * size + 0.25 * y
        sides = x.abs() - size / 2 + 0.5 * (z - 0.35 * size).relu() * (y < 0)
        notch = x.hypot((-0.02 * size - y).relu()) - 0.13 * size
        pegs = (off_condyle.hypot(y) - 3).maximum((z - _SHELL_MM - 5).abs() - 7)
        return bearing.maximum(-cuts).maximum(top).maximum(sides).maximum(-notch).minimum(pegs)


@dataclass(frozen=True)
class TibialTray(Solid):
    """A plate on the tibia's end, with a tapered stem and two fins. Its top is z = 0."""

    width_mm: float

    @property
    def bounds_mm(self) -> np.ndarray:
        return np.array([[-0.5, -0.32, 0], [0.5, 0.32, 0]]) * self.width_mm - [[0, 0, _STEM_MM], [0, 0, 0]]

    @property
    def voxel_mm(self) -> float:
        return 0.5

    def distance_mm(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        size = self.width_mm
        outline = (x.abs() - 0.18 * size).relu().hypot(y) - 0.32 * size
        notch = x.hypot(y - 0.32 * size) - 0.11 * size
        tray = outline.maximum(-notch).maximum(-z - _TRAY_MM)
        stem = (x.hypot(y + 0.06 * size) - 7.5 - 0.06 * z).maximum(-z - _STEM_MM)
        fins = ((y + 0.06 * size - 0.4 * x.abs()).abs() - 1.5).maximum(0.8 * (x.abs() - 0.34 * size) - 0.6 * z)
        return tray.minimum(stem).minimum(fins.maximum(-z - _STEM_MM)).maximum(z)


def fit_prosthesis(bone: Bone) -> list[Fit]:
    """Both parts at a knee joint that is at z = 0, with the femur towards +z, sized and turned to the tibia's top."""
    plateau = bone.section(-8)
    if not bone.has_joint or len(plateau) < 20:
        raise NoBoneError(
            "A knee prosthesis needs the knee joint at the isocentre, and the bone there does not look like one. "
            "Centre the joint with prepare_limb's joint_slice, or leave the prosthesis out."
        )
    across = np.sqrt(((plateau - plateau.mean()) ** 2).mean())  # the principal axis, as a complex number
    across /= abs(across)
    turned = plateau / across
    (left, right), (front, back) = np.quantile([turned.real, turned.imag], [0.01, 0.99], axis=1).T
    middle = complex(left + right, front + back) / 2 * across
    center, backward = np.array([middle.real, middle.imag, 0]), np.array([-across.imag, across.real, 0])
    # The calf is behind the tibia, and there is little but skin in front of it.
    probes_mm = np.arange(-100, 101, 4)
    in_body = bone.hu_at(center - [0, 0, 30] + np.outer(probes_mm, backward)) > BODY_HU
    backward *= 1 if probes_mm @ in_body >= 0 else -1

    width_mm, up = float(np.clip(np.rint(right - left), 56, 84)), np.array([0.0, 0, 1])
    return [
        Fit(FemoralComponent(width_mm), frame(center, up, backward)),
        Fit(TibialTray(width_mm), frame(center - _INSERT_MM * up, up, backward)),
    ]
