"""Checks on NIfTI, NRRD and MetaImage files, for the faults that ITK passes over in silence."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError

_HEADER_BYTES = 348
_FLOAT_TYPES = {16: "f4", 64: "f8"}


def check_nifti(path: Path) -> None:
    """ITK reads missing voxels and NaNs as zero, which in a CT is water, and drops the shear of a tilted gantry."""
    stored = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    order = "<" if int.from_bytes(stored[:4], "little") == _HEADER_BYTES else ">"
    axes, *sizes = struct.unpack_from(order + "8h", stored, 40)
    datatype, bits = struct.unpack_from(order + "2h", stored, 70)
    (offset,) = struct.unpack_from(order + "f", stored, 108)
    (sform_code,) = struct.unpack_from(order + "h", stored, 254)
    count, start = math.prod(sizes[:axes]), max(int(offset), _HEADER_BYTES)
    if len(stored) < start + count * bits // 8:
        raise EOFError
    if datatype in _FLOAT_TYPES:
        require_finite(np.frombuffer(stored, order + _FLOAT_TYPES[datatype], count, start), path)
    if sform_code > 0 and is_sheared(np.frombuffer(stored, order + "f4", 12, 280).reshape(3, 4)[:, :3]):
        raise MarpipeError(
            f"{path} has sheared axes, as after a tilted gantry. Give its DICOM folder, or a tilt-corrected copy."
        )


def check_nrrd(path: Path) -> None:
    """ITK takes all lengths for mm, and stops reading compressed data before its checksum."""
    head, *data = re.split(rb"\r?\n\r?\n", path.read_bytes(), maxsplit=1)
    fields = _fields(head, ":")
    named = re.findall(r'"(.*?)"', fields.get("space units", "") + fields.get("units", ""))
    if units := set(named) - {"", "mm", "millimeter", "millimeters"}:
        raise MarpipeError(f"{path} gives its lengths in '{min(units)}'. Save it with its spacing in mm.")
    if fields.get("encoding") in ("gzip", "gz"):
        _verify_checksum(path, fields.get("data file", fields.get("datafile", "LOCAL")), b"".join(data))


def check_metaimage(path: Path) -> None:
    """ITK returns what it could decompress, even where the checksum fails."""
    head, data_file, data = re.split(rb"ElementDataFile *= *([^\r\n]*)\r?\n?", path.read_bytes(), maxsplit=1)
    if _fields(head, "=").get("CompressedData", "").lower() == "true":
        _verify_checksum(path, data_file.decode().strip(), data)


def is_sheared(axes: np.ndarray) -> bool:
    """Whether the three columns are not perpendicular."""
    products, lengths = axes.T @ axes, np.linalg.norm(axes, axis=0)
    return bool((np.abs(np.triu(products, 1)) > 1e-3 * np.outer(lengths, lengths)).any())


def require_finite(values: np.ndarray, path: Path) -> None:
    """Refuse a file's NaNs and infinities."""
    if count := values.size - np.count_nonzero(np.isfinite(values)):
        raise MarpipeError(f"{path} holds {count} NaN or infinite value(s). Replace them with finite ones first.")


def _fields(header: bytes, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in header.decode(errors="replace").splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def _verify_checksum(path: Path, data_file: str, attached: bytes) -> None:
    either_wrapper = zlib.MAX_WBITS | 32
    if data_file.upper() == "LOCAL":
        zlib.decompress(attached, either_wrapper)
    elif (path.parent / data_file).is_file():  # and not a pattern that names many
        zlib.decompress((path.parent / data_file).read_bytes(), either_wrapper)
