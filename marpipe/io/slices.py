"""Between a scanner's slices, which may be tilted or unevenly spaced, and a regular grid."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.core.source import Slices
from marpipe.io.image_checks import is_sheared
from marpipe.io.limits import require_loadable

if TYPE_CHECKING:
    import SimpleITK as sitk

_ROUNDING_MM = 0.1  # the coarsest to which positions are written


def direction_of(image: "sitk.Image") -> np.ndarray:
    """The image's axes as columns."""
    return np.reshape(image.GetDirection(), (3, 3))


def slices_of(image: "sitk.Image") -> Slices:
    """The planes across an image's last axis."""
    (columns, rows, count), (column_mm, row_mm, step_mm) = image.GetSize(), image.GetSpacing()
    origins_mm = np.array([image.TransformIndexToPhysicalPoint((0, 0, index)) for index in range(count)])
    return Slices(origins_mm, direction_of(image).T[:2], (row_mm, column_mm), (rows, columns), (step_mm,) * count)


def stacked(values: np.ndarray, slices: Slices) -> "sitk.Image":
    """The slices as one image at their mean step. Under a tilted gantry, its axes are sheared."""
    import SimpleITK as sitk

    axes = np.array([*slices.orientation, np.cross(*slices.orientation)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    span_mm = slices.origins_mm[-1] - slices.origins_mm[0]
    if np.abs(axes[:2] @ span_mm).max() > min(slices.pixel_mm) / 10:  # less is the positions' rounding
        axes[2] = span_mm / np.linalg.norm(span_mm)
    step_mm = axes[2] @ span_mm / (len(values) - 1) if len(values) > 1 else slices.thickness_mm[0]
    image = sitk.GetImageFromArray(values, isVector=False)
    image.SetOrigin(slices.origins_mm[0].tolist())
    image.SetSpacing([*slices.pixel_mm[::-1], step_mm or min(slices.pixel_mm)])
    image.SetDirection(axes.T.ravel().tolist())
    return image


def evenly_spaced(slices: Slices) -> bool:
    """Whether the steps differ by no more than the rounding of the positions."""
    along_mm = _along_mm(slices)
    even_mm, step_mm = np.linspace(0, along_mm[-1], len(along_mm), retstep=True)
    return len(along_mm) < 3 or np.abs(along_mm - even_mm).max() <= min(_ROUNDING_MM, step_mm / 4)


def evened(image: "sitk.Image", slices: Slices, path: Path) -> "sitk.Image":
    """The image of `stacked`, interpolated to the finest step where the steps differ."""
    import SimpleITK as sitk

    if evenly_spaced(slices):
        return image
    values, along_mm = sitk.GetArrayViewFromImage(image), _along_mm(slices)
    count = round(along_mm[-1] / np.diff(along_mm).min()) + 1
    require_loadable((count, *slices.shape), path)
    index = np.interp(np.linspace(0, along_mm[-1], count), along_mm, np.arange(len(values)))
    below = np.minimum(index.astype(int), len(values) - 2)
    weight = (index - below).astype(np.float32)[:, None, None]
    return stacked(values[below] * (1 - weight) + values[below + 1] * weight, slices)


def unsheared(image: "sitk.Image", outside: float) -> "sitk.Image":
    """The image on perpendicular axes. After a tilted gantry, each slice is shifted within its own plane."""
    import SimpleITK as sitk

    direction, spacing = direction_of(image), np.array(image.GetSpacing())
    if not is_sheared(direction):
        return image
    axes, shear = np.linalg.qr(direction * spacing)
    axes, shear = axes * np.sign(shear.diagonal()), shear * np.sign(shear.diagonal())[:, None]
    steps = shear.diagonal()
    corners = np.array(list(itertools.product(*((0, n - 1) for n in image.GetSize())))) @ shear.T / steps
    low, high = np.floor(corners.min(axis=0) + 1e-6), np.ceil(corners.max(axis=0) - 1e-6)
    return sitk.Resample(
        image,
        size=(high - low + 1).astype(int).tolist(),
        outputOrigin=(image.GetOrigin() + axes @ (low * steps)).tolist(),
        outputSpacing=steps.tolist(),
        outputDirection=axes.ravel().tolist(),
        defaultPixelValue=outside,
    )


def sampled(image: "sitk.Image", slices: Slices) -> np.ndarray:
    """The image interpolated linearly on the slices."""
    import SimpleITK as sitk

    values = np.empty((len(slices.origins_mm), *slices.shape), np.float32)
    plane = stacked(values[:1], slices)
    for index, origin_mm in enumerate(slices.origins_mm):
        plane.SetOrigin(origin_mm.tolist())
        values[index] = sitk.GetArrayFromImage(sitk.Resample(image, plane, useNearestNeighborExtrapolator=True))[0]
    return values


def _along_mm(slices: Slices) -> np.ndarray:
    return np.linalg.norm(slices.origins_mm - slices.origins_mm[0], axis=1)
