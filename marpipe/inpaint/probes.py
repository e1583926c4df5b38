"""Known pixels beside the trace, hidden so that fills can be judged by how well they recover them."""

import torch
from torch import Tensor

from marpipe.filters.morphology import dilate

PROBED_VIEWS = 8
_SHIFT = 1 / 12  # of the detector's size
_GAP_PIXELS = 3


def place_probes(mask: Tensor) -> Tensor:
    """Known pixels to hide in a few views: the trace's own shape, moved aside and kept clear of it."""
    traced = mask.flatten(1).any(dim=1).nonzero().flatten()
    views = traced[:: -(-len(traced) // PROBED_VIEWS)]
    near = dilate(mask[views], _GAP_PIXELS, axes=(1, 2))
    rows, columns = (max(round(size * _SHIFT), 2 * _GAP_PIXELS) for size in mask.shape[1:])
    probes = torch.zeros_like(mask)
    for turn, view in enumerate(views.tolist()):
        down, right = rows * (-1) ** (turn // 2), columns * (-1) ** turn
        probes[view] = mask[view].roll((down, right), (0, 1)) & ~near[turn]
    return probes
