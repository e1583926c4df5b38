"""What every inpainter promises, written once."""

from collections.abc import Callable

import torch
from torch import Tensor

from marpipe.core.data import Projections, Trace, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.gradients import wants_gradient


def fill_trace(scan: Projections, trace: Trace, fill: Callable[[Tensor, Tensor], Tensor]) -> Projections:
    """The scan with `fill(values, mask)` inside the trace, and its own pixels, bit for bit, outside.

    `fill` is not called for an empty trace.
    """
    values, mask = known_pixels(scan, trace)
    if not mask.any():
        return scan
    filled = fill(values, mask)
    return scan.with_values(torch.where(mask, filled, values, out=None if wants_gradient([filled, values]) else values))


def known_pixels(scan: Projections, trace: Trace) -> tuple[Tensor, Tensor]:
    """The scan's values, with zeros inside the trace, and the trace's mask, both on the device that computes."""
    require_same_geometry(scan, trace)
    device = compute_device(scan.values, trace.mask)
    mask = trace.mask.to(device)
    require_known_pixels(mask)
    return scan.values.to(device).masked_fill(mask, 0), mask


def require_known_pixels(mask: Tensor) -> None:
    if covered := mask.flatten(1).view(torch.uint8).amin(dim=1).nonzero().flatten().tolist():
        others = f" (and of {len(covered) - 1} more)" if len(covered) > 1 else ""
        raise MarpipeError(
            f"The trace covers every pixel of view {covered[0]}{others}, which leaves nothing to fill from. "
            "Check that the trace is True on metal only, raise the segmenter's threshold, or leave that view out."
        )
