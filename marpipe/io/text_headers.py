"""NRRD's and MetaImage's headers, which people also type by hand, for the faults that ITK passes over in silence."""

import math
import re
import zlib
from itertools import pairwise, takewhile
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
    _check_file_count(path)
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
    return file if is_detached(path) and (file := path.parent / _data_name(path)).is_file() else None


def is_detached(path: Path) -> bool:
    """Whether a header's pixels lie in other files, whatever its suffix."""
    return _data_name(path).upper() not in ("", "LOCAL")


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
    with path.open("rb") as file:
        return b"NRRD" in file.read(7)  # after a byte-order mark too


def _data_name(path: Path) -> str:
    fields = _fields(path)
    return next((fields[key] for key in ("ElementDataFile", "data file", "datafile") if key in fields), "")


def _lines(path: Path) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in text_header(path).splitlines()]


def _fields(path: Path) -> dict[str, str]:
    lines = (line.partition(":" if _is_nrrd(path) else "=") for line in _lines(path))
    return {name.strip(): value.strip() for name, _, value in lines}


def _check_file_count(path: Path) -> None:
    """Where a list or a pattern names too few files, ITK leaves the other slices as it found them in memory."""
    fields = _fields(path)
    data, sizes = fields["ElementDataFile"], [int(size) for size in fields["DimSize"].split()]
    if listed := re.match(r"LIST\s*(\d?)", data):
        axes = int(listed[1] or 0) or len(sizes) - 1
        if axes >= len(sizes):
            raise MarpipeError(f"{path} lists files of {axes} axes, which is not supported. List one file a slice.")
        ended_lines = path.read_bytes()[len(text_header(path)) :].split(b"\n")[:-1]
        named, needed = len(list(takewhile(bytes.strip, ended_lines))), math.prod(sizes[axes:])
        remedy = "List each on a line of its own, with a line break after the last."
    elif "%" in data:
        named, needed = _pattern_count(data.split()[1:], sizes[-1]), sizes[-1]
        remedy = "After the pattern, give the first number, the last one and a positive step."
    else:
        return
    if named < needed:
        raise MarpipeError(f"{path} names {named} data file(s), but its DimSize needs {needed}. {remedy}")


def _pattern_count(words: list[str], slices: int) -> int:
    """As MetaIO counts. Without a step, it divides the span by the count of slices, and a step of 0 aborts it."""
    if len(words) < 2:
        return slices
    first, last, *stated = map(int, words[-3:])
    step = stated[0] if stated else (last - first) // slices
    return len(range(first, last + 1, step)) if step > 0 else 0


def _verify_checksum(path: Path) -> None:
    either_wrapper = zlib.MAX_WBITS | 32
    if file := data_file(path):
        zlib.decompress(file.read_bytes(), either_wrapper)
    elif not is_detached(path):  # whose data may be a pattern that names many files
        zlib.decompress(memoryview(path.read_bytes())[len(text_header(path)) :], either_wrapper)
