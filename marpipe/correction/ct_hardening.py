"""The streaks that follow from how much metal a ray crosses: beam hardening, scatter and bloom.

What a ray reads is a smooth curve of its metal and its tissue. The curve is a sum of a few terms, each term is
reconstructed, and their weights are those that leave the CT flattest round the metal.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from marpipe.core.data import AIR_HU
from marpipe.core.grid import Grid
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.morphology import dilate_mm

TISSUE_HU = 500.0  # about what the metal displaced
BENDS = 0.04, 0.12, 0.35, 1.0  # where each term levels off, as shares of the longest path through metal
TISSUE_EFFECT = 0.2  # about how much a unit of tissue's line integral changes the metal's
FITTED_SLICES, FITTED_REACH_MM = 24, 25.0
STEP_MM = 4.0  # differences over less see the aliasing, and over more the anatomy
USUAL_WEIGHT, ANATOMY_MM3 = 2.0, 400.0  # a term's weight before the fit; the tissue that gives one independent sample
ROUNDS = 3


def hardening_streaks(hu: Tensor, hidden: Tensor, clipped: Tensor, scanner: VirtualScanner) -> Tensor:
    """What the metal in `hidden` adds to the voxels outside it. `clipped` voxels have no say in the fit."""
    metal = scanner.project((hu - TISSUE_HU).clamp_(min=0) * hidden)
    tissue = scanner.project(hu.masked_fill(hidden, TISSUE_HU) - AIR_HU)
    longest = float(metal.max()) + 1e-9
    tissue.sub_((tissue * metal).sum() / (metal.sum() + 1e-9)).mul_(TISSUE_EFFECT)

    slices = hidden.flatten(1).any(dim=1).nonzero()[:, 0]
    slices = slices[:: math.ceil(len(slices) / FITTED_SLICES)]
    few = VirtualScanner(Grid(hu[slices].shape, scanner.grid.spacing_mm))
    trusted = dilate_mm(hidden[slices], FITTED_REACH_MM, few.grid.spacing_mm) & ~hidden[slices] & ~clipped[slices]
    images = map(few.reconstruct, _terms(metal[:, slices], tissue[:, slices], longest))
    terms = torch.stack([_differences(image, trusted, few.grid) for image in images])
    weights = _fitted(terms, _differences(hu[slices], trusted, few.grid), ANATOMY_MM3 / math.prod(few.grid.spacing_mm))

    curve = torch.zeros_like(metal)
    for weight, term in zip(weights.tolist(), _terms(metal, tissue, longest), strict=True):
        curve.add_(term, alpha=weight)
    return scanner.reconstruct(curve)


def _terms(metal: Tensor, tissue: Tensor, longest: float) -> Iterator[Tensor]:
    """Scaled so that real curves have weights of the order of 1."""

    def levelled(bend: float) -> Tensor:
        return torch.expm1(metal / (-bend * longest)).mul_(-bend * longest)

    yield metal
    yield from (levelled(bend).sub_(metal) for bend in BENDS)
    yield from (metal * tissue, levelled(BENDS[1]).mul_(tissue))


def _differences(image: Tensor, trusted: Tensor, grid: Grid) -> Tensor:
    """Between trusted voxels a step apart, along y and along x."""
    parts = []
    for axis in 1, 2:
        step = max(1, round(STEP_MM / grid.spacing_mm[axis]))
        parts.append((image - image.roll(step, axis))[trusted & trusted.roll(step, axis)])
    return torch.cat(parts).double()


def _fitted(terms: Tensor, seen: Tensor, voxels_per_sample: float) -> Tensor:
    """Ridge regression. Without the ridge, a wire's faint streaks would be blown up to cancel a cortex."""
    weights = terms.new_zeros(len(terms))
    for _ in range(ROUNDS):  # what a fit leaves is anatomy, which sets the ridge of the next
        ridge = (seen - weights @ terms).square().mean().nan_to_num() * voxels_per_sample / USUAL_WEIGHT**2 + 1e-6
        weights = torch.linalg.solve(terms @ terms.T + ridge.expand(len(terms)).diag(), terms @ seen)
    return weights
