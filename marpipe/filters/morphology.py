"""Growing and cropping masks, on any device."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch

from marpipe.core.grid import Triple


def dilate(values: torch.Tensor, reach: int, *, axes: Iterable[int]) -> torch.Tensor:
    """The maximum over a box that reaches that many elements each way along the axes. A mask grows by `reach`."""
    return _extreme(torch.maximum, values, reach, axes)


def erode(values: torch.Tensor, reach: int, *, axes: Iterable[int]) -> torch.Tensor:
    """The minimum over the same box. A mask shrinks by `reach`, but not from the array's border."""
    return _extreme(torch.minimum, values, reach, axes)


def dilate_mm(values: torch.Tensor, reach_mm: float, spacing_mm: Triple) -> torch.Tensor:
    """`dilate` for a volume, by at least that distance along each axis."""
    for axis, step_mm in enumerate(spacing_mm):
        values = dilate(values, math.ceil(reach_mm / step_mm), axes=(axis,))
    return values


def _extreme(pick: Callable[..., torch.Tensor], values: torch.Tensor, reach: int, axes: Iterable[int]) -> torch.Tensor:
    given = values
    for axis in axes:
        length, reached = values.shape[axis], 0
        while reached < min(reach, length - 1):
            shift = min(reached + 1, reach - reached, length - 1)  # each pass doubles the box
            inner, grown = length - shift, torch.empty_like(values)
            ahead, behind = values.narrow(axis, shift, inner), values.narrow(axis, 0, inner)
            pick(behind, ahead, out=grown.narrow(axis, 0, inner))
            grown.narrow(axis, inner, shift).copy_(values.narrow(axis, inner, shift))
            pick(grown.narrow(axis, shift, inner), behind, out=grown.narrow(axis, shift, inner))
            values, reached = grown, reached + shift
    return values.clone() if values is given else values


def bounding_box(mask: torch.Tensor, padding: int = 0) -> tuple[slice, ...]:
    """The smallest box that holds a mask that is not empty, widened where there is room."""
    box = []
    for axis, length in enumerate(mask.shape):
        # The maximum of bytes is several times faster than `any` on a CPU.
        held = mask.view(torch.uint8).amax([other for other in range(mask.ndim) if other != axis]).nonzero()
        box.append(slice(max(0, int(held[0]) - padding), min(length, int(held[-1]) + 1 + padding)))
    return tuple(box)


def large_parts(mask: torch.Tensor, smallest: float) -> torch.Tensor:
    """The mask's connected parts of at least `smallest` elements. Corners connect."""
    from scipy import ndimage

    kept = torch.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask)
        held = mask[box].contiguous().numpy(force=True)
        labels = ndimage.label(held, np.ones((3,) * mask.ndim))[0][held]
        kept[mask] = torch.from_numpy(np.bincount(labels)[labels] >= smallest).to(mask.device)
    return kept


def seeded_parts(mask: torch.Tensor, seeds: torch.Tensor) -> torch.Tensor:
    """The mask's connected parts that hold a seed. Corners connect."""
    from scipy import ndimage

    kept = torch.zeros_like(mask)
    if seeds.any():
        box = bounding_box(mask)
        labels = ndimage.label(mask[box].numpy(force=True), np.ones((3,) * mask.ndim))[0]
        kept[box] = torch.from_numpy(np.isin(labels, labels[(seeds & mask)[box].numpy(force=True)])).to(mask.device)
    return kept
