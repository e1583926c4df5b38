"""FDK's error on three real scanners' orbits, beside RTK's where itk-rtk is installed.

Usage: python benchmarks/real_orbits.py FOLDER, which holds kct_carm.matrices, conrad_620x480.xml and rtk_elekta.xml.
"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

import marpipe as mp

DETECTORS = {
    "kct_carm.matrices": {"rows": 480, "columns": 616, "pixel_mm": 0.616},
    "conrad_620x480.xml": {},
    "rtk_elekta.xml": {"rows": 512, "columns": 512, "pixel_mm": 0.8},
}
SPACING_MM, BLOCK, SLICES = (15, 0.625, 0.625), 8, 5  # means over 5 mm squares, within 30 mm of the mid-plane
CLEAR_MM = 6  # between a block's middle and any edge


def cylinders(field_mm, width):
    """Middle (x, y), half axes and HU of the water, which is so many fields wide, and of the bone rod in it."""
    return [
        (np.array([0.05, -0.03]) * field_mm, np.array([0.5, 0.38]) * width * field_mm, 1000),
        (np.array([0.15, 0.05]) * field_mm, np.array([12, 12]), 1000),
    ]


def projections(geometry, parts):
    """Exact chords through cylinders that have no ends."""
    values = np.zeros(geometry.shape, np.float32)
    row, column = np.mgrid[: geometry.rows, : geometry.columns][..., None]
    for view, (source, _, across, up) in enumerate(geometry.vectors.reshape(-1, 4, 3)):
        rays = geometry.first_pixels[view] - source + row * up + column * across
        for middle, axes, hu in parts:
            start, step = (source[:2] - middle) / axes, rays[..., :2] / axes
            a, b = (step**2).sum(axis=2), step @ start
            share = 2 * np.sqrt(np.maximum(b**2 - a * (start @ start - 1), 0)) / a
            values[view] += share * np.linalg.norm(rays, axis=2) * 0.02 * hu / 1000
    return mp.Projections(values, geometry)


def errors(volume, parts, radius_mm):
    """The largest and the mean error of the blocks inside the water and this radius."""
    blocks = volume.numpy().reshape(SLICES, -1, BLOCK, volume.shape[2] // BLOCK, BLOCK).mean(axis=(2, 4))
    y, x = (axis.reshape(-1, BLOCK).mean(axis=1) for axis in volume.grid.axes_mm()[1:])
    points = np.stack(np.meshgrid(x, y), axis=2)
    depths = [(1 - np.linalg.norm((points - middle) / axes, axis=2)) * axes.min() for middle, axes, _ in parts]
    truth = sum((depth > 0) * hu for depth, (*_, hu) in zip(depths, parts, strict=True)) - 1000
    scored = (depths[0] > CLEAR_MM) & (np.abs(depths[1]) > CLEAR_MM) & (np.linalg.norm(points, axis=2) < radius_mm)
    error = np.abs(blocks - truth)[:, scored]
    return f"largest {error.max():5.1f} HU, mean {error.mean():4.1f} HU"


def with_rtk(file, parts, shape):
    """RTK projects the object from its own file. Both programs reconstruct that stack, in the file's frame."""
    import itk
    from itk import RTK as rtk

    orbit = rtk.read_geometry(str(file))

    def zeros(size, spacing):
        image = itk.image_from_array(np.zeros(size[::-1], np.float32))
        image.SetSpacing(spacing)
        image.SetOrigin(((1 - np.array(size)) / 2 * spacing).tolist())
        return image

    stack = zeros([512, 16, len(orbit.GetGantryAngles())], [0.8, 9.6, 1.0])
    for (x, y), (a, b), hu in parts:  # marpipe's (x, y, z) is RTK's (x, -z, y)
        settings = {"center": [x, 0, -y], "axis": [float(a), 1e5, float(b)], "density": 0.02 * hu / 1000}
        stack = rtk.ray_ellipsoid_intersection_image_filter(stack, geometry=orbit, **settings)
    with tempfile.TemporaryDirectory() as folder:
        itk.imwrite(stack, f"{folder}/stack.mha")
        scan = mp.load_scan(Path(folder, "stack.mha"), file, values="line-integrals")
    ours = mp.fdk(scan, shape=shape, spacing_mm=SPACING_MM)
    weighted = rtk.displaced_detector_image_filter(stack, geometry=orbit)
    empty = zeros([shape[2], shape[0], shape[1]], [SPACING_MM[2], SPACING_MM[0], SPACING_MM[1]])
    theirs = itk.array_from_image(rtk.fdk_cone_beam_reconstruction_filter(empty, weighted, geometry=orbit))
    return ours, ours.with_hu(theirs.swapaxes(0, 1)[:, ::-1] / 0.02 * 1000 - 1000)


def main(folder):
    for name, detector in DETECTORS.items():
        geometry = mp.read_geometry(folder / name, **detector)
        field_mm, middle = geometry.field_of_view_mm[1], geometry.rows // 2
        # The object is the same all along the axis, so the rows can be coarse.
        geometry = geometry.window(range(middle - 120, middle + 120, 15), range(geometry.columns))
        shape = (SLICES, *[int(0.85 * field_mm / 5) * BLOCK] * 2)
        for label, width in (("inside the field", 0.7), ("30% wider than it", 1.3)):
            parts = cylinders(field_mm, width)
            volume = mp.fdk(projections(geometry, parts), shape=shape, spacing_mm=SPACING_MM)
            print(f"{name:20}{label:20}{errors(volume, parts, (0.4 if width > 1 else 0.5) * field_mm)}", flush=True)
    if importlib.util.find_spec("itk"):
        parts = cylinders(field_mm, 0.7)
        for program, volume in zip(("marpipe", "RTK"), with_rtk(folder / name, parts, shape), strict=True):
            print(f"{'RTK stack':20}{program:20}{errors(volume, parts, 0.5 * field_mm)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
