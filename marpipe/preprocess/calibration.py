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
from marpipe.preprocess.axis_fit import CLOSE, Fit, fitted, measured, run_backwards
from marpipe.preprocess.opposite_rays import OppositeRays

TOLERATED_PIXELS = 0.75  # by which the axis may be off, anywhere along the part that is compared
HALF_FAN_TOLERATED_PIXELS = 0.2  # there, the two halves of the object meet at the axis, and any error leaves a spot
POOR_SHARE = 0.7  # of the agreement that noise allows

_UNKNOWN = (
    "The data do not tell the direction of rotation. If the geometry has it wrong, the volume is a mirror image: "
    "check left and right on something that you know."
)
_TURNED = (
    "The rotation axis seems to run the other way across the images than the geometry says. "
    "Add --turn-deg {turn}, or detector_roll_deg: {roll} to the geometry. --turn-deg {other} fits too, with the "
    "rotation reversed."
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
    roll_deg: float  # to add to the detector's roll; 0 where its rows are too few to show one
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
    forward, backward = _fitted_both_ways(rays, geometry, backwards, circle)
    best, start = (backward, backwards) if backward.beats(forward) else (forward, geometry)
    pixel_mm = geometry.pixel_at_isocenter_mm
    pixels = float(best.offset_mm * np.median(np.abs(geometry.matrices[:, 2, 3])) / pixel_mm)
    slip = np.tan(np.deg2rad(abs(best.roll_deg))) * rays.heights_mm[-1] / pixel_mm
    tolerated = HALF_FAN_TOLERATED_PIXELS if rays.half_fan else TOLERATED_PIXELS
    misplaced = bool(abs(pixels) + slip > tolerated) and _beats_given(best, rays, start)
    decided = best is backward or forward.beats(backward)
    doubt = _POOR.format(best.agreement) if best.agreement < POOR_SHARE * rays.attainable(best.geometry) else ""
    if doubt:
        measured(rays, geometry)  # names the cause if the given geometry has no opposite rays
    if best.agreement < CLOSE or (misplaced and not decided):
        doubt = _doubt_on_the_turn(scan, circle, best.agreement) or doubt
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
def check_geometry(scan: Projections, *, fix: bool | Literal["if-possible"] = False) -> Projections:
    """Warn where the data contradict the geometry, and add what `calibrate` found to the scan's notes.

    fix: give the scan the geometry that fits, in place of the warning. One that already fits is left as it is. A
        scan without opposite rays is refused, unless this is `if-possible`.
    """
    try:
        found = calibrate(scan)
    except MarpipeError as error:
        if fix is True:
            raise MarpipeError(
                f"{error} So it cannot be calibrated; without --calibrate, it is used as given."
            ) from None
        announce(str(error))
        return scan.with_values(scan.values, str(error))
    faults = []
    if found.misplaced:
        roll = f" and {found.roll_deg:.2f} to detector_roll_deg" if found.roll_deg else ""
        faults.append(
            f"the axis lies {abs(found.offset_pixels):.2f} pixels from where the geometry puts it (add "
            f"{found.offset_mm:.3f} to the second number of detector_offset_mm{roll})"
        )
    if found.direction == "reversed":
        faults.append("the rotation runs the other way (change the sign of the angles), or else the images are flipped")
    geometry = scan.geometry
    if found.doubt:
        notes = [f"Warning: {found.doubt}" + " Nothing was fitted." * bool(fix)]
    elif faults and fix:
        notes, geometry = [f"The geometry was fitted to the data: {', and '.join(faults)}."], found.geometry
    elif faults:
        notes = [f"Warning: The data contradict the geometry: {', and '.join(faults)}. --calibrate applies this."]
    elif abs(found.offset_pixels) > TOLERATED_PIXELS:
        notes = ["The data are too noisy or too plain to place the rotation axis, so the geometry is used as given."]
    else:
        notes = [f"The data agree with the geometry: opposite rays correlate at {found.agreement:.2f}."]
    if found.direction == "unknown" and not found.doubt:
        notes.append(_UNKNOWN)
    for note in notes:
        announce(note)
    return Projections(scan.values, geometry, water_per_mm=scan.water_per_mm, notes=(*scan.notes, *notes))


def _fitted_both_ways(rays: OppositeRays, given: Geometry, backwards: Geometry, circle: Circle) -> tuple[Fit, Fit]:
    """In the wrong direction a half fan's fit may stray to where no rays are opposite, and then agrees in nothing."""
    fits, errors = [], []
    for trial in given, backwards:
        try:
            fits.append(fitted(rays, trial, circle))
        except MarpipeError as error:
            fits.append(Fit(trial, 0, 0, np.full(len(rays.heights_mm), 1 / len(rays.heights_mm))))
            errors.append(error)
    if len(errors) == len(fits):
        raise errors[0]
    return fits[0], fits[1]


def _beats_given(fit: Fit, rays: OppositeRays, given: Geometry) -> bool:
    try:
        return fit.beats(measured(rays, given))
    except MarpipeError:  # the given geometry leaves a half fan no opposite rays at all
        return True


def _doubt_on_the_turn(scan: Projections, circle: Circle, agreement: float) -> str:
    """The advice to turn the images by a right angle, if opposite rays then differ far less.

    A turn the other way fits as well with the rotation reversed, so these two trials cover both directions.
    """
    trials = {roll: scan.geometry.rolled(roll) for roll in (90, -90)}
    rays = OppositeRays(Projections(scan.values, trials[90]), circle)
    try:
        agreements = {roll: fitted(rays, trial, circle).agreement for roll, trial in trials.items()}
    except MarpipeError:
        return ""
    roll = max(agreements, key=agreements.__getitem__)
    return (
        _TURNED.format(turn=-roll % 360, other=roll % 360, roll=roll)
        if 1 - agreements[roll] < (1 - agreement) / 2
        else ""
    )
