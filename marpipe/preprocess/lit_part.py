"""The part of a scan that is kept: the views with the beam on, and the pixels inside the collimator and the crop."""

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.preprocess.blank_views import blank_views
from marpipe.preprocess.collimator import Shadow, find_shadow
from marpipe.preprocess.detector import FEWEST_VIEWS, AxisImage
from marpipe.preprocess.thinning import bin_starts, binned_frame


class LitPart:
    """A mask of the `views`, the first of the `rows` and `columns` of each bin, and the `window` that the bins cover.

    It is found from intensities: a sample of every view, and the fields in which a collimator would show.
    """

    def __init__(
        self, sample: np.ndarray, fields: list[np.ndarray], axis: AxisImage, bin_pixels: int, crop_pixels: int
    ) -> None:
        shape = fields[0].shape
        self.views = ~blank_views(sample)
        # In a few views, the object itself may darken one edge throughout.
        self.shadow = find_shadow(fields, axis) if len(sample) >= FEWEST_VIEWS else Shadow.none(*shape)
        self.rows, self.columns = (
            bin_starts(max(lit.start, crop_pixels), min(lit.stop, count - crop_pixels), bin_pixels)
            for lit, count in zip((self.shadow.rows, self.shadow.columns), shape, strict=True)
        )
        if not (self.rows and self.columns):
            raise MarpipeError(
                f"Only {len(self.shadow.rows)} x {len(self.shadow.columns)} pixels lie inside the collimator's shadow, "
                "which leaves none. Lower bin_pixels or crop_pixels, and check that air is bright in the images."
            )
        self.window = tuple(slice(starts.start, starts[-1] + bin_pixels) for starts in (self.rows, self.columns))
        # A half fan's near edge lies by the axis, where any object is level and could pass for air.
        across = self.rows if axis.turned else self.columns
        reaches = np.array([axis.position - across.start, across[-1] - axis.position])
        self.far_sides = reaches >= reaches.max() / 3

    def binned(self, window: np.ndarray) -> np.ndarray:
        return binned_frame(window, self.rows, self.columns)
