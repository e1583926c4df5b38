"""Refusing geometries in the wrong units, and turning the others into marpipe's frame."""

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import fit_circle
from marpipe.io.geometry_formats import forms_pixels
from marpipe.io.limits import MAX_IMAGES, MAX_SIDE

_RADIANS_UP_TO = 7.0  # a little over a turn
_LEVEL = np.cos(np.deg2rad(3))  # an axis this close to one of the file's is taken for it
_CENTRED = 0.02  # of the orbit's radius


def require_degrees(name: str, span: float) -> None:
    """Refuse angles that cover no more than a turn does in radians."""
    if 0 < abs(span) <= _RADIANS_UP_TO:
        raise MarpipeError(
            f"{name} spans only {abs(span):.3g} degrees, so it seems to be in radians. "
            f"Give degrees: {np.rad2deg(abs(span)):.4g}."
        )


def require_plausible(geometry: Geometry) -> None:
    """Refuse what no cone-beam scanner is, which mostly comes of lengths in metres or microns."""
    if geometry.views > MAX_IMAGES or max(geometry.shape[1:]) > MAX_SIDE:
        raise MarpipeError(f"{geometry} is over the limits of {MAX_IMAGES:,} views and {MAX_SIDE:,} pixels a side.")
    beams = geometry.centers - geometry.sources
    beam_mm = np.median(np.linalg.norm(beams, axis=1))
    pixel_mm = geometry.pixel_mm[1]
    radius_mm = circle.radius_mm if (circle := fit_circle(geometry.sources)) else beam_mm
    if beam_mm < 10 or (radius_mm < 2 and beam_mm > 500 * radius_mm):
        raise MarpipeError(
            f"The source is only {radius_mm:.3g} mm from the isocentre, so lengths seem to be in metres. Give mm."
        )
    if pixel_mm < 0.01 and pixel_mm * geometry.columns < 0.005 * beam_mm:
        raise MarpipeError(f"A pixel is only {pixel_mm:.3g} mm wide, so its size seems to be in metres. Give mm.")
    if pixel_mm * min(geometry.shape[1:]) > 4 * beam_mm:
        raise MarpipeError(
            f"A pixel is {pixel_mm:.3g} mm wide and the detector {beam_mm:.3g} mm from the source, so the pixel's "
            "size seems to be in microns, or the distances in metres. Give mm."
        )
    if not (sound := forms_pixels(geometry.column_steps, geometry.row_steps, beams)).all():
        raise MarpipeError(
            f"View {sound.argmin()} describes no real detector: its pixels are skewed or stretched. Its 12 numbers "
            "must be a 3 x 4 matrix row by row, or source, detector centre, column step and row step."
        )


def upright(geometry: Geometry) -> Geometry:
    """The scanner turned and moved until it circles z at the origin. `to_patient` leads back."""
    from scipy.spatial.transform import Rotation

    if (circle := fit_circle(geometry.sources)) is None:
        return geometry
    axis = circle.axis.round() if circle.axis.max() > _LEVEL else circle.axis
    to_file = np.eye(4)
    to_file[:3, :3] = Rotation.align_vectors(axis, [0, 0, 1])[0].as_matrix().round(12)
    if np.linalg.norm(circle.center) > _CENTRED * circle.radius_mm:
        # Along the axis the beam says more than the source, which may be offset from the isocentre.
        normals = np.cross(geometry.column_steps, geometry.row_steps)
        beams = geometry.centers - geometry.sources
        reach = ((circle.center - geometry.sources) * normals).sum(axis=1) / (beams * normals).sum(axis=1)
        seen = (geometry.sources + reach[:, None] * beams).mean(axis=0)
        center = circle.center + (seen - circle.center) @ circle.axis * circle.axis
        to_file[:3, 3] = center if np.linalg.norm(center) > _CENTRED * circle.radius_mm else 0
    if np.array_equal(to_file, np.eye(4)):
        return geometry
    vectors = geometry.transformed(np.linalg.inv(to_file)).vectors
    _, rows, columns = geometry.shape
    return Geometry(vectors, rows=rows, columns=columns, to_patient=to_file, placement=geometry.placement)
