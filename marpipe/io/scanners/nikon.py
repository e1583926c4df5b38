"""Nikon's .xtekct, with the signs that CIL's reader gives its keys."""

from functools import partial
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce
from marpipe.io.angle_tables import read_angles
from marpipe.io.scanners.settings import Settings
from marpipe.io.scanners.turntable import Turntable

SECTION = "XTekCT"
_TABLE_ENDINGS = (".ang", "_ctdata.txt")


def read_nikon(settings: Settings, rows: int | None, columns: int | None) -> Turntable:
    """Older versions give the axis's shadow at the detector's top and bottom, newer ones its offset and roll."""
    number, positive = partial(settings.number, SECTION), partial(settings.positive, SECTION)
    count = partial(settings.count, SECTION)
    if (unit := settings.text(SECTION, "Units")).lower() not in ("", "mm"):
        raise settings.error(SECTION, "Units", f"is '{unit:.30}'. Save the scan's settings in mm.")
    to_axis_mm, to_detector_mm = positive("SrcToObject"), positive("SrcToDetector")
    rows, row_mm = count("DetectorPixelsY", rows), positive("DetectorPixelSizeY")
    top_mm, bottom_mm = number("CentreOfRotationTop", 0), number("CentreOfRotationBottom", 0)
    views = count("Projections")
    return Turntable(
        source_to_axis_mm=to_axis_mm,
        source_to_detector_mm=to_detector_mm,
        rows=rows,
        columns=count("DetectorPixelsX", columns),
        pixel_mm=(row_mm, positive("DetectorPixelSizeX")),
        views=views,
        fewest_views=views,
        angles_deg=number("InitialAngle", 0) - 180 + _turned_deg(settings, views),
        detector_offset_mm=(-number("DetectorOffsetY", 0), number("DetectorOffsetX", 0)),
        axis_offset_mm=number("ObjectOffsetX", (top_mm + bottom_mm) / 2 * to_axis_mm / to_detector_mm),
        axis_roll_deg=number("ObjectRoll", np.rad2deg(np.arctan2(bottom_mm - top_mm, rows * row_mm))),
        axis_tilt_deg=-number("ObjectTilt", 0),
    )


def angle_tables(path: Path) -> list[Path]:
    """The tables beside a settings file: of each kind the one of its name, or else the only one."""
    files = [file for file in path.parent.iterdir() if not file.name.startswith(".")]
    tables = []
    for ending in _TABLE_ENDINGS:
        found = [file for file in files if file.name.lower().endswith(ending)]
        named = [file for file in found if file.name.lower() == path.stem.lower() + ending]
        tables += named or (found if len(found) == 1 else [])
    return tables


def _turned_deg(settings: Settings, views: int) -> np.ndarray:
    """A table gives only the steps, since the two kinds count in opposite directions and from other zeros."""
    step_deg = settings.number(SECTION, "AngularStep")
    turned = step_deg * np.arange(views + 1)
    for table in angle_tables(settings.path)[:1]:
        listed = np.unwrap(read_angles(table), period=360)
        if len(listed) not in (views, views + 1):
            raise MarpipeError(
                f"{table} lists {len(listed)} angles, but {settings.path.name} has {views} projections. "
                "Copy the whole table again, or take it out of the folder for even steps."
            )
        direction = -1 if (listed[-1] - listed[0]) * step_deg < 0 else 1
        turned[: len(listed)] = direction * (listed - listed[0])
        announce(f"The steps between the views are those of {table.name}.")
    return turned
