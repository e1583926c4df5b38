"""What marpipe writes, as pydicom, dicom3tools and a DCMTK archive see it."""

import csv
import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import marpipe as mp
from marpipe.cli.app import app

HEIGHTS = [6, 4, 2, 0]
TILTED = [1, 0, 0, 0, 0.96, 0.28]
KEPT = "PatientName PatientID PatientBirthDate StudyInstanceUID StudyDate StudyID AccessionNumber FrameOfReferenceUID"


def datasets(folder):
    return [pydicom.dcmread(file) for file in sorted(folder.iterdir())]


def hounsfield(folder):
    return np.array([pydicom.pixels.apply_rescale(dataset.pixel_array, dataset) for dataset in datasets(folder)])


def correct(*words):
    CliRunner().invoke(app, ["correct", "--volume", *map(str, words)], catch_exceptions=False)


def program(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}, from dicom3tools or dcmtk")
    return found


def errors_of(name, *files):
    said = subprocess.run([program(name), *files], capture_output=True, text=True, errors="replace").stderr
    return [line for line in said.splitlines() if "Error" in line or "Abort" in line]


def add_private_tags(dataset):
    dataset.private_block(0x0009, "ACME", create=True).add_new(1, "LO", "secret")
    dataset.OtherPatientIDsSequence = [other := pydicom.Dataset()]
    other.PatientID, other.TypeOfPatientID = "Q1", "TEXT"
    other.private_block(0x0011, "ACME", create=True).add_new(1, "LO", "secret")


def test_the_new_series_joins_the_study(tmp_path, save_series, form, stored):
    source = save_series(tmp_path / "ct", stored, HEIGHTS, form=form, number=3, edit=add_private_tags)
    ct = mp.read_volume(source)
    hu = ct.numpy().copy()
    hu[1, 5, 5] = 31_000
    written = datasets(out := mp.write_volume(ct.with_hu(hu), tmp_path / "out", keep_study=True))
    assert np.array_equal(hounsfield(out), hu[::-1])
    originals = datasets(source)
    for index, dataset in enumerate(written):
        original = originals[index if form == "single" else 0]
        assert [dataset[key].value for key in KEPT.split()] == [original[key].value for key in KEPT.split()]
        assert dataset.ImagePositionPatient == [-3, 5, HEIGHTS[index]]
        assert (dataset.WindowCenter, dataset.WindowWidth) == ([40, 700], [350, 3000])
        assert (dataset.ImageType[:2], dataset.SeriesNumber) == (["DERIVED", "SECONDARY"], 1003)
        assert dataset.SeriesDescription == "Metal-corrected, for research only"
        (reference,) = dataset.SourceImageSequence
        assert reference.ReferencedSOPInstanceUID == original.SOPInstanceUID
        assert reference.get("ReferencedFrameNumber") == (None if form == "single" else index + 1)
        assert dataset.OtherPatientIDsSequence[0].PatientID == "Q1"
        assert not [element for element in dataset.iterall() if element.is_private]
    old, new = (
        {d[key].value for d in both for key in ("SOPInstanceUID", "SeriesInstanceUID")} for both in (originals, written)
    )
    assert (len(new), old & new) == (5, set())


def test_by_default_nothing_leads_to_the_patient(tmp_path, save_series, stored):
    source = save_series(tmp_path / "ct", stored, HEIGHTS, edit=add_private_tags)
    correct(source, "--out", tmp_path / "out")
    original = datasets(source)[0]
    secrets = [str(original[key].value) for key in KEPT.split() if key != "StudyID"] + [
        original.SOPInstanceUID,
        "secret",
    ]
    for file in [*(tmp_path / "out").iterdir(), tmp_path / "out.report.html"]:
        assert not [secret for secret in secrets if secret.encode() in file.read_bytes()]
    assert np.array_equal(hounsfield(tmp_path / "out"), stored[::-1] - 1024.0)


@pytest.mark.parametrize(
    ("heights", "orientation"),
    [(HEIGHTS, TILTED), ([0, 1, 2.5, 4], [1, 0, 0, 0, 1, 0]), (HEIGHTS, [-1, 0, 0, 0, -1, 0]), ([3], TILTED)],
)
def test_a_ct_without_metal_returns_bit_for_bit_on_its_slices(tmp_path, save_series, stored, heights, orientation):
    source = save_series(tmp_path / "ct", stored[: len(heights)], heights, ImageOrientationPatient=orientation)
    correct(source, "--out", tmp_path / "out", "--keep-study")
    assert np.array_equal(hounsfield(tmp_path / "out"), hounsfield(source))
    for key in "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness":
        assert [d[key].value for d in datasets(tmp_path / "out")] == [d[key].value for d in datasets(source)]


@pytest.fixture
def tilted_ramp(tmp_path, save_series):
    """Uneven steps too. Linear interpolation keeps its values."""
    heights = np.array([0, 1, 2, 4, 6])
    stored = 100 + 20 * heights[:, None, None] + 10 * np.arange(12)[:, None] + np.arange(10)
    return save_series(tmp_path / "ct", stored.astype("u2"), heights, ImageOrientationPatient=TILTED)


def test_a_resampled_ct_goes_back_onto_its_slices(tmp_path, tilted_ramp):
    out = mp.write_volume(mp.read_volume(tilted_ramp), tmp_path / "out", keep_study=True)
    assert np.array_equal(hounsfield(out)[:, 2:-2], hounsfield(tilted_ramp)[:, 2:-2])


def test_slices_as_stored_are_resampled_for_a_file(tmp_path, tilted_ramp):
    expected = mp.read_volume(tilted_ramp)
    again = mp.read_volume(mp.write_volume(mp.read_volume(tilted_ramp, resample=False), tmp_path / "out.nrrd"))
    assert again.grid == expected.grid
    assert again.to_patient == pytest.approx(expected.to_patient, abs=1e-5)
    assert again.numpy() == pytest.approx(expected.numpy(), abs=0.01)


def test_a_series_becomes_the_file_that_itk_makes_of_it(tmp_path, save_series, stored):
    source = save_series(tmp_path / "ct", stored, HEIGHTS, ImageOrientationPatient=[0, 1, 0, 1, 0, 0])
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source))
    written = sitk.ReadImage(mp.write_volume(mp.read_volume(source), tmp_path / "out.mha"))
    assert np.array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(expected))
    assert written.IsSameImageGeometryAs(expected)


def test_a_study_that_cannot_be_kept_is_refused(tmp_path, save_series, stored):
    ct = mp.read_volume(save_series(tmp_path / "ct", stored, HEIGHTS))
    for volume, name, cause in [
        (ct, "out.nii", "Name a folder"),
        (mp.Volume(ct.hu, 1), "out", "read from DICOM"),
        (ct.with_hu(ct.hu[1:]), "out", "moved or resampled"),
    ]:
        with pytest.raises(mp.MarpipeError, match=cause):
            mp.write_volume(volume, tmp_path / name, keep_study=True)
    save_series(tmp_path / "ct", stored, HEIGHTS, PatientID="another")
    with pytest.raises(mp.MarpipeError, match="changed or removed"):
        mp.write_volume(ct, tmp_path / "out", keep_study=True)
    assert [path.name for path in tmp_path.iterdir()] == ["ct"]


def test_the_chosen_series_is_never_replaced(tmp_path, save_series, stored):
    correct(save_series(tmp_path / "study/ct", stored, HEIGHTS), "--out", out := tmp_path / "study/out", "--keep-study")
    before = [dataset.SOPInstanceUID for dataset in datasets(out)]
    with pytest.raises(mp.MarpipeError, match="replace an input"):
        correct(tmp_path / "study", "--series", 1001, "--out", out, "--overwrite")
    assert [dataset.SOPInstanceUID for dataset in datasets(out)] == before


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("keep_study", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"BodyPartExamined": "HEAD", "form": "enhanced"},
        {"BodyPartExamined": "KNEE", "Laterality": "L", "ImageOrientationPatient": TILTED},
        {"StudyID": "longer than sixteen", "PatientBirthDate": "unknown", "PatientSex": "U"},
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "edit": add_private_tags},
    ],
)
def test_dciodvfy_finds_no_error(tmp_path, save_series, stored, fields, keep_study):
    ct = mp.read_volume(save_series(tmp_path / "ct", stored, HEIGHTS, **fields))
    files = sorted(mp.write_volume(ct.with_hu(ct.hu * 20.5), tmp_path / "out", keep_study=keep_study).iterdir())
    assert errors_of("dciodvfy", files[0]) + errors_of("dcentvfy", *files) == []
    assert errors_of("dciodvfy", next((tmp_path / "ct").iterdir()))  # it does object to the bare source


@pytest.mark.parametrize("name", ["jaw_vhm", "knee_sts047"])
def test_real_series_come_back_valid_and_unchanged(tmp_path, shared, name):
    ct = mp.read_volume(shared / "data/dicom" / name)
    out = mp.write_volume(ct, tmp_path / "out", keep_study=True)
    assert errors_of("dciodvfy", next(out.iterdir())) == []
    assert np.array_equal(mp.read_volume(out).numpy(), ct.numpy())


@pytest.fixture
def archive(tmp_path):
    """DCMTK's dcmqrscp on a free port, and a way to call its clients."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    (store := tmp_path / "archive").mkdir()
    (config := tmp_path / "dcmqrscp.cfg").write_text(
        "HostTable BEGIN\nHostTable END\nVendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nARCHIVE {store} RW (10, 10mb) ANY\nAETable END\n"
    )

    def call(name, *words, check=True):
        address = ["-aec", "ARCHIVE", "127.0.0.1", port]
        return subprocess.run([program(name), *address, *words], capture_output=True, check=check, timeout=60)

    with subprocess.Popen([program("dcmqrscp"), "--config", config, port]) as server:
        try:
            while call("echoscu", check=False).returncode:
                assert server.poll() is None
                time.sleep(0.1)
            yield call
        finally:
            server.terminate()


def test_an_archive_files_the_series_in_its_sources_study(tmp_path, save_series, stored, archive):
    source = save_series(tmp_path / "ct", stored, HEIGHTS)
    correct(source, "--out", tmp_path / "kept", "--keep-study")
    correct(source, "--out", tmp_path / "apart")
    archive("storescu", "--scan-directories", source, tmp_path / "kept", tmp_path / "apart")

    def find(level, *keys):
        (answers := tmp_path / level).mkdir()
        query = [word for key in (f"QueryRetrieveLevel={level}", *keys) for word in ("-k", key)]
        archive("findscu", "--patient", "--extract", "--output-directory", answers, *query)
        return datasets(answers)

    study, new = ("PatientID=P4711", "StudyInstanceUID=1.2.3.40"), datasets(tmp_path / "kept")
    series = {answer.SeriesInstanceUID for answer in find("SERIES", *study, "SeriesInstanceUID")}
    assert series == {"1.2.3.5.1", new[0].SeriesInstanceUID}
    images = find("IMAGE", *study, f"SeriesInstanceUID={new[0].SeriesInstanceUID}", "SOPInstanceUID")
    assert {answer.SOPInstanceUID for answer in images} == {dataset.SOPInstanceUID for dataset in new}


@pytest.mark.parametrize("keep_study", [False, True])
def test_a_pipeline_corrects_a_folder_of_patients(tmp_path, save_series, stored, keep_study):
    for name, offset in ("Adams", 0), ("Baker", 9):
        save_series(tmp_path / "patients" / name / "ct", stored + offset, HEIGHTS[::-1], PatientID=name)
    (tmp_path / "patients/Clark").mkdir()
    cases = {"ct": f"{tmp_path}/patients/*"}
    for out in tmp_path / "first", tmp_path / "cached":
        with pytest.raises(mp.CasesFailedError):
            mp.run("correct-ct", out, cases=cases, parameters={"keep_study": keep_study})
        rows = list(csv.DictReader((out / "volumes.csv").read_text(encoding="utf-8-sig").splitlines()))
        assert [(row["case"], "Failed" in row["notes"]) for row in rows] == [("ct-1", 0), ("ct-2", 0), ("ct-3", 1)]
        assert np.array_equal(hounsfield(out / rows[1]["volume"]), stored - 1015.0)
        naming = {file.suffix for file in out.rglob("*.*") if b"Baker" in file.read_bytes()}
        assert naming == ({".json", ".dcm"} if keep_study else {".json"})
