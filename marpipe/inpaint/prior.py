"""What the other views saw: a volume fitted to the rays that miss metal, and the fill that its projections give."""

import math
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from marpipe.core.data import AIR_HU, Projections, Trace, Volume
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.filters.blur import smoothed
from marpipe.filters.morphology import dilate
from marpipe.inpaint.common import fill_trace, known_pixels
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.operators.projection import line_integrals, project
from marpipe.reconstruction import grids
from marpipe.reconstruction.solver import Level, Rays, fit_volume, typical_attenuation
from marpipe.reconstruction.survey import lengthened

_OUTLINE = Level(across=32, along=32, steps=16, edge=2.6, rates=(0.3, 0.3))
_SETTLING = replace(_OUTLINE, steps=8)
_COARSE = Level(across=64, along=64, steps=32, edge=3.2, rates=(0.3, 0.15))
_FINE = Level(across=176, along=128, steps=64, edge=2.1, rates=(0.8, 0.25))

_AIR = 0.12  # of the typical attenuation
_FINE_WIDTH = 1.25  # fields of view
_LENGTHENING = 0.25  # of the detector, at each end
_RIM_SHARE = 0.001  # a filled pixel beside a known one is nearly right, and keeps the fit smooth across the rim


@stage
def multiview_prior(
    scan: Projections,
    trace: Trace,
    *,
    voxels: Annotated[int, Field(ge=16)] = _FINE.across,
    steps: PositiveInt = _FINE.steps,
    smoothing: PositiveFloat = 1,
) -> Volume:
    """Reconstruct the object without its metal, from the rays outside the trace.

    The volume is for projecting, not for viewing: it is smooth, and it reaches beyond the field of view to hold all
    that the rays cross.

    voxels: how many span the field of view. They are never smaller than 0.8 of a pixel at the isocentre.
    steps: updates at the finest level, each from about 15 views.
    smoothing: the strength of the regulariser. Raise it for very noisy scans.
    """
    values, mask = known_pixels(scan, trace)
    known = (~mask).float()
    share = torch.maximum(known, _RIM_SHARE * dilate(known, 1, axes=(1, 2)))
    return fitted_prior(scan.with_values(biharmonic_fill(values, mask)), share, voxels, steps, smoothing)


def fitted_prior(scan: Projections, share: Tensor, voxels: int, steps: int, smoothing: float) -> Volume:
    """`multiview_prior` of a scan that is inpainted already. `share` says how far each pixel counts as measured."""
    filled = scan.values
    # In units of the object's own attenuation and of the field of view, one set of constants suits any scan.
    typical_per_mm = typical_attenuation(filled, scan.geometry.field_of_view_mm[1]) or scan.water_per_mm
    measured = Rays(filled / typical_per_mm, share, scan.geometry)
    # No known ray crosses the metal's own voxels, so the first levels take the fill for true.
    completed = replace(measured, known=torch.ones_like(share))
    along = voxels * _FINE.along / _FINE.across
    fine = replace(_FINE, across=voxels, along=along, steps=steps, edge=smoothing * _FINE.edge)

    volume, grid = _outline(completed)
    volume, grid = _refined(volume, grid, completed, _SETTLING)  # takes up what cropping the outline cut off
    volume, grid = _refined(volume, grid, measured, _COARSE)
    volume, grid = _refined(volume, grid, measured, fine, _FINE_WIDTH)
    hu = volume.mul_(1000 * typical_per_mm / scan.water_per_mm).add_(AIR_HU)
    return Volume(hu, grid.spacing_mm, center_mm=grid.center_mm)


@stage
def inpaint_prior(
    scan: Projections, trace: Trace, prior: Volume | None = None, *, denoise_pixels: NonNegativeFloat = 0
) -> Projections:
    """Fill the trace with the projections of a prior volume, plus the biharmonic fill of what they miss.

    Without a `prior`, it is `multiview_prior` of the scan. Any metal-free volume in the scanner's frame will do.

    denoise_pixels: blurs what the prior misses by this standard deviation first, so that its noise is not carried
        across the trace. 1 suits a noisy scan.
    """

    def fill(values: Tensor, mask: Tensor) -> Tensor:
        expected = reproject(prior or multiview_prior(scan, trace), scan).to(values.device)
        known = (~mask).float()
        missed, weight = (smoothed(part, denoise_pixels, axes=(1, 2)) for part in ((values - expected) * known, known))
        return expected + biharmonic_fill(missed / weight.clamp(min=1e-6), mask)

    return fill_trace(scan, trace, fill)


def reproject(prior: Volume, scan: Projections) -> Tensor:
    """The prior's line integrals (views, rows, columns) along the scan's rays."""
    geometry = scan.geometry
    # Rays closer than half a voxel add nothing, so a fine detector is sampled sparsely and interpolated.
    row_step, column_step = (max(1, int(count / 2)) for count in grids.pixels_per_voxel(geometry, prior.spacing_mm))
    if row_step == column_step == 1:
        return project(prior, geometry, water_per_mm=scan.water_per_mm).values
    rows = range(-row_step, geometry.rows + row_step, row_step)
    columns = range(-column_step, geometry.columns + column_step, column_step)
    sparse = project(prior, geometry.window(rows, columns), water_per_mm=scan.water_per_mm).values
    dense = functional.interpolate(sparse[None], scale_factor=(row_step, column_step), mode="bilinear")[0]
    return dense[:, row_step : row_step + geometry.rows, column_step : column_step + geometry.columns].contiguous()


def _outline(rays: Rays) -> tuple[Tensor, Grid]:
    """A rough volume on a grid far wider than the field of view, cropped to what it found."""
    spacing_mm = grids.voxel_size_mm(rays.geometry, _OUTLINE)
    coarse = grids.binned(rays, spacing_mm)
    values, geometry = lengthened(coarse.values, coarse.geometry, _LENGTHENING)  # the object goes on past the beam
    long_rays = Rays(values, torch.ones_like(values), geometry)
    grid = grids.widest_grid(long_rays.geometry, spacing_mm)
    volume = fit_volume(rays.values.new_zeros(grid.shape), grid, long_rays, _OUTLINE)
    box = grids.occupied_box(volume > _AIR, grid, rays.geometry)
    return volume[box], grid.cropped(box)


def _refined(volume: Tensor, grid: Grid, rays: Rays, level: Level, width: float = math.inf) -> tuple[Tensor, Grid]:
    """The volume on this level's voxels, fitted again within `width` fields of view."""
    spacing_mm = grids.voxel_size_mm(rays.geometry, level)
    grid = grids.resampled_grid(grid, spacing_mm)
    volume = functional.interpolate(volume[None, None], grid.shape, mode="trilinear")[0, 0]
    inner = grids.central_box(grid, width * rays.geometry.field_of_view_mm[1])
    start, rays = volume[inner].clone(), grids.binned(rays, spacing_mm)
    if start.shape != volume.shape:  # what lies further out stays as it is, and is taken off the rays
        volume[inner] = 0
        rays = replace(rays, values=rays.values - line_integrals(volume, grid, rays.geometry))
    volume[inner] = fit_volume(start, grid.cropped(inner), rays, level)
    return volume, grid
