"""Straight lines across the trace: the baseline that other methods are measured against."""

from typing import Literal

import torch
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.stage import stage
from marpipe.inpaint.common import fill_trace

Direction = Literal["rows", "columns"]


@stage
def inpaint_linear(scan: Projections, trace: Trace, *, along: Direction = "rows") -> Projections:
    """Bridge each run of metal pixels with a straight line.

    `along` is the direction of the lines. A line that is all metal is filled in the other direction, and a run that
    reaches the detector's border repeats its one known neighbour.
    """
    return fill_trace(scan, trace, lambda values, mask: linear_fill(values, mask, along))


def linear_fill(values: Tensor, mask: Tensor, along: Direction = "rows") -> Tensor:
    """`values` (views, rows, columns) with the pixels of `mask` interpolated. Each view needs a known pixel."""
    if along == "columns":
        return linear_fill(values.mT, mask.mT).mT.contiguous()
    filled = _bridge_runs(values, mask)
    whole_rows = mask.all(dim=-1, keepdim=True)
    if whole_rows.any():
        # A column with no known pixel either takes its ends from the rows that were just filled.
        unknown = torch.where(mask.all(dim=-2, keepdim=True), whole_rows, mask)
        filled = torch.where(whole_rows, _bridge_runs(filled.mT, unknown.mT).mT, filled)
    return filled


def _bridge_runs(values: Tensor, mask: Tensor) -> Tensor:
    """Interpolate along the last axis."""
    length = mask.shape[-1]
    position = torch.arange(length, dtype=torch.int32, device=mask.device)
    before = torch.where(mask, -1, position).cummax(dim=-1).values
    after = torch.where(mask, length, position).flip(-1).cummin(dim=-1).values.flip(-1)
    before = torch.where(before < 0, after, before).clamp_(max=length - 1)
    after = torch.where(after == length, before, after)
    fraction = (position - before).to(values.dtype) / (after - before).clamp_(min=1)
    return values.gather(-1, before.long()).lerp_(values.gather(-1, after.long()), fraction)
