import numpy as np
import pytest

import marpipe as mp

DETECTORS = {
    "kct_carm.matrices": {"rows": 480, "columns": 616, "pixel_mm": 0.616},
    "conrad_620x480.xml": {},
    "rtk_elekta.xml": {"rows": 512, "columns": 512, "pixel_mm": 0.8},
}


@pytest.mark.parametrize("name", DETECTORS)
def test_water_and_bone_are_true_on_real_orbits(shared, exact_scan, name):
    geometry = mp.thin_geometry(mp.read_geometry(shared / "data/geometry" / name, **DETECTORS[name]), bin_pixels=2)
    geometry = geometry.window(range(geometry.rows // 2 - 60, geometry.rows // 2 + 60, 12), range(geometry.columns))
    scan = exact_scan(geometry, [((10, -6, 0), (76, 58, 1e5), 0.02), ((32.5, 12.5, 0), (12, 12, 1e5), 0.02)])
    blocks = mp.fdk(scan, shape=(3, 64, 96), spacing_mm=(25, 1.25, 1.25)).numpy().reshape(3, 16, 4, 24, 4).mean((2, 4))
    np.testing.assert_allclose(blocks[:, 10, 18], 1000, atol=10)
    np.testing.assert_allclose(blocks[:, 2:12, 4:14], 0, atol=10)
