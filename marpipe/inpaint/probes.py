"""Known pixels beside the trace, hidden so that fills can be judged by how well they recover them."""

import torch
from torch import Tensor

from marpipe.filters.morphology import dilate

PROBED_VIEWS = 8
_GAP_PIXELS = 3


def with_moved_copy(mask: Tensor) -> Tensor:
    """The trace, and that of the same metal a quarter of the detector further along the axis.

    No view sees the copy's place, as none sees the metal's. Pixels hidden in a few views alone would flatter the prior.
    """
    both = mask | mask.roll(mask.shape[1] // 4, 1)
    return torch.where(both.all(dim=(1, 2), keepdim=True), mask, both)


def place_probes(mask: Tensor) -> Tensor:
    """The moved copy's pixels in a few views, kept clear of the trace."""
    traced = mask.flatten(1).any(dim=1).nonzero().flatten()
    views = traced[:: -(-len(traced) // PROBED_VIEWS)]
    probes = torch.zeros_like(mask)
    probes[views] = with_moved_copy(mask[views]) & ~dilate(mask[views], _GAP_PIXELS, axes=(1, 2))
    return probes
