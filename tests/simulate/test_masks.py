import numpy as np
import pytest

import marpipe as mp

PAPER = mp.read_geometry("paper")
LIMB = mp.Volume(np.zeros((600, 9, 9)), (0.5, 10, 10), real_z_mm=(-30, 200))


def test_circles_have_the_papers_sizes_and_places():
    masks = mp.circle_mask(PAPER).numpy()
    diameters = 2 * np.sqrt(masks.sum(axis=(1, 2)) / np.pi)
    centers = np.array([np.argwhere(mask).mean(axis=0) for mask in masks]) - 127.5
    assert (diameters.min(), diameters.max()) == pytest.approx((21, 59), abs=1.5)
    assert masks.any(axis=1).sum(axis=1) == pytest.approx(diameters, abs=1.5)
    assert np.abs(centers).max(axis=0) == pytest.approx((58, 38), abs=2.2)


@pytest.mark.parametrize(("direction", "along"), [("horizontal", 2), ("vertical", 1)])
def test_bands_cross_the_whole_detector(direction, along):
    masks = mp.band_mask(PAPER, direction=direction).numpy()
    widths = masks.all(axis=along).sum(axis=1)
    assert np.array_equal(masks.all(axis=along), masks.any(axis=along))
    assert (widths.min(), widths.max()) == pytest.approx((21, 49), abs=1)


def test_the_seed_decides_the_masks():
    first, again, other = (mp.circle_mask(PAPER, seed=seed).numpy() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_real_rays_are_those_that_miss_the_extended_slices():
    geometry = PAPER.select([0, 7])
    z_mm = LIMB.grid.axes_mm()[0][:, None, None]
    unreal = mp.project(LIMB.with_hu(np.where(z_mm < -30.5, LIMB.numpy(), -1000)), geometry).numpy()[..., 100:156]
    real = mp.real_rays(LIMB, geometry).numpy()[..., 100:156]
    assert not unreal[real].any()
    assert real.sum() > 0.97 * (unreal == 0).sum()


def test_masks_move_into_the_real_rays_at_their_full_size():
    real = mp.real_rays(LIMB, PAPER)
    for make in mp.circle_mask, mp.band_mask:
        free, kept = make(PAPER).numpy(), make(PAPER, real).numpy()
        assert (free & ~real.numpy()).any()
        assert not (kept & ~real.numpy()).any()
        assert kept.sum(axis=(1, 2)) == pytest.approx(free.sum(axis=(1, 2)), rel=0.04)


def test_masks_stay_on_a_small_detector():
    masks = mp.band_mask(PAPER.window(range(64), range(128))).numpy()
    assert np.array_equal(masks.any(axis=2).sum(axis=1), mp.band_mask(PAPER).numpy().any(axis=2).sum(axis=1))


def test_mistakes_are_named():
    with pytest.raises(mp.MarpipeError, match="smallest, largest"):
        mp.circle_mask(PAPER, diameter_pixels=(60, 20))
    with pytest.raises(mp.MarpipeError, match="another geometry"):
        mp.band_mask(PAPER, mp.circle_mask(PAPER.select([0])))
