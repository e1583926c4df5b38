"""The smoothest surface across the trace."""

from marpipe.core.data import Projections, Trace
from marpipe.core.stage import stage
from marpipe.inpaint.common import fill_trace
from marpipe.operators.biharmonic.fill import biharmonic_fill


@stage
def inpaint_biharmonic(scan: Projections, trace: Trace) -> Projections:
    """Fill each view with the smoothest surface that meets the values and slopes round the trace.

    The result is that of scikit-image's `inpaint_biharmonic`, view by view.
    """
    return fill_trace(scan, trace, biharmonic_fill)
