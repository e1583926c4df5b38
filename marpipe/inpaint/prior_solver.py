"""Fitting a volume to weighted rays: ordered subsets, a ramp-like preconditioner, momentum and edge diffusion."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.inpaint.prior_smoothing import EdgeDiffusion
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.projection import line_integrals

_SUBSET_VIEWS = 15
_STEP = 0.45  # the preconditioned operator has a norm of about 2
_MOMENTUM = 0.95
_STEPS_BETWEEN_EDGES = 8
_SHORTEST_CHORD = 0.2
_AVERAGE = 0.15
_CROWD = 1.0


@dataclass(frozen=True)
class Rays:
    """Line integrals, and how far each is trusted, from 0 to 1."""

    values: Tensor
    trust: Tensor
    geometry: Geometry


def fit_volume(
    start: Tensor, support: Tensor, grid: Grid, rays: Rays, *, steps: int, edge: float, rates: tuple[float, float]
) -> Tensor:
    """A non-negative volume inside `support` that projects to `rays`.

    `edge` sets the diffusion, whose rate falls from the first of `rates` to the second.
    """
    count = math.ceil(rays.geometry.views / (_SUBSET_VIEWS + 0.5))
    order = sorted(range(count), key=lambda index: f"{index:032b}"[::-1])  # neighbours in time lie far apart in angle
    subsets = [_Subset(rays, slice(first, None, count), support, grid) for first in order[:steps]]
    averaged = math.ceil(steps * _AVERAGE)
    volume, ahead, mean = start, start, torch.zeros_like(start)
    for step, rate in enumerate(np.geomspace(*rates, steps).tolist()):
        if step % _STEPS_BETWEEN_EDGES == 0:
            diffusion = EdgeDiffusion(volume, grid, edge)
        moved = subsets[step % count].correction(ahead).add_(ahead)
        diffusion.add_flow(ahead, moved, rate)
        moved.clamp_(min=0).mul_(support)
        volume, ahead = moved, volume.lerp(moved, 1 + min(step / (step + 3), _MOMENTUM))
        if step >= steps - averaged:  # each step leans towards its own subset, which the mean evens out
            mean.add_(volume, alpha=1 / averaged)
    return mean


class _Subset:
    """Some views, and the move of a volume that brings it close to all of them at once."""

    def __init__(self, rays: Rays, views: slice, support: Tensor, grid: Grid) -> None:
        self.geometry, self.grid, self.values = rays.geometry.select(views), grid, rays.values[views]
        chords_mm = line_integrals(support, grid, self.geometry)
        longest_mm = chords_mm.amax().clamp(min=grid.spacing_mm[2])
        self.weights = rays.trust[views] * (chords_mm + _SHORTEST_CHORD * longest_mm).rsqrt()
        self.padded = [32 * math.ceil(1.2 * length / 32) for length in self.geometry.shape[1:]]
        self.filter = _STEP / _crowding(self.geometry, self.padded, longest_mm)

    def correction(self, volume: Tensor) -> Tensor:
        misfit = (self.values - line_integrals(volume, self.grid, self.geometry)).mul_(self.weights)
        filtered = torch.fft.irfft2(torch.fft.rfft2(misfit, self.padded).mul_(self.filter), self.padded)
        weighted = filtered[:, : self.geometry.rows, : self.geometry.columns] * self.weights
        return backproject_values(weighted, self.geometry, self.grid)


def _crowding(geometry: Geometry, padded: list[int], length_mm: Tensor) -> Tensor:
    """For each view and detector frequency, how many of the views see that same wave in the object.

    A view sees a wave whose phase hardly turns along its rays. On a circle, the inverse is the ramp filter, levelled
    off where the views stop overlapping; taking it from the poses keeps the steps stable on any other orbit too.
    """
    beams = geometry.centers - geometry.sources
    beams = beams / np.linalg.norm(beams, axis=1, keepdims=True)
    # The pixel indices' gradients at the isocentre turn cycles a pixel into cycles a millimetre.
    matrices = geometry.matrices / geometry.matrices[:, 2:, 3:]
    gradients = matrices[:, :2, :3] - matrices[:, :2, 3:] * matrices[:, 2:, :3]
    turns = length_mm.new_tensor(np.pi * _CROWD * gradients @ beams.T)[..., None, None] * length_mm
    row_cycles = torch.fft.fftfreq(padded[0], device=turns.device)[:, None]
    column_cycles = torch.fft.rfftfreq(padded[1], device=turns.device)
    phases = turns[:, 0] * column_cycles + turns[:, 1] * row_cycles
    return phases.square_().add_(1).reciprocal_().sum(dim=1).clamp_(min=1)
