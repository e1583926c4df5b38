"""A CT's slices without their metal: a network's guess, a virtual scan that keeps the measured rays, and a refiner."""

from pathlib import Path

import torch
from torch import Tensor

from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.blur import widely_smoothed
from marpipe.filters.morphology import dilate, erode
from marpipe.inpaint.linear import linear_fill
from marpipe.models.batches import view_batches
from marpipe.models.ct import TISSUE_HU, CtPrior, CtRefiner, SliceEvidence
from marpipe.models.weights import trained

_SOFT_HU, _BLOOM_PIXELS, _REACH_PIXELS = 250, 3, 6
_MOST_CHANGE = 2.0  # of the RMS change in soft tissue nearby; more removes more streaks, and more bone


def first_guess(hu: Tensor, weights: Path | None = None) -> tuple[Tensor, Tensor]:
    """The log-odds of metal in each voxel, and the prior for the inpainting."""
    model = trained(CtPrior, weights, hu.device)
    parts = [model.guess(hu[slices]) for slices in view_batches(torch.ones_like(hu, dtype=torch.bool))]
    log_odds, prior = map(torch.cat, zip(*parts, strict=True))
    return log_odds, prior


def gather_slice_evidence(hu: Tensor, mask: Tensor, prior: Tensor, scanner: VirtualScanner) -> SliceEvidence:
    """x + FBP(fill(A d) - A d), for what the CT holds beyond the prior, d = x - prior.

    The rays that miss the metal keep what they measured, and the others get the prior's. Only d is projected, so the
    CT is never resampled, and a body that the field of view cuts off does no harm. The metal's own voxels, clipped or
    not, are never used.
    """
    hidden = dilate(mask, 1, axes=(1, 2))
    beyond = (hu.clamp(*TISSUE_HU) - prior).masked_fill_(hidden, 0)
    paths, rays = scanner.paths(mask), scanner.project(beyond)
    inpainted = prior + beyond + scanner.reconstruct(linear_fill(rays, scanner.trace(paths)) - rays)
    return SliceEvidence(mask, hu, prior, inpainted, scanner.hardening(paths).masked_fill_(hidden, 0))


def refined_slices(evidence: SliceEvidence, weights: Path | None = None) -> Tensor:
    model = trained(CtRefiner, weights, evidence.ct.device)
    batches = (SliceEvidence(*(images[slices] for images in evidence)) for slices in view_batches(evidence.mask))
    return _within_the_streaks(torch.cat([model.tissue(batch) for batch in batches]), evidence.ct, evidence.mask)


def _within_the_streaks(tissue: Tensor, ct: Tensor, mask: Tensor) -> Tensor:
    """A streak is as strong in bone as in the soft tissue beside it, so a far larger change is the networks' error."""
    change, near = tissue - ct, dilate(mask, _BLOOM_PIXELS, axes=(1, 2))
    soft = erode(tissue.abs() < _SOFT_HU, 1, axes=(1, 2)) & ~dilate(mask, 1, axes=(1, 2))
    squares, weights = (
        widely_smoothed(values, _REACH_PIXELS, (1, 1)) for values in (change.square() * soft, soft.float())
    )
    limit = _MOST_CHANGE * ((squares + 1) / (weights + 1e-9)).sqrt()  # none where no soft tissue is near
    return torch.where(near | soft, tissue, ct + change.clamp(-limit, limit))
