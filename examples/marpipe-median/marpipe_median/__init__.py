"""An example of a stage from outside marpipe."""

import numpy as np
from pydantic import PositiveInt
from scipy.ndimage import median_filter

import marpipe as mp


@mp.stage
def inpaint_median(scan: mp.Projections, trace: mp.Trace, *, rows: PositiveInt = 5) -> mp.Projections:
    """Fill the trace linearly, then take each filled pixel's median over so many rows."""
    filled = mp.inpaint_linear(scan, trace).numpy()
    return scan.with_values(np.where(trace.numpy(), median_filter(filled, (1, rows, 1)), filled))
