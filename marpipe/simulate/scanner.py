"""A scanner whose dimensions a pipeline can set and sweep."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, stage
from marpipe.io.geometries import Pixel
from marpipe.simulate.motion import wobbled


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
    wobble_mm: NonNegativeFloat = 0.0,
    seed: Seed = 0,
) -> Geometry:
    """A circular orbit, as `Geometry.circular`. The distances default to those of the paper's C-arm.

    - `wobble_mm`: how far source and detector each stray, smoothly. The detector also rolls, by 0.11 degrees a mm.
    - `seed`: of the wobble.
    """
    circle = Geometry.circular(
        views=views,
        rows=rows,
        columns=columns,
        pixel_mm=pixel_mm,
        source_to_isocenter_mm=source_to_isocenter_mm,
        source_to_detector_mm=source_to_detector_mm,
        arc_deg=arc_deg,
    )
    return wobbled(circle, wobble_mm, seed)
