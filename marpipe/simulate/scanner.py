"""A scanner whose dimensions a pipeline can set and sweep."""

from pydantic import PositiveFloat, PositiveInt

from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage
from marpipe.io.geometries import Pixel


@stage
def circular_geometry(
    *,
    views: PositiveInt,
    rows: PositiveInt,
    columns: PositiveInt,
    pixel_mm: Pixel,
    source_to_isocenter_mm: PositiveFloat = 622.0,
    source_to_detector_mm: PositiveFloat = 1164.0,
    arc_deg: float = 360.0,
) -> Geometry:
    """A circular orbit, as `Geometry.circular`. The distances default to those of the paper's C-arm."""
    return Geometry.circular(
        views=views,
        rows=rows,
        columns=columns,
        pixel_mm=pixel_mm,
        source_to_isocenter_mm=source_to_isocenter_mm,
        source_to_detector_mm=source_to_detector_mm,
        arc_deg=arc_deg,
    )
