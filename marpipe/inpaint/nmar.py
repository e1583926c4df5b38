"""Normalised metal artifact reduction (Meyer et al. 2010)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from marpipe.core.data import AIR_HU, Projections, Trace
from marpipe.core.gradients import differentiable
from marpipe.core.stage import stage
from marpipe.filters.binning import binned
from marpipe.filters.blur import smoothed
from marpipe.inpaint.common import fill_trace
from marpipe.inpaint.linear import linear_fill
from marpipe.inpaint.prior import reproject
from marpipe.reconstruction.survey import bin_size, first_reconstruction


@stage
@differentiable
def inpaint_nmar(
    scan: Projections,
    trace: Trace,
    *,
    air_hu: float = -500.0,
    bone_hu: float = 100.0,
    smoothing_mm: NonNegativeFloat = 1.2,
    offset: PositiveFloat = 3.0,
) -> Projections:
    """Divide by the projections of a prior of air, soft tissue and bone, fill linearly, and multiply back.

    The prior comes from FDK of the linear fill, so the scan needs an orbit that FDK takes. NMAR does best on a trace
    with no margin. It is differentiable in the scan, through the prior too, whose voxels keep their classes.

    air_hu: what is darker is air in the prior. Up to `bone_hu`, it is water.
    bone_hu: what is brighter keeps its value.
    smoothing_mm: the standard deviation of the blur before the thresholds, which keeps streaks out of the prior.
    offset: a line integral added to both sides of the division. A tiny one fails where the trace crosses air.
    """

    def fill(values: Tensor, mask: Tensor) -> Tensor:
        first = first_reconstruction(binned(scan.with_values(linear_fill(values, mask)), bin_size(scan)))
        hu = smoothed(first.hu, smoothing_mm / first.spacing_mm[0], axes=(0, 1, 2))
        prior = torch.where(hu > bone_hu, hu, torch.where(hu > air_hu, 0, AIR_HU))
        expected = reproject(first.with_hu(prior), scan).to(values.device) + offset
        return linear_fill((values + offset) / expected, mask) * expected - offset

    return fill_trace(scan, trace, fill)
