"""The .log of Bruker's SkyScan scanners, with the signs that TIGRE's reader gives its keys."""

import re

import numpy as np

from marpipe.io.scanners.settings import Settings
from marpipe.io.scanners.turntable import Turntable

SECTION = "Acquisition"
_DIRECTIONS = {"": -1, "CC": -1, "CCW": -1, "CW": 1}


def read_skyscan(settings: Settings, rows: int | None, columns: int | None) -> Turntable:
    """The optical axis's line counts from the bottom. Some versions count one file more than there are views."""
    if settings.text(SECTION, "Scanning Trajectory").upper() not in ("", "ROUND"):
        raise settings.error(SECTION, "Scanning Trajectory", "is no circle. Give the scan's poses as vectors.")
    if (direction := _DIRECTIONS.get(settings.text(SECTION, "Rotation Direction").upper())) is None:
        raise settings.error(SECTION, "Rotation Direction", "is neither CC nor CW. Repair it.")
    to_axis_mm = settings.positive(SECTION, "Object to Source (mm)")
    to_detector_mm = settings.positive(SECTION, "Camera to Source (mm)")
    pixel_mm = _pixel_um(settings, to_detector_mm / to_axis_mm) / 1000
    rows, views = settings.count(SECTION, "Number of Rows", rows), settings.count(SECTION, "Number of Files")
    return Turntable(
        source_to_axis_mm=to_axis_mm,
        source_to_detector_mm=to_detector_mm,
        rows=rows,
        columns=settings.count(SECTION, "Number of Columns", columns),
        pixel_mm=(pixel_mm, pixel_mm),
        views=views,
        fewest_views=views - 1,
        angles_deg=direction * settings.number(SECTION, "Rotation Step (deg)") * np.arange(views + 1),
        detector_offset_mm=((settings.number(SECTION, "Optical Axis (line)", rows / 2) - rows / 2) * pixel_mm, 0),
    )


def _pixel_um(settings: Settings, magnification: float) -> float:
    """The image's pixel is measured at the object, and takes binning into account."""
    if settings.text(SECTION, "Image Pixel Size (um)"):
        return settings.positive(SECTION, "Image Pixel Size (um)") * magnification
    if not (binning := re.fullmatch(r"(\d)\s*[xX]\s*\1", settings.text(SECTION, "Camera binning") or "1x1")):
        raise settings.error(SECTION, "Camera binning", "is not like 2x2. Repair it.")
    return settings.positive("System", "Camera Pixel Size (um)") * int(binning[1])
