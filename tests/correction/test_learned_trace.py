import pytest
import torch

import marpipe as mp
from marpipe.metal import learned
from marpipe.simulate.shapes import Bead, Screw


def with_marks(monkeypatch, marks):
    """A network that is sure of these marks."""
    monkeypatch.setattr(learned, "_log_odds", lambda values, _: torch.where(marks.to(values.device), 9.0, -9.0))


@pytest.mark.parametrize(("material", "photons", "dice"), [("titanium", 1e4, 0.94), ("cobalt_chrome", 1e5, 0.97)])
def test_a_screw_through_a_dense_cortex_is_found(simulate, implant, overlap, material, photons, dice):
    measured = simulate([implant(Screw(4.5, 36), material, tilt_deg=70)], photons=photons)
    bare = mp.segment_learned(measured.scan, margin_pixels=0)
    assert overlap(bare, measured)["dice"] > dice
    assert overlap(mp.widen_trace(bare), measured)["recall"] > 99.5


def test_metal_outside_the_field_of_view_is_found(simulate, implant, overlap):
    measured = simulate([implant(Screw(4.5, 20), "titanium", tilt_deg=20, at_mm=(45, 0, 0))])
    assert overlap(mp.segment_learned(measured.scan), measured)["recall"] > 99.5


def test_fine_pixels_are_binned_but_the_edge_is_the_scans(simulate, implant, scanner, overlap):
    measured = simulate([implant(Bead(5), "steel", at_mm=(-12, 5, 1))], scanner(60, 51, 221, 0.5))
    assert overlap(mp.segment_learned(measured.scan, margin_pixels=0), measured)["dice"] > 0.97


def test_the_threshold_finds_what_the_network_misses(monkeypatch, screwed, overlap):
    with_marks(monkeypatch, torch.zeros_like(screwed.trace.mask))
    assert overlap(mp.segment_learned(screwed.scan), screwed)["recall"] > 99.5


def test_the_other_views_mend_a_missed_view_and_drop_a_stray_mark(monkeypatch, screwed, overlap):
    marks, values = screwed.trace.mask.clone(), screwed.scan.values.clone()
    marks[::12] = False
    marks[5, 40:44, 10:14] = True
    values[5, 40:44, 10:14] += 1
    with_marks(monkeypatch, marks)
    trace = mp.segment_learned(screwed.scan.with_values(values), threshold_hu=1e6)
    assert overlap(trace, screwed)["recall"] > 99.5
    assert not trace.mask[5, 40:44, 10:14].any()


def test_marks_that_agree_on_bone_are_no_metal(monkeypatch, simulate, implant, scanner):
    with_marks(monkeypatch, mp.metal_trace(mp.Implants((implant(Bead(4), "steel", at_mm=(12, 0, 0)),)), scanner()).mask)
    assert not mp.segment_learned(simulate([]).scan).mask.any()


def test_a_plastic_plate_seen_edge_on_is_no_metal(monkeypatch, simulate, implant):
    measured = simulate([implant(Bead(4), "steel", at_mm=(-8, 0, 9))])
    plate = mp.project(mp.Volume(torch.zeros(2, 30, 30), 1), measured.scan.geometry).values
    with_marks(monkeypatch, measured.trace.mask | (plate > 0.1))
    scan = measured.scan.with_values(measured.scan.values + plate / 2)
    trace = mp.segment_learned(scan, margin_pixels=0, threshold_hu=4500)  # well over the cortex and the plate together
    assert not trace.mask[plate > 0.1].any()
    assert trace.mask[measured.trace.mask].float().mean() > 0.9


def test_a_network_that_marks_the_whole_limb_does_no_harm(monkeypatch, simulate):
    scan = simulate([], photons=5e3).scan
    with_marks(monkeypatch, scan.values > 0.05)
    assert not mp.segment_learned(scan).mask.any()


def test_pixels_coarser_than_the_trainings_find_no_false_metal(simulate, scanner):
    assert not mp.segment_learned(simulate([], scanner(30, 12, 24, 4.6)).scan).mask.any()
