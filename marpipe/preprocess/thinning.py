"""Fewer views and larger pixels."""

import numpy as np
from pydantic import PositiveInt

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage


@stage
def thin_geometry(geometry: Geometry, *, every_view: PositiveInt = 1, bin_pixels: PositiveInt = 1) -> Geometry:
    """The same scanner with fewer views or larger pixels.

    `every_view` keeps one view in so many, from the first. `bin_pixels` joins that many pixels along each side into
    one; those left over are dropped evenly from both edges.
    """
    return geometry.select(slice(None, None, every_view)).window(*binned_window(geometry, bin_pixels))


def binned_window(geometry: Geometry, bin_pixels: int, crop_pixels: int = 0) -> tuple[range, range]:
    """The first row and the first column of each bin, inside a border of so many pixels."""
    if bin_pixels + 2 * crop_pixels > min(geometry.rows, geometry.columns):
        what = f"bin_pixels ({bin_pixels})" + (f" with crop_pixels ({crop_pixels})" if crop_pixels else "")
        raise MarpipeError(f"{what} is more than the detector of {geometry} has. Lower it.")
    rows, columns = (bin_starts(crop_pixels, count - crop_pixels, bin_pixels) for count in geometry.shape[1:])
    return rows, columns


def binned_frame(frame: np.ndarray, rows: range, columns: range) -> np.ndarray:
    """The mean of each bin, in a frame that begins with the first."""
    step = rows.step
    frame = frame[: len(rows) * step, : len(columns) * step]
    return frame if step == 1 else frame.reshape(len(rows), step, len(columns), step).mean(axis=(1, 3))


def bin_starts(start: int, stop: int, bin_pixels: int) -> range:
    """The first pixel of each bin in a span. Those left over are dropped evenly from both ends."""
    return range(start + (stop - start) % bin_pixels // 2, stop - bin_pixels + 1, bin_pixels)
