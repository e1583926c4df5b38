"""MetaImage, NRRD, NIfTI and DICOM stacks."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.io.dicom import STORAGE_CLASS, tag
from marpipe.io.images import read_header, read_image, take_pixels
from marpipe.io.stacks.images import Images, stack_shape

if TYPE_CHECKING:
    import SimpleITK as sitk

_PIXEL_TAGS = ("0018|1164", "3002|0011")  # on the detector; Pixel Spacing may be scaled to the patient
_RELATIONSHIP, _RELATIONSHIP_SIGN = "0028|1040", "0028|1041"
_PHOTOMETRIC, _BITS_STORED, _SIGNED = "0028|0004", "0028|0101", "0028|0103"
_INTERCEPT, _SLOPE = "0028|1052", "0028|1053"
_NOT_IMAGES = (b"1.3.10", b"5.1.4.1.1.88.", b"5.1.4.1.1.11.", b"5.1.4.1.1.104.")  # index, report, state, document


def is_dicom(path: Path) -> bool:
    """Whether a file is, or was meant to be, a DICOM image."""
    with path.open("rb") as file:
        start = file.read(1024)
    if storage_class := STORAGE_CLASS.search(start):
        return b"\0" in start and not storage_class[1].startswith(_NOT_IMAGES)
    return path.suffix.lower() in (".dcm", ".ima") or start[128:132] == b"DICM"


def open_itk(path: Path) -> Images:
    """A spacing of 1 and an origin of 0 are what writers put where they know none, so they say nothing."""
    header = required_header(path)
    shape, axes = stack_shape(header.GetSize()[::-1], path), header.GetDimension()
    spacing, origin = header.GetSpacing()[:2], header.GetOrigin()[:2]
    placement = np.eye(3)
    placement[:2, :2], placement[:2, 2] = np.reshape(header.GetDirection(), (axes, axes))[:2, :2] * spacing, origin
    pixel_mm = (spacing[1], spacing[0]) if spacing != (1, 1) or any(origin) else None
    load = partial(_pixels, path, shape)
    return Images(path, shape, load, pixel_mm=pixel_mm, placement=placement if any(origin) else None)


def open_dicom(path: Path) -> Images:
    """One frame or many, rescaled. The file holds counts if it says that its values rise linearly with intensity."""
    header = required_header(path)
    shape, relationship = stack_shape(header.GetSize()[::-1], path), tag(header, _RELATIONSHIP)
    rising = not tag(header, _RELATIONSHIP_SIGN).startswith("-")
    pitches = next((text.split("\\") for key in _PIXEL_TAGS if (text := tag(header, key))), None)
    return Images(
        path,
        shape,
        partial(_pixels, path, shape),
        values="counts" if relationship == "LIN" and rising else "logarithms" if relationship == "LOG" else None,
        pixel_mm=(float(pitches[0]), float(pitches[-1])) if pitches else None,
    )


def required_header(path: Path) -> "sitk.ImageFileReader":
    """The header, inside a `reading` block."""
    if (header := read_header(path)) is None:
        raise ValueError
    return header


def _pixels(path: Path, shape: tuple[int, int, int]) -> np.ndarray:
    image = read_image(path, shape)
    pixels = take_pixels(image)
    if tag(image, _PHOTOMETRIC) == "MONOCHROME1":  # says how to display the values, but ITK inverts them
        top = -1 if tag(image, _SIGNED) == "1" else 2 ** int(tag(image, _BITS_STORED)) - 1
        pixels = top * float(tag(image, _SLOPE) or 1) + 2 * float(tag(image, _INTERCEPT) or 0) - pixels.astype("f4")
    return pixels.reshape(shape if image.GetNumberOfComponentsPerPixel() == 1 else (*shape, -1))
