"""Volumes as ImageJ's TIFF stacks, which hold the voxel's size but no position."""

import operator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import require_loadable
from marpipe.io.stacks.images import reading

if TYPE_CHECKING:
    import SimpleITK as sitk

_MICRONS = ("um", "micron", "microns", "\N{MICRO SIGN}m", "\\u00b5m", "\\u03bcm")
_UNITS_MM = {"nm": 1e-6, "mm": 1, "cm": 10, "m": 1e3, "meter": 1e3} | dict.fromkeys(_MICRONS, 1e-3)
_POLYNOMIALS = range(4)  # ImageJ's functions 0 to 3 are of the degrees 1 to 4
_MOST_CHANNELS = 4  # more are slices, which tifffile calls channels unless it is told the axes


def read_tiff_volume(path: Path) -> "sitk.Image":
    """Its pages, rows and columns are taken for z, y and x."""
    import SimpleITK as sitk
    import tifffile

    with reading(path), tifffile.TiffFile(path) as file:
        fields, first, series = file.imagej_metadata or {}, file.pages.first, file.series[0]
        spacing_mm = _spacing_mm(fields, first.resolution, path)
        _require_one_stack(fields, first.samplesperpixel, path)
        require_loadable(shape := (fields.get("images", len(file.pages)), *first.shape), path)
        if any(
            max(map(operator.add, page.dataoffsets, page.databytecounts)) > file.filehandle.size for page in file.pages
        ):
            raise EOFError  # some decompressors make do with what there is
        image = sitk.GetImageFromArray(calibrated(series.asarray().reshape(shape), fields, path), isVector=False)
        image.SetSpacing(spacing_mm)
    return image


def save_tiff_volume(image: "sitk.Image", scratch: Path) -> None:
    """Write inside an `atomic_path` block."""
    import SimpleITK as sitk
    import tifffile

    x_mm, y_mm, z_mm = image.GetSpacing()
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": z_mm}
    values = sitk.GetArrayViewFromImage(image)
    tifffile.imwrite(scratch, values, imagej=True, resolution=(1 / x_mm, 1 / y_mm), metadata=metadata)


def calibrated(stored: np.ndarray, fields: dict[str, Any], path: Path) -> np.ndarray:
    """The values that ImageJ shows. It stores a signed CT as unsigned, with a straight line that leads back."""
    values = stored.astype(np.float32, copy=False)
    if "cf" not in fields or "c1" not in fields or stored.dtype.kind == "f":
        return values
    if fields["cf"] not in _POLYNOMIALS:
        raise MarpipeError(f"{path} has a calibration that is not supported. In ImageJ, convert it to 32-bit first.")
    coefficients = [float(fields[f"c{power}"]) for power in range(fields["cf"] + 2)]
    for plane in values:
        plane[:] = np.polynomial.polynomial.polyval(plane.astype(np.float64), coefficients)
    return values.clip(min=0) if fields.get("zeroclip") else values


def _spacing_mm(fields: dict[str, Any], per_unit: tuple[float, float], path: Path) -> list[float]:
    units = [str(fields.get(key, fields.get("unit"))).lower() for key in ("unit", "yunit", "zunit")]
    if not set(units) <= _UNITS_MM.keys():
        raise MarpipeError(f"{path} does not hold its voxel's size. Set it in ImageJ, or save it as NIfTI or NRRD.")
    sizes = 1 / per_unit[0], 1 / per_unit[1], abs(fields.get("spacing", 1))
    return [size * _UNITS_MM[unit] for size, unit in zip(sizes, units, strict=True)]


def _require_one_stack(fields: dict[str, Any], samples: int, path: Path) -> None:
    channels, slices, frames = (fields.get(key, 1) for key in ("channels", "slices", "frames"))
    if frames > 1:
        raise MarpipeError(
            f"{path} is a series of {frames} time points. Save one of them, or make them slices in ImageJ's Properties."
        )
    if samples > 1 or (channels > 1 and (slices > 1 or channels <= _MOST_CHANNELS)):
        raise MarpipeError(f"{path} holds several values a voxel, such as colours or channels. Save the CT's alone.")
