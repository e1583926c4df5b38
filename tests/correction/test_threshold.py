import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.filters.blur import smoothed
from marpipe.filters.morphology import bounding_box, dilate, erode, large_parts
from marpipe.simulate.shapes import Bead, Screw, Wire


# Steel's streaks lift some of this cortex over the threshold.
@pytest.mark.parametrize(
    ("material", "views", "dice"), [("titanium", 60, 0.93), ("steel", 60, 0.85), ("steel", 360, 0.85)]
)
def test_screws_through_a_dense_cortex_are_found(simulate, implant, scanner, overlap, material, views, dice):
    screws = [
        implant(Screw(4.5, 36), material, tilt_deg=70, at_mm=(0, 0, 4)),
        implant(Screw(3.5, 30), material, tilt_deg=105, turn_deg=60, at_mm=(0, 2, -6)),
    ]
    measured = simulate(screws, scanner(views))
    bare = mp.segment_threshold(measured.scan, margin_pixels=0)
    assert overlap(bare, measured)["dice"] > dice
    assert overlap(mp.widen_trace(bare), measured)["recall"] > 99.5


@pytest.mark.parametrize("tilt_deg", [60, 89], ids=["oblique", "within a slice"])
def test_a_thin_wire_is_followed_out_of_the_field_of_view(simulate, implant, overlap, tilt_deg):
    measured = simulate([implant(Wire(1, 70), "titanium", tilt_deg=tilt_deg, turn_deg=15, at_mm=(14, 4, 3))])
    bare = mp.segment_threshold(measured.scan, margin_pixels=0)
    assert overlap(bare, measured)["dice"] > 0.7
    assert overlap(mp.widen_trace(bare), measured)["recall"] > 99.5


def test_a_rod_is_found_to_the_ends_of_the_cone(simulate, implant, overlap):
    measured = simulate([implant(Wire(6, 90), "titanium", tilt_deg=5, at_mm=(-16, 0, 0))])
    assert overlap(mp.segment_threshold(measured.scan), measured)["recall"] > 99.5


def test_fine_pixels_are_binned_but_the_trace_is_the_scans(simulate, implant, scanner, overlap):
    measured = simulate([implant(Bead(5), "steel", at_mm=(-12, 5, 1))], scanner(60, 51, 221, 0.5))
    assert overlap(mp.segment_threshold(measured.scan), measured)["recall"] > 99.5


@pytest.mark.parametrize("photons", [1e5, 3e3])
def test_a_metal_free_scan_has_no_trace(simulate, photons):
    scan = simulate([], photons=photons).scan
    assert not mp.segment_threshold(scan).mask.any()


def test_morphology_matches_scipy():
    values = np.random.default_rng(0).normal(size=(2, 9, 11))
    assert np.array_equal(dilate(torch.tensor(values), 3, axes=(0, 2)), ndimage.maximum_filter(values, (7, 1, 7)))
    assert np.array_equal(erode(torch.tensor(values), 6, axes=(1,)), ndimage.minimum_filter(values, (1, 13, 1)))
    blurred = ndimage.gaussian_filter(values, (0, 1.4, 1.4), mode="nearest", truncate=3)
    assert np.allclose(smoothed(torch.tensor(values), 1.4, axes=(1, 2)), blurred)
    mask = torch.zeros(5, 9, 11, dtype=torch.bool)
    mask[1, 2, 3] = mask[2, 3, 4] = True
    pair = mask.clone()
    mask[1, 8, 8] = True
    assert [bounding_box(mask)] == ndimage.find_objects(mask.numpy().astype(int))
    assert torch.equal(large_parts(mask, 2), pair)


def test_a_detector_on_its_side_finds_metal_at_the_end_of_the_cone(simulate, implant, scanner, overlap):
    measured = simulate([implant(Bead(3), "steel", at_mm=(-15, 0, 15))], scanner(60, 96, 48).rolled(90))
    assert overlap(mp.segment_threshold(measured.scan), measured)["recall"] > 99
