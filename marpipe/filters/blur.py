"""Gaussian blurs, on any device."""

from collections.abc import Iterable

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
