"""Straight lines across the trace: the baseline that other methods are measured against."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from marpipe.core.data import Projections, Trace
from marpipe.core.gradients import differentiable
from marpipe.core.stage import stage
from marpipe.inpaint.common import fill_trace
from marpipe.operators.slabs import by_slabs

Direction = Literal["rows", "columns"]


@stage
@differentiable
def inpaint_linear(scan: Projections, trace: Trace, *, along: Direction = "rows") -> Projections:
    """Bridge each run of metal pixels with a straight line.

    `along` is the direction of the lines. A line that is all metal is filled in the other direction, and a run that
    reaches the detector's border repeats its one known neighbour. It is differentiable in the scan.
    """
    return fill_trace(scan, trace, lambda values, mask: linear_fill(values, mask, along))


def linear_fill(values: Tensor, mask: Tensor, along: Direction = "rows") -> Tensor:
    """`values` (views, rows, columns) with the pixels of `mask` interpolated. Each view needs a known pixel."""
    return by_slabs(_fill_rows if along == "rows" else _fill_columns, values, mask)


def _fill_columns(values: Tensor, mask: Tensor) -> Tensor:
    return _fill_rows(values.mT, mask.mT).mT.contiguous()


def _fill_rows(values: Tensor, mask: Tensor) -> Tensor:
    filled = _bridge_runs(values, mask)
    whole_rows = mask.view(torch.uint8).amin(dim=-1, keepdim=True).bool()  # far faster than `all` on a CPU
    if whole_rows.any():
        # A column with no known pixel either takes its ends from the rows that were just filled.
        unknown = torch.where(mask.all(dim=-2, keepdim=True), whole_rows, mask)
        filled = torch.where(whole_rows, _bridge_runs(filled.mT, unknown.mT).mT, filled)
    return filled


def _bridge_runs(values: Tensor, mask: Tensor) -> Tensor:
    """Interpolate along the last axis. Only the runs are visited, by their indices into the flattened values."""
    length, filled = mask.shape[-1], values.clone(memory_format=torch.contiguous_format).view(-1)
    framed = pad(mask, (1, 1))
    line, edge = (framed[..., 1:] ^ framed[..., :-1]).flatten(end_dim=-2).nonzero(as_tuple=True)
    line_start, first, end = line[::2] * length, edge[::2], edge[1::2]
    before = torch.where(first > 0, first - 1, end).clamp_(max=length - 1)
    after = torch.where(end < length, end, before)
    counts = end - first
    run = torch.repeat_interleave(counts)
    position = torch.arange(len(run), device=run.device) - (counts.cumsum(0) - counts).index_select(0, run)
    left, right = (filled[line_start + side].index_select(0, run) for side in (before, after))
    fraction = (position + 1).to(filled.dtype) / (counts + 1).index_select(0, run)
    hidden = (line_start + first).index_select(0, run) + position
    return filled.index_copy_(0, hidden, left.lerp_(right, fraction)).view(values.shape)
