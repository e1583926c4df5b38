"""The axis about which a CT's scanner turned, which no file states. Streaks lie in the planes across it."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.grid import Grid
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.morphology import bounding_box, dilate

BRIGHT_HU = 2500.0
SURVEY_VOXELS = 64  # along a side
MARGIN_VOXELS = 24  # round the metal
STEP_VOXELS = 3
LARGEST_STEP_HU = 100.0  # larger ones are skin and cortex
LEAST_LEAD = 0.07  # in correlation, of another axis over z, about which nearly every CT turned


def scanner_axis(hu: Tensor, grid: Grid) -> int:
    """The array's axis for which the streaks of beam hardening, FBP(-L^2), look most like the CT round the metal."""
    if min(hu.shape) == 1:
        return hu.shape.index(1)
    if not (bright := hu > BRIGHT_HU).any():
        return 0
    box = bounding_box(bright, MARGIN_VOXELS)
    sizes = [math.ceil(count / SURVEY_VOXELS) for count in hu[box].shape]
    coarse, metal = F.avg_pool3d(hu[box][None], sizes)[0], F.avg_pool3d(bright[box][None].float(), sizes)[0]
    hidden = dilate(metal > 0, 1, axes=(0, 1, 2))
    spacing_mm = [size * step for size, step in zip(sizes, grid.spacing_mm, strict=True)]
    steps = _steps(coarse, hidden)

    correlations = []
    for axis in range(3):
        slices, (_, height_mm, width_mm) = metal.movedim(axis, 0), axis_first(spacing_mm, axis)
        scanner = VirtualScanner(slices, height_mm / width_mm)
        streaks = _steps(scanner.reconstruct(-scanner.paths(slices).square()).movedim(0, axis), hidden)
        streaks = (streaks / (streaks.std() + 1e-9)).tanh()
        correlations.append(float(F.cosine_similarity((steps / LARGEST_STEP_HU).tanh(), streaks, dim=0)))
    best = max(correlations)
    return correlations.index(best) if best > max(correlations[0], 0) + LEAST_LEAD else 0


def axis_first(spacing_mm: Sequence[float], axis: int) -> list[float]:
    """The spacing of `movedim(axis, 0)`."""
    return [spacing_mm[axis], *spacing_mm[:axis], *spacing_mm[axis + 1 :]]


def _steps(hu: Tensor, hidden: Tensor) -> Tensor:
    """The differences between voxels of tissue a few apart, along every axis."""
    steps = []
    for axis in range(3):
        values, seen = hu.movedim(axis, 0), ~hidden.movedim(axis, 0)
        steps.append((values[STEP_VOXELS:] - values[:-STEP_VOXELS])[seen[STEP_VOXELS:] & seen[:-STEP_VOXELS]])
    return torch.cat(steps)
