"""The axis about which a CT's scanner turned, which no file states. Streaks lie in the planes across it."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.grid import Grid
from marpipe.correction.ct_hardening import hardening_streaks
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.morphology import bounding_box, dilate

SURVEY_VOXELS = 64  # along a side
MARGIN_VOXELS = 24  # round the metal
STEP_VOXELS = 3
# Nearly every CT turned about z. Another axis must remove this share of the roughness, and this many times z's share.
LEAST_SHARE, LEAST_RATIO = 0.005, 3.0


def scanner_axis(hu: Tensor, bright: Tensor, grid: Grid) -> int:
    """The array's axis for which fitted beam hardening leaves a coarse copy smoothest round the metal."""
    box = bounding_box(bright, MARGIN_VOXELS)
    sizes = [math.ceil(count / SURVEY_VOXELS) for count in hu[box].shape]
    coarse = F.avg_pool3d(hu[box][None], sizes)[0]
    hidden = dilate(F.max_pool3d(bright[box][None].float(), sizes)[0] > 0, 1, axes=(0, 1, 2))
    spacing_mm = [size * step for size, step in zip(sizes, grid.spacing_mm, strict=True)]
    if not hidden.any() or not (roughness := _roughness(coarse, hidden)):
        return 0

    shares = []
    for axis in range(3):
        values, metal = (tensor.movedim(axis, 0).contiguous() for tensor in (coarse, hidden))
        scanner = VirtualScanner(Grid(values.shape, axis_first(spacing_mm, axis)))
        streaks = hardening_streaks(values, metal, torch.zeros_like(metal), scanner)
        shares.append(1 - _roughness(values - streaks, metal) / roughness)
    best = max(shares)
    return shares.index(best) if best > max(LEAST_SHARE, LEAST_RATIO * shares[0]) else 0


def axis_first(spacing_mm: Sequence[float], axis: int) -> list[float]:
    """The spacing of `movedim(axis, 0)`."""
    return [spacing_mm[axis], *spacing_mm[:axis], *spacing_mm[axis + 1 :]]


def _roughness(hu: Tensor, hidden: Tensor) -> float:
    """Absolute differences, since squared ones would be all skin and cortex."""
    total = 0.0
    for axis in range(3):
        values, seen = hu.movedim(axis, 0), ~hidden.movedim(axis, 0)
        differences = values[STEP_VOXELS:] - values[:-STEP_VOXELS]
        total += float(differences[seen[STEP_VOXELS:] & seen[:-STEP_VOXELS]].abs().sum())
    return total
