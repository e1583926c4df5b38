"""A fixed source and detector with a turning object between them, as poses round the object."""

from dataclasses import dataclass

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry


@dataclass(frozen=True, kw_only=True)
class Turntable:
    """CIL's frame for Nikon: the beam runs along +y, the columns along -x and the rows down, along -z."""

    source_to_axis_mm: float
    source_to_detector_mm: float
    rows: int
    columns: int
    pixel_mm: tuple[float, float]  # row, column
    views: int  # as the file states them
    fewest_views: int
    angles_deg: np.ndarray  # the source's round the object, with one more for a last view that repeats the first
    detector_offset_mm: tuple[float, float] = (0, 0)  # of its middle from the central ray, towards later rows, columns
    axis_offset_mm: float = 0  # from the central ray, towards later columns
    axis_roll_deg: float = 0  # round y
    axis_tilt_deg: float = 0  # then round x

    def geometry(self, views: int) -> Geometry:
        """The poses of so many views."""
        from scipy.spatial.transform import Rotation

        if self.source_to_axis_mm > self.source_to_detector_mm:
            raise MarpipeError("The object lies behind the detector. Are the two distances swapped?")
        across, along_beam, down = np.diag([-1.0, 1, -1])
        source = -self.source_to_axis_mm * along_beam - self.axis_offset_mm * across
        center = source + self.source_to_detector_mm * along_beam + np.dot(self.detector_offset_mm, [down, across])
        pose = np.array([source, center, self.pixel_mm[1] * across, self.pixel_mm[0] * down])
        lean = Rotation.from_euler("yx", [self.axis_roll_deg, self.axis_tilt_deg], degrees=True).as_matrix()
        turns = Rotation.from_rotvec(np.outer(self.angles_deg[:views], [0, 0, 1]), degrees=True).as_matrix()
        return Geometry((pose @ lean @ turns.swapaxes(1, 2)).reshape(-1, 12), rows=self.rows, columns=self.columns)
