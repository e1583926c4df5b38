"""The plain circular orbit, which is all that the FDK of ASTRA and of TIGRE weights correctly."""

from dataclasses import astuple, dataclass

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import vectors_on_circle

TOLERANCE_MM = 1e-3  # poses that move no pixel further than this are the same


@dataclass(frozen=True)
class Circle:
    """A source that circles z opposite a centred, upright detector, as in `Geometry.circular` but at any angles."""

    angles: np.ndarray
    source_to_isocenter_mm: float
    source_to_detector_mm: float
    row_mm: float
    column_mm: float

    def vectors(self) -> np.ndarray:
        return vectors_on_circle(*astuple(self))


def same_poses(geometry: Geometry, vectors: np.ndarray) -> bool:
    levers = np.repeat([1, 1, geometry.columns / 2, geometry.rows / 2], 3)
    return bool(np.abs((geometry.vectors - vectors) * levers).max() < TOLERANCE_MM)


def as_circle(geometry: Geometry) -> Circle | None:
    """The circle that has these very poses, if there is one."""
    lengths = geometry.sources, geometry.centers - geometry.sources, geometry.row_steps, geometry.column_steps
    angles = np.unwrap(np.arctan2(geometry.sources[:, 1], geometry.sources[:, 0]))
    circle = Circle(angles, *(float(np.linalg.norm(vectors, axis=1).mean()) for vectors in lengths))
    return circle if same_poses(geometry, circle.vectors()) else None


def even_arc_deg(geometry: Geometry, engine: str) -> float:
    """The arc of an evenly stepped circle. Any other orbit is refused."""
    circle = as_circle(geometry)
    if circle is None or geometry.views < 3 or np.ptp(np.diff(circle.angles)) > 1e-5:
        raise MarpipeError(
            f"{engine}'s FDK is right only for even steps on a circle round z, with a centred, upright detector. "
            "This scan's poses differ: use the engine marpipe."
        )
    return round(abs(float(np.rad2deg(np.diff(circle.angles).mean()))) * geometry.views, 2)
