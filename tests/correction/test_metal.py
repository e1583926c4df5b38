"""The metal that `correct` delivers."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.metal.fit import fit_metal
from marpipe.metal.hull import visual_hull
from marpipe.metal.veil import veil
from marpipe.simulate.shapes import Bead, Plate, Screw, Wire


def delivered(measured, **settings):
    """The correction with the true trace and the quickest inpainter, and its scores."""
    steps = mp.correction_steps(measured.scan, measured.trace, method="linear", **settings)
    twin = mp.fdk(measured.twin, **settings)
    regions = mp.scoring_regions(twin, mp.implant_mask(measured.implants, twin))
    scores = mp.score_delivered(steps.volume, twin, regions, measured.implants)
    return steps, {score.metric: score.value for score in scores}


def test_the_visual_hull_of_a_ball_is_the_ball_with_a_thin_skin(implant, scanner):
    trace = mp.metal_trace(mp.Implants((implant(Bead(10), "steel", at_mm=(-8, 5, 3)),)), scanner())
    hull = visual_hull(trace.mask, trace.geometry, 0.5)
    distance_mm = (hull.centers_mm - torch.tensor([[-8], [5], [3]])).norm(dim=0)
    assert int((distance_mm < 5).sum()) * 0.5**3 == pytest.approx(np.pi / 6 * 10**3, rel=0.02)
    assert distance_mm.max() < 7


@pytest.mark.parametrize("settings", [{}, {"spacing_mm": 0.3, "filter": "hann"}, {"spacing_mm": (1.5, 0.8, 0.8)}])
def test_metal_has_its_true_size_and_place_on_any_grid(simulate, implant, settings):
    steps, _ = delivered(simulate([implant(Bead(6), "steel", at_mm=(-12, 5, 3))]), **settings)
    share, grid = steps.metal.numpy(), steps.metal.grid
    assert share.sum() * np.prod(grid.spacing_mm) == pytest.approx(np.pi / 6 * 6**3, rel=0.1)
    center_mm = grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(share), grid.spacing_mm)
    assert center_mm == pytest.approx((3, 5, -12), abs=0.15)
    assert np.array_equal(steps.volume.numpy()[share == 0], steps.without_metal.numpy()[share == 0])


@pytest.mark.parametrize(
    ("shape", "material"),
    [(Bead(26), "cobalt_chrome"), (Bead(8), "gold"), (Plate(28, 22, 3, 4, radius_mm=12), "steel")],
)
def test_metal_that_stops_the_beam_comes_back_without_hollows_or_bloom(simulate, implant, shape, material):
    _, scores = delivered(simulate([implant(shape, material, at_mm=(0, 8, 0))]))
    assert scores["delivered_dice"] > 0.92


def test_two_steel_screws_in_one_slice_come_back_whole_with_nothing_between(simulate, implant, scanner):
    screws = [implant(Screw(4.5, 40), "steel", tilt_deg=90, turn_deg=way * 8, at_mm=(0, way * 7, 1)) for way in (-1, 1)]
    geometry = mp.circular_geometry(views=90, rows=32, columns=96, pixel_mm=1.16, arc_deg=200, wobble_mm=1)
    _, scores = delivered(simulate(screws, geometry))
    assert scores["delivered_dice"] > 0.93
    assert scores["shown"] > 80
    assert scores["false_metal"] < 0.2


def test_titanium_is_told_from_the_steel_that_it_touches(simulate, implant):
    parts = [
        implant(Wire(4, 22), material, tilt_deg=tilt, at_mm=at)
        for material, tilt, at in (("steel", 0, (-15, 0, 0)), ("titanium", 80, (-3, 0, 0)))
    ]
    steps, _ = delivered(simulate(parts))
    steel, titanium = (
        steps.volume.hu[mp.implant_mask(mp.Implants((part,)), steps.volume).hu > 0.9].median() for part in parts
    )
    assert 8000 < titanium < 22000
    assert steel > 2 * titanium


@pytest.mark.parametrize("scatter", [0.03, 0.15])
def test_the_fit_finds_the_veil_behind_the_metal(simulate, implant, scatter):
    parts = [implant(Screw(6.5, 36), "steel", tilt_deg=70)]
    measured, bare = simulate(parts, scatter=scatter, lag=0), simulate(parts, scatter=0, glare=0, lag=0, photons=None)
    weights = fit_metal(measured.scan, measured.trace.mask).model.veil_weights.detach()
    true = (-measured.scan.values).exp() - 0.94 * (-bare.scan.values).exp()
    fitted = veil(measured.scan.values, measured.scan.geometry, weights)
    assert float(fitted[measured.trace.mask].mean()) == pytest.approx(float(true[measured.trace.mask].mean()), rel=0.15)


def test_a_1_mm_titanium_bead_is_found(simulate, implant):
    steps = mp.correction_steps(simulate([implant(Bead(1), "titanium", at_mm=(-14, 6, 2))]).scan, method="linear")
    share, grid = steps.metal.numpy(), steps.metal.grid
    assert grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(share), grid.spacing_mm) == pytest.approx(
        (2, 6, -14), abs=0.3
    )


def test_a_bead_that_the_network_overlooks_does_not_vanish(monkeypatch, simulate, implant):
    monkeypatch.setattr("marpipe.metal.volume.SURE_OF_CONTACT", 1)
    steps, _ = delivered(simulate([implant(Bead(1.5), "titanium", at_mm=(-14, 6, 2))]))
    assert steps.metal.numpy().sum() * np.prod(steps.metal.spacing_mm) == pytest.approx(np.pi / 6 * 1.5**3, rel=0.3)
