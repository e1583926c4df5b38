"""Saving the pixels that a margin would throw away."""

import torch
import torch.nn.functional as F
from torch import Tensor

from marpipe.core.data import TRACE_THRESHOLD, Projections, Trace
from marpipe.core.stage import stage
from marpipe.inpaint.common import known_pixels
from marpipe.metal.threshold import widen_trace
from marpipe.operators.biharmonic.fill import biharmonic_fill

OUTLIER_MEDIANS = 6  # four standard deviations of a normal distribution


@stage
def remove_halo(scan: Projections, trace: Trace) -> Projections:
    """Take off the metal that blur and partial pixels leave just outside a trace that has no margin.

    The trace can then be filled without one, which keeps a pixel more of the anatomy on each side of the metal. What a
    border pixel holds is predicted from how opaque its neighbours are, by a linear fit to this scan's own border.
    """
    known, wide = known_pixels(scan, widen_trace(trace, margin_pixels=1))
    values, mask = scan.values.detach().to(known.device), trace.mask.to(known.device)
    border = wide & ~mask
    if not border.any():
        return scan
    added = values - biharmonic_fill(known, wide)
    opacity = added.clamp(min=0).neg_().expm1_().neg_().mul_(mask)
    view, row, column = border.nonzero(as_tuple=True)
    neighbours = torch.stack([*_ring_sums(opacity, view, row, column), *_ring_sums(mask, view, row, column)], dim=1)
    excess = added[view, row, column]
    surprise = excess - _fitted(neighbours, excess)
    cleaned = values.clone()
    # A pixel far above the prediction holds metal that the trace missed.
    cleaned[view, row, column] += (
        surprise.clamp(max=TRACE_THRESHOLD + OUTLIER_MEDIANS * surprise.abs().median()) - excess
    )
    return scan.with_values(cleaned)


def _ring_sums(images: Tensor, view: Tensor, row: Tensor, column: Tensor) -> list[Tensor]:
    """For some pixels, the sums over the four neighbours that share a side, and the four that share a corner."""
    padded = F.pad(images, (1, 1, 1, 1))
    sides, corners = ((0, 1), (1, 0), (1, 2), (2, 1)), ((0, 0), (0, 2), (2, 0), (2, 2))
    return [
        torch.stack([padded[view, row + down, column + right] for down, right in ring]).sum(0, dtype=torch.float32)
        for ring in (sides, corners)
    ]


def _fitted(terms: Tensor, target: Tensor) -> Tensor:
    """The least-squares fit. The small ridge keeps it defined where the terms coincide, as behind opaque metal."""
    terms = terms.double()
    ridge = torch.eye(terms.shape[1], dtype=terms.dtype, device=terms.device)
    return (terms @ torch.linalg.solve(terms.T @ terms + ridge, terms.T @ target.double())).float()
