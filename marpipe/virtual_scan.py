"""Correcting a CT whose projections are gone, by scanning it again in the computer."""

import numpy as np
import torch
from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, WATER_PER_MM, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.correct import Correction, correction_steps
from marpipe.operators.fdk import fdk
from marpipe.operators.projection import line_integrals
from marpipe.segment.morphology import bounding_box, dilate, large_parts, smoothed

METAL_HU = 2500.0
SMALLEST_PART_MM3 = 2.0
BLOOM_SHARE, BLOOM_REACH_MM = 0.25, 3.0  # a voxel under this share of the brightest within reach is no metal
HALO_SHARE, HALO_REACH_MM = 0.45, 5.0  # of the threshold; bloom and the faint stretches of wires must be hidden too
MARGIN_MM = 2.0
CONTEXT_SLICES = 6  # beyond the metal, for the fill to lean on
DISTANCE = 100  # in widths of the CT; so nearly parallel a beam keeps the slices apart
FILL_ERROR_HU, TRUST_REACH_MM = 300.0, 4.0
PASSES = 2  # projecting and reconstructing blur, so one pass leaves the finest streaks in


@stage
def correct_volume(ct: Volume, *, metal_hu: PositiveFloat = METAL_HU) -> Volume:
    """Reduce the metal artifacts in a reconstructed CT. One without metal comes back unchanged.

    The CT is projected and the metal's trace is filled. What the fill took away is reconstructed and subtracted, so
    the CT itself is never resampled. The fill smooths the bone beside the metal, so mild streaks are only weakened.
    Where the measured scan exists, `correct` does better.

    metal_hu: what is brighter is metal. Cortical bone reaches about 2000 HU, and many CTs are clipped at 3071.
    """
    return volume_correction_steps(ct, metal_hu=metal_hu).volume


@stage
def volume_correction_steps(ct: Volume, *, metal_hu: PositiveFloat = METAL_HU) -> Correction:
    """`correct_volume` with each step, as from `correction_steps`. `trace` and `filled` are the virtual scan's.

    metal_hu: as in `correct_volume`.
    """
    hu = ct.hu.to(compute_device(ct.hu))
    metal = _metal(hu, ct.grid, metal_hu)
    if not metal.any():
        nothing = Projections(torch.zeros(1, 1, 1), _scanner(Grid((1, 1, 1), 1)).select([0]).window(range(1), range(1)))
        note = f"Nothing is brighter than {metal_hu:g} HU over {SMALLEST_PART_MM3:g} mm³, so the CT is unchanged."
        return Correction(Trace(nothing.values, nothing.geometry), nothing, ct, ct, ct, (note,))

    slab = bounding_box(metal, CONTEXT_SLICES)[0]
    grid = Grid(hu[slab].shape, ct.spacing_mm)
    halo = (hu[slab] > HALO_SHARE * metal_hu) & _grown(metal[slab], grid, HALO_REACH_MM)
    geometry, hidden = _scanner(grid), _grown(halo, grid, MARGIN_MM)
    trace = Trace(line_integrals(hidden.float(), grid, geometry) > 0.5 * min(grid.spacing_mm[1:]), geometry)
    # Metal's sharp edges would ring when they are subtracted.
    tissue = torch.where(halo, HALO_SHARE * metal_hu / 2, hu[slab])
    filled = None
    for _ in range(PASSES):
        # Not `project`, which would clip the dark streaks at air.
        scan = Projections(line_integrals((1 + tissue / 1000) * WATER_PER_MM, grid, geometry), geometry)
        filled = filled or correction_steps(scan, trace, shape=(1, 8, 8)).filled
        surplus = scan.with_values((scan.values - filled.values) * trace.mask)
        artifact = fdk(surplus, shape=grid.shape, spacing_mm=grid.spacing_mm, extrapolate=False, outside="keep")
        tissue = tissue - (artifact.hu - AIR_HU) * (hu[slab] != AIR_HU)  # exactly air is padding, or was clipped
    assert filled
    without_metal = hu.clone()
    without_metal[slab] = torch.where(
        metal[slab], tissue, hu[slab] + _trusted((tissue - hu[slab]) * ~metal[slab], grid)
    )
    note = f"Metal is what is over {metal_hu:g} HU. Slices {slab.start} to {slab.stop - 1} were scanned virtually."
    restored = ct.with_hu(torch.where(metal, hu, without_metal))
    return Correction(trace, filled, ct, ct.with_hu(without_metal), restored, (note, *filled.notes))


def _trusted(change: torch.Tensor, grid: Grid) -> torch.Tensor:
    """The change, shrunk where it is no larger than the anatomy that the fill loses, so mild streaks cost no bone."""
    power = smoothed(change.square(), TRUST_REACH_MM / min(grid.spacing_mm[1:]), axes=(1, 2))
    return change * power / (power + FILL_ERROR_HU**2)


def _metal(hu: torch.Tensor, grid: Grid, metal_hu: float) -> torch.Tensor:
    if not (bright := hu > metal_hu).any():
        return bright
    solid = bright & (hu > BLOOM_SHARE * _grown(hu, grid, BLOOM_REACH_MM))
    return large_parts(solid, SMALLEST_PART_MM3 / np.prod(grid.spacing_mm))


def _grown(values: torch.Tensor, grid: Grid, reach_mm: float) -> torch.Tensor:
    for axis, spacing_mm in enumerate(grid.spacing_mm):
        values = dilate(values, max(1, round(reach_mm / spacing_mm)), axes=(axis,))
    return values


def _scanner(grid: Grid) -> Geometry:
    """One row a slice, and two columns a voxel, since a coarser scan adds moiré.

    With an odd count of views, those of the second half turn fall between those of the first.
    """
    width_mm, pixel_mm = float(np.hypot(*grid.size_mm[1:])), min(grid.spacing_mm[1:]) / 2
    columns = int(width_mm / pixel_mm) + 2
    return Geometry.circular(
        views=max(3 * columns // 4, 90) | 1,
        source_to_isocenter_mm=DISTANCE * width_mm,
        source_to_detector_mm=2 * DISTANCE * width_mm,
        rows=grid.shape[0],
        columns=columns,
        pixel_mm=(2 * grid.spacing_mm[0], 2 * pixel_mm),
    )
