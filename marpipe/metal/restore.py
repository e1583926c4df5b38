"""Putting the metal back into a corrected volume."""

import torch
from torch import Tensor

from marpipe.core.data import Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.gradients import differentiable
from marpipe.core.grid import require_same_grid
from marpipe.core.stage import stage
from marpipe.filters.morphology import bounding_box, dilate_mm
from marpipe.metal.votes import Poll, voting_views

FAINTEST_HU = 1500.0  # over the tissue; a 1 mm titanium wire under coarse pixels
MISSED_SHARE = 0.02  # of the views
# A voxel under this share of the brightest one within reach is that one's bloom, or its streak.
BLOOM_SHARE, BLOOM_REACH_MM = 0.5, 1.8
STREAK_SHARE, STREAK_REACH_MM = 0.2, 6.0


@stage
@differentiable
def restore_metal(volume: Volume, uncorrected: Volume, trace: Trace) -> Volume:
    """Put the metal back, at its true size, into a volume that was reconstructed from filled projections.

    `uncorrected` is the same reconstruction with the metal, and gives it its values. A blurred edge lies where it has
    half its height, so only voxels above half of the brightest nearby go back. That suits titanium and thin steel.
    Metal that stops the beam comes back hollow or in pieces; `correct` fits it instead.
    Each voxel's gradient goes to the volume that it was taken from.
    """
    metal = locate_metal(volume, uncorrected, trace)
    return volume.with_hu(torch.where(metal, uncorrected.hu.to(metal.device), volume.hu.to(metal.device)))


@torch.no_grad()
def locate_metal(volume: Volume, uncorrected: Volume, trace: Trace) -> Tensor:
    """The voxels that the fill took most from, and that lie inside the trace in every view."""
    require_same_grid(volume.grid, uncorrected.grid)
    device = compute_device(volume.hu)
    taken = uncorrected.hu.to(device) - volume.hu.to(device)
    metal = taken > FAINTEST_HU
    if not metal.any():
        return metal
    box = bounding_box(metal)
    for share, reach_mm in (BLOOM_SHARE, BLOOM_REACH_MM), (STREAK_SHARE, STREAK_REACH_MM):
        metal[box] &= taken[box] > share * dilate_mm(taken[box], reach_mm, volume.spacing_mm)
    views, voxels = voting_views(trace.geometry), metal.nonzero()
    misses = Poll((~trace.mask[views]).to(device).float(), trace.geometry.select(views), volume.grid)
    metal[voxels.unbind(1)] = misses.mean(voxels) < MISSED_SHARE
    return metal
