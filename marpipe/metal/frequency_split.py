"""Frequency-split blending (Meyer et al. 2012)."""

from functools import partial

from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, Trace, Volume
from marpipe.core.gradients import differentiable
from marpipe.core.stage import stage
from marpipe.filters.blur import smoothed_mm
from marpipe.filters.morphology import dilate, dilate_mm
from marpipe.metal.restore import locate_metal

BLOOM_VOXELS = 2


@stage
@differentiable
def blend_frequencies(
    volume: Volume,
    uncorrected: Volume,
    trace: Trace,
    *,
    split_mm: PositiveFloat = 1.0,
    reach_mm: PositiveFloat = 10.0,
) -> Volume:
    """Near the metal, take the fine detail from the uncorrected volume and the rest from the corrected one.

    That brings back the edges which a fill blurs, and with them the metal's noise and finest streaks. Give `volume`
    before the metal is put back.

    split_mm: the standard deviation of the Gaussian that parts fine detail from the rest.
    reach_mm: how far from the metal the uncorrected detail has fallen to half its weight.
    """
    metal = locate_metal(volume, uncorrected, trace)
    if not metal.any():
        return volume
    hu = volume.hu.to(metal.device)
    blurred = partial(smoothed_mm, spacing_mm=volume.spacing_mm)
    # The metal's own edge is left out of the split, or it would ring.
    tissue = (~dilate(metal, BLOOM_VOXELS, axes=(0, 1, 2)) & (hu != AIR_HU)).float()
    lost = (uncorrected.hu.to(hu.device) - hu) * tissue
    detail = (lost - blurred(lost, split_mm) / blurred(tissue, split_mm).clamp_(min=1e-6)) * tissue
    near = dilate_mm(metal, reach_mm, volume.spacing_mm)
    return volume.with_hu(hu + blurred(near.float(), reach_mm / 4) * detail)
