"""The .pca of Waygate's (formerly GE's) phoenix scanners."""

import numpy as np

from marpipe.io.scanners.settings import Settings
from marpipe.io.scanners.turntable import Turntable

_SLIGHT_DEG = 2


def read_phoenix(settings: Settings, rows: int | None, columns: int | None) -> Turntable:
    """The central ray meets the pixel (cy, cx), and the axis lies CalibValue pixels beside it."""
    if settings.number("Trajectory", "Active", 0):
        raise settings.error("Trajectory", "Active", "is set, so the orbit is no circle. Give its poses as vectors.")
    for key in "DetectorRot", "Tilt":
        if abs(angle_deg := settings.number("Geometry", key, 0)) > _SLIGHT_DEG:
            raise settings.error("Geometry", key, f"is {angle_deg:g}, which is not supported. Give a YAML geometry.")
    to_axis_mm, to_detector_mm = settings.positive("Geometry", "FOD"), settings.positive("Geometry", "FDD")
    rows, columns = settings.count("Image", "DimY", rows), settings.count("Image", "DimX", columns)
    row_mm, column_mm = (_pixel_mm(settings, axis, to_detector_mm / to_axis_mm) for axis in "YX")
    middle_row, middle_column = (rows - 1) / 2, (columns - 1) / 2
    central_row = settings.number("Geometry", "cy", middle_row)
    axis_column = settings.number("Geometry", "cx", middle_column) + settings.number("Geometry", "CalibValue", 0)
    views = settings.count("CT", "NumberImages")
    return Turntable(
        source_to_axis_mm=to_axis_mm,
        source_to_detector_mm=to_detector_mm,
        rows=rows,
        columns=columns,
        pixel_mm=(row_mm, column_mm),
        views=views,
        fewest_views=views,
        angles_deg=-settings.number("CT", "RotationSector") / views * np.arange(views + 1),
        detector_offset_mm=((middle_row - central_row) * row_mm, (middle_column - axis_column) * column_mm),
    )


def _pixel_mm(settings: Settings, axis: str, magnification: float) -> float:
    """The voxel's size comes first, since only it takes every kind of binning into account."""
    for key in f"VoxelSize{axis}", "VoxelSizeX":
        if settings.text("Geometry", key):
            return settings.positive("Geometry", key) * magnification
    if settings.number("Detector", "Binning", 0):
        raise settings.error("Detector", "Binning", "is set, but VoxelSizeX is missing. Is the file whole?")
    return settings.positive("Detector", f"Pixelsize{axis}")
