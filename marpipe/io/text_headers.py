"""NRRD's and MetaImage's headers, which people also type by hand, for the faults that ITK passes over in silence."""

import re
import zlib
from itertools import pairwise
from pathlib import Path

from marpipe.core.errors import MarpipeError

DETACHED_SUFFIXES = (".nhdr", ".mhd")
_METAIMAGE_KEYS = {  # those that change what is read, and that ITK does without
    key.lower(): key
    for key in re.findall(
        r"\w+",
        "ElementSpacing ElementSize Offset Position Origin TransformMatrix Rotation Orientation HeaderSize "
        "BinaryDataByteOrderMSB ElementByteOrderMSB CompressedData ElementNumberOfChannels",
    )
}


def check_nrrd(path: Path) -> None:
    """ITK takes all lengths for mm, and stops reading compressed data before its checksum."""
    fields = _fields(path)
    named = re.findall(r'"(.*?)"', fields.get("space units", "") + fields.get("units", ""))
    if units := set(named) - {"", "mm", "millimeter", "millimeters"}:
        raise MarpipeError(f"{path} gives its lengths in '{min(units)}'. Save it with its spacing in mm.")
    if fields.get("encoding") in ("gzip", "gz"):
        _verify_checksum(path)


def check_metaimage(path: Path) -> None:
    """ITK skips a key that is spelled otherwise or follows a comment, and returns data that fail their checksum."""
    lines = [line for line in _lines(path) if line.strip()]
    for above, line in pairwise(["=", *lines]):
        written = line.partition("=")[0].strip()
        key = _METAIMAGE_KEYS.get(written.removeprefix("\N{BYTE ORDER MARK}").lower())
        if key and (written != key or "=" not in above):
            raise MarpipeError(
                f"{path}: MetaImage readers would skip {key}. Write it in that letter case, with no comment line or "
                "byte-order mark before it."
            )
    if _fields(path).get("CompressedData", "").lower() == "true":
        _verify_checksum(path)


def check_data_length(path: Path, pixel_bytes: int) -> None:
    """ITK reads the start of a data file that is too long, so a wrong size or type scrambles the image."""
    fields = _fields(path)
    plain = fields.get("encoding", "raw") == "raw" and fields.get("CompressedData", "").lower() != "true"
    skips = any(fields.get(key, "0") != "0" for key in ("HeaderSize", "byte skip", "byteskip", "line skip", "lineskip"))
    binary = fields.get("BinaryData", "true").lower() == "true"
    if plain and binary and not skips and (file := data_file(path)) and file.stat().st_size > pixel_bytes:
        raise MarpipeError(
            f"{path} describes {pixel_bytes:,} bytes, but {file.name} holds {file.stat().st_size:,}. Correct the "
            "size or the type in the header, or state the bytes to skip (HeaderSize, byte skip)."
        )


def data_file(path: Path) -> Path | None:
    """The one other file that holds a header's pixels, if there is such a file."""
    fields = _fields(path)
    name = next((fields[key] for key in ("ElementDataFile", "data file", "datafile") if key in fields), "")
    return file if (file := path.parent / name).is_file() else None


def text_header(path: Path) -> bytes:
    """NRRD's ends with an empty line, and MetaImage's with the name of its data."""
    last = rb"\r?\n" if _is_nrrd(path) else rb"\s*ElementDataFile\b.*\n?"
    lines = []
    with path.open("rb") as file:
        for line in file:
            lines.append(line)
            if re.fullmatch(last, line):
                break
    return b"".join(lines)


def _is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def _lines(path: Path) -> list[str]:
    return text_header(path).decode(errors="replace").splitlines()


def _fields(path: Path) -> dict[str, str]:
    lines = (line.partition(":" if _is_nrrd(path) else "=") for line in _lines(path))
    return {name.strip(): value.strip() for name, _, value in lines}


def _verify_checksum(path: Path) -> None:
    either_wrapper = zlib.MAX_WBITS | 32
    if file := data_file(path):
        zlib.decompress(file.read_bytes(), either_wrapper)
    elif path.suffix.lower() not in DETACHED_SUFFIXES:  # whose data may be a pattern that names many files
        zlib.decompress(memoryview(path.read_bytes())[len(text_header(path)) :], either_wrapper)
