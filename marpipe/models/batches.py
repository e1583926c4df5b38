"""Running a network over the views of a scan in bounded memory."""

from torch import Tensor

_PIXELS_AT_ONCE = {"cuda": 2**22, "cpu": 2**17}  # enough to fill a GPU; little enough to stay in a CPU's cache


def view_batches(mask: Tensor, batch: int | None = None) -> tuple[Tensor, ...]:
    """The indices of the views that have something to fill, in groups of `batch` or of what suits the device."""
    views = mask.flatten(1).any(dim=1).nonzero().flatten()
    return views.split(batch or max(1, _PIXELS_AT_ONCE[mask.device.type] // mask[0].numel()))
