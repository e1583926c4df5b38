"""NIfTI, NRRD and MetaImage files through SimpleITK, with the checks that it leaves out."""

import gzip
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path

if TYPE_CHECKING:
    import SimpleITK as sitk

NIFTI_SUFFIXES = (".nii", ".nii.gz")
IMAGE_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd")

_NIFTI_HEADER_BYTES = 348
_NIFTI_FLOATS = {"16": "f4", "64": "f8"}
_streams_lock = threading.RLock()


def read_image(path: Path) -> "sitk.Image":
    """The whole of an image file, or an error that says what is wrong with it."""
    import SimpleITK as sitk

    require_readable(path)
    try:
        with silenced():
            image = sitk.ReadImage(path)
        if image.HasMetaDataKey("nifti_type") and path.name.lower().endswith(NIFTI_SUFFIXES):
            _check_nifti_voxels(path, image)
    except (RuntimeError, EOFError, OSError, zlib.error):
        raise MarpipeError(
            f"Cannot read {path}: it is damaged, cut short, without its data file, or not a NIfTI, NRRD, MetaImage "
            "or DICOM image. Copy or export it again."
        ) from None
    return image


def write_image(image: "sitk.Image", path: Path, *, overwrite: bool) -> None:
    """Write all of the image or nothing, in the format that the suffix names."""
    import SimpleITK as sitk

    with atomic_path(path, overwrite=overwrite) as scratch:
        try:
            with silenced():
                sitk.WriteImage(image, scratch)
        except RuntimeError:
            raise MarpipeError(f"Cannot write {path}. Check that the disk has room, or choose another place.") from None


def require_readable(path: Path) -> None:
    """Refuse a path that is not there or may not be read."""
    if not os.access(path, os.F_OK):
        raise MarpipeError(f"{path} does not exist. Check the path.")
    if not os.access(path, os.R_OK):
        raise MarpipeError(f"{path} may not be read. Check its permissions.")


def require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuse to write under a name that names no format."""
    if not path.name.endswith(suffixes):
        raise MarpipeError(f"Cannot tell the format of {path}. End its name with one of {', '.join(suffixes)}.")


@contextmanager
def silenced() -> Iterator[None]:
    """Discard what ITK's C libraries print, which bypasses `sys.stderr`."""
    with _streams_lock, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _check_nifti_voxels(path: Path, image: "sitk.Image") -> None:
    """ITK reads a NIfTI file's missing voxels and its NaNs as zero, which in a CT is water."""
    stored = path.read_bytes()
    if path.suffix.lower() == ".gz":
        stored = gzip.decompress(stored)
    offset = int(float(image.GetMetaData("vox_offset")))
    count = image.GetNumberOfPixels()
    if len(stored) < offset + count * int(image.GetMetaData("bitpix")) // 8:
        raise EOFError
    if kind := _NIFTI_FLOATS.get(image.GetMetaData("datatype")):
        order = "<" if int.from_bytes(stored[:4], "little") == _NIFTI_HEADER_BYTES else ">"
        if bad := count - np.count_nonzero(np.isfinite(np.frombuffer(stored, order + kind, count, offset))):
            raise MarpipeError(f"{path} holds {bad} NaN or infinite value(s). Replace them with finite ones first.")
