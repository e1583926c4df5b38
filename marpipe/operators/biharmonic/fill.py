"""The smoothest surface across a hole: L L u = 0, where L is the Laplacian with mirrored borders."""

import torch
from torch import Tensor

from marpipe.core.errors import MarpipeError
from marpipe.operators.biharmonic.pyramid import MAX_ITERATIONS, Pyramid

_PIXELS_AT_ONCE = 2**25  # keeps the solver's scratch memory near 1 GB


def biharmonic_fill(values: Tensor, mask: Tensor) -> Tensor:
    """`values` (..., views, rows, columns) with the pixels of `mask` (views, rows, columns) filled.

    Leading axes are channels that share the mask. Each image is clipped to the range of its known pixels, so each
    view needs one. The values inside the mask are never read.
    """
    if values.is_cuda:
        from marpipe.operators.biharmonic.gpu import solve
    else:
        from marpipe.operators.biharmonic.cpu import solve

    mask = mask.to(values.device)
    images = values.detach().reshape(-1, *mask.shape)
    views_at_once = max(1, _PIXELS_AT_ONCE // images[:, 0].numel())
    parts = []
    for part, hidden in zip(images.split(views_at_once, dim=1), mask.split(views_at_once), strict=True):
        lowest = part.masked_fill(hidden, torch.inf).amin(dim=(2, 3), keepdim=True)
        highest = part.masked_fill(hidden, -torch.inf).amax(dim=(2, 3), keepdim=True)
        filled = part.masked_fill(hidden, 0).double().contiguous()
        if solve(filled, Pyramid(hidden)) >= MAX_ITERATIONS:
            raise MarpipeError(
                f"The biharmonic fill did not converge in {MAX_ITERATIONS} iterations. "
                "Check that the trace leaves enough of each view to fill from, or use inpaint_linear."
            )
        parts.append(filled.to(values.dtype).clamp_(lowest, highest))
    return torch.cat(parts, dim=1).reshape(values.shape)
