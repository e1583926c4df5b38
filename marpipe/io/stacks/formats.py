"""The images in one file, for each format."""

import math
import operator
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.images import IMAGE_SUFFIXES, require_readable
from marpipe.io.limits import require_loadable, sized
from marpipe.io.stacks.hdf5 import HDF5_SUFFIXES, choose_dataset, open_hdf5
from marpipe.io.stacks.images import Images, reading, stack_shape
from marpipe.io.stacks.itk import is_dicom, open_dicom, open_itk

TIFF_SUFFIXES = (".tif", ".tiff")
_SUFFIXES = {
    "TIFF": TIFF_SUFFIXES,
    "PNG": (".png",),
    "NPY": (".npy",),
    "NPZ": (".npz",),
    "HDF5": HDF5_SUFFIXES,
    "ITK": IMAGE_SUFFIXES,
}
RAW_SUFFIXES = (".raw", ".bin", ".img", ".dat")


@dataclass(frozen=True)
class Layout:
    """What the user says of files that do not describe themselves."""

    dataset: str | None = None
    raw_shape: tuple[int, ...] | None = None
    raw_type: str | None = None
    raw_header_bytes: int = 0


def format_of(path: Path) -> str | None:
    """By the suffix, in any letter case. DICOM often has none, so it is known by its content."""
    named = (name for name, suffixes in _SUFFIXES.items() if path.name.lower().endswith(suffixes))
    return next(named, None) or ("DICOM" if is_dicom(path) else None)


def open_file(path: Path, layout: Layout) -> Images:
    """Read a file's header, and leave its pixels for later."""
    require_readable(path)
    with reading(path):
        match format_of(path):
            case "TIFF":
                return _open_tiff(path)
            case "PNG":
                return _open_png(path)
            case "NPY":
                return Images(path, _mapped(path).shape, partial(_mapped, path))
            case "NPZ":
                return _open_archive(path, layout.dataset)
            case "HDF5":
                return open_hdf5(path, layout.dataset)
            case "ITK":
                return open_itk(path)
            case "DICOM":
                return open_dicom(path)
        return _open_raw(path, layout)


def _open_tiff(path: Path) -> Images:
    import tifffile

    with tifffile.TiffFile(path) as file:
        if (file.is_shaped or file.is_imagej) and len(file.series) == 1:
            series = file.series[0]
            if series.ndim == 3 and series.axes.endswith("YX") and series.dataoffset:  # one uncompressed block
                return Images(path, stack_shape(series.shape, path), partial(tifffile.memmap, path, mode="r"))
        pages = [page for page in file.pages if not page.aspage().is_reduced]
        first = pages[0].aspage()
        # ImageJ lists only the first page of a very large stack. tifffile saves a stack of 3 or 4 as colour planes.
        whole = len(pages) == 1 and "YXS" not in file.series[0].axes
        shape = stack_shape(file.series[0].shape, path) if whole else (len(pages), first.imagelength, first.imagewidth)
    require_loadable(shape if whole else shape[1:], path)
    return Images(path, shape, partial(_tiff_frames, path, shape if whole else None))


def _tiff_frames(path: Path, whole: tuple[int, int, int] | None) -> Iterator[np.ndarray]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        pages = list(file.pages)
        if any(max(map(operator.add, page.dataoffsets, page.databytecounts)) > file.filehandle.size for page in pages):
            raise EOFError  # some decompressors make do with what there is
        if whole:
            yield from file.asarray().reshape(whole)
        else:
            yield from (page.asarray() for page in pages if not page.aspage().is_reduced)


def _open_png(path: Path) -> Images:
    with path.open("rb") as file:
        chunk, columns, rows = struct.unpack(">12x4s2I", file.read(24))
    if chunk != b"IHDR":
        raise ValueError
    require_loadable((rows, columns), path)
    return Images(path, (1, rows, columns), partial(_png_frames, path))


def _png_frames(path: Path) -> Iterator[np.ndarray]:
    from imagecodecs import png_decode  # Pillow cuts 16-bit grey that was saved as RGB to 8 bits

    yield png_decode(path.read_bytes())


def _mapped(path: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(path, mode="r")
    return array.reshape(stack_shape(array.shape, path))


def _open_archive(path: Path, dataset: str | None) -> Images:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                np.lib.format.read_magic(file)
                shapes[member.removesuffix(".npy")] = np.lib.format.read_array_header_1_0(file)[0]
    name = choose_dataset(shapes, dataset, path)
    require_loadable(shape := stack_shape(shapes[name], path), path)
    return Images(path, shape, partial(_archived, path, name, shape))


def _archived(path: Path, name: str, shape: tuple[int, int, int]) -> np.ndarray:
    with path.open("rb") as file, np.load(file) as archive:
        return archive[name].reshape(shape)


def _open_raw(path: Path, layout: Layout) -> Images:
    if layout.raw_shape is None or layout.raw_type is None:
        known = ", ".join(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
        raise MarpipeError(
            f"{path} is not DICOM, and its name ends in none of {known}. If it holds raw pixels, state "
            "--raw-shape ROWS,COLUMNS and --raw-type, such as uint16 (raw_shape, raw_type)."
        )
    dtype, (rows, columns) = _raw_dtype(layout.raw_type), layout.raw_shape[-2:]
    count, rest = divmod(path.stat().st_size - layout.raw_header_bytes, rows * columns * dtype.itemsize)
    if rest or count < 1:
        raise MarpipeError(
            f"{path} holds {path.stat().st_size:,} bytes, which is not a header of {layout.raw_header_bytes} and whole "
            f"images of {sized((rows, columns))} {dtype.name} ({math.prod((rows, columns, dtype.itemsize)):,} bytes "
            "each). It is cut short, or --raw-shape, --raw-type or --raw-header-bytes is wrong."
        )
    shape = count, rows, columns
    return Images(path, shape, partial(np.memmap, path, dtype, "r", layout.raw_header_bytes, shape))


def _raw_dtype(name: str) -> np.dtype:
    try:
        if (dtype := np.dtype(name)).kind in "uif":
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise MarpipeError(f"'{name}' is no type of number. Use a NumPy name: uint16, float32, or '>u2' for big-endian.")
