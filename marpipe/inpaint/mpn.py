"""The paper's learned baseline."""

from typing import Annotated

from pydantic import PositiveInt
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.files import IfNone, PathOrText
from marpipe.core.progress import track
from marpipe.core.stage import stage
from marpipe.inpaint.common import fill_trace
from marpipe.models.batches import view_batches
from marpipe.models.mpn import MaskPyramidNetwork
from marpipe.models.weights import trained, weight_file

Weights = Annotated[PathOrText | None, IfNone(weight_file(MaskPyramidNetwork))]


@stage
def inpaint_mpn(
    scan: Projections, trace: Trace, *, weights: Weights = None, batch: PositiveInt | None = None
) -> Projections:
    """Fill each view with one call of a mask pyramid network (Liao et al. 2019).

    weights: a file from `marpipe train`; by default the shipped one, trained on metal traces.
    batch: the views in one call, which changes only time and memory.
    """

    def fill(values: Tensor, mask: Tensor) -> Tensor:
        model = trained(MaskPyramidNetwork, weights, values.device)
        filled = values.clone()
        for views in track(view_batches(mask, batch), "Filling with MPN"):
            filled[views] = model.fill(values[views], mask[views])
        return filled

    return fill_trace(scan, trace, fill)
