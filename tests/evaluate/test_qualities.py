import numpy as np
import pytest
from scipy import ndimage, special, stats
from scipy.spatial import distance

import marpipe as mp

SHAPE = (24, 40, 40)
Z, Y, X = np.indices(SHAPE)
TISSUE = np.full(SHAPE, 40.0)


def scored(values, reference, metal=0 * TISSUE, restored=None, spacing_mm=1):
    values, reference, metal = (mp.Volume(hu, spacing_mm) for hu in (values, reference, metal))
    restored = None if restored is None else mp.Volume(restored, spacing_mm)
    scores = mp.score_volume(values, reference, mp.scoring_regions(reference, metal), restored)
    assert all(score.unit and score.data_range for score in scores)
    return {(score.region, score.metric): score.value for score in scores}


def white_noise(sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, SHAPE)


def test_the_streak_amplitude_of_stripes_is_their_swing_and_ignores_bias_and_bone():
    reference = np.where(X < 10, 900, TISSUE)
    stripes = np.where(X < 10, 500, 35) * (-1) ** Y
    assert scored(reference + stripes + 60, reference)["soft_tissue", "streak"] == pytest.approx(70)


def test_the_streak_amplitude_of_normal_errors():
    tail_mean = stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05
    streak = scored(TISSUE + white_noise(20), TISSUE)["soft_tissue", "streak"]
    assert streak == pytest.approx(2 * 20 * tail_mean, rel=0.02)


def test_noise_is_the_standard_deviation_of_white_noise_whatever_the_shading():
    scores = scored(TISSUE + 2 * X + white_noise(30), TISSUE + white_noise(10, seed=1))
    assert scores["soft_tissue", "noise"] == pytest.approx(30, rel=0.02)
    assert scores["soft_tissue", "noise_ratio"] == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize(("axis", "spacing_mm"), [(2, (1, 1, 1)), (1, (1, 0.5, 0.8)), (0, (0.7, 1, 1))])
def test_sharpness_of_a_blurred_edge(axis, spacing_mm):
    step_mm, metal = spacing_mm[axis], 0 * TISSUE
    metal[8, 16, 16] = 1
    across_mm = (np.indices(SHAPE)[axis] - SHAPE[axis] // 2) * step_mm

    def edge(sigma_mm):
        return 40 + 1000 * special.ndtr(across_mm / sigma_mm)

    def sharpness(values):
        return scored(values, edge(0.8), metal, spacing_mm=spacing_mm)["bone_edges", "sharpness"]

    expected = (special.ndtr(step_mm / 1.6) - 0.5) / (special.ndtr(step_mm / 0.8) - 0.5)
    assert sharpness(edge(1.6)) == pytest.approx(expected, rel=1e-4)
    assert sharpness(edge(1.6) + white_noise(100)) == pytest.approx(expected, abs=0.04)
    assert sharpness(edge(0.8) + 50) == pytest.approx(1)


def test_bone_dice_matches_scipy():
    reference = 150 + 3000 * ndimage.gaussian_filter(white_noise(1), 2)
    values = reference + white_noise(40, seed=1)
    expected = 1 - distance.dice(values.ravel() > 150, reference.ravel() > 150)
    assert scored(values, reference)["limb", "bone_dice"] == pytest.approx(expected, abs=1e-4)


def test_metal_dice_counts_bloom_and_only_what_was_reconstructed():
    reference = np.where(X < 30, TISSUE, -1000)
    rod = (abs(Z - 12) <= 1) & (abs(Y - 20) <= 1)
    bloomed = (abs(Z - 12) <= 2) & (abs(Y - 20) <= 2) & (X < 30)
    fraction = np.where(rod, 0.9, 0.2 * bloomed)
    for found, expected in ((rod & (X < 30), 1), (bloomed, 2 * 9 / (9 + 25)), (False, 0)):
        scores = scored(reference, reference, fraction, np.where(found, 8000, reference))
        assert scores["field_of_view", "metal_dice"] == pytest.approx(expected)


def test_the_region_near_metal_matches_scipy():
    spacing_mm, metal = (1.3, 0.62, 0.9), white_noise(1) > 3.7
    regions = mp.scoring_regions(mp.Volume(TISSUE, spacing_mm), mp.Volume(metal, spacing_mm), near_mm=6)
    near = ndimage.distance_transform_edt(~metal, sampling=spacing_mm) <= 6
    expected = near & ~ndimage.binary_dilation(metal, np.ones((3, 3, 3)))
    assert expected.any() and np.array_equal(regions.near_metal.numpy(force=True), expected)
