"""Growing and cropping masks, on any device."""

from collections.abc import Iterable

import numpy as np
import torch


def dilate(values: torch.Tensor, reach: int, *, axes: Iterable[int]) -> torch.Tensor:
    """The maximum over a box that reaches that many elements each way along the axes. A mask grows by `reach`."""
    for axis in axes:
        length, grown = values.shape[axis], values.clone()
        for shift in range(1, min(reach, length - 1) + 1):
            for source, target in ((0, shift), (shift, 0)):
                part = grown.narrow(axis, target, length - shift)
                torch.maximum(part, values.narrow(axis, source, length - shift), out=part)
        values = grown
    return values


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
        labels, _ = ndimage.label(mask[box].numpy(force=True), np.ones((3,) * mask.ndim))
        large = np.bincount(labels[labels > 0]) >= smallest
        kept[box] = torch.from_numpy(large[labels]).to(mask.device)
    return kept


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
