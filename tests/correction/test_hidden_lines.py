import pytest
import torch

import marpipe as mp
from marpipe.simulate.shapes import Plate

PLATE = Plate(length_mm=90, width_mm=20, thickness_mm=3, hole_mm=4)


@pytest.fixture(scope="module")
def plate(implant):
    return implant(PLATE, "titanium", at_mm=(3, 12, 0))


def test_a_crack_that_a_plate_hides_comes_back_at_its_depth(limb, simulate, plate):
    intact = simulate([plate])
    cracked = limb.hu.clone()
    cracked[:, :, 70:72].clamp_(max=40)  # 1 mm wide, through both cortices and square to the plate
    hurt = mp.simulate_scan(limb.with_hu(cracked), intact.implants, intact.scan.geometry)
    found = mp.recover_lines(hurt.scan, intact.twin, hurt.trace).values - intact.twin.values
    true = hurt.clean.values - intact.clean.values
    behind = (true < -0.1) & hurt.trace.mask
    behind[[view for view in range(60) if view not in (15, 45)]] = False  # these two look along the crack
    assert behind.sum() > 100
    assert found[behind].sum() / true[behind].sum() == pytest.approx(1, abs=0.25)
    assert not found[~hurt.trace.mask].any()


def test_the_gap_between_two_plates_shadows_is_no_crack(simulate, implant, plate):
    measured = simulate([plate, implant(PLATE, "titanium", turn_deg=100, at_mm=(-12, -6, 5))], photons=1e6)
    drawn = mp.recover_lines(measured.scan, measured.twin, measured.trace).values - measured.twin.values
    assert drawn[measured.trace.mask].square().mean().sqrt() < 0.002


@pytest.mark.parametrize("name", ["recover_lines", "complete_metal"])
def test_an_empty_trace_leaves_the_fill(screwed, name):
    empty = mp.Trace(torch.zeros_like(screwed.trace.mask), screwed.scan.geometry)
    assert torch.equal(getattr(mp, name)(screwed.scan, screwed.twin, empty).values, screwed.twin.values)
