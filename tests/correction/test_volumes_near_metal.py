import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.simulate.shapes import Bead, Screw


@pytest.mark.parametrize("spacing_mm", [None, 0.4])
def test_metal_goes_back_at_its_true_size_on_any_grid(simulate, implant, spacing_mm):
    measured = simulate([implant(Bead(6), "steel", at_mm=(-12, 5, 3))])
    twin = mp.fdk(measured.twin, spacing_mm=spacing_mm)
    uncorrected = mp.fdk(measured.scan, spacing_mm=spacing_mm)
    changed = mp.restore_metal(twin, uncorrected, mp.widen_trace(measured.trace)).numpy() != twin.numpy()
    assert changed.sum() * np.prod(twin.spacing_mm) == pytest.approx(np.pi / 6 * 6**3, rel=0.1)
    center_mm = twin.grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(changed), twin.spacing_mm)
    assert center_mm == pytest.approx((3, 5, -12), abs=0.15)


def test_a_bright_streak_outside_the_trace_does_not_go_back(screwed):
    twin, uncorrected = mp.fdk(screwed.twin), mp.fdk(screwed.scan)
    uncorrected.hu[24, 75:78, 30:33] = 9000
    restored = mp.restore_metal(twin, uncorrected, mp.widen_trace(screwed.trace)).hu
    assert torch.equal(restored[24, 75:78, 30:33], twin.hu[24, 75:78, 30:33])
    assert (restored > 4000).any()


@pytest.mark.parametrize("name", ["restore_metal", "blend_frequencies"])
def test_volumes_on_different_grids_are_refused(screwed, name):
    with pytest.raises(mp.MarpipeError, match="different grids"):
        getattr(mp, name)(mp.Volume(np.zeros((4, 4, 4)), 1), mp.Volume(np.zeros((4, 4, 4)), 2), screwed.trace)


def test_blending_takes_fine_detail_near_the_metal_and_nothing_else(scanner):
    z, y, x = np.meshgrid(*mp.Grid((21, 21, 101), 0.5).axes_mm(), indexing="ij")
    ripple, shading, metal = 40 * np.cos(2 * np.pi * x), 300 + 3 * x, 9000 * (x**2 + y**2 + z**2 < 4)
    everywhere = mp.Trace(np.ones(scanner().shape, bool), scanner())
    blended = mp.blend_frequencies(
        mp.Volume(0 * x, 0.5), mp.Volume(ripple + shading + metal, 0.5), everywhere, reach_mm=12
    )
    line, x, ripple = blended.numpy()[10, 10], x[10, 10], ripple[10, 10]
    near, far = (abs(x) > 5) & (abs(x) < 7), abs(x) > 22
    assert line[near] == pytest.approx(ripple[near], abs=2)
    assert line[far] == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize(("turn_deg", "axis"), [(0, 0), (90, 1)])
def test_a_fracture_has_its_width_and_lies_at_its_distance(implant, turn_deg, axis):
    bone = mp.Volume(np.full((60, 60, 70), 1030.0), 0.5)
    screw = mp.Implants((implant(Bead(1), "steel"), implant(Screw(4, 20), "steel", tilt_deg=90)))
    removed = (bone.numpy() - mp.cut_fracture(bone, screw, turn_deg=turn_deg, reach_mm=8).numpy()) / 1000
    assert removed.sum() * 0.5**3 == pytest.approx(1 * 20 * 16, rel=0.01)
    middle_mm = bone.grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(removed), 0.5)
    assert abs(middle_mm) == pytest.approx((2 + 3) * np.eye(3)[axis], abs=0.01)


def test_a_gap_is_a_sleeve_that_takes_only_bone(implant):
    hu = np.full((60, 60, 70), 1030.0)
    hu[..., :35] = -100
    screw = mp.Implants((implant(Screw(4, 20), "steel", tilt_deg=90),))
    removed = (hu - mp.cut_gap(mp.Volume(hu, 0.5), screw).numpy()) / 1000
    assert removed.sum() * 0.5**3 == pytest.approx(np.pi * 3.5**2 * (10 + 1.5), rel=0.01)
    assert not removed[..., :35].any()
    with pytest.raises(mp.MarpipeError, match="no screw 1"):
        mp.cut_gap(mp.Volume(hu, 0.5), screw, screw=1)
