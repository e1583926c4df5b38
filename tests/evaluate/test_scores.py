import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

import marpipe as mp
from marpipe.core.results import Outcome
from marpipe.evaluate.outcomes import pooled

GEOMETRY = mp.Geometry.circular(
    views=3, source_to_isocenter_mm=600, source_to_detector_mm=1200, rows=8, columns=10, pixel_mm=1
)


def by_name(scores):
    return {(score.region, score.metric): score.value for score in scores}


def projections(values):
    return mp.Projections(values, GEOMETRY)


@pytest.fixture
def truth():
    return np.random.default_rng(0).uniform(0.5, 3, GEOMETRY.shape)


@pytest.fixture
def mask():
    mask = np.zeros(GEOMETRY.shape, bool)
    mask[0, :1], mask[1, :6] = True, True  # unequal areas, and a view with none
    return mask


def score_errors(truth, mask, errors, baseline_error, **others):
    filled = truth + mask * np.reshape(errors, (-1, 1, 1))
    baseline = projections(truth - mask * baseline_error)
    return mp.score_projections(projections(filled), projections(truth), mp.Trace(mask, GEOMETRY), baseline, **others)


def test_mae_is_a_mean_over_the_views_that_hold_a_trace(truth, mask):
    scores = by_name(score_errors(truth, mask, [0.1, -0.3, 0], 0.8))
    assert scores["trace", "mae"] == pytest.approx(0.2, rel=1e-5)
    assert scores["trace", "mae_ratio"] == pytest.approx(0.25, rel=1e-5)
    assert scores["trace", "views"] == 2
    assert scores["trace", "coverage"] == pytest.approx(100 * 7 / 24)


def test_psnr_matches_scikit_image(truth, mask):
    filled = truth + np.random.default_rng(1).normal(0, 0.02, truth.shape)
    scores = by_name(mp.score_projections(projections(filled), projections(truth), mp.Trace(mask, GEOMETRY)))
    expected = [peak_signal_noise_ratio(truth[view], filled[view], data_range=np.ptp(truth[view])) for view in (0, 1)]
    assert scores["trace", "psnr"] == pytest.approx(np.mean(expected), abs=1e-3)


def test_only_pixels_within_count(truth, mask):
    within = np.zeros_like(mask)
    within[:, 2:] = True
    scores = by_name(score_errors(truth, mask, [5, 0.3, 0], 0.6, within=mp.Trace(within, GEOMETRY), region="circle"))
    assert scores["circle", "mae"] == pytest.approx(0.3, rel=1e-5)
    assert scores["circle", "views"] == 1


def test_the_ratio_over_cases_is_mean_mae_over_mean_mae(truth, mask):
    cases = [score_errors(truth, mask, [0.1] * 3, 0.2), score_errors(truth, mask, [0.2] * 3, 1.0)]
    figures = pooled([Outcome(str(index), "method", scores) for index, scores in enumerate(cases)])["method"]
    assert figures["trace", "mae_ratio"] == pytest.approx(0.3 / 1.2, rel=1e-5)
    assert figures["trace", "views"] == 4


def test_an_empty_trace_has_no_scores(truth, mask):
    assert score_errors(truth, mask & False, [0] * 3, 0) == []


def test_recall_and_dice(mask):
    found = mask.copy()
    found[0], found[2, :3] = False, True
    scores = by_name(mp.score_trace(mp.Trace(found, GEOMETRY), mp.Trace(mask, GEOMETRY)))
    assert scores == pytest.approx({("trace", "recall"): 100 * 6 / 7, ("trace", "dice"): 2 * 6 / (9 + 7)})


@pytest.fixture
def volumes():
    random = np.random.default_rng(2)
    reference = 600 * ndimage.gaussian_filter(random.normal(size=(20, 26, 30)), 1) + 200
    reference[:, :, :8] = -1000
    return reference + random.normal(10, 40, reference.shape), reference


def test_rmse_and_ssim_match_scikit_image(volumes):
    values, reference = volumes
    scores = by_name(mp.score_volume(mp.Volume(values, 1), mp.Volume(reference, 1)))
    _, similarity = structural_similarity(values, reference, data_range=2000, full=True)
    assert scores["volume", "rmse"] == pytest.approx(mean_squared_error(values, reference) ** 0.5, rel=1e-5)
    assert scores["volume", "ssim"] == pytest.approx(similarity.mean(), abs=1e-5)


def test_psnr_of_a_volume_matches_scikit_image_and_states_its_range(volumes):
    values, reference = (mp.Volume(hu, 1) for hu in volumes)
    scores = {score.metric: score for score in mp.score_volume(values, reference, psnr_range_hu=4096)}
    assert scores["volume_psnr"].value == pytest.approx(peak_signal_noise_ratio(*volumes[::-1], data_range=4096))
    assert (scores["volume_psnr"].data_range, scores["volume_mae"].data_range) == ("4096 HU", "unclipped")
    assert by_name(mp.score_volume(reference, reference))["volume", "volume_psnr"] == np.inf


def test_regions_leave_out_air_metal_and_added_slices(volumes):
    values, reference = volumes
    spacing_mm, metal = (2, 1, 1), np.zeros(reference.shape)
    metal[10, 13, 20] = 0.3
    anatomy = mp.Volume(reference, spacing_mm, real_z_mm=(-12, 20))
    regions = mp.scoring_regions(mp.Volume(reference, spacing_mm), mp.Volume(metal, spacing_mm), anatomy)

    z, y, x = np.indices(reference.shape)
    left_out = (abs(z - 10) <= 1) & (abs(y - 13) <= 1) & (abs(x - 20) <= 1)
    limb = (x >= 8) & (z >= 4) & ~left_out
    near = limb & (4 * (z - 10) ** 2 + (y - 13) ** 2 + (x - 20) ** 2 <= 100)
    assert np.array_equal(regions.limb.numpy(force=True), limb)
    assert np.array_equal(regions.near_metal.numpy(force=True), near)

    with_metal = mp.Volume(np.where(left_out, 20000, values), spacing_mm)
    scores = by_name(mp.score_volume(with_metal, mp.Volume(reference, spacing_mm), regions))
    _, similarity = structural_similarity(np.where(left_out, reference, values), reference, data_range=2000, full=True)
    for name, region in (("limb", limb), ("near_metal", near)):
        assert scores[name, "rmse"] == pytest.approx(mean_squared_error(values[region], reference[region]) ** 0.5)
        assert scores[name, "ssim"] == pytest.approx(similarity[region].mean(), abs=1e-5)
        assert scores[name, "volume_mae"] == pytest.approx(np.abs(values - reference)[region].mean())


def test_a_metal_free_case_has_no_near_region(volumes):
    values, reference = (mp.Volume(hu, 1) for hu in volumes)
    regions = mp.scoring_regions(reference, reference.with_hu(0 * reference.hu))
    assert {score.region for score in mp.score_volume(values, reference, regions)} == {"limb", "soft_tissue"}


def test_mismatches_are_refused(volumes, truth, mask):
    with pytest.raises(mp.MarpipeError, match="different grids"):
        mp.score_volume(mp.Volume(volumes[0], 1), mp.Volume(volumes[1], 2))
    with pytest.raises(mp.MarpipeError, match="different geometries"):
        mp.score_projections(projections(truth), projections(truth), mp.Trace(mask[:2], GEOMETRY.select([0, 1])))
    air = mp.Volume(np.full((4, 4, 4), -1000), 1)
    with pytest.raises(mp.MarpipeError, match="no body"):
        mp.scoring_regions(air, air)
