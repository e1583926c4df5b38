import numpy as np
import pytest

import marpipe as mp

SCANNER = {
    "views": 60,
    "source_to_isocenter_mm": 300,
    "source_to_detector_mm": 600,
    "rows": 24,
    "columns": 64,
    "pixel_mm": 4,
}
# Middle (x, y, z), half axes, and attenuation per mm: water with a bone on its +x side.
LIMB = [((4, -3, 0), (45, 34, 1e5), 0.02), ((22, 8, 0), (9, 9, 1e5), 0.02)]


@pytest.fixture(scope="session")
def scanner():
    return lambda **changes: mp.Geometry.circular(**SCANNER | changes)


@pytest.fixture(scope="session")
def exact_scan():
    def chords(geometry, ellipsoids=LIMB):
        row, column = np.mgrid[: geometry.rows, : geometry.columns][..., None, None]
        rays = geometry.first_pixels - geometry.sources + row * geometry.row_steps + column * geometry.column_steps
        values = 0
        for middle, axes, per_mm in ellipsoids:
            start, step = (geometry.sources - middle) / axes, rays / axes
            a, b, c = (step**2).sum(-1), (step * start).sum(-1), (start**2).sum(-1) - 1
            values += per_mm * 2 * np.sqrt(np.maximum(b**2 - a * c, 0)) / a * np.linalg.norm(rays, axis=-1)
        return mp.Projections(values.transpose(2, 0, 1), geometry)

    return chords
