"""Finding metal by a threshold on a first reconstruction."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat

from marpipe.core.data import AIR_HU, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.operators.fdk import fdk
from marpipe.operators.projection import line_integrals
from marpipe.segment.morphology import bounding_box, dilate, large_parts
from marpipe.segment.wires import LineVote, faint_in_air, follow_wires, stands_out

THRESHOLD_HU = 3000.0
MARGIN_PIXELS = 1
BINNED_PIXEL_MM = 0.65
LARGEST_VOXEL_MM = 0.85
SMALLEST_PART_MM3 = 2.0
VOTING_VIEWS = 48
GRAZE_VOXELS = 0.3  # a ray that runs through less metal than this is not in the trace
# A voxel under this share of the brightest one within reach is that one's bloom, or its streak.
BLOOM_SHARE, BLOOM_REACH_MM = 0.3, 2.0
STREAK_SHARE, STREAK_REACH_MM = 0.22, 6.0
# Shares of the threshold: what is metal even when thin, where a wire can start, and what is put back.
CORE_SHARE, WIRE_START_SHARE, BODY_SHARE = 1.6, 0.75, 0.5
BODY_REACH_VOXELS = 2


@dataclass(frozen=True)
class Metal:
    """The metal inside the field of view, in HU with air round it, and the trace of all metal, with no margin."""

    volume: Volume
    trace: Trace


@stage
def segment_threshold(
    scan: Projections, *, threshold_hu: PositiveFloat = THRESHOLD_HU, margin_pixels: NonNegativeInt = MARGIN_PIXELS
) -> Trace:
    """The trace to fill, from a threshold on a first reconstruction: `find_metal`, then `widen_trace`.

    threshold_hu: what is brighter is metal. Cortical bone reaches about 2000 HU, and titanium 7000.
    margin_pixels: how far the trace is widened; 0 leaves the margin out.
    """
    return widen_trace(find_metal(scan, threshold_hu=threshold_hu).trace, margin_pixels=margin_pixels)


@stage
def widen_trace(trace: Trace, *, margin_pixels: NonNegativeInt = MARGIN_PIXELS) -> Trace:
    """Add a margin to a trace. A trace that is too small does far more harm than one that is too large.

    margin_pixels: how far it grows along rows and along columns.
    """
    return Trace(dilate(trace.mask.to(compute_device(trace.mask)), margin_pixels, axes=(1, 2)), trace.geometry)


@stage
def find_metal(scan: Projections, *, threshold_hu: PositiveFloat = THRESHOLD_HU) -> Metal:
    """Reconstruct, threshold, drop bloom, streaks and specks, and project: gives `volume` and `trace`.

    Wires that are too faint for the threshold, or that leave the field of view, are followed by what the views show.
    Metal that lies wholly outside the field of view is not found.

    threshold_hu: what is brighter is metal. Cortical bone reaches about 2000 HU, and titanium 7000.
    """
    binned = _binned(scan)
    first = _first_reconstruction(binned)
    hu, voxel_mm = first.hu, first.spacing_mm[0]
    if hu.max() <= WIRE_START_SHARE * threshold_hu:
        nothing = torch.zeros(scan.shape, dtype=torch.bool, device=hu.device)
        return Metal(first.with_hu(torch.full_like(hu, AIR_HU)), Trace(nothing, scan.geometry))

    peak = dilate(hu, round(BLOOM_REACH_MM / voxel_mm), axes=(0, 1, 2))
    solid = hu > BLOOM_SHARE * peak
    peak = dilate(peak, round(STREAK_REACH_MM / voxel_mm), axes=(1, 2))  # streaks run within the slices
    clear = solid & (hu > STREAK_SHARE * peak)
    above = clear & (hu > threshold_hu)
    # A streak that lifts a cortex over the threshold is neither thick nor very bright.
    core = above & (~dilate(~above, 1, axes=(0, 1, 2)) | (hu > CORE_SHARE * threshold_hu))
    thick = above & dilate(large_parts(core, SMALLEST_PART_MM3 / voxel_mm**3), 1, axes=(0, 1, 2))

    # Wires are followed on a grid twice as wide as the field of view.
    pad = hu.shape[2] // 2
    wide = Grid(np.add(hu.shape, (0, 2 * pad, 2 * pad)).tolist(), voxel_mm)
    voters = _some_views(binned)
    vote = LineVote(voters, _shadow(thick, first.grid, voters.geometry), wide)
    possible = above | (solid & stands_out(hu, voxel_mm))
    bright = (possible & (hu > WIRE_START_SHARE * threshold_hu) & ~thick).nonzero()
    starts = F.pad(thick, (pad,) * 4)
    starts[vote.passed(bright + bright.new_tensor([0, pad, pad])).unbind(1)] = True
    metal = follow_wires(starts, F.pad(possible | faint_in_air(hu, voxel_mm), (pad,) * 4, value=True), vote)

    # The views cannot vote on a faint screw between its bright patches, so the body takes in their neighbours.
    near = dilate(metal.narrow(1, pad, hu.shape[1]).narrow(2, pad, hu.shape[2]), BODY_REACH_VOXELS, axes=(0, 1, 2))
    body = first.with_hu(torch.where(near & clear & (hu > BODY_SHARE * threshold_hu), hu, AIR_HU))
    return Metal(body, Trace(_shadow(metal, wide, scan.geometry), scan.geometry))


def _binned(scan: Projections) -> Projections:
    """Finer pixels than a wire needs would only add noise, time and memory."""
    _, rows, columns = scan.shape
    step = int(np.clip(BINNED_PIXEL_MM / scan.geometry.pixel_at_isocenter_mm, 1, min(rows, columns)))
    geometry = scan.geometry.window(range(0, rows - step + 1, step), range(0, columns - step + 1, step))
    values = F.avg_pool2d(scan.values.to(compute_device(scan.values)), step)
    return Projections(values, geometry, water_per_mm=scan.water_per_mm)


def _first_reconstruction(scan: Projections) -> Volume:
    """FDK with the end rows continued, so that it holds the ends of the cone too, which only some views see."""
    geometry = scan.geometry
    extra = int(np.ceil(0.15 * geometry.rows))
    taller = geometry.window(range(-extra, geometry.rows + extra), range(geometry.columns))
    values = F.pad(scan.values, (0, 0, extra, extra), "replicate")
    grid = geometry.grid(spacing_mm=min(geometry.pixel_at_isocenter_mm, LARGEST_VOXEL_MM))
    slices, depth, width = grid.shape
    shape = (slices + 2 * int(np.ceil(0.06 * slices)), depth, width)
    return fdk(Projections(values, taller, water_per_mm=scan.water_per_mm), shape=shape, spacing_mm=grid.spacing_mm)


def _some_views(scan: Projections) -> Projections:
    views = np.unique(np.linspace(0, scan.geometry.views - 1, VOTING_VIEWS).round().astype(int)).tolist()
    return Projections(scan.values[views], scan.geometry.select(views))


def _shadow(metal: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    if not metal.any():
        return torch.zeros(geometry.shape, dtype=torch.bool, device=metal.device)
    box = bounding_box(metal)
    center_mm = [axis[span].mean() for axis, span in zip(grid.axes_mm(), box, strict=True)]
    path_mm = line_integrals(metal[box].float(), Grid(metal[box].shape, grid.spacing_mm, center_mm), geometry)
    return path_mm > GRAZE_VOXELS * grid.spacing_mm[0]
