"""Faint lesions beside a screw, which a correction must neither erase nor invent."""

import math
from collections.abc import Callable

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.stage import stage
from marpipe.simulate.implants import Implant, Implants, move, voxel_centers
from marpipe.simulate.shapes import Screw

LESION_HU = 30.0  # blood or fibrous tissue


@stage
def cut_fracture(
    volume: Volume,
    implants: Implants,
    *,
    screw: NonNegativeInt = 0,
    width_mm: PositiveFloat = 1.0,
    distance_mm: float = 3.0,
    turn_deg: float = 0.0,
    reach_mm: PositiveFloat = 20.0,
) -> Volume:
    """Cut a flat fracture through the bone, alongside a screw. Scan the result with the same implants.

    screw: which of the screws, counted from 0.
    width_mm: the width of the cut, which fills with soft tissue.
    distance_mm: from the crest of the thread to the middle of the cut.
    turn_deg: round the screw's axis. At 0 the cut lies above the screw, as near to a slice as it can; at 90 it stands
        beside it, along the limb.
    reach_mm: how far the cut extends to both sides of the screw.
    """
    implant, shape = _screw(implants, screw)
    upward = math.atan2(implant.pose[2, 1], implant.pose[2, 0]) + math.radians(turn_deg)
    cos, sin = math.cos(upward), math.sin(upward)
    middle_mm = shape.diameter_mm / 2 + distance_mm

    def depth_mm(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        from_rim = (reach_mm - (y * cos - x * sin).abs()).minimum(shape.length_mm / 2 - z.abs())
        return (width_mm / 2 - (x * cos + y * sin - middle_mm).abs()).minimum(from_rim)

    return _cut(volume, implant, depth_mm, math.hypot(reach_mm, abs(middle_mm) + width_mm))


@stage
def cut_gap(volume: Volume, implants: Implants, *, screw: NonNegativeInt = 0, width_mm: PositiveFloat = 1.5) -> Volume:
    """Take away the bone round a screw, as when it loosens. Scan the result with the same implants.

    screw: which of the screws, counted from 0.
    width_mm: from the crest of the thread to the bone that is left.
    """
    implant, shape = _screw(implants, screw)
    radius_mm = shape.diameter_mm / 2 + width_mm

    def depth_mm(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (radius_mm - x.hypot(y)).minimum(shape.length_mm / 2 + width_mm - z.abs())

    return _cut(volume, implant, depth_mm, radius_mm)


def _screw(implants: Implants, index: int) -> tuple[Implant, Screw]:
    screws = [(implant, implant.shape) for implant in implants if isinstance(implant.shape, Screw)]
    if index >= len(screws):
        raise MarpipeError(
            f"There is no screw {index} to cut beside: the implants hold {len(screws)}, counted from 0. "
            "Place more screws, or choose another."
        )
    return screws[index]


def _cut(
    volume: Volume, implant: Implant, depth_mm: Callable[[Tensor, Tensor, Tensor], Tensor], reach_mm: float
) -> Volume:
    """Soft tissue in place of bone where `depth_mm`, in the implant's own frame, is positive."""
    grid, hu = volume.grid, volume.hu.to(compute_device(volume.hu), copy=True)
    ends_mm = move(implant.shape.bounds_mm * [0, 0, 1], implant.pose)[:, ::-1] - grid.first_voxel_mm
    low = np.floor((ends_mm.min(0) - reach_mm) / grid.spacing_mm).clip(1, grid.shape) - 1
    high = (np.ceil((ends_mm.max(0) + reach_mm) / grid.spacing_mm) + 2).clip(low + 1, grid.shape)
    box = tuple(map(slice, low.astype(int), high.astype(int)))
    depth = depth_mm(*voxel_centers(grid.cropped(box), implant.to_own_frame, hu.device).unbind(-1))
    fraction = (depth / min(grid.spacing_mm) + 0.5).clamp_(0, 1)
    hu[box] = torch.lerp(hu[box], hu[box].clamp(max=LESION_HU), fraction)
    return volume.with_hu(hu)
