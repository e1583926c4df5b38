"""Volumes as ImageJ's TIFF stacks, which hold the voxel's size but no position."""

from pathlib import Path
from typing import TYPE_CHECKING

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import require_loadable
from marpipe.io.stacks.formats import Layout, open_file
from marpipe.io.stacks.images import reading

if TYPE_CHECKING:
    import SimpleITK as sitk

_UNITS_MM = {"mm": 1, "cm": 10, "um": 1e-3, "micron": 1e-3, "\\u00B5m": 1e-3}


def read_tiff_volume(path: Path) -> "sitk.Image":
    """Its pages, rows and columns are taken for z, y and x."""
    import SimpleITK as sitk
    import tifffile

    images = open_file(path, Layout())
    require_loadable(images.shape, path)
    with reading(path), tifffile.TiffFile(path) as file:
        fields, per_unit = file.imagej_metadata or {}, file.pages.first.resolution
        if fields.get("unit") not in _UNITS_MM:
            raise MarpipeError(f"{path} does not hold its voxel's size. Set it in ImageJ, or save it as NIfTI or NRRD.")
        spacing = [
            _UNITS_MM[fields["unit"]] * size for size in (1 / per_unit[0], 1 / per_unit[1], fields.get("spacing", 1))
        ]
        image = sitk.GetImageFromArray(images.numpy(), isVector=False)
        image.SetSpacing(spacing)
    return image


def save_tiff_volume(image: "sitk.Image", scratch: Path) -> None:
    """Write inside an `atomic_path` block."""
    import SimpleITK as sitk
    import tifffile

    x_mm, y_mm, z_mm = image.GetSpacing()
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": z_mm}
    values = sitk.GetArrayViewFromImage(image)
    tifffile.imwrite(scratch, values, imagej=True, resolution=(1 / x_mm, 1 / y_mm), metadata=metadata)
