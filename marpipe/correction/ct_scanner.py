"""A scanner that sees each slice of a CT on its own."""

import math

from torch import Tensor

from marpipe.core.data import WATER_PER_MM
from marpipe.core.geometry import Geometry
from marpipe.filters.blur import smoothed
from marpipe.reconstruction.radon import Radon

_DISTANCE = 100  # in widths of the detector: a cone as good as parallel
_PIXEL_MM = 0.6  # stands for any size, so that a micro-CT and a pelvis give the same numbers
_PER_HU = WATER_PER_MM / 1000 * _PIXEL_MM
_VIEWS_A_COLUMN, _FEWEST_VIEWS = 1.0, 91  # fewer are faster, and leave streaks of their own far from the metal
_GRAZING_PIXELS = 0.15  # of the blurred metal; less widens the trace, and more leaves its bloom in
_HALF_VALUE_PIXELS = 12.0  # of metal, behind which the beam is half way to its hardest


class VirtualScanner:
    """For slices like `like`, with pixels `aspect` times as high as wide. It is linear: 0 is nothing, and not water."""

    def __init__(self, like: Tensor, aspect: float = 1) -> None:
        (_, height, width), pixel = like.shape, (max(aspect, 1), max(1 / aspect, 1))
        self.columns = math.ceil(math.hypot(height * pixel[0], width * pixel[1])) + 2 | 1
        directions = self.geometry(1).column_steps[:, 1::-1] / (2 * _PIXEL_MM)
        self._radon = Radon((height, width), pixel, directions, self.columns, like.device)

    def geometry(self, slices: int) -> Geometry:
        """One row a slice. The views are odd in number, so the second half turn falls between those of the first."""
        return Geometry.circular(
            views=max(int(_VIEWS_A_COLUMN * self.columns) | 1, _FEWEST_VIEWS),
            source_to_isocenter_mm=_DISTANCE * self.columns * _PIXEL_MM,
            source_to_detector_mm=2 * _DISTANCE * self.columns * _PIXEL_MM,
            rows=slices,
            columns=self.columns,
            pixel_mm=2 * _PIXEL_MM,
        )

    def project(self, hu: Tensor) -> Tensor:
        """The line integrals of a difference in Hounsfield units."""
        return self._radon.project(hu * _PER_HU)

    def reconstruct(self, values: Tensor) -> Tensor:
        """The Hounsfield units that these line integrals add to a CT."""
        return self._radon.reconstruct(values / _PER_HU)

    def paths(self, mask: Tensor) -> Tensor:
        """Each ray's length in a mask, in pixels. The blur is the scanner's, and keeps the edges from ringing."""
        return self._radon.project(smoothed(mask.float(), 1, axes=(1, 2))).relu_()

    @staticmethod
    def trace(paths: Tensor) -> Tensor:
        return paths > _GRAZING_PIXELS

    def hardening(self, paths: Tensor) -> Tensor:
        """FBP of L / (L + L0). Beside the metal, any curve that flattens with the path L gives much these streaks."""
        return self.reconstruct(paths / (paths + _HALF_VALUE_PIXELS))
