"""Checking a geometry against its scan: the rotation axis, the direction of rotation and the detector's turn."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from marpipe.core.data import Projections
from marpipe.core.display import Listed
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import Circle, fit_circle
from marpipe.core.progress import announce
from marpipe.core.stage import stage
from marpipe.preprocess.axis_fit import fitted, measured, run_backwards
from marpipe.preprocess.opposite_rays import OppositeRays

TOLERATED_PIXELS = 0.75  # by which the axis may be off, anywhere along the part that is compared
POOR_SHARE = 0.7  # of the agreement that noise allows
DOUBTFUL_AGREEMENT = 0.9  # below it, a turned detector is tried as well

_UNKNOWN = (
    "The data do not tell the direction of rotation. If the geometry has it wrong, the volume is a mirror image: "
    "check left and right on something that you know."
)
_TURNED = (
    "The rotation axis seems to run the other way across the images than the geometry says. "
    "Add --turn-deg 90, or detector_roll_deg: 90 to the geometry."
)
_POOR = (
    "Opposite rays hardly agree (correlation {:.2f}), wherever the axis is put. Check the arc, the angles, the order "
    "of the files and the distances, and that the object kept still."
)


@dataclass(frozen=True, repr=False)
class Calibration(Listed):
    """The geometry that fits a scan best, and how it differs from the given one."""

    geometry: Geometry
    offset_mm: float  # to add to the detector's offset across the axis
    offset_pixels: float
    roll_deg: float  # to add to the detector's roll
    direction: Literal["as given", "reversed", "unknown"]
    agreement: float  # the correlation between opposite rays
    misplaced: bool  # whether the given axis is surely wrong
    doubt: str  # why no offset and no direction make the data agree, if so


@stage
def calibrate(scan: Projections) -> Calibration:
    """Estimate the axis's offset, the detector's roll and the direction of rotation, by comparing opposite rays.

    It needs a circular orbit of more than 180 degrees. The direction shows only in perspective, so it stays
    `unknown` for a narrow beam or a round, centred object.
    """
    geometry = scan.geometry
    if (circle := fit_circle(geometry.sources)) is None:
        raise MarpipeError("The geometry cannot be checked against the data, since its orbit is no circle.")
    rays, backwards = OppositeRays(scan, circle), run_backwards(geometry, circle)
    forward, backward = fitted(rays, geometry, circle), fitted(rays, backwards, circle)
    best, start = (backward, backwards) if backward.beats(forward) else (forward, geometry)
    pixel_mm = geometry.pixel_at_isocenter_mm
    pixels = float(best.offset_mm * np.median(np.abs(geometry.matrices[:, 2, 3])) / pixel_mm)
    slip = np.tan(np.deg2rad(abs(best.roll_deg))) * rays.heights_mm[-1] / pixel_mm
    misplaced = bool(abs(pixels) + slip > TOLERATED_PIXELS) and best.beats(measured(rays, start))
    decided = best is backward or forward.beats(backward)
    doubt = _POOR.format(best.agreement) if best.agreement < POOR_SHARE * rays.attainable(best.geometry) else ""
    if (doubt or not decided) and best.agreement < DOUBTFUL_AGREEMENT and _fits_turned(scan, circle, best.agreement):
        doubt = _TURNED
    direction: Literal["as given", "reversed"] = "reversed" if best is backward else "as given"
    return Calibration(
        best.geometry,
        best.offset_mm,
        pixels,
        best.roll_deg,
        direction if decided else "unknown",
        best.agreement,
        misplaced,
        doubt,
    )


@stage
def check_geometry(scan: Projections, *, fix: bool = False) -> Projections:
    """Warn where the data contradict the geometry, and add what `calibrate` found to the scan's notes.

    fix: give the scan the geometry that fits, in place of the warning. One that already fits is left as it is.
    """
    try:
        found = calibrate(scan)
    except MarpipeError as error:
        announce(str(error))
        return scan.with_values(scan.values, str(error))
    faults = []
    if found.misplaced:
        faults.append(
            f"the axis lies {abs(found.offset_pixels):.2f} pixels from where the geometry puts it (add "
            f"{found.offset_mm:.3f} to the second number of detector_offset_mm and {found.roll_deg:.2f} to "
            "detector_roll_deg)"
        )
    if found.direction == "reversed":
        faults.append("the rotation runs the other way (change the sign of the angles), or else the images are flipped")
    geometry = scan.geometry
    if found.doubt:
        notes = [f"Warning: {found.doubt}"]
    elif faults and fix:
        notes, geometry = [f"The geometry was fitted to the data: {', and '.join(faults)}."], found.geometry
    elif faults:
        notes = [f"Warning: The data contradict the geometry: {', and '.join(faults)}. --calibrate applies this."]
    else:
        notes = [f"The data agree with the geometry: opposite rays correlate at {found.agreement:.2f}."]
    if found.direction == "unknown" and not found.doubt:
        notes.append(_UNKNOWN)
    for note in notes:
        announce(note)
    return Projections(scan.values, geometry, water_per_mm=scan.water_per_mm, notes=(*scan.notes, *notes))


def _fits_turned(scan: Projections, circle: Circle, agreement: float) -> bool:
    """Whether opposite rays differ far less with the detector turned by a right angle, either way."""
    trials = [scan.geometry.rolled(angle) for angle in (90, -90)]
    rays = OppositeRays(Projections(scan.values, trials[0]), circle)
    try:
        return any(1 - fitted(rays, trial, circle).agreement < (1 - agreement) / 2 for trial in trials)
    except MarpipeError:
        return False
