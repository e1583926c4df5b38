"""Checks on NIfTI, NRRD and MetaImage files, for the faults that ITK passes over in silence."""

import gzip
import math
import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError

_HEADER_BYTES, _WRITTEN_HEADER_BYTES = 348, 352  # NIfTI's, and with the four bytes that say it has no extension
_CHUNK_BYTES = 2**20
_FLOAT_TYPES = {16: "f4", 64: "f8"}


def check_nifti(path: Path) -> None:
    """ITK reads missing voxels and NaNs as zero, which in a CT is water, and drops the shear of a tilted gantry."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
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


def check_nrrd(path: Path) -> None:
    """ITK takes all lengths for mm, and stops reading compressed data before its checksum."""
    head = _text_header(path)
    fields = _fields(head, ":")
    named = re.findall(r'"(.*?)"', fields.get("space units", "") + fields.get("units", ""))
    if units := set(named) - {"", "mm", "millimeter", "millimeters"}:
        raise MarpipeError(f"{path} gives its lengths in '{min(units)}'. Save it with its spacing in mm.")
    if fields.get("encoding") in ("gzip", "gz"):
        _verify_checksum(path, fields.get("data file", fields.get("datafile", "LOCAL")), len(head))


def check_metaimage(path: Path) -> None:
    """ITK returns what it could decompress, even where the checksum fails."""
    fields = _fields(head := _text_header(path), "=")
    if fields.get("CompressedData", "").lower() == "true":
        _verify_checksum(path, fields["ElementDataFile"], len(head))


def holds_all(path: Path, pixel_bytes: int) -> bool:
    """Whether a file that ITK wrote into an empty folder is as long as it should be."""
    if data_files := [file for file in path.parent.iterdir() if file != path]:
        return data_files[0].stat().st_size >= pixel_bytes and _text_header(path).endswith(b"\n")
    if path.suffix == ".gz":
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)  # gzip ends with the length of what it holds
            return int.from_bytes(file.read(), "little") == (_WRITTEN_HEADER_BYTES + pixel_bytes) % 2**32
    header_bytes = _WRITTEN_HEADER_BYTES if path.suffix == ".nii" else len(_text_header(path))
    return path.stat().st_size >= header_bytes + pixel_bytes


def is_sheared(axes: np.ndarray) -> bool:
    """Whether the three columns are not perpendicular."""
    products, lengths = axes.T @ axes, np.linalg.norm(axes, axis=0)
    return bool((np.abs(np.triu(products, 1)) > 1e-3 * np.outer(lengths, lengths)).any())


def require_finite(values: np.ndarray, path: Path) -> None:
    """Refuse a file's NaNs and infinities."""
    _refuse_not_finite(_count_not_finite(values), path)


def _count_not_finite(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isfinite(values)))


def _refuse_not_finite(count: int, path: Path) -> None:
    if count:
        raise MarpipeError(f"{path} holds {count} NaN or infinite value(s). Replace them with finite ones first.")


def _text_header(path: Path) -> bytes:
    """NRRD's ends with an empty line, and MetaImage's with the name of its data."""
    last = rb"\r?\n" if path.suffix.lower() in (".nrrd", ".nhdr") else rb"\s*ElementDataFile\b.*\n?"
    lines = []
    with path.open("rb") as file:
        for line in file:
            lines.append(line)
            if re.fullmatch(last, line):
                break
    return b"".join(lines)


def _fields(header: bytes, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in header.decode(errors="replace").splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def _verify_checksum(path: Path, data_file: str, header_bytes: int) -> None:
    either_wrapper = zlib.MAX_WBITS | 32
    if data_file.upper() == "LOCAL":
        zlib.decompress(memoryview(path.read_bytes())[header_bytes:], either_wrapper)
    elif (path.parent / data_file).is_file():  # and not a pattern that names many
        zlib.decompress((path.parent / data_file).read_bytes(), either_wrapper)
