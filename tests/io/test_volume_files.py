"""Volumes whose files are unusual: in their axes, their names, their scale or their variant of a format."""

import bz2
import gzip
import itertools
import os
import struct

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from scipy.spatial.transform import Rotation

import marpipe as mp

HU = np.random.default_rng(0).integers(-1000, 1500, (5, 6, 7)).astype(np.float32)
SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".tif", ""]


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
@pytest.mark.parametrize("angles_deg", [(0, 0, 0), (20, 10, 50), (0, 0, 45)])
def test_a_volume_returns_in_its_files_order_of_axes(tmp_path, suffix, angles_deg):
    turn = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product([1, -1], repeat=3)):
        original = sitk.GetImageFromArray(HU)
        original.SetSpacing((0.5, 0.75, 2))
        original.SetOrigin((10, -20, 30))
        original.SetDirection((turn[:, order] * signs).ravel().tolist())
        sitk.WriteImage(original, tmp_path / f"in{suffix}")
        volume = mp.read_volume(tmp_path / f"in{suffix}")
        path = mp.write_volume(volume.with_hu(volume.hu + 1), tmp_path / f"out{suffix}", overwrite=True)
        assert np.array_equal(sitk.GetArrayFromImage(written := sitk.ReadImage(path)), HU + 1)
        assert written.IsSameImageGeometryAs(original, 1e-4, 1e-5)


def test_a_tiff_never_mirrors_the_patient(tmp_path):
    image = sitk.GetImageFromArray(HU)
    image.SetDirection([-1, 0, 0, 0, 1, 0, 0, 0, 1])
    sitk.WriteImage(image, tmp_path / "in.nii")
    volume = mp.read_volume(tmp_path / "in.nii")
    assert np.array_equal(mp.read_volume(mp.write_volume(volume, tmp_path / "out.tif")).numpy(), volume.numpy())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "name", [os.fsdecode(b"M\xfcller"), "Žofia", "50%d", "a\\b", "two\nlines", " a b ", "LIST", "=c:d", "x#'\"*[]"]
)
def test_any_name_is_written_and_read_back(tmp_path, suffix, name):
    for path in tmp_path / f"{name}{suffix}", tmp_path / "folder" / name / f"ct{suffix}":
        assert np.array_equal(mp.read_volume(mp.write_volume(mp.Volume(HU, 1), path)).numpy(), HU)


@pytest.mark.parametrize("suffix", SUFFIXES[:-1])
@pytest.mark.parametrize("name", ["export", "export.nii"])
def test_a_file_is_known_by_its_content(tmp_path, suffix, name):
    path = mp.write_volume(mp.Volume(HU, 1), tmp_path / f"ct{suffix}").rename(tmp_path / name)
    assert np.array_equal(mp.read_volume(path).numpy(), HU)


def test_a_latin_1_header_finds_its_data(tmp_path):
    name = b"M\xfcller"
    (tmp_path / os.fsdecode(name + b".raw")).write_bytes(HU.tobytes())
    header = b"NDims = 3\nDimSize = 7 6 5\nElementType = MET_FLOAT\nElementDataFile = " + name + b".raw\n"
    (path := tmp_path / os.fsdecode(name + b".mhd")).write_bytes(header)
    assert np.array_equal(mp.read_volume(path).numpy(), HU)


def test_a_compressed_nifti_is_not_confused_with_its_namesake(tmp_path):
    for offset, name in enumerate(("ct.nii", "ct.nii.gz")):
        mp.write_volume(mp.Volume(HU + offset, 1), tmp_path / name)
    assert np.array_equal(mp.read_volume(tmp_path / "ct.nii").numpy(), HU)
    assert np.array_equal(mp.read_volume(tmp_path / "ct.nii.gz").numpy(), HU + 1)


@pytest.fixture
def listed(tmp_path):
    def read(files):
        for index, plane in enumerate(HU):
            plane.tofile(tmp_path / f"s{index}.raw")
        header = f"NDims = 3\nDimSize = 7 6 5\nElementType = MET_FLOAT\nElementDataFile = {files}"
        (tmp_path / "ct.mhd").write_text(header)
        return mp.read_volume(tmp_path / "ct.mhd")

    return read


FIVE_LINES = "".join(f"s{index}.raw\n" for index in range(5))


@pytest.mark.parametrize("files", [f"LIST\n{FIVE_LINES}", f"LIST 2D\n{FIVE_LINES}", "s%d.raw 0 4 1\n", "s%d.raw 0\n"])
def test_a_header_may_name_a_file_for_each_slice(listed, files):
    assert np.array_equal(listed(files).numpy(), HU)


@pytest.mark.parametrize(
    ("files", "count"),
    [("LIST\ns0.raw\ns1.raw\n", 2), (f"LIST\n{FIVE_LINES[:-1]}", 4), ("s%d.raw 0 4 2\n", 3), ("s%d.raw 0 4\n", 0)],
)
def test_too_few_data_files_are_refused(listed, files, count):
    with pytest.raises(mp.MarpipeError, match=f"names {count} data file.*needs 5"):
        listed(files)


def test_a_short_nrrd_list_is_refused(tmp_path):
    HU[0].tofile(tmp_path / "s.raw")
    header = (
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 7 6 5\nendian: little\nencoding: raw\ndata file: LIST\ns.raw\n"
    )
    (tmp_path / "ct.nhdr").write_text(header)
    with pytest.raises(mp.MarpipeError, match="Cannot read"):
        mp.read_volume(tmp_path / "ct.nhdr")


NIFTI_2 = (struct.pack("<i", 540) + b"n+2\0\r\n\x1a\n").ljust(544, b"\0") + HU.tobytes()
NRRD = b"NRRD0004\ntype: float\ndimension: 3\nsizes: 7 6 5\nendian: little\nencoding: bzip2\n\n"


@pytest.mark.parametrize("read", [mp.read_volume, mp.read_images])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.nii", NIFTI_2), ("a.nii.gz", gzip.compress(NIFTI_2)), ("a.nrrd", NRRD + bz2.compress(HU.tobytes()))],
    ids=["nifti-2", "gzip", "bzip2"],
)
def test_an_unsupported_variant_is_not_called_damaged(tmp_path, name, content, read):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(mp.MarpipeError, match=r"(NIfTI-2|bzip2), which is not supported"):
        read(tmp_path / name)


@pytest.fixture
def imagej(tmp_path):
    def read(values, **fields):
        fields = {"axes": "ZYX", "unit": "mm", "spacing": 2} | fields
        tifffile.imwrite(tmp_path / "ct.tif", values, imagej=True, resolution=(2, 4), metadata=fields)
        return mp.read_volume(tmp_path / "ct.tif")

    return read


def test_imagejs_calibration_gives_the_values(imagej):
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    stored = (HU + 32768).astype("u2")
    assert np.array_equal(imagej(stored, **line).numpy(), HU)
    assert np.array_equal(imagej(HU, **line).numpy(), HU)  # ImageJ never calibrates floats
    assert imagej(np.full(HU.shape, 10, "u1"), cf=1, c0=1, c1=2, c2=0.5, vunit="HU").numpy() == pytest.approx(71)
    with pytest.raises(mp.MarpipeError, match="calibration that is not supported"):
        imagej(stored, **line | {"cf": 4})


def test_each_axis_of_a_tiff_has_its_unit(imagej):
    assert imagej(HU, yunit="cm", zunit="\\u00B5m", spacing=300).spacing_mm == pytest.approx((0.3, 2.5, 0.5))


@pytest.mark.parametrize(("axes", "cause"), [("TZYX", "2 time points"), ("ZCYX", "channels")])
def test_a_hyperstack_is_no_volume(imagej, axes, cause):
    with pytest.raises(mp.MarpipeError, match=cause):
        imagej(np.stack([HU, HU], axis=axes.index("Z") ^ 1), axes=axes)


def limb(background_hu, padding=None):
    radius = np.hypot(*np.indices((32, 32)) - 15.5)
    hu = np.select([radius < 4, radius < 11], [1100, 40], background_hu) + np.random.default_rng(0).normal(
        0, 9, (3, 32, 32)
    )
    return hu if padding is None else np.where(radius > 15.6, padding, hu)


def test_a_ct_with_an_offset_is_refused(tmp_path):
    path = mp.write_volume(mp.Volume(limb(-1000, -3024) + 1024, 1), tmp_path / "ct.nii")
    with pytest.raises(mp.MarpipeError, match=r"not in Hounsfield units.*1024"):
        mp.read_volume(path)
    with pytest.raises(mp.MarpipeError, match=r"not in Hounsfield units.*1024"):
        mp.correct_volume(mp.Volume(limb(-1000) + 1024, 1))


@pytest.mark.parametrize("background_hu", [-1000, -100])
def test_a_padded_ct_in_hounsfield_units_is_read_with_or_without_air(tmp_path, background_hu):
    path = mp.write_volume(mp.Volume(limb(background_hu, -3024), 1), tmp_path / "ct.nii")
    assert np.array_equal(mp.read_volume(path).numpy(), limb(background_hu, -1000).astype("f4"))
