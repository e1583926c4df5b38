"""The projections without their metal: made linear, inpainted, and corrected with the rays through the metal."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from marpipe.core.data import TRACE_THRESHOLD, Projections, Volume
from marpipe.core.progress import track
from marpipe.correction.detail import multiview_detail
from marpipe.filters.blur import smoothed
from marpipe.inpaint.prior import fitted_prior, reproject
from marpipe.inpaint.score import FEWEST_PRIOR_VIEWS, posterior_centre
from marpipe.metal.fit import FittedMetal, transmission, with_margin
from marpipe.metal.veil import open_primary, primary_in, veil
from marpipe.models.batches import view_batches
from marpipe.models.conditional import Condition, ConditionalScore
from marpipe.models.refiner import ERROR, Evidence, Refiner
from marpipe.models.weights import file_in, trained
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.reconstruction.survey import noise_in_air

# What the biharmonic inpainting counts for in the multi-view prior. With less, whatever the views disagree on piles up
# beside the metal, where no measured ray objects. With more, the prior only repeats that inpainting.
_ANCHOR_SHARE = 2e-4
_PRIOR = {"voxels": 128, "steps": 40, "smoothing": 2}
_MIRRORS = (), (1, 2)


class _Inpainting(NamedTuple):
    """Line integrals of the primary beam, with and without the other views' help."""

    values: Tensor
    deviation: Tensor
    single_view: Tensor
    prior: Volume | None
    beyond_prior: Tensor


def without_metal(scan: Projections, mask: Tensor, metal: FittedMetal, weights: Path | None) -> Projections:
    """What the scanner would have read without the metal, glare and scatter included."""
    evidence = gather_evidence(scan, mask, metal, file_in(weights, ConditionalScore))
    return scan.with_values(refined(evidence, file_in(weights, Refiner)), uncertainty=evidence.deviation)


def refined(evidence: Evidence, weights: Path | None = None) -> Tensor:
    """The inpainted scan plus the refiner's correction, as a mean over mirror images."""
    model, values = trained(Refiner, weights, evidence.mask.device), evidence.inpainted.clone()
    for views in track(view_batches(evidence.mask), "Reading the rays through metal"):
        for axes in _MIRRORS:
            mirrored = Evidence(*(images.flip(axes) for images in evidence.select(views)))
            values[views] += model.correction(mirrored).flip(axes) / len(_MIRRORS)
    return values


def gather_evidence(scan: Projections, mask: Tensor, metal: FittedMetal, score: Path | None = None) -> Evidence:
    """The inpainted scan, and all that bears on the inpainting's error.

    Beside the trace, the tissue's primary is P = (I - S) / T. That is what is inpainted, since only its line integrals
    add up across views. The result is P plus the veil of the metal-free scan, which holds the glare and the scatter
    that the metal had withheld.
    """
    geometry, weights = scan.geometry, metal.model.veil_weights.detach()
    intensity, own_veil = (-scan.values).exp(), veil(scan.values, geometry, weights)
    shaded = primary_in(intensity, own_veil)
    beside = shaded / _passed_beside(metal, scan, mask, -shaded.log())
    inpainting = _inpaint(scan.with_values(-(beside / open_primary(weights)).log()), mask, score)
    primary = (-inpainting.values).exp() * open_primary(weights)

    passed = transmission(metal, scan, mask, -primary.log(), polish=True)
    expected = primary * passed + own_veil
    misfit, visibility = (scan.values + expected.log()).mul_(mask), primary * passed / expected

    # Beside the trace only changes are added to the reading, so that `primary_in`'s floor leaves no mark.
    unveiled = torch.where(mask, primary, intensity - own_veil + primary - shaded)
    inpainted = -(unveiled + own_veil).log()
    for _ in range(2):
        inpainted = -(unveiled + veil(inpainted, geometry, weights)).maximum(primary).log()

    detail = torch.zeros_like(misfit)
    if inpainting.prior is not None:
        trust = visibility / (visibility.square() + 0.1) * inpainting.deviation / (inpainting.deviation + ERROR)
        seen = smoothed(misfit.clamp(-4 * ERROR, 4 * ERROR) * trust, 0.7, axes=(1, 2))
        detail = multiview_detail(scan.with_values(inpainting.beyond_prior + seen), inpainting.prior)
    contrast = primary * inpainted.exp()
    return Evidence(
        mask=mask,
        visibility=visibility,
        contrast=contrast,
        inpainted=inpainted,
        deviation=inpainting.deviation * contrast,
        single_view=(inpainting.single_view - inpainting.values) * contrast,
        metal=-passed.log(),
        misfit=misfit,
        noise=noise_in_air(scan.values, order=2) * (scan.values / 2).exp(),
        beyond_prior=inpainting.beyond_prior * contrast,
        detail=detail * contrast,
    )


def _passed_beside(metal: FittedMetal, scan: Projections, mask: Tensor, shaded: Tensor) -> Tensor:
    """The metal's T beside the trace, where it takes little more than the pixel holds above its surroundings."""
    excess = (shaded - biharmonic_fill(shaded, with_margin(mask))).relu_()
    passed = transmission(metal, scan, mask, shaded, polish=False)
    return passed.maximum((-excess - TRACE_THRESHOLD).exp()).masked_fill_(mask, 1)


def _inpaint(scan: Projections, mask: Tensor, weights: Path | None) -> _Inpainting:
    """The score model, with a multi-view prior that the biharmonic inpainting anchors."""
    smooth = biharmonic_fill(scan.values, mask)
    prior, condition = None, Condition(mask, smooth, smooth, torch.zeros_like(smooth))
    if scan.geometry.views >= FEWEST_PRIOR_VIEWS:
        prior = fitted_prior(scan.with_values(smooth), torch.where(mask, _ANCHOR_SHARE, 1.0), **_PRIOR)
        projected = reproject(prior, scan)
        condition = Condition(mask, smooth, projected + biharmonic_fill(scan.values - projected, mask), projected)
    values, deviation = posterior_centre(trained(ConditionalScore, weights, mask.device), condition, mirrors=1)
    values = torch.where(mask, values, scan.values)
    return _Inpainting(values, deviation, smooth, prior, (values - condition.prior) * (prior is not None))
