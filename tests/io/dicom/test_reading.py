import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

import marpipe as mp

HEIGHTS = [0, 2, 4, 6]


def patient_points(volume):
    z, y, x = np.meshgrid(*volume.grid.axes_mm(), indexing="ij")
    return np.stack([x, y, z, np.ones_like(z)], axis=-1) @ volume.to_patient[:3].T


def levels(heights):
    """Slices of 100 HU for each mm of their height."""
    return np.rint(1024 + 100 * np.multiply.outer(heights, np.ones((12, 10)))).astype(np.uint16)


@pytest.mark.parametrize(
    ("heights", "step_mm"),
    [
        ([6, 4, 2, 0], 2),
        ([0, 4, 2, 6], 2),
        ([0, 1, 2, 6, 10], 1),
        (np.round(0.625 * np.arange(9), 2), 0.625),
    ],
)
def test_each_frame_has_its_own_position(tmp_path, save_series, form, heights, step_mm):
    volume = mp.read_volume(save_series(tmp_path, levels(heights), heights, form=form))
    assert volume.spacing_mm == pytest.approx((step_mm, 1, 0.5))
    assert volume.numpy() == pytest.approx(100 * patient_points(volume)[..., 2], abs=0.51)
    assert patient_points(volume)[0, 0, 0] == pytest.approx([-3, 5, 0])


def test_each_frame_has_its_own_rescale(tmp_path, save_series, form, stored):
    def rescale(index):
        return {"RescaleSlope": 1 + index / 2, "RescaleIntercept": -1024 - 7 * index}

    volume = mp.read_volume(save_series(tmp_path, stored, HEIGHTS, form=form, per_frame=rescale))
    index = np.arange(4)[:, None, None]
    assert np.array_equal(volume.numpy(), stored * (1 + index / 2) - 1024 - 7 * index)


def test_a_rod_along_the_table_stays_straight_under_a_tilted_gantry(tmp_path, save_series, form):
    stored = np.full((10, 12, 10), 24, np.uint16)
    stored[:, 6] = 3000
    save_series(tmp_path, stored, range(0, 20, 2), form=form, ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
    volume = mp.read_volume(tmp_path)
    mass = volume.numpy() + 1000
    y_mm = (patient_points(volume)[..., 1] * mass).sum(axis=(1, 2)) / mass.sum(axis=(1, 2))
    assert y_mm == pytest.approx(np.full(10, 5 + 6 * 0.96), abs=1e-3)
    as_stored = mp.read_volume(tmp_path, resample=False)
    assert np.array_equal(as_stored.numpy(), stored - 1024.0)
    assert patient_points(as_stored)[9, 6, 0] == pytest.approx([-3, 5 + 6 * 0.96, 18 + 6 * 0.28])


def test_a_micro_cts_slices_are_not_at_one_position(tmp_path, save_series, stored):
    save_series(tmp_path, stored, [0, 0.005, 0.01, 0.015], PixelSpacing=[0.005, 0.005], SliceThickness=0.005)
    assert mp.read_volume(tmp_path).spacing_mm == pytest.approx([0.005] * 3)


def test_frames_without_groups_follow_the_first(tmp_path, save_image, stored):
    place = {"ImagePositionPatient": [0, 0, 9], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    volume = mp.read_volume(save_image(tmp_path / "ct.dcm", stored, SpacingBetweenSlices=0.25, **place))
    assert patient_points(volume)[:, 0, 0, 2] == pytest.approx([9, 9.25, 9.5, 9.75])


def test_a_lone_wide_gap_is_refused(tmp_path, save_series, form):
    heights = [0, 2, 4, 8, 10]
    with pytest.raises(mp.MarpipeError, match="missing between"):
        mp.read_volume(save_series(tmp_path, levels(heights), heights, form=form))


def test_lost_files_are_not_taken_for_a_wider_step(tmp_path, save_series):
    save_series(tmp_path, levels(range(9)), range(9))
    for index in 5, 7:
        (tmp_path / f"IM1_{index}").unlink()
    with pytest.raises(mp.MarpipeError, match=r"missing between .*IM1_4 and .*IM1_6"):
        mp.read_volume(tmp_path)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]])
def test_two_phases_are_two_volumes(tmp_path, save_series, form, order):
    heights, stored = np.tile([0, 2, 4], 2)[order], levels([0, 2, 4, 10, 12, 14])[order]
    save_series(tmp_path, stored, heights, form=form, number=7)
    with pytest.raises(mp.MarpipeError, match="number 7-1 or number 7-2"):
        mp.read_volume(tmp_path)
    assert mp.read_volume(tmp_path, series="7-2").numpy()[:, 0, 0].tolist() == [1000, 1200, 1400]


@pytest.mark.parametrize(
    ("dtype", "kind", "limits", "padding"),
    [
        ("i2", "SS", [-2000], [-2000, -2000]),
        ("i2", "US", [63536], [-2000, -2000]),
        ("u2", "SS", [-2000], [63536, 63536]),
        ("i2", "SS", [-2048, -1500], [-2048, -1500]),
        ("i2", "US", [64036, 63488], [-2000, -1700]),
        ("u2", "US", [60000, 65535], [60000, 65535]),
    ],
)
def test_padding_is_air(tmp_path, save_series, form, stored, dtype, kind, limits, padding):
    def declare(dataset):
        for tag, limit in zip((0x00280120, 0x00280121), limits, strict=False):
            dataset.add_new(tag, kind, limit)

    expected, stored = stored - 1024.0, stored.astype(dtype)
    stored[:, 5, 4:6], expected[:, 5, 4:6] = padding, -1000
    save_series(tmp_path, stored, HEIGHTS, form=form, edit=declare)
    assert np.array_equal(mp.read_volume(tmp_path).numpy(), expected)


def test_a_padding_value_that_tissue_has_too_is_air_only_in_the_corners(tmp_path, save_series):
    stored = np.full((4, 12, 10), -990, np.int16)
    stored[:, :2, -2:] = stored[:, 4:8, 4:6] = 0
    save_series(tmp_path, stored, HEIGHTS, RescaleIntercept=0, edit=lambda d: d.add_new(0x00280120, "SS", 0))
    hu = mp.read_volume(tmp_path).numpy()
    assert (hu[:, :2, -2:] == -1000).all()
    assert (hu[:, 4:8, 4:6] == 0).all()


@pytest.fixture
def disc(tmp_path, save_series, save_image, stored):
    """A CT beside a scout, dose pages, a structured report, an index, a private object and a viewer."""
    save_series(tmp_path / "DICOM/ST1/SE2", stored, HEIGHTS, number=2)
    save_series(tmp_path / "DICOM/ST1/SE1", stored[:2], [0, 9], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    for page in 1, 2:
        capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesInstanceUID": "1.2.3.999"}
        save_image(tmp_path / f"DICOM/ST1/SE999/IM{page}", stored[0], **capture)
    kinds = uid.XRayRadiationDoseSRStorage, uid.MediaStorageDirectoryStorage, "1.3.12.2.1107.5.9.1"
    for name, kind in zip(("SR1", "DICOMDIR", "raw.dcm"), kinds, strict=True):
        save_image(tmp_path / name, stored[0], lambda dataset: dataset.pop("PixelData"), SOPClassUID=kind)
    (tmp_path / "viewer.exe").write_bytes(b"MZ" + bytes(200))
    return tmp_path


@pytest.mark.parametrize("name", ["", "DICOMDIR"])
def test_a_disc_gives_its_one_volume(disc, stored, name):
    assert np.array_equal(mp.read_volume(disc / name).numpy(), stored - 1024.0)


def test_several_volumes_are_listed_and_one_can_be_chosen(disc, save_series, stored):
    save_series(
        disc / "DICOM/ST1/SE3", stored[:3] + 5, HEIGHTS[:3], form="enhanced", number=3, ConvolutionKernel="BONE"
    )
    with pytest.raises(mp.MarpipeError, match=r"--series(.|\n)*2: 4 axial.*\n  3: 3 axial.*BONE") as refusal:
        mp.read_volume(disc)
    assert "Müller" not in str(refusal.value)
    for series in 3, "3", "1.2.3.5.3":
        assert np.array_equal(mp.read_volume(disc, series=series).numpy(), stored[:3] - 1019.0)
    with pytest.raises(mp.MarpipeError, match="no CT series '1'"):
        mp.read_volume(disc, series=1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"PixelSpacing": [1, 0.6]}, "differs from"),
        ({"ImagePositionPatient": None}, "does not say where"),
        ({"ImagePositionPatient": [4, 5, 2]}, "one line"),
        ({"ImageOrientationPatient": [0] * 6}, "valid position, orientation"),
    ],
)
def test_an_odd_slice_is_refused(tmp_path, save_series, stored, fields, cause):
    save_series(tmp_path, stored, HEIGHTS, per_frame=lambda index: fields if index == 1 else {})
    with pytest.raises(mp.MarpipeError, match=cause):
        mp.read_volume(tmp_path)


CODECS = {
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(a.view("u2"), lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: lambda a: imagecodecs.jpegls_encode(a.view("u2")),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k", reversible=True, level=0),
}


@pytest.mark.parametrize("syntax", CODECS)
def test_signed_values_survive_compression_and_a_short_stream_is_refused(tmp_path, save_series, stored, syntax):
    def save(kept):
        def compress(dataset):
            frames = [bytes(CODECS[syntax](plane))[:kept] for plane in hu]
            dataset.add_new("PixelData", "OB", encapsulate(frames))
            dataset.file_meta.TransferSyntaxUID = syntax

        return save_series(tmp_path, hu, HEIGHTS, form="enhanced", edit=compress, RescaleIntercept=0)

    hu = stored.astype(np.int16) - 1024
    assert np.array_equal(mp.read_volume(save(None)).numpy(), hu)
    with pytest.raises(mp.MarpipeError, match="cut short"):
        mp.read_volume(save(-40))


@pytest.mark.parametrize("name", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_other_encoders_files_give_the_uncompressed_values(name):
    plain, packed = (pydicom.data.get_testdata_file(f"MR_small{end}.dcm", download=False) for end in ("", f"_{name}"))
    assert np.array_equal(mp.read_images(packed).numpy()[0], pydicom.dcmread(plain).pixel_array)


def test_files_without_a_preamble_are_read(tmp_path, save_series, stored):
    for file in save_series(tmp_path, stored, HEIGHTS).iterdir():
        dataset = pydicom.dcmread(file)
        dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
        pydicom.dcmwrite(file, dataset, implicit_vr=True, little_endian=True, force_encoding=True)
    assert np.array_equal(mp.read_volume(tmp_path).numpy(), stored - 1024.0)


def test_a_copy_of_a_multi_frame_file_counts_once(tmp_path, save_series, stored):
    shutil.copy(save_series(tmp_path, stored, HEIGHTS, form="enhanced") / "IM1", tmp_path / "copy.dcm")
    assert mp.read_volume(tmp_path).shape == stored.shape
