"""Tissue as water and bone."""

import itertools

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.projection import line_integrals
from marpipe.physics.materials import relative_to_water
from marpipe.physics.spectrum import Beam
from marpipe.simulate.implants import Implant, sample, voxel_centers

BODY_HU = -500
BONE_HU = 150
SOFT_TISSUE_HU = 100
_DISPLACED_STRIDE = 3


class Tissue:
    """Each voxel's `density` (1 + HU / 1000) and the part of its volume that is cortical `bone`.

    Up to 100 HU a voxel is water of that density. Above, bone replaces water so that the Hounsfield units hold.
    """

    def __init__(self, volume: Volume, device: torch.device) -> None:
        self.grid = volume.grid
        self.density = (volume.hu.to(device) / 1000).add_(1).relu_()
        soft, cortical = 1 + SOFT_TISSUE_HU / 1000, relative_to_water("bone")
        self.bone = (self.density - soft).relu_().div_(cortical - soft)
        for bone, density in zip(self.bone, self.density, strict=True):  # by slices, to spare two whole volumes
            bone.clamp_(max=density / cortical)

    def paths_mm(self, geometry: Geometry, subrays: int = 1) -> Tensor:
        """The line integrals of density and of bone, along a first axis, averaged over subrays x subrays a pixel."""
        paths_mm = self.density.new_zeros(2, *geometry.shape)
        for total, values in zip(paths_mm, (self.density, self.bone), strict=True):
            grid = self.grid.cropped(box := occupied_box(values))
            for row, column in itertools.product((np.arange(subrays) + 0.5) / subrays - 0.5, repeat=2):
                vectors = geometry.vectors.copy()
                vectors[:, 3:6] += row * geometry.row_steps + column * geometry.column_steps
                total.add_(line_integrals(values[box], grid, geometry.with_vectors(vectors)), alpha=1 / subrays**2)
        return paths_mm

    def displaced_by(self, implant: Implant, fraction: Tensor) -> Tensor:
        """The mean density and bone of the tissue whose place an implant takes."""
        own, step = implant.shape.grid, _DISPLACED_STRIDE
        weights = fraction[::step, ::step, ::step]
        center_mm = own.first_voxel_mm + (np.array(weights.shape) - 1) / 2 * step * implant.shape.voxel_mm
        points = voxel_centers(
            Grid(weights.shape, step * implant.shape.voxel_mm, center_mm), implant.pose, weights.device
        )
        amounts = torch.stack([sample(values, self.grid, points) for values in (self.density, self.bone)])
        return (amounts * weights).sum((1, 2, 3)) / weights.sum().clamp(min=1e-6)


def tissue_attenuation_per_mm(beam: Beam) -> np.ndarray:
    """What a unit of density and a unit of bone add at each energy. Density has counted the bone as water already."""
    water = beam.attenuation_per_mm("water")
    return np.stack([water, beam.attenuation_per_mm("bone") - relative_to_water("bone") * water])


def occupied_box(values: Tensor) -> tuple[slice, ...]:
    """The box of the positive voxels and one more all round. With none, it is the whole array."""
    slab = values.amax(0)
    profiles = torch.cat([values.amax((1, 2)), slab.amax(1), slab.amax(0)]).gt(0).numpy(force=True)
    axes = np.split(profiles, np.cumsum(values.shape)[:2])
    low, from_end = np.maximum([[axis[::way].argmax() - 1 for axis in axes] for way in (1, -1)], 0)
    return tuple(map(slice, low, values.shape - from_end))
