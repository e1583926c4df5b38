import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp

SPACING_MM = 0.5


@pytest.fixture(scope="module")
def spongy():
    return mp.Volume(np.full((64, 64, 64), 300.0), SPACING_MM)


@pytest.fixture(scope="module")
def shaft():
    """A blurred tube of cortex with spongy bone inside, in muscle and air."""
    radius_mm = np.hypot(*np.ogrid[-30:30:SPACING_MM, -30:30:SPACING_MM])
    hu = np.select([radius_mm < 10, radius_mm < 14, radius_mm < 26], [250.0, 1400, 50], -1000)
    return mp.Volume(np.tile(ndimage.gaussian_filter(hu, 1.6), (40, 1, 1)), SPACING_MM), radius_mm


def neighbour_correlation(volume):
    hu = volume.numpy()
    return np.corrcoef(hu[..., 1:].ravel(), hu[..., :-1].ravel())[0, 1]


@pytest.mark.parametrize("strength_hu", [60, 130])
def test_spongy_bone_gets_the_strength_asked_for_and_keeps_its_local_mean(spongy, strength_hu):
    hu = mp.texture_bone(spongy, strength_hu=strength_hu).numpy()
    assert hu.std() == pytest.approx(strength_hu, rel=0.03)
    assert hu.mean() == pytest.approx(300, abs=0.2)
    assert np.abs(hu.reshape(4, 16, 4, 16, 4, 16).mean((1, 3, 5)) - 300).max() < 0.1 * strength_hu


@pytest.mark.parametrize("grain_mm", [1, 1.6])
def test_the_grain_has_the_correlation_of_its_gaussian(spongy, grain_mm):
    expected = np.exp(-2 * np.log(2) * (SPACING_MM / grain_mm) ** 2)
    assert neighbour_correlation(mp.texture_bone(spongy, grain_mm=grain_mm)) == pytest.approx(expected, abs=0.06)


def test_the_cortex_gets_crisp_while_its_mass_and_the_soft_tissue_stay(shaft):
    blurred, radius_mm = shaft
    before, after = blurred.numpy(), mp.texture_bone(blurred, strength_hu=0).numpy()
    assert np.abs(np.diff(after)[:, 60, 25:45]).max() > 1.3 * np.abs(np.diff(before)[:, 60, 25:45]).max()
    assert after[:, radius_mm < 20].mean() == pytest.approx(before[:, radius_mm < 20].mean(), abs=1)
    assert np.array_equal(mp.texture_bone(blurred).numpy()[:, radius_mm > 18], before[:, radius_mm > 18])


def test_a_seed_fixes_the_texture_and_the_input_is_untouched(spongy):
    first, again, other = (mp.texture_bone(spongy, seed=seed).hu for seed in (1, 1, 2))
    assert torch.allclose(first, again, atol=0.01)
    assert not torch.allclose(first, other, atol=10)
    assert (spongy.hu == 300).all()


@pytest.mark.parametrize("hu", [40.0, 150.5, 300.0])
def test_one_voxel_keeps_its_value(hu):
    assert float(mp.texture_bone(mp.Volume(np.full((1, 1, 1), hu), (3, 1, 1))).hu) == pytest.approx(hu)
