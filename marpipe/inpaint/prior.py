"""What the other views saw: a volume fitted to the rays that miss metal, and the fill that its projections give."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from marpipe.core.data import AIR_HU, Projections, Trace, Volume
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.inpaint import prior_grids
from marpipe.inpaint.biharmonic import biharmonic_fill
from marpipe.inpaint.common import fill_trace, known_pixels
from marpipe.inpaint.prior_solver import Rays, fit_volume
from marpipe.operators.projection import line_integrals, project


@dataclass(frozen=True)
class _Level:
    across: float
    along: float
    steps: int
    edge: float
    rates: tuple[float, float]


_OUTLINE = _Level(32, 32, 16, 0.08, (0.3, 0.3))
_COARSE = _Level(64, 64, 32, 0.05, (0.3, 0.15))
_FINE = _Level(176, 128, 64, 0.022, (0.3, 0.15))
_TRUST_POWER = 0.25
_GROW = 0.0
_AIR = 0.15
_REFINED_WIDTH = 1.25


@stage
def multiview_prior(scan: Projections, trace: Trace) -> Volume:
    """Reconstruct the object without its metal, from the rays outside the trace."""
    values, mask = known_pixels(scan, trace)
    geometry = scan.geometry
    filled = biharmonic_fill(values, mask)
    typical_per_mm = _typical_attenuation(filled, geometry.field_of_view_mm[1]) or scan.water_per_mm
    trust = (~mask).float()
    if _GROW:
        trust = torch.maximum(trust, _GROW * functional.max_pool2d(trust, 3, 1, 1))
    rays = Rays(filled / typical_per_mm, trust, geometry)

    spacing_mm = prior_grids.voxel_size_mm(geometry, _OUTLINE.across, _OUTLINE.along)
    outline_rays = prior_grids.lengthened(prior_grids.binned(rays, spacing_mm))
    grid = prior_grids.widest_grid(outline_rays.geometry, spacing_mm)
    volume = filled.new_zeros(grid.shape)
    volume = fit_volume(
        volume, volume + 1, grid, outline_rays, steps=_OUTLINE.steps, edge=_OUTLINE.edge, rates=_OUTLINE.rates
    )
    volume, grid = _refined(volume, grid, rays, _COARSE, 10)
    volume, grid = _refined(volume, grid, rays, _FINE, _REFINED_WIDTH)
    hu = volume.mul_(1000 * typical_per_mm / scan.water_per_mm).add_(AIR_HU)
    return Volume(hu, grid.spacing_mm, center_mm=grid.center_mm)


@stage
def inpaint_prior(scan: Projections, trace: Trace, prior: Volume | None = None) -> Projections:
    """Fill the trace with the projections of a prior volume, plus the biharmonic fill of what they miss."""

    def fill(values: Tensor, mask: Tensor) -> Tensor:
        expected = reproject(prior or multiview_prior(scan, trace), scan).to(values.device)
        return expected + biharmonic_fill(values - expected, mask)

    return fill_trace(scan, trace, fill)


def reproject(prior: Volume, scan: Projections) -> Tensor:
    """The prior's line integrals (views, rows, columns) along the scan's rays."""
    geometry = scan.geometry
    # Rays closer than half a voxel add nothing, so a fine detector is sampled sparsely and interpolated.
    row_step, column_step = (
        max(1, int(count / 2)) for count in prior_grids.pixels_per_voxel(geometry, prior.spacing_mm)
    )
    if row_step == column_step == 1:
        return project(prior, geometry, water_per_mm=scan.water_per_mm).values
    rows = range(-row_step, geometry.rows + row_step, row_step)
    columns = range(-column_step, geometry.columns + column_step, column_step)
    sparse = project(prior, geometry.window(rows, columns), water_per_mm=scan.water_per_mm).values
    dense = functional.interpolate(sparse[None], scale_factor=(row_step, column_step), mode="bilinear")[0]
    return dense[:, row_step : row_step + geometry.rows, column_step : column_step + geometry.columns].contiguous()


def _typical_attenuation(values: Tensor, field_mm: float) -> float:
    """About the attenuation per mm of a uniform cylinder with such projections, or 0 where there is only air."""
    positive = values.clamp(min=0)
    mean, mean_square = torch.stack([positive.mean(), positive.square().mean()]).tolist()
    return mean_square**2 / mean**3 / field_mm if mean > 0 else 0.0


def _refined(volume: Tensor, grid: Grid, rays: Rays, level: _Level, width: float) -> tuple[Tensor, Grid]:
    """The volume cropped to the object, on finer voxels, and fitted again within `width` fields of view."""
    geometry = rays.geometry
    support = functional.max_pool3d((volume > _AIR).float()[None], 3, stride=1, padding=1)[0]
    box = prior_grids.occupied_box(support, grid, geometry)
    spacing_mm = prior_grids.voxel_size_mm(geometry, level.across, level.along)
    grid = prior_grids.cropped_grid(grid, box, spacing_mm)
    support = functional.interpolate(support[box][None, None], grid.shape, mode="nearest-exact")[0, 0]
    volume = functional.interpolate(volume[box][None, None], grid.shape, mode="trilinear")[0, 0].mul_(support)

    rays = prior_grids.binned(rays, spacing_mm)
    inner = prior_grids.central_box(grid, width * geometry.field_of_view_mm[1])
    start, values = volume[inner].clone(), rays.values
    if start.shape != volume.shape:  # what lies further out stays as it is, and is taken off the rays
        volume[inner] = 0
        values = values - line_integrals(volume, grid, rays.geometry)
    rays = Rays(values, rays.trust**_TRUST_POWER, rays.geometry)
    volume[inner] = fit_volume(
        start,
        support[inner].contiguous(),
        prior_grids.cropped_grid(grid, inner),
        rays,
        steps=level.steps,
        edge=level.edge * level.across * spacing_mm[2] / geometry.field_of_view_mm[1],
        rates=level.rates,
    )
    return volume, grid
