import gzip
import itertools
import struct

import numpy as np
import pytest
import SimpleITK as sitk

import marpipe as mp

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]
HU = np.random.default_rng(0).normal(0, 300, (5, 6, 7)).astype(np.float32)


@pytest.fixture(autouse=True)
def no_library_noise(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def image_of(hu=HU, direction=None):
    image = sitk.GetImageFromArray(hu)
    image.SetSpacing((0.5, 0.75, 2))
    image.SetOrigin((10, -20, 300))
    image.SetDirection((np.eye(3) if direction is None else direction).ravel().tolist())
    return image


def saved(image, path, compress=False):
    sitk.WriteImage(image, path, compress)
    return path


def patient_position(volume, index):
    z, y, x = (axis[k] for axis, k in zip(volume.grid.axes_mm(), index, strict=True))
    return volume.to_patient[:3] @ (x, y, z, 1)


def patched_nifti(path, hu, *patches):
    stored = bytearray(saved(image_of(hu), path).read_bytes())
    for layout, offset, *values in patches:
        struct.pack_into(layout, stored, offset, *values)
    path.write_bytes(stored)
    return path


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_any_order_and_flip_of_axes_reads_the_same(tmp_path, suffix):
    for order, flips in zip(
        itertools.cycle(itertools.permutations(range(3))), itertools.product([False, True], repeat=3)
    ):
        image = sitk.Flip(sitk.PermuteAxes(image_of(), order), flips)
        volume = mp.read_volume(saved(image, tmp_path / f"ct{suffix}"))
        assert np.array_equal(volume.numpy(), HU)
        assert volume.grid == mp.Grid(HU.shape, (2, 0.75, 0.5))
        assert patient_position(volume, (0, 0, 0)) == pytest.approx((10, -20, 300))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_oblique_ct_with_metal_returns_to_its_place(tmp_path, suffix):
    hu = HU.copy()
    hu[2, 3, 4], hu[0, 0, 0] = 45_000.5, -7000
    original = image_of(hu, np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]]))
    volume = mp.read_volume(saved(original, tmp_path / "in.nrrd"))
    assert patient_position(volume, (2, 3, 4)) == pytest.approx(original.TransformIndexToPhysicalPoint((4, 3, 2)))
    written = sitk.ReadImage(mp.write_volume(volume, tmp_path / f"out{suffix}"))
    assert np.array_equal(sitk.GetArrayFromImage(written), hu)
    assert written.IsSameImageGeometryAs(original, 1e-4, 1e-5)
    assert np.array_equal(mp.read_volume(tmp_path / f"out{suffix}").numpy(), hu)


def test_a_volume_without_a_patient_is_written_in_the_scanners_frame(tmp_path):
    path = mp.write_volume(mp.Volume(HU, (2, 1, 0.5), center_mm=(10, 0, 0)), tmp_path / "new" / "ct.nii")
    assert sitk.ReadImage(path).GetOrigin() == pytest.approx((-1.5, -2.5, 6))


def test_writing_replaces_nothing_unasked(tmp_path):
    (tmp_path / "ct.raw").write_text("mine")
    with pytest.raises(mp.MarpipeError, match=r"ct\.raw exists"):
        mp.write_volume(mp.Volume(HU, 1), tmp_path / "ct.mhd")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert np.array_equal(mp.read_volume(mp.write_volume(mp.Volume(HU, 1), tmp_path / "ct.mhd", overwrite=True)).hu, HU)
    with pytest.raises(mp.MarpipeError, match=r"\.nii\.gz"):
        mp.write_volume(mp.Volume(HU, 1), tmp_path / "ct.png")


def test_nifti_rescale_and_units(tmp_path):
    stored = np.arange(210, dtype=np.int16).reshape(HU.shape)
    microns = ("B", 123, 3)
    volume = mp.read_volume(patched_nifti(tmp_path / "ct.nii", stored, ("<2f", 112, 2.5, -1024), microns))
    assert np.array_equal(volume.numpy(), 2.5 * stored - 1024)
    assert volume.spacing_mm == pytest.approx((0.002, 0.00075, 0.0005))


@pytest.mark.parametrize("qform_code", [0, 1])
def test_a_sheared_nifti_is_refused(tmp_path, qform_code):
    with pytest.raises(mp.MarpipeError, match="sheared"):
        mp.read_volume(patched_nifti(tmp_path / "ct.nii", HU, ("<h", 252, qform_code), ("<f", 304, 0.7)))


def test_nrrd_in_other_units_is_refused(tmp_path):
    path = saved(image_of(), tmp_path / "ct.nrrd")
    path.write_bytes(path.read_bytes().replace(b"kinds:", b'space units: "cm" "cm" "cm"\nkinds:'))
    with pytest.raises(mp.MarpipeError, match="'cm'"):
        mp.read_volume(path)


def test_padding_becomes_air(tmp_path):
    hu = HU.astype(np.int16)
    hu[:, 0, :2] = -3024
    assert np.array_equal(mp.read_volume(saved(image_of(hu), tmp_path / "ct.mha")).hu, np.where(hu == -3024, -1000, hu))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kept", [0, 100, -30])
def test_a_file_cut_short_is_refused(tmp_path, suffix, compress, kept):
    path = saved(image_of(), tmp_path / f"ct{suffix}", compress)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(mp.MarpipeError, match="cut short"):
        mp.read_volume(path)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_compressed_data_is_read_unless_damaged(tmp_path, suffix):
    path = saved(image_of(), tmp_path / f"ct{suffix}", compress=True)
    assert np.array_equal(mp.read_volume(path).numpy(), HU)
    data_file = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    stored = data_file.read_bytes()
    data_file.write_bytes(stored[:-100] + bytes(50) + stored[-50:])
    with pytest.raises(mp.MarpipeError, match="damaged"):
        mp.read_volume(path)


def test_a_short_nifti_in_a_whole_archive_is_refused(tmp_path):
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(saved(image_of(), tmp_path / "ct.nii").read_bytes()[:-4]))
    with pytest.raises(mp.MarpipeError, match="cut short"):
        mp.read_volume(tmp_path / "ct.nii.gz")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_what_is_no_ct_is_named(tmp_path, suffix):
    with pytest.raises(mp.MarpipeError, match="does not exist"):
        mp.read_volume(tmp_path / f"ct{suffix}")
    for image, cause in [
        (image_of(np.where(HU.max() == HU, np.nan, HU)), "1 NaN"),
        (sitk.GetImageFromArray(HU[0]), "2D"),
        (sitk.JoinSeries([image_of()] * 3), "series of 3"),
        (sitk.Compose([image_of()] * 3), "several values"),
    ]:
        with pytest.raises(mp.MarpipeError, match=cause):
            mp.read_volume(saved(image, tmp_path / f"ct{suffix}"))


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_a_series_of_one_volume_is_a_volume(tmp_path, suffix):
    volume = mp.read_volume(saved(sitk.JoinSeries([image_of()]), tmp_path / f"ct{suffix}"))
    assert np.array_equal(volume.numpy(), HU)
    assert volume.spacing_mm == (2, 0.75, 0.5)
