"""Checks on NIfTI files, on written files and on values, for the faults that ITK passes over in silence."""

import gzip
import math
import os
import re
import struct
import zlib
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.text_headers import text_header

_HEADER_BYTES, _WRITTEN_HEADER_BYTES = 348, 352  # NIfTI's, and with the four bytes that say it has no extension
_CHUNK_BYTES = 2**20
_FLOAT_TYPES = {16: "f4", 64: "f8"}
_UNSUPPORTED = {  # valid files that ITK cannot read, by how they start
    rb"....n[+i]2\0": "NIfTI-2, which is not supported. Save it as NIfTI-1",
    rb"NRRD.*\nencoding: *(bzip2|bz2)": "NRRD in bzip2, which is not supported. Save it with gzip or uncompressed",
}


def require_supported(path: Path) -> None:
    """Tell a variant of a format that cannot be read from a damaged file."""
    with suppress(OSError, EOFError, zlib.error), _unpacked(path) as file:
        start = file.read(2**16)
        for pattern, words in _UNSUPPORTED.items():
            if re.match(pattern, start, re.DOTALL | re.IGNORECASE):
                raise MarpipeError(f"{path} is {words}.")


def check_nifti(path: Path) -> None:
    """ITK reads missing voxels and NaNs as zero, which in a CT is water, and drops the shear of a tilted gantry."""
    with _unpacked(path) as file:
        header = file.read(_HEADER_BYTES)
        order = "<" if int.from_bytes(header[:4], "little") == _HEADER_BYTES else ">"
        axes, *sizes = struct.unpack_from(order + "8h", header, 40)
        datatype, bits = struct.unpack_from(order + "2h", header, 70)
        (offset,) = struct.unpack_from(order + "f", header, 108)
        (sform_code,) = struct.unpack_from(order + "h", header, 254)
        file.seek(max(int(offset), _HEADER_BYTES))
        total, not_finite = math.prod(sizes[:axes]) * bits // 8, 0
        for start in range(0, total, _CHUNK_BYTES):
            if len(chunk := file.read(wanted := min(_CHUNK_BYTES, total - start))) < wanted:
                raise EOFError
            if datatype in _FLOAT_TYPES:
                not_finite += _count_not_finite(np.frombuffer(chunk, order + _FLOAT_TYPES[datatype]))
        file.read()  # gzip verifies its checksum at the end
    _refuse_not_finite(not_finite, path)
    if sform_code > 0 and is_sheared(np.frombuffer(header, order + "f4", 12, 280).reshape(3, 4)[:, :3]):
        raise MarpipeError(
            f"{path} has sheared axes, as after a tilted gantry. Give its DICOM folder, or a tilt-corrected copy."
        )


def holds_all(path: Path, pixel_bytes: int) -> bool:
    """Whether a file that ITK wrote into an empty folder is as long as it should be."""
    if data_files := [file for file in path.parent.iterdir() if file != path]:
        return data_files[0].stat().st_size >= pixel_bytes and text_header(path).endswith(b"\n")
    if path.suffix == ".gz":
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)  # gzip ends with the length of what it holds
            return int.from_bytes(file.read(), "little") == (_WRITTEN_HEADER_BYTES + pixel_bytes) % 2**32
    header_bytes = _WRITTEN_HEADER_BYTES if path.suffix == ".nii" else len(text_header(path))
    return path.stat().st_size >= header_bytes + pixel_bytes


def is_sheared(axes: np.ndarray) -> bool:
    """Whether the three columns are not perpendicular."""
    products, lengths = axes.T @ axes, np.linalg.norm(axes, axis=0)
    return bool((np.abs(np.triu(products, 1)) > 1e-3 * np.outer(lengths, lengths)).any())


def require_finite(values: np.ndarray, path: Path) -> None:
    """Refuse a file's NaNs and infinities."""
    _refuse_not_finite(_count_not_finite(values), path)


def _unpacked(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzip else path.open("rb")


def _count_not_finite(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isfinite(values)))


def _refuse_not_finite(count: int, path: Path) -> None:
    if count:
        raise MarpipeError(f"{path} holds {count} NaN or infinite value(s). Replace them with finite ones first.")
