import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.ndimage import affine_transform

import marpipe as mp
from marpipe.simulate.pose import _sample_affine, resample
from marpipe.simulate.trilinear_cpu import sample_affine

SPOT_MM = np.array([9.0, -5.0, 4.0])  # x, y, z


def points(grid):
    return np.stack(np.meshgrid(*grid.axes_mm(), indexing="ij")[::-1], axis=-1)


def spot_hu(grid, center=SPOT_MM, sigma=4):
    return 1000 * np.exp(-((points(grid) - center) ** 2).sum(-1) / (2 * sigma**2)) - 1000


def spot():
    grid = mp.Grid((16, 44, 56), (3, 1, 1))
    to_patient = np.eye(4)
    to_patient[:3, 3] = 100, 200, 300
    return mp.Volume(spot_hu(grid), grid.spacing_mm, to_patient=to_patient)


@pytest.mark.parametrize(
    ("pose", "moved"),
    [
        ({"shift_mm": (1.3, 2, -3)}, (6, -3, 5.3)),
        ({"mirror": True}, (-9, -5, 4)),
        ({"turn_deg": 90}, (5, 9, 4)),
        ({"tilt_deg": 90}, (9, -4, -5)),
        ({"lean_deg": 90}, (4, -5, -9)),
        ({"turn_deg": np.rad2deg(np.arctan2(3, 4)), "scale": 1.25, "mirror": True}, (-5.25, -11.75, 5)),
    ],
)
def test_a_gaussian_lands_where_it_should_without_stairs(pose, moved):
    posed = mp.pose_volume(spot(), spacing_mm=0.8, shape=(50, 60, 60), **pose)
    linear_error = 1000 * (1 - np.exp(-(1.5**2) / (2 * 4**2)))  # at a peak midway between two slices
    assert np.abs(posed.numpy() - spot_hu(posed.grid, moved, 4 * pose.get("scale", 1))).max() < linear_error / 2
    assert posed.to_patient[:3] @ (*moved, 1) == pytest.approx(np.add(SPOT_MM, (100, 200, 300)))


def test_a_posed_volume_is_written_back_onto_the_patient(tmp_path):
    posed = mp.pose_volume(spot(), turn_deg=40, tilt_deg=10, scale=1.2, mirror=True)
    image = sitk.ReadImage(mp.write_volume(posed, tmp_path / "posed.nii"))
    index = np.average(np.indices(posed.shape).reshape(3, -1), axis=1, weights=posed.numpy().ravel() + 1000)
    found = image.TransformContinuousIndexToPhysicalPoint(index[::-1].tolist())
    assert found == pytest.approx(np.add(SPOT_MM, (100, 200, 300)), abs=0.05)


def test_a_tilted_cylinder_continues_and_only_its_whole_sections_are_real():
    grid = mp.Grid((40, 50, 50), 1)
    radius = np.hypot(*points(grid).transpose(3, 0, 1, 2)[:2])
    cylinder = mp.Volume(np.where(radius < 20, 0, -1000), 1, real_z_mm=(-10, 20))
    posed = mp.pose_volume(cylinder, tilt_deg=15, shift_mm=(-4, 30, 0))
    cos, sin = np.cos(np.deg2rad(15)), np.sin(np.deg2rad(15))
    assert (posed.numpy() / 1000 + 1).sum(axis=(1, 2)) == pytest.approx((radius[0] < 20).sum() / cos, rel=0.002)
    assert posed.real_z_mm == pytest.approx((-10 * cos + 20 * sin - 4, 20 * cos - 20 * sin - 4))
    assert posed.hu.min() == -1000


@pytest.mark.parametrize("turn_deg", [0, 20])
def test_coarser_voxels_do_not_alias(turn_deg):
    stripes = mp.Volume(np.broadcast_to(500.0 * (-1) ** np.arange(96), (8, 96, 96)), 0.5)
    assert mp.pose_volume(stripes, turn_deg=turn_deg, spacing_mm=1.5, shape=(2, 15, 15)).hu.abs().max() < 10


def test_the_same_grid_gives_the_same_values():
    volume = spot()
    assert torch.allclose(resample(volume, volume.grid, np.eye(4)).hu.cpu(), volume.hu, atol=1e-3)


@pytest.mark.parametrize("sample", [sample_affine, _sample_affine], ids=["cpu", "any device"])
def test_trilinear_samples_match_scipy_inside_and_past_the_border(sample):
    random = np.random.default_rng(0)
    values = random.random((7, 9, 11), np.float32)
    index = np.column_stack([np.eye(3) + random.uniform(-0.3, 0.3, (3, 3)), (-2, -1, -3)])
    expected = affine_transform(values, index, output_shape=(12, 13, 17), order=1, mode="nearest")
    np.testing.assert_allclose(sample(torch.from_numpy(values), index, expected.shape), expected, atol=1e-5)
