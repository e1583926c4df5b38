"""MetaImage, NRRD and NIfTI stacks."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.io.images import read_header, read_image, take_pixels
from marpipe.io.stacks.images import Images, stack_shape

if TYPE_CHECKING:
    import SimpleITK as sitk


def open_itk(path: Path) -> Images:
    """A spacing of 1 and an origin of 0 are what writers put where they know none, so they say nothing."""
    header = required_header(path)
    shape, axes = stack_shape(header.GetSize()[::-1], path), header.GetDimension()
    spacing, origin = header.GetSpacing()[:2], header.GetOrigin()[:2]
    steps = np.reshape(header.GetDirection(), (axes, axes))[:2, :2] * spacing
    placement = np.eye(3)
    placement[:2, :2], placement[:2, 2] = steps, origin if any(origin) else steps @ np.subtract(1, shape[:0:-1]) / 2
    pixel_mm = (spacing[1], spacing[0]) if spacing != (1, 1) or any(origin) else None
    return Images(path, shape, partial(_pixels, path, shape), pixel_mm=pixel_mm, placement=placement)


def required_header(path: Path) -> "sitk.ImageFileReader":
    """The header, inside a `reading` block."""
    if (header := read_header(path)) is None:
        read_image(path)  # which names the cause
        raise ValueError
    return header


def _pixels(path: Path, shape: tuple[int, int, int]) -> np.ndarray:
    image = read_image(path, shape)
    return take_pixels(image).reshape(shape if image.GetNumberOfComponentsPerPixel() == 1 else (*shape, -1))
