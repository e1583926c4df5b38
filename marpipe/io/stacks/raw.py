"""Bare pixels after a header: one that the user describes, or that of Elekta's and PerkinElmer's .his frames."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import sized
from marpipe.io.stacks.images import Images

RAW_SUFFIXES = (".raw", ".bin", ".img", ".dat", "")
ELEKTA_UID = "1.3.46.423632."  # in the names of the frames that XVI stores

_HIS_HEADER = struct.Struct("<2H6x6H10xH")
_HIS_MARK = 0x7000
_HIS_TYPES = {2: "<f8", 4: "<u2", 12: "<i2", 32: "<u4", 40: "<i4"}


@dataclass(frozen=True)
class Layout:
    """What the user says of files that do not describe themselves."""

    dataset: str | None = None
    raw_shape: tuple[int, ...] | None = None
    raw_type: str | None = None
    raw_header_bytes: int = 0
    inverted: bool = False

    def raw_count(self, path: Path) -> int:
        """How many raw images the file holds: 0 unless its size is that of the header and whole images."""
        if not self.raw_shape or not self.raw_type:
            return 0
        image_bytes = math.prod(self.raw_shape[-2:]) * _raw_dtype(self.raw_type).itemsize
        count, rest = divmod(path.stat().st_size - self.raw_header_bytes, image_bytes)
        return 0 if rest else max(count, 0)


def open_raw(path: Path, layout: Layout) -> Images:
    """One image or many, as the layout describes them."""
    if layout.raw_shape is None or layout.raw_type is None:
        raise MarpipeError(
            f"{path} is none of TIFF, PNG, DICOM, HIS, NPY, NPZ, HDF5, MATLAB, MetaImage, NRRD and NIfTI. If it holds "
            "raw pixels, state --raw-shape ROWS,COLUMNS and --raw-type, such as uint16 (raw_shape, raw_type)."
        )
    dtype, (rows, columns) = _raw_dtype(layout.raw_type), layout.raw_shape[-2:]
    if not (count := layout.raw_count(path)):
        raise MarpipeError(
            f"{path} holds {path.stat().st_size:,} bytes, which is not a header of {layout.raw_header_bytes} and whole "
            f"images of {sized((rows, columns))} {dtype.name} ({math.prod((rows, columns, dtype.itemsize)):,} bytes "
            "each). It is cut short, or --raw-shape, --raw-type or --raw-header-bytes is wrong."
        )
    return _mapped(path, dtype, layout.raw_header_bytes, (count, rows, columns))


def open_his(path: Path) -> Images:
    """Call it inside a `reading` block."""
    with path.open("rb") as file:
        header = _HIS_HEADER.unpack(file.read(_HIS_HEADER.size))
    mark, file_header_bytes, image_header_bytes, left, top, right, bottom, count, number_type = header
    if mark != _HIS_MARK:
        raise ValueError
    if number_type not in _HIS_TYPES:
        raise MarpipeError(
            f"{path} holds numbers of the type {number_type}, which is not supported. State --raw-shape, --raw-type "
            "and --raw-header-bytes."
        )
    dtype, offset = np.dtype(_HIS_TYPES[number_type]), file_header_bytes + image_header_bytes
    shape = count, bottom - top + 1, right - left + 1
    if path.stat().st_size < offset + math.prod(shape) * dtype.itemsize:
        raise EOFError
    return _mapped(path, dtype, offset, shape)


def inverted(images: Images) -> Images:
    """The counts of a detector that stores them taken from the largest number of its type."""
    note = "The stored values were inverted, so that they rise with the counts."
    flat, dark = (field and inverted(field) for field in (images.flat, images.dark))
    values = None if images.values == "inverted" else images.values
    load = partial(_inverted_frames, images)
    return replace(images, load=load, values=values, flat=flat, dark=dark, notes=(*images.notes, note))


def _inverted_frames(images: Images) -> Iterator[np.ndarray]:
    for frame in images:
        if frame.dtype.kind != "u":
            raise MarpipeError(f"--inverted is for unsigned whole numbers, but {images.path} holds {frame.dtype.name}.")
        yield np.iinfo(frame.dtype).max - frame


def _mapped(path: Path, dtype: np.dtype, offset: int, shape: tuple[int, int, int]) -> Images:
    memmap: Callable[..., np.ndarray] = np.memmap  # mypy cannot choose among its overloads inside `partial`
    return Images(path, shape, partial(memmap, path, dtype, "r", offset, shape))


def _raw_dtype(name: str) -> np.dtype:
    try:
        if (dtype := np.dtype(name)).kind in "uif":
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise MarpipeError(f"'{name}' is no type of number. Use a NumPy name: uint16, float32, or '>u2' for big-endian.")
