import shutil
import struct

import numpy as np
import pytest

import marpipe as mp

CT_CLASS = "1.2.840.10008.5.1.4.1.1.2"
ROWS, COLUMNS, ROW_MM, COLUMN_MM = 24, 10, 1.0, 0.5


@pytest.fixture(autouse=True)
def no_library_noise(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def ramp_hu(points):
    return points @ (4, 8, 12)


def element(tag, kind, value):
    if kind in ("US", "SS", "UL"):
        value = struct.pack({"US": "<H", "SS": "<h", "UL": "<I"}[kind], value)
    elif kind != "OW":
        value = "\\".join(map(str, np.atleast_1d(value))).encode()
        value += (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
    length = struct.pack("<2xI" if kind == "OW" else "<H", len(value))
    return struct.pack("<2H", tag >> 16, tag & 0xFFFF) + kind.encode() + length + value


def write_series(folder, heights, *, series=1, down=(0, 1, 0), thickness=lambda z: 2, padding=None, tags=()):
    """Slices of `ramp_hu`, written byte by byte from the standard, each with its own rescale and in no order."""
    folder.mkdir(exist_ok=True, parents=True)
    paths = []
    for number, z in enumerate(heights):
        row, column = np.mgrid[:ROWS, :COLUMNS][..., None]
        hu = ramp_hu((0, 0, z) + row * ROW_MM * np.array(down) + column * COLUMN_MM * np.array([1, 0, 0]))
        slope, intercept = (0.5, -1024) if number % 2 else (0.25, -1000)
        stored = np.round((hu - intercept) / slope).astype("<i2")
        instance = f"1.2.3.{series}.{number}"
        fields = {
            0x00080008: ("CS", ["ORIGINAL", "PRIMARY", "AXIAL"]),
            0x00080016: ("UI", CT_CLASS),
            0x00080018: ("UI", instance),
            0x00080060: ("CS", "CT"),
            0x0008103E: ("LO", "DOE^JANE"),
            0x00180050: ("DS", thickness(z)),
            0x0020000E: ("UI", f"1.2.3.{series}"),
            0x00200011: ("IS", series),
            0x00200032: ("DS", [0, 0, z]),
            0x00200037: ("DS", [1, 0, 0, *down]),
            0x00280002: ("US", 1),
            0x00280004: ("CS", "MONOCHROME2"),
            0x00280010: ("US", ROWS),
            0x00280011: ("US", COLUMNS),
            0x00280030: ("DS", [ROW_MM, COLUMN_MM]),
            0x00280100: ("US", 16),
            0x00280101: ("US", 16),
            0x00280102: ("US", 15),
            0x00280103: ("US", 1),
            0x00281052: ("DS", intercept),
            0x00281053: ("DS", slope),
        } | dict(tags)
        if padding is not None:
            stored[0, 0], fields[0x00280120] = padding, ("SS", padding)
        fields[0x7FE00010] = ("OW", stored.tobytes())
        meta = element(0x20002, "UI", CT_CLASS) + element(0x20003, "UI", instance)
        meta += element(0x20010, "UI", "1.2.840.10008.1.2.1")
        body = b"".join(element(tag, *fields[tag]) for tag in sorted(fields))
        paths.append(folder / f"IM{series}{number * 7 % 31:02}")
        paths[-1].write_bytes(bytes(128) + b"DICM" + element(0x20000, "UL", len(meta)) + meta + body)
    return paths


def expected_hu(volume):
    z, y, x = np.meshgrid(*volume.grid.axes_mm(), indexing="ij")
    return ramp_hu(np.stack([x, y, z, np.ones_like(z)], axis=-1) @ volume.to_patient[:3].T)


def test_a_real_series_equals_its_nifti(shared):
    dicom = mp.read_volume(shared / "data/dicom/knee_sts047")
    nifti = mp.read_volume(shared / "data/ct/test/knee_sts047.nii.gz")
    assert np.array_equal(dicom.numpy(), nifti.numpy())
    assert dicom.grid == nifti.grid
    assert dicom.to_patient == pytest.approx(nifti.to_patient, abs=1e-3)


@pytest.mark.parametrize("down", [(0, 1, 0), (0, -1, 0)])
def test_rescale_order_and_orientation(tmp_path, down):
    write_series(tmp_path, [8, 6, 4, 2, 0], down=down)
    volume = mp.read_volume(tmp_path)
    assert volume.grid == mp.Grid((5, ROWS, COLUMNS), (2, ROW_MM, COLUMN_MM))
    assert np.array_equal(volume.to_patient[:3, :3], np.eye(3))
    assert np.array_equal(volume.numpy(), expected_hu(volume))


def test_a_tilted_gantry_is_straightened(tmp_path):
    write_series(tmp_path, range(0, 20, 2), down=(0, 0.96, 0.28))
    volume = mp.read_volume(tmp_path)
    axes = volume.to_patient[:3, :3]
    assert axes.T @ axes == pytest.approx(np.eye(3), abs=1e-6)
    assert (volume.numpy() > -1000).sum() == 10 * ROWS * COLUMNS
    assert volume.numpy()[:, 7:-7] == pytest.approx(expected_hu(volume)[:, 7:-7], abs=0.3)


def test_thin_and_thick_slices_are_evened_out(tmp_path):
    write_series(tmp_path, [0, 3, 6, 9, 10, 11, 12], thickness=lambda z: 3 if z < 10 else 1)
    volume = mp.read_volume(tmp_path)
    assert volume.spacing_mm[0] == 1
    assert volume.numpy() == pytest.approx(expected_hu(volume), abs=1e-3)


def test_rounded_positions_leave_the_slices_as_they_are(tmp_path):
    write_series(tmp_path, [0, 0.6, 1.2, 1.9, 2.5, 3.1, 3.8, 4.4, 5])
    assert mp.read_volume(tmp_path).grid == mp.Grid((9, ROWS, COLUMNS), (0.625, ROW_MM, COLUMN_MM))


@pytest.mark.parametrize("padding", [-2000, 30000])
def test_declared_padding_becomes_air(tmp_path, padding):
    write_series(tmp_path, [0, 2, 4], padding=padding)
    assert (mp.read_volume(tmp_path).numpy()[:, 0, 0] == -1000).all()


def test_an_export_with_clutter_reads_like_the_clean_series(tmp_path):
    paths = write_series(tmp_path / "study" / "series", [0, 2, 4])
    write_series(tmp_path / "scout", [0, 5], series=2, tags={0x00080008: ("CS", ["ORIGINAL", "PRIMARY", "LOCALIZER"])})
    write_series(tmp_path / "pet", [0, 5], series=3, tags={0x00080060: ("CS", "PT")})
    write_series(tmp_path / "dose", [0], series=4)
    shutil.copy(paths[0], tmp_path / "copy.dcm")
    (tmp_path / "README.txt").write_text("Viewer inside")
    (tmp_path / "._IM100.dcm").write_bytes(bytes(40))
    (tmp_path / "contours.dcm").write_bytes(bytes(128) + b"DICM" + element(0x20002, "UI", CT_CLASS[:-1] + "481.3"))
    volume = mp.read_volume(tmp_path)
    assert volume.shape[0] == 3
    assert np.array_equal(volume.numpy(), expected_hu(volume))


@pytest.mark.parametrize(
    ("heights", "cause"),
    [([0, 2, 6, 8, 10], "missing between"), ([0, 2, 2, 4], "same position"), ([], "no DICOM")],
)
def test_a_broken_stack_is_named(tmp_path, heights, cause):
    write_series(tmp_path, heights)
    with pytest.raises(mp.MarpipeError, match=cause):
        mp.read_volume(tmp_path)


def test_two_series_are_named(tmp_path):
    for series in 1, 2:
        write_series(tmp_path, [0, 2, 4], series=series)
    with pytest.raises(mp.MarpipeError, match=r"^(?!.*DOE).*2 series.*number 1.*number 2"):
        mp.read_volume(tmp_path)


@pytest.mark.parametrize("kept", [0, 140, 300, 560, -10])
def test_a_damaged_last_slice_is_not_skipped(tmp_path, kept):
    last = write_series(tmp_path, [0, 2, 4])[-1]
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(mp.MarpipeError, match=f"{last.name}.*cut short"):
        mp.read_volume(tmp_path)


def test_one_slice_is_a_volume_and_points_to_its_folder(tmp_path, capfd):
    volume = mp.read_volume(write_series(tmp_path, [0, 3])[1])
    assert volume.grid == mp.Grid((1, ROWS, COLUMNS), (2, ROW_MM, COLUMN_MM))
    assert np.array_equal(volume.numpy(), expected_hu(volume))
    assert "folder of all its slices" in capfd.readouterr().err
