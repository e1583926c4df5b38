"""Image files through SimpleITK: whole or not at all, and without its libraries' chatter."""

import os
import struct
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.containers import suffix_by_content
from marpipe.io.file_names import fits_in_header, plain_path
from marpipe.io.image_checks import check_nifti, holds_all, require_supported
from marpipe.io.limits import require_loadable
from marpipe.io.text_headers import DETACHED_SUFFIXES, check_data_length, check_metaimage, check_nrrd, is_detached

if TYPE_CHECKING:
    import SimpleITK as sitk

NIFTI_SUFFIXES = (".nii", ".nii.gz")
_FORMATS = {
    **dict.fromkeys(NIFTI_SUFFIXES, ("NiftiImageIO", check_nifti)),
    **dict.fromkeys((".nrrd", ".nhdr"), ("NrrdImageIO", check_nrrd)),
    **dict.fromkeys((".mha", ".mhd"), ("MetaImageIO", check_metaimage)),
}
IMAGE_SUFFIXES = tuple(_FORMATS)
_ATTACHED = {".nhdr": ".nrrd", ".mhd": ".mha"}
_TYPED = (
    " A typed header needs decimal points, numbers without units, no byte-order mark, no spaces at the ends of "
    "lines, and a line break after the last."
)

_stderr_lock = threading.RLock()


def read_header(path: Path) -> "sitk.ImageFileReader | None":
    """An image's header alone, or None where the file has none that can be read."""
    import SimpleITK as sitk

    require_supported(path)
    header, suffix = sitk.ImageFileReader(), _format(path)
    try:
        header.SetImageIO(_FORMATS[suffix][0])
        with _for_itk(path, suffix) as plain, silenced():
            header.SetFileName(str(plain))
            header.ReadImageInformation()
    except (RuntimeError, OSError, KeyError):
        return None
    return header


def read_image(path: Path, shape: Sequence[int] | None = None) -> "sitk.Image":
    """The whole of an image file, or an error that says what is wrong with it. A known `shape` spares the header."""
    import SimpleITK as sitk

    require_readable(path)
    suffix = _format(path)
    if shape is None and (header := read_header(path)):
        shape = header.GetSize()[::-1]
    if shape is not None:
        require_loadable(shape, path)
    try:
        reader, check = _FORMATS[suffix]
        check(path)
        with _for_itk(path, suffix) as plain, silenced():
            image = sitk.ReadImage(plain, imageIO=reader)
    except (RuntimeError, EOFError, OSError, LookupError, ValueError, struct.error, zlib.error):
        raise MarpipeError(
            f"Cannot read {path}: it is damaged, cut short, without its data file, or not in the format that its name "
            f"says ({', '.join(IMAGE_SUFFIXES)}). Copy or export it again.{_TYPED * (suffix in DETACHED_SUFFIXES)}"
        ) from None
    if suffix not in NIFTI_SUFFIXES:
        check_data_length(path, _pixel_bytes(image))
    return image


def take_pixels(image: "sitk.Image") -> np.ndarray:
    """The image's own memory as a writeable array, which keeps the image alive. Nothing else may use it afterwards."""
    import SimpleITK as sitk

    view = sitk.GetArrayViewFromImage(image).__array_interface__
    return np.asarray(SimpleNamespace(image=image, __array_interface__=view | {"data": (view["data"][0], False)}))


def save_image(image: "sitk.Image", scratch: Path) -> None:
    """Write an image inside an `atomic_path` block, which reports the failure."""
    import SimpleITK as sitk

    suffix = _suffix(scratch)
    # A header that could not name its data file holds the data itself, as both formats allow.
    written = scratch if fits_in_header(scratch.name) else scratch.with_name(f"image{_ATTACHED.get(suffix, suffix)}")
    try:
        with plain_path(written, _suffix(written)) as plain, silenced():
            sitk.WriteImage(image, plain)
        if not holds_all(written, _pixel_bytes(image)):
            raise OSError  # ITK's writers do not all notice a full disk
        written.rename(scratch)
    except (RuntimeError, OSError):
        raise OSError("it could not be stored whole; the disk may be full") from None


def require_readable(path: Path) -> None:
    """Refuse a path that is not there or may not be read."""
    if not os.access(path, os.F_OK):
        raise MarpipeError(f"{path} does not exist. Check the path.")
    if not os.access(path, os.R_OK):
        raise MarpipeError(f"{path} may not be read. Check its permissions.")


def require_suffix(path: Path, suffixes: tuple[str, ...], *others: str) -> None:
    """Refuse a name that names no format."""
    if not path.name.endswith(suffixes):
        choices = ", ".join([*suffixes, *others])
        raise MarpipeError(f"Cannot tell the format of {path}. Its name must end in one of {choices}.")


@contextmanager
def silenced() -> Iterator[None]:
    """Discard what ITK's C libraries print, which bypasses `sys.stderr`."""
    with _stderr_lock, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _pixel_bytes(image: "sitk.Image") -> int:
    return image.GetNumberOfPixels() * image.GetNumberOfComponentsPerPixel() * image.GetSizeOfPixelComponent()


def _suffix(path: Path) -> str:
    return next((suffix for suffix in IMAGE_SUFFIXES if path.name.lower().endswith(suffix)), "")


def _format(path: Path) -> str:
    """The suffix that fits the content, or else the file's own."""
    return found if (found := suffix_by_content(path)) in _FORMATS else _suffix(path)


def _for_itk(path: Path, suffix: str) -> AbstractContextManager[Path]:
    return plain_path(path, suffix, with_neighbours=suffix not in NIFTI_SUFFIXES and is_detached(path))
