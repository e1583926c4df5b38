"""A scanner that sees each slice of a CT on its own."""

import numpy as np
from torch import Tensor

from marpipe.core.data import AIR_HU, WATER_PER_MM, Projections
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.filters.morphology import bounding_box
from marpipe.operators.projection import line_integrals
from marpipe.reconstruction.fdk import fdk

DISTANCE = 100  # in widths of the CT; so nearly parallel a beam keeps the slices apart
FEWEST_VIEWS = 91


class VirtualScanner:
    """One row a slice and one column a voxel. Both directions are linear, so 0 stands for nothing, not for water."""

    def __init__(self, grid: Grid) -> None:
        width_mm, pixel_mm = float(np.hypot(*grid.size_mm[1:])), min(grid.spacing_mm[1:])
        columns = int(width_mm / pixel_mm) + 2
        self.grid = grid
        self.geometry = Geometry.circular(
            views=max(columns | 1, FEWEST_VIEWS),  # odd, so the second half turn falls between the views of the first
            source_to_isocenter_mm=DISTANCE * width_mm,
            source_to_detector_mm=2 * DISTANCE * width_mm,
            rows=grid.shape[0],
            columns=columns,
            pixel_mm=(2 * grid.spacing_mm[0], 2 * pixel_mm),
        )

    def project(self, hu: Tensor) -> Tensor:
        """The line integrals of a difference in Hounsfield units."""
        if not (held := hu != 0).any():
            return hu.new_zeros(self.geometry.shape)
        box = bounding_box(held)
        return line_integrals(hu[box] * (WATER_PER_MM / 1000), self.grid.cropped(box), self.geometry)

    def reconstruct(self, values: Tensor) -> Tensor:
        """The Hounsfield units that these line integrals add to a CT."""
        scan = Projections(values, self.geometry)
        volume = fdk(scan, shape=self.grid.shape, spacing_mm=self.grid.spacing_mm, extrapolate=False, outside="keep")
        return volume.hu.to(values.device) - AIR_HU
