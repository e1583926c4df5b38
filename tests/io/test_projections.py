import json
import os

import numpy as np
import pytest
import SimpleITK as sitk

import marpipe as mp
from marpipe.io.footprint import files_read
from marpipe.io.projections import holds_projections

NOTES = ('120 kVp, "noisy" = 5 µm', "C:\\new\\scan\nsecond line ")


def make_scan(views=3):
    rng = np.random.default_rng(0)
    geometry = mp.Geometry.from_vectors(rng.normal(0, 300, (views, 12)), rows=4, columns=3)
    return mp.Projections(rng.normal(size=geometry.shape), geometry, water_per_mm=0.1 / 7, notes=NOTES)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".npz", ".npy", ".tif", ".h5"])
@pytest.mark.parametrize("views", [1, 1500])
def test_a_scan_reads_back_exactly(tmp_path, capfd, suffix, views):
    scan = make_scan(views)
    again = mp.read_projections(mp.write_projections(scan, tmp_path / f"scan{suffix}"))
    assert np.array_equal(again.numpy(), scan.numpy())
    assert np.array_equal(again.geometry.vectors, scan.geometry.vectors)
    assert (again.water_per_mm, again.notes) == (scan.water_per_mm, NOTES)
    assert holds_projections(tmp_path / f"scan{suffix}")
    assert not holds_projections(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_other_tools_see_the_plain_stack(tmp_path):
    scan = make_scan()
    image = sitk.ReadImage(mp.write_projections(scan, tmp_path / "scan.mha"))
    assert np.array_equal(sitk.GetArrayFromImage(image), scan.numpy())
    with np.load(mp.write_projections(scan, tmp_path / "scan.npz"), allow_pickle=False) as archive:
        assert np.array_equal(archive["values"], scan.numpy())


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".npz", ".npy", ".tif", ".h5"])
def test_a_damaged_scan_is_refused_and_replaced_only_when_asked(tmp_path, suffix):
    path = mp.write_projections(make_scan(), tmp_path / f"scan{suffix}")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(mp.MarpipeError, match="damaged"):
        mp.read_projections(path)
    with pytest.raises(mp.MarpipeError, match="exists"):
        mp.write_projections(make_scan(), path)
    assert mp.read_projections(mp.write_projections(make_scan(5), path, overwrite=True)).shape[0] == 5


@pytest.mark.parametrize("suffix", [".nii", ".mha"])
def test_scans_and_volumes_are_not_mistaken_for_each_other(tmp_path, suffix):
    path = mp.write_projections(make_scan(), tmp_path / f"data{suffix}")
    with pytest.raises(mp.MarpipeError, match="read_projections"):
        mp.read_volume(path)
    mp.write_volume(mp.Volume(np.zeros((3, 4, 3)), 1), path, overwrite=True)
    with pytest.raises(mp.MarpipeError, match="no geometry"):
        mp.read_projections(path)


def test_a_newer_or_lost_sidecar_is_named(tmp_path):
    path, sidecar = mp.write_projections(make_scan(), tmp_path / "scan.nii.gz"), tmp_path / "scan.nii.gz.json"
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"format_version": 2}))
    with pytest.raises(mp.MarpipeError, match="Upgrade"):
        mp.read_projections(path)
    sidecar.unlink()
    with pytest.raises(mp.MarpipeError, match=r"scan\.nii\.gz\.json is not beside it"):
        mp.read_projections(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".npz", ".npy", ".tif", ".h5"])
@pytest.mark.parametrize("name", [os.fsdecode(b"M\xfcller"), " a%d [1]*\\\n", "膝"])
def test_any_name_is_written_and_read_back(tmp_path, suffix, name):
    path = mp.write_projections(make_scan(), tmp_path / name / f"{name}{suffix}")
    assert np.array_equal(mp.read_projections(path).numpy(), make_scan().numpy())
    assert path in set(files_read([path]))
