"""The streaks that no curve predicts: those of starved rays, of noise and of the metal's edges."""

from functools import partial

import torch
from torch import Tensor

from marpipe.core.grid import Grid
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.blur import smoothed, smoothed_mm
from marpipe.inpaint.linear import linear_fill

DOUBT_REACH_MM, PRIOR_REACH_MM = 4.0, 3.0
PASSES = 3
VIEWS_AT_ONCE = 32  # the fill's indices take several times the memory of its views
SHARPENING, BLUR_VOXELS = 3.0, 0.7  # undoes the blur of projecting and reconstructing, which would spare fine streaks


def without_streaks(
    hu: Tensor, removed: Tensor, unknown: Tensor, air: Tensor, trace: Tensor, scanner: VirtualScanner
) -> Tensor:
    """The CT without those details that are weaker than what was `removed` nearby and that only the `trace` sees.

    Where the fitted streaks were mild, the rays through the metal are believed, and the bone beside it stays sharp.
    `unknown` voxels are filled from their surroundings, and `air` stays as it is.
    """
    grid, known = scanner.grid, (~unknown).float()
    doubt = _Mean(known, grid, DOUBT_REACH_MM, axes=(1, 2))(removed.square()) + 1
    mean = _Mean(known, grid, PRIOR_REACH_MM, axes=(0, 1, 2))
    for _ in range(PASSES):
        # Lee's filter: detail stays where it varies more than the doubt.
        smooth = mean(hu)
        variance = (mean(hu.square()) - smooth.square()).clamp_(min=0)
        hu = torch.where(unknown, smooth, hu)
        weak = (hu - smooth) * doubt / (variance + doubt)
        seen = scanner.project(weak + SHARPENING * (weak - smoothed(weak, BLUR_VOXELS, axes=(1, 2))))
        for views, mask in zip(seen.split(VIEWS_AT_ONCE), trace.split(VIEWS_AT_ONCE), strict=True):
            views.sub_(linear_fill(views, mask))
        hu = hu - scanner.reconstruct(seen).masked_fill_(air, 0)
    return hu


class _Mean:
    """A Gaussian mean over the known voxels. Far from all of them it is 0."""

    def __init__(self, known: Tensor, grid: Grid, sigma_mm: float, *, axes: tuple[int, ...]) -> None:
        self._known = known
        self._blurred = partial(smoothed_mm, sigma_mm=sigma_mm, spacing_mm=grid.spacing_mm, axes=axes)
        self._weights = self._blurred(known) + 1e-6

    def __call__(self, values: Tensor) -> Tensor:
        return self._blurred(values * self._known) / self._weights
