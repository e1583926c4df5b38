"""A geometry in words, as a sketch in the terminal, and as a picture."""

from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText, atomic_path
from marpipe.core.geometry import Geometry
from marpipe.core.poses import fit_circle
from marpipe.core.stage import stage
from marpipe.io.images import require_suffix
from marpipe.reconstruction.orbit import Orbit

SKETCH_LINES = 21
_MARKS = {"detector, first view": "=", "field of view": ".", "source": "o", "source, first view": "S"}


@stage
def describe_geometry(geometry: Geometry) -> dict[str, str]:
    """The orbit, the arc, the detector and the field of view, in words, by heading."""
    row_mm, column_mm = geometry.pixel_mm
    normals = np.cross(geometry.column_steps, geometry.row_steps)
    beam_mm = np.abs(((geometry.centers - geometry.sources) * normals).sum(axis=1)) / np.linalg.norm(normals, axis=1)
    column, row = np.median(_isocenter_pixels(geometry), axis=0)
    height_mm, width_mm, _ = geometry.field_of_view_mm
    lines = {
        "Views": str(geometry.views),
        **_orbit(geometry),
        "Detector": f"{geometry.rows} rows of {row_mm:.4g} mm and {geometry.columns} columns of {column_mm:.4g} mm, "
        f"{np.median(beam_mm):.1f} mm from the source",
        "Isocentre": f"seen at row {row:.1f}, column {column:.1f}; the detector's middle is at "
        f"{(geometry.rows - 1) / 2}, {(geometry.columns - 1) / 2}",
        "Field of view": f"{width_mm:.0f} mm across and {height_mm:.0f} mm high; by default {geometry.grid()}",
    }
    if geometry.to_patient is not None:
        axis, origin = (", ".join(f"{x + 0:.4g}" for x in geometry.to_patient[:3, i].round(3)) for i in (2, 3))
        lines["Frame"] = f"z is the file's axis ({axis}) through ({origin}); volumes are written in the file's frame"
    return lines


def sketch_geometry(geometry: Geometry) -> str:
    """The orbit seen from +z, in characters that are twice as tall as wide."""
    parts = _outlines(geometry)
    scale = (SKETCH_LINES // 2) / max(np.abs(points[:, :2]).max() for points in parts.values())
    canvas = np.full((SKETCH_LINES, 2 * SKETCH_LINES - 1), " ")
    for name, points in parts.items():
        rows, columns = np.rint([-scale * points[:, 1], 2 * scale * points[:, 0]]).astype(int)
        canvas[rows + SKETCH_LINES // 2, columns + SKETCH_LINES - 1] = _MARKS[name]
    drawn = "\n".join(f"  {''.join(line)}".rstrip() for line in canvas).strip("\n")
    return f"{drawn}\n\nFrom +z, with x to the right:  " + "  ".join(f"{mark} {name}" for name, mark in _MARKS.items())


@stage
def draw_geometry(geometry: Geometry, path: PathOrText, *, overwrite: bool = False) -> Path:
    """Draw the orbit and the field of view from above and from the side, and each view's step and wobble.

    The picture is a .png, .svg or .pdf file, whose path is returned.

    overwrite: replace an existing file.
    """
    from matplotlib.figure import Figure

    require_suffix(path, (".png", ".svg", ".pdf"))
    figure = Figure(figsize=(12, 8), layout="constrained")
    axes = figure.subplot_mosaic([["y", "z"], ["y", "step"], ["y", "wobble"]])
    for upward, title in ((1, "From above"), (2, "From the side")):
        plot = axes["xyz"[upward]]
        for name, points in _outlines(geometry).items():
            plot.plot(points[:, 0], points[:, upward], ".", markersize=14 if len(points) == 1 else 3, label=name)
        plot.set(title=title, xlabel="x, mm", ylabel=f"{'xyz'[upward]}, mm", aspect="equal", adjustable="datalim")
    axes["y"].legend(loc="upper right")
    axes["step"].plot(_steps_deg(geometry).round(6), ".", markersize=3)
    axes["step"].set(title="Step between views", xlabel="view", ylabel="degrees")
    seen = _isocenter_pixels(geometry)
    axes["wobble"].plot((seen - seen.mean(axis=0)).round(6), label=["column", "row"])
    axes["wobble"].set(title="Wobble of the isocentre's image", xlabel="view", ylabel="pixels")
    axes["wobble"].legend()
    with atomic_path(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch)
    return path


def _isocenter_pixels(geometry: Geometry) -> np.ndarray:
    """The column and row at which each view sees the isocentre."""
    return geometry.matrices[:, :2, 3] / geometry.matrices[:, 2:, 3]


def _steps_deg(geometry: Geometry) -> np.ndarray:
    sources = geometry.sources @ [1, 1j, 0]
    return np.angle(sources[1:] * sources[:-1].conj(), deg=True)


def _orbit(geometry: Geometry) -> dict[str, str]:
    if (circle := fit_circle(geometry.sources)) is None:
        return {"Orbit": "no circle, so it can be projected but not reconstructed by FDK"}
    steps = _steps_deg(geometry)
    offsets = np.abs(circle.flat(geometry.sources)) - circle.radius_mm, (geometry.sources - circle.center) @ circle.axis
    try:
        orbit = Orbit(geometry.sources)
        orbit.require_one_field(geometry)
        weights = f"short-scan weights over {orbit.arc_deg:.1f} degrees" if orbit.gaps else "a full circle"
    except MarpipeError as error:
        weights = str(error)
    return {
        "Orbit": f"a circle of radius {circle.radius_mm:.1f} mm; the source strays from it by up to "
        f"{np.hypot(*offsets).max():.1f} mm",
        "Arc": f"{abs(steps.sum()):.1f} degrees from the first view to the last, "
        f"{'anticlockwise' if steps.sum() > 0 else 'clockwise'} as seen from +z, "
        f"in steps of {np.abs(steps).min():.2f} to {np.abs(steps).max():.2f}",
        "FDK": weights,
    }


def _outlines(geometry: Geometry) -> dict[str, np.ndarray]:
    """Points along each thing that is drawn, by the names of `_MARKS`."""
    along = np.linspace(-0.5, 0.5, 100)[:, None]
    width, height = geometry.columns * geometry.column_steps[0], geometry.rows * geometry.row_steps[0]
    edges = [along * a + side * b for a, b in ((width, height), (height, width)) for side in (-0.5, 0.5)]
    height_mm, width_mm, _ = geometry.field_of_view_mm
    ring = np.hstack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along), 0 * along]) * width_mm / 2
    rims = [np.add(ring, (0, 0, side * height_mm)) for side in (-0.5, 0.5)]
    points = geometry.centers[0] + np.vstack(edges), np.vstack(rims), geometry.sources, geometry.sources[:1]
    return dict(zip(_MARKS, points, strict=True))
