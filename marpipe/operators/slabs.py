"""Many passes over a large array, made a slab at a time, so that their temporaries stay in the processor's cache."""

from collections.abc import Callable

from torch import Tensor

from marpipe.core.gradients import wants_gradient

_ELEMENTS_AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
_SLICES_PER_HALO = 6  # keeps the slices that are computed twice to a third


def by_slabs(function: Callable[..., Tensor], *tensors: Tensor, halo: int = 0) -> Tensor:
    """`function(*tensors)`, for a function whose slice k depends only on the slices within `halo` of k."""
    length, device = len(tensors[0]), tensors[0].device
    count = max(1, _SLICES_PER_HALO * halo, _ELEMENTS_AT_ONCE[device.type] // tensors[0][0].numel())
    if count >= length or wants_gradient(tensors):  # autograd would copy the whole array for each slab
        return function(*tensors)
    for start in range(0, length, count):
        before = min(start, halo)
        slab = function(*(tensor[start - before : start + count + halo] for tensor in tensors))
        if not start:
            result = slab.new_empty(length, *slab.shape[1:])
        result[start : start + count] = slab[before : before + count]
    return result
