import numpy as np
import pytest

import marpipe as mp

SPACING = "ElementSpacing = 0.5 0.75 2.5\n"
REST = "NDims = 3\nDimSize = 5 4 3\nElementType = MET_SHORT\n"
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 5 4 3\nspacings: 0.5 0.75 2.5\nendian: little\nencoding: raw\n"
HU = np.arange(60, dtype="<i2").reshape(3, 4, 5)


@pytest.fixture
def typed(tmp_path):
    def read(header, before=b""):
        name, last = ("ct.nhdr", "data file: ct.raw") if "NRRD" in header else ("ct.mhd", "ElementDataFile = ct.raw")
        (tmp_path / "ct.raw").write_bytes(before + HU.tobytes())
        (tmp_path / name).write_bytes(f"{header}{last}\n".encode())
        return mp.read_volume(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("header", "before"),
    [
        ((REST + SPACING).replace("\n", "\r\n").replace(" = ", "\t=\t"), b""),
        (f"\N{BYTE ORDER MARK}ObjectType = Image\n{REST}{SPACING}HeaderSize = 4\n", b"skip"),
        (f"{NRRD}# a comment\nbyte skip: 4\n", b"skip"),
    ],
)
def test_a_typed_header_is_read(typed, header, before):
    volume = typed(header, before)
    assert volume.spacing_mm == (2.5, 0.75, 0.5)
    assert np.array_equal(volume.numpy(), HU)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (f"{REST}# the voxel\n{SPACING}", "would skip ElementSpacing"),
        (REST + SPACING.lower(), "would skip ElementSpacing"),
        (f"\N{BYTE ORDER MARK}{SPACING}{REST}", "would skip ElementSpacing"),
        (REST.replace("5 4", "4 4") + SPACING, "describes 96 bytes, but ct.raw holds 120"),
        (NRRD.replace("short", "uchar"), "describes 60 bytes"),
        (NRRD.replace("0.75", "0,75"), "decimal points"),
    ],
)
def test_what_itk_would_misread_is_refused(typed, header, message):
    with pytest.raises(mp.MarpipeError, match=message):
        typed(header)
