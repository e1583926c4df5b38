import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile

import marpipe as mp

OBLIQUE = np.array([[1, 0, 0, 10], [0, 0.8, -0.6, -20], [0, 0.6, 0.8, 30], [0, 0, 0, 1]])


def metal_volume(peak_hu, to_patient=OBLIQUE):
    hu = np.random.default_rng(0).integers(-1000, 2000, (4, 5, 6)).astype(float)
    hu[1, 2, 3:5] = peak_hu, -4000
    return mp.Volume(hu, (2, 0.5, 0.75), to_patient=to_patient)


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(("peak_hu", "step_hu"), [(50_000, 0), (500_000, 4)])
def test_other_programs_read_the_series_with_its_values_in_place(tmp_path, capsys, peak_hu, step_hu, mirror):
    volume = metal_volume(peak_hu, OBLIQUE @ np.diag([mirror, 1, 1, 1]))
    files = sorted(mp.write_volume(volume, tmp_path / "series").iterdir())
    z, y, x = volume.grid.axes_mm()
    for index, dataset in enumerate(map(pydicom.dcmread, files)):
        hu = pydicom.pixels.apply_rescale(dataset.pixel_array, dataset)
        np.testing.assert_allclose(hu, volume.numpy()[index], atol=step_hu)
        np.testing.assert_allclose(dataset.ImagePositionPatient, volume.to_patient[:3] @ [x[0], y[0], z[index], 1])
        assert (dataset.ImageType[0], dataset.PatientName) == ("DERIVED", "")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "series"))
    place = image.TransformPhysicalPointToIndex((volume.to_patient[:3] @ [x[3], y[2], z[1], 1]).tolist())
    assert image[place] == pytest.approx(peak_hu, abs=step_hu)
    assert ("in steps of" in capsys.readouterr().err) == bool(step_hu)


def test_a_series_replaces_only_our_own_and_gets_new_uids(tmp_path):
    def uids():
        datasets = list(map(pydicom.dcmread, tmp_path.iterdir()))
        return {uid for d in datasets for uid in (d.SOPInstanceUID, d.SeriesInstanceUID, d.StudyInstanceUID)}

    mp.write_volume(metal_volume(0), tmp_path)
    first = uids()
    with pytest.raises(mp.MarpipeError, match="--overwrite"):
        mp.write_volume(metal_volume(0), tmp_path)
    mp.write_volume(mp.Volume(np.zeros((2, 3, 3)), 1), tmp_path, overwrite=True)
    assert (len(first), len(uids()), first & uids()) == (6, 4, set())
    (tmp_path / "mine.dcm").touch()
    with pytest.raises(mp.MarpipeError, match="new or empty folder"):
        mp.write_volume(metal_volume(0), tmp_path, overwrite=True)


def test_tiff_keeps_the_voxel_size(tmp_path):
    volume = metal_volume(50_000)
    again = mp.read_volume(mp.write_volume(volume, tmp_path / "volume.tif"))
    assert np.array_equal(again.numpy(), volume.numpy())
    assert again.grid == volume.grid


def test_attenuation_per_mm(tmp_path):
    volume = metal_volume(9000)
    volume.water_per_mm = 0.03
    expected = 0.03 * (1 + volume.numpy() / 1000)
    for name in "volume.tif", "series":
        mp.write_volume(volume, tmp_path / name, unit="per-mm")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "volume.tif"), expected, atol=1e-7)
    dataset = pydicom.dcmread(sorted((tmp_path / "series").iterdir())[1])
    np.testing.assert_allclose(pydicom.pixels.apply_rescale(dataset.pixel_array, dataset), expected[1], atol=1e-5)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("lost_bytes", [1, 3000])
def test_a_write_that_itk_cuts_short_in_silence_leaves_no_file(tmp_path, monkeypatch, suffix, lost_bytes):
    write = sitk.WriteImage

    def write_short(image, path):
        write(image, path)
        largest = max(path.parent.iterdir(), key=lambda file: file.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-lost_bytes])

    volume = mp.Volume(np.random.default_rng(0).random((8, 12, 16)), 1)
    monkeypatch.setattr(sitk, "WriteImage", write_short)
    with pytest.raises(mp.MarpipeError, match="disk may be full"):
        mp.write_volume(volume, tmp_path / f"volume{suffix}")
    assert not list(tmp_path.iterdir())
