from functools import partial

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.inpaint.probes import PROBED_VIEWS, place_probes

LEARNED = {
    "mpn": mp.inpaint_mpn,
    "score_pc": partial(mp.inpaint_score_pc, steps=3),
    "score": mp.inpaint_score,
    "samples": lambda scan, trace: mp.inpaint_score_samples(scan, trace, samples=1, steps=2)[0],
}


def scanner(views, rows, columns, pixel_mm=1.16):
    return mp.Geometry.circular(
        views=views,
        source_to_isocenter_mm=622,
        source_to_detector_mm=1164,
        rows=rows,
        columns=columns,
        pixel_mm=pixel_mm,
    )


def error(filled, scan, trace):
    return np.abs(filled.numpy() - scan.numpy())[trace.numpy()].mean()


@pytest.fixture(scope="module")
def phantom():
    return mp.knee_phantom(seed=1, spacing_mm=1.5)


@pytest.fixture(scope="module")
def small(phantom):
    """Three views of an odd size. The first has no trace, and the last one's touches two borders."""
    geometry = scanner(3, 37, 51, pixel_mm=2)
    mask = np.zeros(geometry.shape, bool)
    mask[1, 10:18, 20:30] = mask[2, :6, 40:] = True
    return mp.project(phantom, geometry), mp.Trace(mask, geometry)


@pytest.fixture(scope="module")
def full_scan(phantom):
    geometry = scanner(40, 32, 96, pixel_mm=3)
    implants = mp.place_implants(phantom, seed=2, wires=1, screws=3, plates=0, within_mm=25)
    return mp.project(phantom, geometry), mp.metal_trace(implants, geometry)


@pytest.mark.parametrize("name", LEARNED)
def test_only_the_trace_changes_and_its_values_are_never_read(small, name):
    scan, trace = small
    with_metal = scan.with_values(scan.numpy() + 5 * trace.numpy())
    filled = LEARNED[name](with_metal, trace).numpy()
    assert np.array_equal(filled[~trace.numpy()], scan.numpy()[~trace.numpy()])
    np.testing.assert_allclose(filled, LEARNED[name](scan, trace).numpy(), atol=1e-4)


@pytest.mark.parametrize("name", LEARNED)
def test_an_empty_trace_returns_the_scan_and_a_full_one_is_refused(small, name):
    scan, trace = small
    assert LEARNED[name](scan, mp.Trace(np.zeros(scan.shape, bool), scan.geometry)) is scan
    with pytest.raises(mp.MarpipeError, match="every pixel of view 0"):
        LEARNED[name](scan, mp.Trace(np.ones(scan.shape, bool), trace.geometry))


def test_the_seed_decides_a_sample_and_the_batch_does_not(small):
    one, two = (mp.inpaint_score_pc(*small, steps=10, seed=3, batch=batch).numpy() for batch in (1, 2))
    np.testing.assert_allclose(one, two, atol=2e-3 if torch.cuda.is_available() else 1e-4)
    assert np.abs(one - mp.inpaint_score_pc(*small, steps=10, seed=4).numpy()).max() > 5e-3


def test_a_long_sampling_is_announced_first(small, monkeypatch):
    said = []
    monkeypatch.setattr("marpipe.inpaint.score_pc.announce", said.append)
    monkeypatch.setattr("marpipe.inpaint.score_pc.predictor_corrector", lambda *_: pytest.fail(said[0]))
    with pytest.raises(pytest.fail.Exception, match="will take about"):
        mp.inpaint_score_pc(*small, steps=10**6)


@pytest.mark.parametrize("name", ["knee_sts047", "knee_sts028"])
def test_every_network_beats_linear_on_a_test_knee(shared, name):
    knee = mp.load_knee(ct=shared / "data/ct/test" / f"{name}.nii.gz", spacing_mm=1)
    posed = mp.project_posed(knee, scanner(2, 256, 256), seed=1)  # the paper's detector and share of metal
    scan, trace = posed.truth, posed.metal
    linear, biharmonic = (error(fill(scan, trace), scan, trace) for fill in (mp.inpaint_linear, mp.inpaint_biharmonic))
    assert error(mp.inpaint_mpn(scan, trace), scan, trace) < linear
    assert error(mp.inpaint_score_pc(scan, trace, steps=50), scan, trace) < linear
    assert error(mp.inpaint_score(scan, trace), scan, trace) < min(linear, biharmonic)


def test_other_views_help(full_scan):
    errors = [error(mp.inpaint_score(*full_scan, prior=prior, self_check=False), *full_scan) for prior in (True, False)]
    assert errors[0] < errors[1]


def test_the_self_check_drops_the_prior_under_a_wrong_geometry(full_scan):
    scan, trace = full_scan
    assert "chose the network with the prior" in mp.inpaint_score(scan, trace).notes[-1]
    shuffled = scan.geometry.select(np.random.default_rng(0).permutation(scan.geometry.views))
    filled = mp.inpaint_score(mp.Projections(scan.values, shuffled), mp.Trace(trace.mask, shuffled))
    assert "chose the network without the prior" in filled.notes[-1]


def test_the_self_check_prefers_a_classical_fill_for_an_object_unlike_a_knee(small):
    stripes = np.random.default_rng(0).random((3, 37, 1)) * np.ones(51)  # exact for linear, and for nothing else
    filled = mp.inpaint_score(small[0].with_values(stripes), small[1])
    assert "chose linear" in filled.notes[-1]
    assert filled.uncertainty is None
    np.testing.assert_allclose(filled.numpy(), stripes, atol=1e-6)


def test_probes_keep_clear_of_the_trace(full_scan):
    mask = full_scan[1].mask
    probes = place_probes(mask)
    assert probes.flatten(1).any(dim=1).sum() == PROBED_VIEWS
    assert not (probes & torch.nn.functional.max_pool2d(mask.float(), 7, 1, 3).bool()).any()


def test_draws_spread_as_widely_as_the_uncertainty_says(small):
    inside = small[1].numpy()
    draws = np.stack([draw.numpy() for draw in mp.inpaint_score_samples(*small, samples=12)])
    uncertainty = mp.inpaint_score(*small, self_check=False).uncertainty.numpy(force=True)
    assert np.array_equal(uncertainty > 0, inside)
    assert np.median(draws.std(axis=0)[inside] / uncertainty[inside]) == pytest.approx(1, abs=0.35)
    np.testing.assert_allclose(mp.inpaint_score_samples(*small, samples=1)[0].numpy(), draws[0], atol=1e-4)


def test_a_mirrored_view_gets_the_mirrored_fill(small):
    geometry = scanner(1, 32, 64)
    values, mask = np.pad(small[0].numpy()[1:2, :32], [(0, 0), (0, 0), (0, 13)], "edge"), np.zeros((1, 32, 64), bool)
    mask[0, 10:18, 20:30] = True
    one, other = (
        mp.inpaint_score(mp.Projections(v.copy(), geometry), mp.Trace(m.copy(), geometry), self_check=False).numpy()
        for v, m in ((values, mask), (values[..., ::-1], mask[..., ::-1]))
    )
    np.testing.assert_allclose(one, other[..., ::-1], atol=1e-4)
