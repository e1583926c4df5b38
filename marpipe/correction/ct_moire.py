"""The ripples that a scanner's too few views and pixels make of the metal's edges. They lie on no ray through it."""

from functools import partial

import torch
from torch import Tensor

from marpipe.filters.blur import smoothed

FINE_VOXELS, POWER_VOXELS = 0.8, 2.0
NOISE_QUANTILE, NOISE_MARGIN = 0.25, 1.5
ANATOMY_SHARE = 0.4  # of the power in the next octave, which anatomy has in the finest
STRONGEST = 16.0  # times the mean power of a slice's fitted streaks

_blurred = partial(smoothed, axes=(1, 2))


def moire(hu: Tensor, removed: Tensor, tissue: Tensor) -> Tensor:
    """The finest detail, where it has more power than the CT's noise and the coarser detail account for."""
    coarse = _blurred(hu, FINE_VOXELS)
    fine = hu - coarse
    power = _blurred(fine.square(), POWER_VOXELS)
    samples = power[tissue]
    if not len(samples):
        return torch.zeros_like(hu)
    noise = samples.kthvalue(1 + int(NOISE_QUANTILE * len(samples))).values
    anatomy = _blurred((coarse - _blurred(coarse, 2 * FINE_VOXELS)).square_(), POWER_VOXELS)
    streaks = (removed.square() * tissue).sum((1, 2), keepdim=True) / tissue.sum((1, 2), keepdim=True).clamp(min=1)
    excess = (power - NOISE_MARGIN * noise - ANATOMY_SHARE * anatomy).clamp_(min=0).minimum(STRONGEST * streaks)
    return fine * excess / (power + 1e-6)
