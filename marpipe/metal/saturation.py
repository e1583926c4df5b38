"""What the metal would add to each ray, if scatter and starvation did not hide its thickness."""

import math

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Projections, Trace, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.filters.binning import binned, binned_mask, unbinned
from marpipe.filters.morphology import bounding_box, dilate
from marpipe.metal.votes import QUORUM, voting_views
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.projection import line_integrals
from marpipe.reconstruction.survey import taller_grid

LOWEST_CEILING = 2.0  # over the tissue; thin metal's highest reading is no ceiling
BLIND_DEPTH = 0.5  # a ray this near the ceiling gives only the least that the metal can add
STEEL_PER_MM, DENSEST_PER_MM = 0.6, 0.7
VOXELS_ACROSS = 128
STEPS, STEP_VIEWS = 24, 12
_MISS = -30.0  # the ballot of a view that sees no metal, where one that does counts 1
_FAINT = 0.02  # keeps the ratio of two line integrals finite
_SAMPLES = 2**18


@stage
def model_metal(scan: Projections, filled: Projections, trace: Trace) -> Projections:
    """The line integrals of a coarse volume of the metal alone: all that the trace allows, less what rays rule out.

    Behind thick metal a detector reads only scatter, so such blind rays all reach one ceiling, and give only the
    least that the metal can add. The other rays have the scatter taken off. `filled` is the scan without its metal.
    """
    values, blind = _linearised(scan, filled, trace)
    geometry = scan.geometry
    voxel_mm = max(2 * geometry.pixel_at_isocenter_mm, geometry.field_of_view_mm[1] / VOXELS_ACROSS)
    size = min(round(voxel_mm / geometry.pixel_at_isocenter_mm / 2), *scan.shape[1:])
    coarse, grid = binned(scan.with_values(values), size), taller_grid(geometry, voxel_mm)
    views = voting_views(geometry)
    traced = dilate(binned_mask(trace.mask[views].to(values.device), size), 1, axes=(1, 2))
    hull = backproject_values(torch.where(traced, 1, _MISS), coarse.geometry.select(views), grid) > QUORUM * len(views)
    if not hull.any():
        return scan.with_values(torch.zeros_like(values))
    box = bounding_box(hull)
    grid = grid.cropped(box)
    per_mm = _carved(hull[box] * STEEL_PER_MM, grid, coarse.values, binned_mask(blind, size), coarse.geometry)
    return scan.with_values(unbinned(line_integrals(per_mm, grid, coarse.geometry), size, *scan.shape[1:]))


@stage
def complete_metal(
    scan: Projections, filled: Projections, trace: Trace, model: Projections | None = None
) -> Projections:
    """The scan with its metal at full thickness, whose reconstruction shows the metal's shape without hollows or bloom.

    Scatter is taken off the rays in the trace, and those that read nothing else come from `model`, by default that
    of `model_metal`. `filled` is the scan without its metal.
    """
    model = model or model_metal(scan, filled, trace)
    require_same_geometry(scan, model)
    values, blind = _linearised(scan, filled, trace)
    values.clamp_(min=model.values.to(values.device) * blind)
    return scan.with_values(values.add_(filled.values.detach().to(values.device)))


def _linearised(scan: Projections, filled: Projections, trace: Trace) -> tuple[Tensor, Tensor]:
    """What the metal adds to each ray without scatter, and the blind rays, to which it adds at least that."""
    require_same_geometry(scan, filled)
    require_same_geometry(scan, trace)
    mask = trace.mask.to(compute_device(scan.values, filled.values))
    added, blind = torch.zeros_like(mask, dtype=torch.float32), torch.zeros_like(mask)
    if not mask.any():
        return added, blind
    tissue, measured = (part.values.detach().to(mask.device)[mask] for part in (filled, scan))
    ceiling = max(_quantile(measured, 0.999), _quantile(tissue, 0.9) + LOWEST_CEILING)
    # The logarithm of the primary beam over the scatter.
    before, behind = ((ceiling - part).clamp_(min=BLIND_DEPTH).expm1_().log_() for part in (tissue, measured))
    added.masked_scatter_(mask, before.sub_(behind).relu_())
    return added, blind.masked_scatter_(mask, measured > ceiling - BLIND_DEPTH)


def _carved(per_mm: Tensor, grid: Grid, values: Tensor, blind: Tensor, geometry: Geometry) -> Tensor:
    """Multiplicative algebraic reconstruction, in which a blind ray can add metal but not take any."""
    count = math.ceil(geometry.views / STEP_VIEWS)
    golden_steps = np.arange(STEPS) * (math.sqrt(5) - 1) / 2 % 1  # neighbours in time lie far apart in angle
    for first in (golden_steps * count).astype(int).tolist():
        views = slice(first, None, count)
        some = geometry.select(views)
        misfit = ((values[views] + _FAINT) / (line_integrals(per_mm, grid, some) + _FAINT)).clamp_(max=2).log_()
        misfit = torch.where(blind[views], misfit.relu(), misfit)
        per_mm = (backproject_values(misfit, some, grid) / some.views).exp_().mul_(per_mm).clamp_(max=DENSEST_PER_MM)
    return per_mm


def _quantile(values: Tensor, share: float) -> float:
    return float(values[:: -(-len(values) // _SAMPLES)].quantile(share))
