import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.simulate.limb_joint import find_joint_slice
from marpipe.simulate.pose import resample


@pytest.fixture(scope="module")
def knees():
    return [mp.knee_phantom(seed=seed, spacing_mm=0.8) for seed in range(2)]


def test_a_seed_is_one_anatomy_at_any_spacing(knees):
    coarse = mp.knee_phantom(seed=1, spacing_mm=2)
    assert torch.equal(mp.load_knee(seed=1, spacing_mm=2).hu, coarse.hu)
    other, same = ((resample(knee, coarse.grid, np.eye(4)).hu - coarse.hu).abs().mean() for knee in knees)
    assert same < 8
    assert other > 50


def test_it_fits_the_papers_field_and_outruns_its_beam(knees):
    for knee in knees:
        _, y, x = knee.grid.axes_mm()
        body = knee.numpy() > -1000
        assert np.hypot(y[:, None], x)[body.any(axis=0)].max() < 79
        assert not body[:, [0, -1]].any() and not body[:, :, [0, -1]].any()
        assert body[[0, -1]].any(axis=(1, 2)).all()
        assert knee.grid.size_mm[0] > 158.7 * (622 + 79) / 622


def test_it_has_four_bones_and_its_joint_at_the_isocentre(knees):
    for knee in knees:
        pieces, _ = ndimage.label(ndimage.binary_fill_holes(knee.numpy() > 200))
        assert (np.bincount(pieces.ravel())[1:] * 0.8**3 > 2000).sum() == 4
        assert abs(knee.grid.axes_mm()[0][find_joint_slice(knee)]) < 4


def test_its_tissues_have_their_usual_values(knees):
    for knee in knees:
        z, hu = knee.grid.axes_mm()[0], knee.numpy()
        body = hu[hu > -500]
        assert 0.15 < np.mean((body > -130) & (body < -70)) < 0.6  # fat
        assert 0.2 < np.mean((body > 20) & (body < 90)) < 0.6  # muscle
        assert 1200 < body.max() < 1900  # cortex, which no metal threshold may catch
        assert (hu[np.abs(z + 95) < 5] > 900).sum() > 10 * (hu[np.abs(z + 12) < 5] > 900).sum()


def test_a_joint_askew_to_thick_slices_is_found(knees):
    posed = mp.pose_volume(knees[0], tilt_deg=-12, lean_deg=9, shift_mm=(20, 0, 0), spacing_mm=1.5)
    thick = resample(posed, mp.Grid((50, 110, 110), (3.27, 1.5, 1.5)), np.eye(4))
    assert thick.grid.axes_mm()[0][find_joint_slice(thick)] == pytest.approx(20, abs=7)
