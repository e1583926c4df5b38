"""Traces, masks of metal, and volumes with metal in them, as files."""

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import torch
from scipy.spatial.transform import Rotation

import marpipe as mp

ORBIT = mp.circular_geometry(views=5, rows=8, columns=12, pixel_mm=8)
VOLUMES = [".nii.gz", ".nrrd", ".mha", ".tif", ""]


def frame(turn_deg, shift_mm):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("xyz", turn_deg, degrees=True).as_matrix(), shift_mm
    return pose


FRAMES = [None, frame((-90, 0, 0), (0, 0, 0)), frame((100, 25, -60), (40, -300, 7))]


def scan_in(to_patient=None):
    values = np.ones(ORBIT.shape)
    values[:, 2:4, 3:8] = 5
    return mp.Projections(values, mp.Geometry(ORBIT.vectors, rows=8, columns=12, to_patient=to_patient))


def points_mm(volume):
    return volume.grid.first_voxel_mm + np.argwhere(volume.numpy() > 0.5) * volume.spacing_mm


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".tif", ".h5", ".npz"])
def test_a_trace_comes_back_with_its_geometry(tmp_path, suffix):
    trace = mp.Trace(scan_in().values > 2, ORBIT)
    path = mp.write_trace(trace, tmp_path / f"trace{suffix}")
    for again in mp.read_trace(path), mp.read_trace(path, scan_in()):
        assert torch.equal(again.mask, trace.mask) and again.geometry == ORBIT


def test_another_programs_trace_takes_the_scans_geometry(tmp_path):
    mask = scan_in().numpy() > 2
    tifffile.imwrite(tmp_path / "trace.tif", 255 * mask.astype("u1"))
    np.save(tmp_path / "trace.npy", mask)
    for name in "trace.tif", "trace.npy":
        assert np.array_equal(mp.read_trace(tmp_path / name, scan_in()).numpy(), mask)
    with pytest.raises(mp.MarpipeError, match="carries no geometry"):
        mp.read_trace(tmp_path / "trace.tif")


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.zeros((5, 4, 6)), "but the scan has"), (scan_in().numpy(), "two values"), (scan_in().numpy() < 2, "invert")],
)
def test_what_is_no_trace_of_the_scan_is_refused(tmp_path, values, message):
    np.save(tmp_path / "trace.npy", values.astype("f4"))
    with pytest.raises(mp.MarpipeError, match=message):
        mp.read_trace(tmp_path / "trace.npy", scan_in())


def test_a_trace_of_other_poses_is_refused(tmp_path):
    path = mp.write_trace(mp.Trace(np.zeros(ORBIT.shape), ORBIT.rolled(3)), tmp_path / "trace.mha")
    with pytest.raises(mp.MarpipeError, match="other poses"):
        mp.read_trace(path, scan_in())


@pytest.mark.parametrize("to_patient", FRAMES)
@pytest.mark.parametrize("suffix", VOLUMES)
def test_saved_shares_come_back_where_they_were(tmp_path, suffix, to_patient):
    shares = np.zeros((7, 10, 13))
    shares[1, 2, 3:9], shares[1:4, 2, 3], shares[5, 8, 11] = 1, 0.55, 0.45
    metal = mp.Volume(shares, (2, 1, 1.5), to_patient=to_patient)
    path = mp.write_volume(metal, tmp_path / f"metal{suffix}", unit="share")
    assert np.sort(mp.read_volume(path).numpy(), None) == pytest.approx(np.sort(shares, None), abs=1e-4)
    assert points_mm(mp.read_metal_mask(path, scan_in(to_patient))) == pytest.approx(points_mm(metal), abs=1e-3)


@pytest.mark.parametrize("to_patient", FRAMES)
def test_labels_drawn_on_a_grid_of_another_program_land_in_place(tmp_path, to_patient):
    center_mm = np.array([9.0, -5, 3])  # x, y, z
    in_file_mm = (np.eye(4) if to_patient is None else to_patient)[:3] @ [*center_mm, 1]
    ball = np.linalg.norm(np.indices((31, 31, 31)) - 15, axis=0) < 10
    image = sitk.GetImageFromArray(3 * ball.astype("u1"))
    image.SetSpacing([0.4] * 3)
    image.SetDirection([-1, 0, 0, 0, -1, 0, 0, 0, 1])
    image.SetOrigin((in_file_mm + np.array([6, 6, -6])).tolist())
    sitk.WriteImage(image, tmp_path / "labels.nrrd")
    mask = mp.read_metal_mask(tmp_path / "labels.nrrd", scan_in(to_patient))
    assert points_mm(mask).mean(0) == pytest.approx(center_mm[::-1], abs=0.05)
    assert float(mask.hu.sum()) * np.prod(mask.spacing_mm) == pytest.approx(ball.sum() * 0.4**3, rel=0.02)


@pytest.mark.parametrize(("value", "z_mm", "message"), [(-1000, 0, "is no mask"), (1, 500, "no view of this scan")])
def test_a_ct_or_a_mask_from_elsewhere_is_refused(tmp_path, value, z_mm, message):
    path = mp.write_volume(mp.Volume(np.full((3, 3, 3), value), 1, center_mm=(z_mm, 0, 0)), tmp_path / "mask.nii")
    with pytest.raises(mp.MarpipeError, match=message):
        mp.read_metal_mask(path, scan_in())


@pytest.mark.parametrize("suffix", VOLUMES)
@pytest.mark.parametrize(("densest_hu", "dicom_error_hu"), [(40_000, 0.5), (60_000, 0.5), (450_000, 3.5)])
def test_every_format_keeps_the_metals_apart_and_the_tissue_precise(tmp_path, suffix, densest_hu, dicom_error_hu):
    hu = np.random.default_rng(0).uniform(-1000, 2000, (4, 5, 6)).astype("f4")
    hu[2, 2, 1:4] = 9000, 33_000, densest_hu
    again = mp.read_volume(mp.write_volume(mp.Volume(hu, 1), tmp_path / f"volume{suffix}"))
    assert np.abs(again.numpy() - hu).max() <= (0 if suffix else dicom_error_hu)
