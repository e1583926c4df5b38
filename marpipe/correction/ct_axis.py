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
GAINS = [2 ** (step / 2) for step in range(-10, 9)]  # of the hardening's streaks, from titanium's to gold's
# Nearly every CT turned about z. Another axis must remove this share of the roughness, and this many times z's share.
LEAST_SHARE, LEAST_RATIO = 0.005, 3.0


def scanner_axis(hu: Tensor, grid: Grid) -> int:
    """The array's axis for which fitted beam hardening leaves a coarse copy smoothest round the metal."""
    if min(hu.shape) == 1:
        return hu.shape.index(1)
    if not (bright := hu > BRIGHT_HU).any():
        return 0
    box = bounding_box(bright, MARGIN_VOXELS)
    sizes = [math.ceil(count / SURVEY_VOXELS) for count in hu[box].shape]
    coarse = F.avg_pool3d(hu[box][None], sizes)[0]
    hidden = dilate(F.max_pool3d(bright[box][None].float(), sizes)[0] > 0, 1, axes=(0, 1, 2))
    spacing_mm = [size * step for size, step in zip(sizes, grid.spacing_mm, strict=True)]
    if not hidden.any() or not (roughness := float(_steps(coarse, hidden).abs().sum())):
        return 0

    shares = []
    for axis in range(3):
        values, metal = (tensor.movedim(axis, 0).contiguous() for tensor in (coarse, hidden))
        _, height_mm, width_mm = axis_first(spacing_mm, axis)
        scanner = VirtualScanner(values, height_mm / width_mm)
        steps, streaks = _steps(values, metal), _steps(scanner.hardening(scanner.paths(metal)), metal)
        # Absolute differences, since squared ones would be all skin and cortex.
        left = min(float((steps - gain * streaks).abs().sum()) for gain in GAINS)
        shares.append(1 - left / roughness)
    best = max(shares)
    return shares.index(best) if best > max(LEAST_SHARE, LEAST_RATIO * shares[0]) else 0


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
