"""Fitting a volume to weighted rays: ordered subsets, a ramp-like preconditioner, momentum and edge diffusion."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.progress import track
from marpipe.operators.backprojection import backproject_values
from marpipe.operators.projection import line_integrals
from marpipe.reconstruction.diffusion import EdgeDiffusion

_SUBSET_VIEWS = 15
_STEP = 0.43  # the preconditioned operator's norm is about 2, and momentum turns unstable above a step of 0.5
_HEAD_START = 8  # steps of Nesterov's schedule to skip, since each level starts from a fair volume
_STEPS_BETWEEN_EDGES = 8
_CHORD_FLOOR = 0.2  # of the longest; keeps rays that graze the grid from counting too much
_TRUST_POWER = 0.25  # a bin counts almost fully even if most of its pixels were filled


@dataclass(frozen=True)
class Rays:
    """Line integrals, and the share of each pixel that was measured rather than filled."""

    values: Tensor
    known: Tensor
    geometry: Geometry


@dataclass(frozen=True)
class Level:
    """One level of detail. Lengths are in widths of the field of view."""

    across: int  # voxels a unit length, across the rotation axis
    along: float  # the same, along it
    steps: int
    edge: float  # the gradient that counts as an edge
    rates: tuple[float, float]  # of the diffusion, in the first and the last step
    averaged: int = 1  # the result is the mean of so many last steps, in which the subsets' noise cancels
    momentum: float = 0.95  # the most that Nesterov's schedule rises to


def typical_attenuation(values: Tensor, field_mm: float) -> float:
    """About the attenuation per mm of a uniform cylinder with such projections, or 0 where there is only air."""
    positive = values.clamp(min=0)
    mean, mean_square = torch.stack([positive.mean(), positive.square().mean()]).tolist()
    return mean_square**2 / mean**3 / field_mm if mean > 0 else 0.0


def subset_count(geometry: Geometry) -> int:
    """The steps that it takes to use every view once."""
    return math.ceil(geometry.views / _SUBSET_VIEWS)


def fit_volume(start: Tensor, grid: Grid, rays: Rays, level: Level) -> Tensor:
    """A non-negative, piecewise smooth volume that projects to the known rays."""
    count = subset_count(rays.geometry)
    order = sorted(range(count), key=lambda index: f"{index:032b}"[::-1])  # neighbours in time lie far apart in angle
    subsets = [_Subset(rays, slice(first, None, count), grid) for first in order[: level.steps]]
    edge = level.edge * grid.spacing_mm[2] / float(rays.geometry.field_of_view_mm[1])
    diffusion = EdgeDiffusion(start, grid, edge)
    volume, ahead, total = start, start.clone(), torch.zeros_like(start)
    for step, rate in enumerate(track(np.geomspace(*level.rates, level.steps).tolist(), "Fitting the volume")):
        if step % _STEPS_BETWEEN_EDGES == 0:
            diffusion.find_edges(volume)
        moved = subsets[step % count].correction(ahead).add_(ahead)
        diffusion.add_flow(ahead, moved, rate)
        momentum = min(1 - 3 / (step + _HEAD_START + 3), level.momentum)
        volume, ahead = moved, torch.lerp(volume, moved.clamp_(min=0), 1 + momentum, out=ahead)
        if step >= level.steps - level.averaged:
            total += volume
    return total.div_(level.averaged)


class _Subset:
    """Some views, and the move of a volume that brings it close to all of them at once."""

    def __init__(self, rays: Rays, views: slice, grid: Grid) -> None:
        self.geometry, self.grid, self.values = rays.geometry.select(views), grid, rays.values[views]
        chords_mm = line_integrals(self.values.new_ones(grid.shape), grid, self.geometry)
        longest_mm = chords_mm.amax().clamp(min=grid.spacing_mm[2])
        self.weights = rays.known[views] ** _TRUST_POWER * (chords_mm + _CHORD_FLOOR * longest_mm).rsqrt()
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
    turns = length_mm.new_tensor(np.pi * gradients @ beams.T)[..., None, None] * length_mm
    row_cycles = torch.fft.fftfreq(padded[0], device=turns.device)[:, None]
    column_cycles = torch.fft.rfftfreq(padded[1], device=turns.device)
    phases = turns[:, 0] * column_cycles + turns[:, 1] * row_cycles
    return phases.square_().add_(1).reciprocal_().sum(dim=1).clamp_(min=1)
