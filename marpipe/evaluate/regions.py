"""Where in a volume the errors count."""

import math
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Grid, Triple, require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate.metrics import gradient_at, local_mean
from marpipe.filters.morphology import bounding_box, dilate
from marpipe.simulate.tissue import BODY_HU, BONE_HU

SOFT_TISSUE_ABOVE_HU = -200.0
EDGE_ABOVE_HU_PER_MM = 50.0


@dataclass(frozen=True)
class Regions:
    """Masks on one grid. `limb`, `near_metal` and `soft_tissue` are scored; `metal` is left out of them.

    `field_of_view` is what was reconstructed, and `solid_metal` its voxels that are at least half metal. `bone_edges`
    lists voxels (z, y, x), and `edge_normals` the direction in which the reference rises at each.
    """

    grid: Grid
    limb: torch.Tensor
    near_metal: torch.Tensor
    metal: torch.Tensor
    soft_tissue: torch.Tensor
    field_of_view: torch.Tensor
    solid_metal: torch.Tensor
    bone_edges: torch.Tensor
    edge_normals: torch.Tensor


@stage
def scoring_regions(
    reference: Volume,
    metal: Volume,
    anatomy: Volume | None = None,
    *,
    near_mm: PositiveFloat = 10.0,
) -> Regions:
    """Find the voxels to score: the limb without the metal, its soft tissue, and its part and bone edges near metal.

    The limb is where `reference` exceeds -500 HU. `metal` is the share of each voxel that is true metal, as from
    `implant_mask`; voxels with any, and their neighbours, are left out. With `anatomy`, the simulated limb, so are
    the slices that were added past the ends of its CT.

    near_mm: the reach of the region `near_metal`.
    """
    require_same_grid(reference.grid, metal.grid)
    grid, device = reference.grid, compute_device(reference.hu)
    hu, fraction = reference.hu.to(device), metal.hu.to(device)
    left_out = dilate(fraction > 0, 1, axes=(0, 1, 2))
    seen = hu != AIR_HU  # FDK gives exactly air where some view misses a voxel
    if anatomy is not None and anatomy.real_z_mm is not None:
        (low, high), z_mm = anatomy.real_z_mm, grid.axes_mm()[0]
        seen[torch.from_numpy((z_mm < low) | (z_mm > high)).to(device)] = False
    limb = seen & (hu > BODY_HU) & ~left_out
    if not limb.any():
        raise MarpipeError("There is no body to score in the reference. Check that it is in HU and covers the limb.")
    near = limb & within_reach(fraction > 0, near_mm, grid)

    # Tissues are told apart on a smoothed reference, so that its noise does not choose the voxels.
    smooth = local_mean(hu, 3)
    bone = smooth > BONE_HU
    soft_tissue = ~dilate(~limb | bone | (smooth < SOFT_TISSUE_ABOVE_HU), 1, axes=(0, 1, 2))
    beside_bone = near & dilate(bone, 1, axes=(0, 1, 2)) & ~dilate(~limb, 1, axes=(0, 1, 2))
    edges, normals = _steepest(smooth, beside_bone, grid.spacing_mm)
    return Regions(grid, limb, near, left_out, soft_tissue, seen, seen & (fraction >= 0.5), edges, normals)


def within_reach(mask: torch.Tensor, reach_mm: float, grid: Grid) -> torch.Tensor:
    """An exact distance transform, one axis at a time, that looks no further than the reach."""
    near = torch.zeros_like(mask)
    if not mask.any():
        return near
    box = bounding_box(mask, math.ceil(reach_mm / min(grid.spacing_mm)))
    squared_mm = torch.where(mask[box], 0, torch.inf)
    for axis, spacing_mm in enumerate(grid.spacing_mm):
        length, before = squared_mm.shape[axis], squared_mm.clone()
        for shift in range(1, min(math.ceil(reach_mm / spacing_mm), length - 1) + 1):
            further = before + (shift * spacing_mm) ** 2
            for source, target in ((0, shift), (shift, 0)):
                squared_mm.narrow(axis, target, length - shift).clamp_(max=further.narrow(axis, source, length - shift))
    near[box] = squared_mm <= reach_mm**2
    return near


def _steepest(hu: torch.Tensor, mask: torch.Tensor, spacing_mm: Triple) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask's voxels at the steepest point across an edge, and their normals. Blur lowers the slope only there."""
    voxels = mask[2:-2, 2:-2, 2:-2].nonzero() + 2
    gradient = gradient_at(hu, voxels, spacing_mm)
    slope = gradient.norm(dim=1)
    across = torch.eye(3, dtype=voxels.dtype, device=voxels.device)[gradient.abs().argmax(1)]
    ahead, behind = (gradient_at(hu, voxels + sign * across, spacing_mm).norm(dim=1) for sign in (1, -1))
    kept = (slope > EDGE_ABOVE_HU_PER_MM) & (slope >= ahead) & (slope >= behind)
    return voxels[kept], gradient[kept] / slope[kept, None]
