"""Choosing among fills by how well each recovers known pixels beside the trace."""

from collections.abc import Callable

import torch
from torch import Tensor

from marpipe.segment.morphology import dilate

# Takes values and a mask for some of a scan's views, and those views' indices.
Candidate = Callable[[Tensor, Tensor, Tensor], Tensor]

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


def probe_errors(candidates: dict[str, Candidate], values: Tensor, mask: Tensor, probes: Tensor) -> dict[str, float]:
    """Each candidate's mean absolute error on the probes, when it sees neither them nor the trace."""
    views = probes.flatten(1).any(dim=1).nonzero().flatten()
    values, hidden, probes = values[views], (mask | probes)[views], probes[views]
    known = values.masked_fill(hidden, 0)
    return {
        name: float((fill(known, hidden, views) - values)[probes].abs().mean()) for name, fill in candidates.items()
    }
