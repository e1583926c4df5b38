import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.segment.morphology import bounding_box, dilate, large_parts
from marpipe.simulate.shapes import Bead, Screw, Wire


def scanner(views=60, rows=48, columns=96, pixel_mm=1.16):
    """By default the paper's pixels, with a field of view 60 mm wide and 30 mm high."""
    return mp.circular_geometry(views=views, rows=rows, columns=columns, pixel_mm=pixel_mm)


@pytest.fixture(scope="module")
def limb():
    """Soft tissue 50 mm wide, round a tube of very dense cortex."""
    _, y, x = np.meshgrid(*mp.Grid((100, 110, 110), 0.5).axes_mm(), indexing="ij")
    from_bone_mm = np.hypot(x - 3, y)
    return mp.Volume(np.select([abs(from_bone_mm - 9) < 1.5, np.hypot(x, y) < 25], [2000, 40], -1000), 0.5)


def implant(shape, material, *, tilt_deg=0, turn_deg=0, at_mm=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("yz", [tilt_deg, turn_deg], degrees=True).as_matrix()
    pose[:3, 3] = at_mm
    return mp.Implant(shape, pose, material)


def simulate(limb, items, geometry=None, **settings):
    return mp.simulate_scan(limb, mp.Implants(tuple(items)), geometry or scanner(), **settings)


def overlap(trace, measured):
    return {score.metric: score.value for score in mp.score_trace(trace, measured.trace)}


# Steel's streaks lift some of this cortex over the threshold.
@pytest.mark.parametrize(
    ("material", "views", "dice"), [("titanium", 60, 0.93), ("steel", 60, 0.85), ("steel", 360, 0.85)]
)
def test_screws_through_a_dense_cortex_are_found(limb, material, views, dice):
    screws = [
        implant(Screw(4.5, 36), material, tilt_deg=70, at_mm=(0, 0, 4)),
        implant(Screw(3.5, 30), material, tilt_deg=105, turn_deg=60, at_mm=(0, 2, -6)),
    ]
    measured = simulate(limb, screws, scanner(views))
    bare = mp.segment_threshold(measured.scan, margin_pixels=0)
    assert overlap(bare, measured)["dice"] > dice
    assert overlap(mp.widen_trace(bare), measured)["recall"] > 99.5


@pytest.mark.parametrize("tilt_deg", [60, 89], ids=["oblique", "within a slice"])
def test_a_thin_wire_is_followed_out_of_the_field_of_view(limb, tilt_deg):
    measured = simulate(limb, [implant(Wire(1, 70), "titanium", tilt_deg=tilt_deg, turn_deg=15, at_mm=(14, 4, 3))])
    bare = mp.segment_threshold(measured.scan, margin_pixels=0)
    assert overlap(bare, measured)["dice"] > 0.7
    assert overlap(mp.widen_trace(bare), measured)["recall"] > 99.5


def test_a_rod_is_found_to_the_ends_of_the_cone(limb):
    measured = simulate(limb, [implant(Wire(6, 90), "titanium", tilt_deg=5, at_mm=(-16, 0, 0))])
    assert overlap(mp.segment_threshold(measured.scan), measured)["recall"] > 99.5


def test_fine_pixels_are_binned_but_the_trace_is_the_scans(limb):
    measured = simulate(limb, [implant(Bead(5), "steel", at_mm=(-12, 5, 1))], scanner(60, 51, 221, 0.5))
    assert overlap(mp.segment_threshold(measured.scan), measured)["recall"] > 99.5


@pytest.mark.parametrize("photons", [1e5, 3e3])
def test_a_metal_free_scan_has_no_trace(limb, photons):
    scan = simulate(limb, [], photons=photons).scan
    assert not mp.segment_threshold(scan).mask.any()


@pytest.mark.parametrize("spacing_mm", [None, 0.4])
def test_metal_goes_back_at_its_true_size_on_any_grid(limb, spacing_mm):
    measured = simulate(limb, [implant(Bead(6), "steel", at_mm=(-12, 5, 3))])
    twin = mp.fdk(measured.twin, spacing_mm=spacing_mm)
    uncorrected = mp.fdk(measured.scan, spacing_mm=spacing_mm)
    changed = mp.restore_metal(twin, uncorrected, mp.widen_trace(measured.trace)).numpy() != twin.numpy()
    assert changed.sum() * np.prod(twin.spacing_mm) == pytest.approx(np.pi / 6 * 6**3, rel=0.1)
    center_mm = twin.grid.first_voxel_mm + np.multiply(ndimage.center_of_mass(changed), twin.spacing_mm)
    assert center_mm == pytest.approx((3, 5, -12), abs=0.15)


def test_morphology_matches_scipy():
    values = np.random.default_rng(0).normal(size=(2, 9, 11))
    assert np.array_equal(dilate(torch.tensor(values), 3, axes=(0, 2)), ndimage.maximum_filter(values, (7, 1, 7)))
    mask = torch.zeros(5, 9, 11, dtype=torch.bool)
    mask[1, 2, 3] = mask[2, 3, 4] = True
    pair = mask.clone()
    mask[1, 8, 8] = True
    assert [bounding_box(mask)] == ndimage.find_objects(mask.numpy().astype(int))
    assert torch.equal(large_parts(mask, 2), pair)
