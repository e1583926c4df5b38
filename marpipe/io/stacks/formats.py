"""The images in one file, for each format."""

import struct
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from marpipe.io.containers import suffix_by_content
from marpipe.io.dicom.files import is_dicom_image
from marpipe.io.dicom.views import open_dicom
from marpipe.io.images import IMAGE_SUFFIXES, require_readable
from marpipe.io.limits import require_loadable
from marpipe.io.matlab import read_matlab
from marpipe.io.stacks.datasets import choose_dataset, with_named_fields
from marpipe.io.stacks.hdf5 import open_hdf5
from marpipe.io.stacks.images import Images, reading, stack_shape
from marpipe.io.stacks.itk import open_itk
from marpipe.io.stacks.raw import ELEKTA_UID, Layout, inverted, open_his, open_raw
from marpipe.io.stacks.tiff import open_tiff

TIFF_SUFFIXES = (".tif", ".tiff")
_SUFFIXES = {
    "TIFF": TIFF_SUFFIXES,
    "PNG": (".png",),
    "NPY": (".npy",),
    "NPZ": (".npz",),
    "HDF5": (".h5", ".hdf5", ".hdf", ".nxs", ".nx"),
    "MATLAB": (".mat",),
    "HIS": (".his",),
    "ITK": IMAGE_SUFFIXES,
}


def format_of(path: Path, layout: Layout | None = None) -> str | None:
    """By the content; else raw, if the size fits the layout; else by the suffix, so that damage is named as such."""
    if (suffix := suffix_by_content(path)) == ".dcm":
        return "DICOM" if is_dicom_image(path) else None
    found, named = format_named(suffix or ""), format_named(path.name)
    if found in (None, "HIS") and layout and layout.raw_count(path):
        return "raw"
    if (found, named) == ("HDF5", "MATLAB"):  # other writers leave MATLAB's header out
        return named
    return found or named or ("DICOM" if is_dicom_image(path) else None)


def format_named(name: str) -> str | None:
    """By the suffix alone, in any letter case."""
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.lower().endswith(suffixes)), None)


def open_file(path: Path, layout: Layout) -> Images:
    """Read a file's header, and leave its pixels for later."""
    require_readable(path)
    with reading(path):
        kind = format_of(path, layout)
        images = _open_as(kind, path, layout)
    from_elekta = kind == "HIS" and any(ELEKTA_UID in name for name in path.absolute().parts[-2:])
    return inverted(images) if layout.inverted or from_elekta else images


def _open_as(kind: str | None, path: Path, layout: Layout) -> Images:
    match kind:
        case "TIFF":
            return open_tiff(path)
        case "PNG":
            return _open_png(path)
        case "NPY":
            return Images(path, _mapped(path).shape, partial(_mapped, path))
        case "NPZ":
            return _open_archive(path, layout.dataset)
        case "HDF5":
            return open_hdf5(path, layout.dataset)
        case "MATLAB":
            return _open_matlab(path, layout.dataset)
        case "HIS":
            return open_his(path)
        case "ITK":
            return open_itk(path)
        case "DICOM":
            return open_dicom(path)
    return open_raw(path, layout)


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


def _open_matlab(path: Path, dataset: str | None) -> Images:
    """To MATLAB, a number or a list is a matrix too."""
    arrays = {name: array for name, array in read_matlab(path).items() if sum(side > 1 for side in array.shape) > 1}
    shapes = {name: array.shape for name, array in arrays.items()}

    def opened(name: str) -> Images:
        shape = stack_shape(shapes[name], path)
        return Images(path, shape, partial(np.reshape, arrays[name], shape))

    chosen = choose_dataset(shapes, dataset and dataset.replace(".", "/"), path)
    return replace(with_named_fields(chosen, shapes, opened), any_order=len(shapes[chosen]) > 2)
