"""Gaussian blurs, on any device."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch

from marpipe.core.grid import Triple


def smoothed(values: torch.Tensor, sigma: float, *, axes: Iterable[int]) -> torch.Tensor:
    """A Gaussian blur of `sigma` elements along the axes. The border's values continue."""
    if (reach := round(3 * sigma)) == 0:
        return values
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    for axis in axes:
        length = values.shape[axis]
        padded = values.index_select(
            axis, torch.arange(-reach, length + reach, device=values.device).clamp(0, length - 1)
        )
        values = torch.zeros_like(values)
        for shift, weight in enumerate(weights / weights.sum()):
            values.add_(padded.narrow(axis, shift, length), alpha=weight)
    return values


def smoothed_mm(
    values: torch.Tensor, sigma_mm: float, spacing_mm: Triple, *, axes: Iterable[int] = (0, 1, 2)
) -> torch.Tensor:
    """`smoothed` for a volume, by the same distance along each of the axes."""
    for axis in axes:
        values = smoothed(values, sigma_mm / spacing_mm[axis], axes=(axis,))
    return values


def widely_smoothed(images: torch.Tensor, sigma_mm: float, pixel_mm: tuple[float, float]) -> torch.Tensor:
    """A Gaussian blur of the last two axes, whose cost does not grow with its width. The border's values continue."""
    down, across = (
        _through_cells(length, sigma_mm / pitch_mm, images.device)
        for length, pitch_mm in zip(images.shape[-2:], pixel_mm, strict=True)
    )
    return down[1] @ (down[0] @ images @ across[0].T) @ across[1].T


def widely_smoothed_volume(values: torch.Tensor, sigma_mm: float, spacing_mm: Triple) -> torch.Tensor:
    """`widely_smoothed` along z, y and x."""
    gather, scatter = _through_cells(len(values), sigma_mm / spacing_mm[0], values.device)
    return torch.tensordot(scatter, widely_smoothed(torch.tensordot(gather, values, 1), sigma_mm, spacing_mm[1:]), 1)


@lru_cache(maxsize=64)
def _through_cells(length: int, sigma: float, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The blur as two matrices: half of its variance on the way to a coarse row of cells, and half on the way back."""
    half = sigma / math.sqrt(2)
    cells = torch.arange(-4 * half, length + 4 * half, max(half, 0.5), dtype=torch.float64)
    pixels = torch.arange(-math.ceil(8 * half), length + math.ceil(8 * half))
    log_weights = -0.5 * ((cells[:, None] - pixels) / half) ** 2
    gather = cells.new_zeros(len(cells), length).index_add_(1, pixels.clamp(0, length - 1), log_weights.softmax(1))
    scatter = log_weights.T[(pixels >= 0) & (pixels < length)].softmax(1)
    # Denormal numbers would slow the products down a hundredfold.
    gather, scatter = (torch.where(part > 1e-9, part, 0).to(device, torch.float32) for part in (gather, scatter))
    return gather, scatter
