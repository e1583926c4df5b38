"""Square windows of one size, from detectors of any size."""

import numpy as np
import torch
from torch import Tensor

from marpipe.models.model import Batch


def cut_windows(stacks: Batch, wanted: Tensor, side: int, rng: np.random.Generator, most: int = 60) -> Batch:
    """One window from each of at most `most` views, round a random pixel of `wanted`."""
    views = torch.from_numpy(rng.permutation(len(wanted))[:most]).to(wanted.device)
    return windows_at(stacks, views, wanted[views], torch.from_numpy(rng.random(len(views))).to(views.device), side)


def windows_at(stacks: Batch, views: Tensor, wanted: Tensor, ranks: Tensor, side: int) -> Batch:
    """For each of `views`, the window round one of its wanted pixels, which a rank from 0 to 1 picks.

    A detector smaller than the window is mirrored at its borders, as the biharmonic fill assumes it to be.
    """
    _, rows, columns = wanted.shape
    seen = wanted.flatten(1).cumsum(1, dtype=torch.int32)
    pixels = torch.searchsorted(seen, (ranks[:, None] * seen[:, -1:]).int() + 1)
    down, across = _span(pixels // columns, rows, side), _span(pixels % columns, columns, side)
    index = views[:, None, None], down[:, :, None], across[:, None]
    return {name: stack.to(views.device)[index] for name, stack in stacks.items()}


def _span(centers: Tensor, size: int, side: int) -> Tensor:
    first = (centers - side // 2).clamp(0, max(size - side, 0))
    folded = (first + torch.arange(side, device=centers.device)) % (2 * size)
    return torch.minimum(folded, 2 * size - 1 - folded)
