"""Cubic interpolation along one axis at a time, as a matrix product."""

import math

import torch


def cubic_matrix(at: torch.Tensor, size: int, step: float, *, extend: bool = True) -> torch.Tensor:
    """Catmull-Rom weights that sample `size` values at the indices `at`, which are `step` apart.

    The kernel widens where it would alias. Past the ends the last value continues, or without `extend` is zero.
    """
    width = max(1.0, abs(step))
    reach = math.ceil(2 * width)
    taps = at[:, None].floor() + torch.arange(1 - reach, reach + 1, device=at.device)
    t = ((taps - at[:, None]).abs() / width).clamp(max=2)
    weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) ** 2)
    weights /= weights.sum(1, keepdim=True)
    if not extend:
        weights *= (taps >= 0) & (taps < size)
    return at.new_zeros(len(at), size).scatter_add_(1, taps.long().clamp(0, size - 1), weights)


def apply_along(matrix: torch.Tensor, values: torch.Tensor, axis: int) -> torch.Tensor:
    """Apply a matrix along z (0), y (1) or x (2), which are the last three axes of `values`."""
    if axis == 0:
        return (matrix @ values.flatten(-2)).unflatten(-1, values.shape[-2:])
    return matrix @ values if axis == 1 else values @ matrix.T
