import numpy as np
import pytest
from scipy import ndimage

import marpipe as mp

MARK_MM = (9, 21, 31)


@pytest.fixture(scope="module")
def chest():
    """A trunk with a lung and a ball of bone, over a thin table."""
    z, y, x = np.ogrid[-27:28:3, -79:80:2, -99:100:2]
    from_mark = np.sqrt((z - MARK_MM[0]) ** 2 + (y - MARK_MM[1]) ** 2 + (x - MARK_MM[2]) ** 2)
    parts = from_mark < 9, np.hypot(x + 35, y) < 25, np.hypot(x / 80, y / 50) < 1, abs(y - 72) < 2
    hu = np.select(np.broadcast_arrays(*parts), [1000, -800, 40, 300], -1000)
    return mp.Volume(hu, (3, 2, 2), to_patient=np.eye(4))


def test_the_point_comes_to_the_isocentre_with_the_lung_and_without_the_table(chest):
    body = mp.prepare_anatomy(chest, center_mm=MARK_MM, spacing_mm=1.5, length_mm=120)
    hu, (z, y, x) = body.numpy(), body.grid.axes_mm()
    assert body.grid.first_voxel_mm + 1.5 * np.array(ndimage.center_of_mass(hu > 500)) == pytest.approx(0, abs=0.3)
    assert body.to_patient[:3, 3] == pytest.approx(MARK_MM[::-1])
    assert body.real_z_mm == pytest.approx((-37.5, 19.5))
    assert hu[abs(z + 9).argmin(), abs(y + 21).argmin(), abs(x + 66).argmin()] == pytest.approx(-800, abs=1)
    area_mm2 = np.pi * (80 * 50 * 1.04 - 25**2 * 0.84)  # of water that attenuates as much
    for plane in hu[0], hu[abs(z + 25).argmin()], hu[-1]:
        assert (plane / 1000 + 1).sum() * 1.5**2 == pytest.approx(area_mm2, rel=0.01)


def test_load_anatomy_prepares_a_file(chest, tmp_path):
    mp.write_volume(chest, path := tmp_path / "chest.nii")
    loaded = mp.load_anatomy(ct=path, site="spine", center_mm=MARK_MM, spacing_mm=2)
    assert np.allclose(loaded.numpy(), mp.prepare_anatomy(chest, center_mm=MARK_MM, spacing_mm=2).numpy())
    with pytest.raises(mp.MarpipeError, match="needs center_mm: the middle of the spinal canal"):
        mp.load_anatomy(ct=path, site="spine")


def test_a_mistake_is_named(chest):
    with pytest.raises(mp.MarpipeError, match="outside the CT, which spans z -27 to 27"):
        mp.prepare_anatomy(chest, center_mm=(40, 0, 0))
    with pytest.raises(mp.MarpipeError, match="no air"):
        mp.prepare_anatomy(chest.with_hu(chest.hu + 1024))
    with pytest.raises(mp.MarpipeError, match="no body"):
        mp.prepare_anatomy(chest.with_hu(chest.hu.clamp(max=-900)))
