"""Where in a volume the errors count."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveFloat

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.segment.morphology import bounding_box, dilate

BODY_ABOVE_HU = -500.0


@dataclass(frozen=True)
class Regions:
    """Masks on one grid. `limb` and `near_metal` are scored; `metal` is the true metal and a voxel round it."""

    grid: Grid
    limb: torch.Tensor
    near_metal: torch.Tensor
    metal: torch.Tensor


@stage
def scoring_regions(
    reference: Volume,
    metal: Volume,
    anatomy: Volume | None = None,
    *,
    near_mm: PositiveFloat = 10.0,
) -> Regions:
    """Find the voxels to score: the limb without the metal, and the part of it near the metal.

    The limb is where `reference` exceeds -500 HU. `metal` is above zero in every voxel that holds true metal, as from
    `implant_mask`; those voxels and their neighbours are left out. With `anatomy`, the simulated limb, so are the
    slices that were added past the ends of its CT.

    near_mm: the reach of the region `near_metal`.
    """
    require_same_grid(reference.grid, metal.grid)
    grid, device = reference.grid, compute_device(reference.hu)
    true_metal = metal.hu.to(device) > 0
    left_out = dilate(true_metal, 1, axes=(0, 1, 2))
    limb = (reference.hu.to(device) > BODY_ABOVE_HU) & ~left_out
    if anatomy is not None and anatomy.real_z_mm is not None:
        (low, high), z_mm = anatomy.real_z_mm, grid.axes_mm()[0]
        limb[torch.from_numpy((z_mm < low) | (z_mm > high)).to(device)] = False
    if not limb.any():
        raise MarpipeError("There is no body to score in the reference. Check that it is in HU and covers the limb.")
    return Regions(grid, limb, limb & _within_reach(true_metal, near_mm, grid), left_out)


def require_same_grid(first: Grid, *others: Grid) -> None:
    """Refuse volumes whose voxels are not in the same places."""
    for other in others:
        if other != first:
            raise MarpipeError(
                f"The volumes lie on different grids: {first} round {first.center_mm}, and {other} round "
                f"{other.center_mm}. Reconstruct them with the same shape and spacing_mm."
            )


def _within_reach(mask: torch.Tensor, reach_mm: float, grid: Grid) -> torch.Tensor:
    from scipy.ndimage import distance_transform_edt

    near = torch.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask, int(np.ceil(reach_mm / min(grid.spacing_mm))))
        distance_mm = distance_transform_edt(~mask[box].numpy(force=True), sampling=grid.spacing_mm)
        near[box] = torch.from_numpy(distance_mm <= reach_mm).to(mask.device)
    return near
