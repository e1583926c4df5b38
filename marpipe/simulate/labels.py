"""Implants from the user's own label map."""

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Grid, Triple
from marpipe.core.stage import stage
from marpipe.filters.morphology import bounding_box
from marpipe.physics.materials import Material
from marpipe.simulate.implants import Implant, Implants
from marpipe.simulate.interpolation import apply_along
from marpipe.simulate.shapes import Shape

_MOST_SPLITS = 4
_MOST_VOXELS = 2**22  # up to which voxels are split, to keep their faces sharp
_MOST_LISTED = 8


class LabelShape(Shape):
    """The voxels of a mask, as solid boxes, centred on the origin."""

    def __init__(self, mask: Tensor, spacing_mm: Triple) -> None:
        self._mask, self._spacing_mm = mask, spacing_mm

    @property
    def bounds_mm(self) -> np.ndarray:
        return np.outer([-0.5, 0.5], np.multiply(self._mask.shape, self._spacing_mm)[::-1])

    @property
    def voxel_mm(self) -> float:
        finest_mm = (np.ptp(self.bounds_mm, axis=0).prod() / _MOST_VOXELS) ** (1 / 3)
        return min(self._spacing_mm) / int(np.clip(min(self._spacing_mm) / finest_mm, 1, _MOST_SPLITS))

    def voxelize(self, device: torch.device) -> Tensor:
        fraction = self._mask.to(device, torch.float32)
        old_axes = Grid(self._mask.shape, self._spacing_mm).axes_mm()
        for axis, (new, old, step_mm) in enumerate(zip(self.grid.axes_mm(), old_axes, self._spacing_mm, strict=True)):
            overlap_mm = (step_mm + self.voxel_mm) / 2 - np.abs(new[:, None] - old)
            fraction = apply_along(fraction.new_tensor((overlap_mm / self.voxel_mm).clip(0, 1)), fraction, axis)
        return fraction


@stage
def implants_from_labels(labels: Volume, anatomy: Volume | None = None, *, materials: dict[int, Material]) -> Implants:
    """Make an implant of each label in a label map. It lies where the map's voxels lie, and label 0 is no implant.

    Give the `anatomy` if the CT was prepared or turned after it was labelled. The implants then follow the patient.

    materials: for each label, a material's name or a compound.
    """
    if (wrong := labels.hu[(labels.hu != labels.hu.round()) | (labels.hu < 0)]).numel():
        raise MarpipeError(
            f"A label map holds whole numbers from 0 up, but this one holds {float(wrong[0]):g}. Give the "
            "segmentation and not the CT, and resample it only with the nearest neighbour."
        )
    present = {int(label) for label in labels.hu[labels.hu > 0].unique().tolist()}
    if not present:
        raise MarpipeError("The label map is 0 everywhere, so it holds no implant.")
    if 0 in materials:
        raise MarpipeError("Label 0 is the background, and can have no material. Number the implants from 1.")
    if missing := present - materials.keys():
        raise MarpipeError(f"These labels have no material: {_listed(missing)}. Add them to materials.")
    if absent := materials.keys() - present:
        raise MarpipeError(f"materials names labels that the map lacks: {_listed(absent)}. It has {_listed(present)}.")
    motion = np.eye(4) if anatomy is None else _motion(labels, anatomy)
    return Implants(tuple(_implant(labels, label, materials[label], motion) for label in sorted(present)))


def _motion(labels: Volume, anatomy: Volume) -> np.ndarray:
    """The rigid map from the label map's frame, through the patient's, to the anatomy's."""
    if labels.to_patient is None or anatomy.to_patient is None:
        raise MarpipeError(
            "The labels can follow the anatomy only if both have a place in the patient. Read both with read_volume, "
            "or leave the anatomy out."
        )
    motion = np.linalg.solve(anatomy.to_patient, labels.to_patient)
    rotation = motion[:3, :3]
    if not np.allclose(rotation.T @ rotation, np.eye(3), atol=1e-3) or np.linalg.det(rotation) < 0:
        raise MarpipeError("The anatomy was scaled or mirrored, and implants are rigid. Only turn and shift it.")
    return motion


def _implant(labels: Volume, label: int, material: Material, motion: np.ndarray) -> Implant:
    box, pose = bounding_box(mask := labels.hu == label), np.eye(4)
    pose[:3, 3] = labels.grid.cropped(box).center_mm[::-1]
    return Implant(LabelShape(mask[box].to("cpu", copy=True), labels.spacing_mm), motion @ pose, material)


def _listed(labels: set[int]) -> str:
    return ", ".join(map(str, sorted(labels)[:_MOST_LISTED])) + (", ..." if len(labels) > _MOST_LISTED else "")
