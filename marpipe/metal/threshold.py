"""Finding metal by a threshold on a first reconstruction."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor

from marpipe.core.data import Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.filters.binning import binned
from marpipe.filters.morphology import dilate, erode, large_parts
from marpipe.metal.votes import shadow, voting_views
from marpipe.metal.wires import LineVote, faint_in_air, follow_wires, stands_out
from marpipe.reconstruction.survey import bin_size, first_reconstruction

THRESHOLD_HU = 3000.0
MARGIN_PIXELS = 1
SMALLEST_PART_VOXELS = 8
# A voxel under this share of the brightest one within reach is that one's bloom, or its streak.
BLOOM_SHARE, BLOOM_REACH_VOXELS = 0.3, 3
STREAK_SHARE, STREAK_REACH_VOXELS = 0.22, 10
# Shares of the threshold: what is metal even when thin, and where a wire can start.
CORE_SHARE, WIRE_START_SHARE = 1.6, 0.75


@stage
def segment_threshold(
    scan: Projections, *, threshold_hu: PositiveFloat = THRESHOLD_HU, margin_pixels: NonNegativeInt = MARGIN_PIXELS
) -> Trace:
    """The trace to fill: reconstruct, threshold, drop bloom, streaks and specks, project, and add a margin.

    Wires that are too faint for the threshold, or that leave the field of view, are followed by what the views show.
    Metal that lies wholly outside the field of view is not found.

    threshold_hu: what is brighter is metal. Cortical bone reaches about 2000 HU, and titanium 7000.
    margin_pixels: how far the trace is widened; 0 leaves the margin out.
    """
    coarse = binned(scan, bin_size(scan))
    mask = bright_trace(coarse, first_reconstruction(coarse), threshold_hu, scan.geometry)
    return widen_trace(Trace(mask, scan.geometry), margin_pixels=margin_pixels)


@stage
def widen_trace(trace: Trace, *, margin_pixels: NonNegativeInt = MARGIN_PIXELS) -> Trace:
    """Add a margin to a trace. A trace that is too small does far more harm than one that is too large.

    margin_pixels: how far it grows along rows and along columns.
    """
    return Trace(dilate(trace.mask.to(compute_device(trace.mask)), margin_pixels, axes=(1, 2)), trace.geometry)


def bright_trace(
    scan: Projections, first: Volume, threshold_hu: float, onto: Geometry, known: Tensor | None = None
) -> Tensor:
    """The shadow of the metal in a scan's first reconstruction, and of the `known` voxels (rows of z, y, x indices)."""
    hu, voxel_mm = first.hu, first.spacing_mm[0]
    known = hu.new_zeros((0, 3), dtype=torch.long) if known is None else known
    if not len(known) and hu.max() <= WIRE_START_SHARE * threshold_hu:
        return hu.new_zeros(onto.shape, dtype=torch.bool)

    peak = dilate(hu, BLOOM_REACH_VOXELS, axes=(0, 1, 2))
    solid = hu > BLOOM_SHARE * peak
    peak = dilate(peak, STREAK_REACH_VOXELS, axes=(1, 2))  # streaks run within the slices
    above = solid & (hu > STREAK_SHARE * peak) & (hu > threshold_hu)
    # A streak that lifts a cortex over the threshold is neither thick nor very bright.
    core = above & (erode(above, 1, axes=(0, 1, 2)) | (hu > CORE_SHARE * threshold_hu))
    thick = above & dilate(large_parts(core, SMALLEST_PART_VOXELS), 1, axes=(0, 1, 2))

    # Wires are followed on a grid twice as wide as the field of view.
    pad = hu.shape[2] // 2
    wide = Grid(np.add(hu.shape, (0, 2 * pad, 2 * pad)).tolist(), voxel_mm)
    views = voting_views(scan.geometry)
    voters = Projections(scan.values[views], scan.geometry.select(views))
    vote = LineVote(voters, shadow(thick, first.grid, voters.geometry), wide)
    possible = above | (solid & stands_out(hu))
    bright = (possible & (hu > WIRE_START_SHARE * threshold_hu) & ~thick).nonzero()
    starts, to_wide = F.pad(thick, (pad,) * 4), bright.new_tensor([0, pad, pad])
    starts[torch.cat([vote.passed(bright + to_wide), known + to_wide]).unbind(1)] = True
    metal = follow_wires(starts, F.pad(possible | faint_in_air(hu), (pad,) * 4, value=True), vote)
    return shadow(metal, wide, onto)
