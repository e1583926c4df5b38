"""Reading and writing CT volumes."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText, atomic_path, require_writable
from marpipe.core.stage import stage
from marpipe.io.dicom import read_dicom_folder
from marpipe.io.dicom_writer import require_series_folder, write_dicom_series
from marpipe.io.image_checks import is_sheared, require_finite
from marpipe.io.images import IMAGE_SUFFIXES, read_image, require_suffix, save_image, take_pixels
from marpipe.io.projections import holds_projections
from marpipe.io.stacks.formats import TIFF_SUFFIXES
from marpipe.io.tiff_volumes import read_tiff_volume, save_tiff_volume

if TYPE_CHECKING:
    import SimpleITK as sitk

_PADDING_BELOW_HU = -1100


@stage
def read_volume(path: PathOrText) -> Volume:
    """Read a CT from a NIfTI, NRRD, MetaImage or ImageJ TIFF file, or from a folder of DICOM slices.

    The axes z, y, x grow towards the patient's head, back and left, whatever their order in the file. The volume is
    centred on the origin, and `to_patient` keeps its place in the patient's frame. The value with which a scanner
    pads the corners outside its field becomes air.
    """
    import SimpleITK as sitk

    if holds_projections(path):
        raise MarpipeError(f"{path} holds projections, not a volume. Read it with `read_projections`.")
    read_file = read_tiff_volume if path.suffix.lower() in TIFF_SUFFIXES else read_image
    image = read_dicom_folder(path) if path.is_dir() else read_file(path)
    image = _unsheared(_without_padding(_scalar_3d(image, path), path))
    if sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection()) != "LPS":
        image = sitk.DICOMOrient(image, "LPS")
    to_patient = np.eye(4)
    to_patient[:3, :3] = _direction(image)
    to_patient[:3, 3] = image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])
    return Volume(take_pixels(image), image.GetSpacing()[::-1], to_patient=to_patient)


@stage
def write_volume(
    volume: Volume,
    path: PathOrText,
    *,
    unit: Literal["hu", "per-mm", "share"] = "hu",
    overwrite: bool = False,
) -> Path:
    """Write a volume as NIfTI, NRRD, MetaImage, TIFF or a DICOM series, and return the path.

    The suffix picks the format: .nii, .nii.gz, .nrrd, .nhdr, .mha, .mhd or .tif, which hold 32-bit floats. A name
    without one is a folder for a derived DICOM series, rescaled so that metal fits. A volume that came from a file goes
    back to its place in the patient's frame; for any other, the scanner's x, y, z are written as left, back and head.

    unit: Hounsfield units, or attenuation per mm, in which 0 HU is the volume's `water_per_mm`. `share` is for
        a mask or for shares of metal, which a DICOM series would otherwise round to whole units.
    overwrite: replace an existing file, or a series that marpipe wrote.
    """
    import SimpleITK as sitk

    require_volume_path(path, overwrite=overwrite)
    to_patient = np.eye(4) if volume.to_patient is None else volume.to_patient
    scales = np.linalg.norm(to_patient[:3, :3], axis=0)
    image = sitk.GetImageFromArray(volume.numpy(), isVector=False)
    image.SetSpacing((scales * volume.spacing_mm[::-1]).tolist())
    image.SetDirection((to_patient[:3, :3] / scales).ravel().tolist())
    image.SetOrigin((to_patient[:3] @ [*volume.grid.first_voxel_mm[::-1], 1]).tolist())
    image = _unsheared(image, 0 if unit == "share" else AIR_HU)
    if unit == "per-mm":
        image = (image - AIR_HU) * (volume.water_per_mm / 1000)
    if _names_series(path):
        write_dicom_series(image, path, in_hu=unit == "hu", overwrite=overwrite)
        return path
    with atomic_path(path, overwrite=overwrite) as scratch:
        (save_tiff_volume if path.suffix in TIFF_SUFFIXES else save_image)(image, scratch)
    return path


def require_volume_path(path: Path, *, overwrite: bool) -> None:
    """Refuse what `write_volume` would, so that a command can do so before its work."""
    if _names_series(path):
        require_series_folder(path, overwrite)
    else:
        require_suffix(path, (*IMAGE_SUFFIXES, *TIFF_SUFFIXES), "or have none, for a folder of DICOM slices")
    require_writable(path, overwrite or _names_series(path))


def _names_series(path: Path) -> bool:
    return not path.suffix or path.is_dir()


def _direction(image: "sitk.Image") -> np.ndarray:
    return np.reshape(image.GetDirection(), (3, 3))


def _scalar_3d(image: "sitk.Image", path: Path) -> "sitk.Image":
    import SimpleITK as sitk

    size, components = image.GetSize(), image.GetNumberOfComponentsPerPixel()
    if components > 1 or "complex" in image.GetPixelIDTypeAsString():
        raise MarpipeError(f"{path} holds several values a voxel, such as colours. Give a CT in Hounsfield units.")
    if len(size) < 3 or (size[2] == 1 and image.HasMetaDataKey("0008|0016")):
        raise MarpipeError(f"{path} is a single 2D image. Give a 3D volume; for DICOM, the folder of all its slices.")
    if (volumes := int(np.prod(size[3:]))) > 1:
        raise MarpipeError(f"{path} is a series of {volumes} volumes. Save the one that you want as a 3D file.")
    if len(size) > 3:
        image = image[(slice(None),) * 3 + (0,) * (len(size) - 3)]
    return image if image.GetPixelID() == sitk.sitkFloat32 else sitk.Cast(image, sitk.sitkFloat32)


def _without_padding(image: "sitk.Image", path: Path) -> "sitk.Image":
    """Padding is a lowest value, far below air, that fills a whole edge of the box. Dark streaks never do."""
    import SimpleITK as sitk

    hu = sitk.GetArrayViewFromImage(image)
    require_finite(hu, path)
    lowest = float(hu.min())
    edges = (np.moveaxis(hu, axis, 0)[:, i, j] for axis in range(3) for i in (0, -1) for j in (0, -1))
    if lowest < _PADDING_BELOW_HU and any(len(edge) > 1 and (edge == lowest).all() for edge in edges):
        return sitk.Mask(image, image != lowest, outsideValue=AIR_HU)
    return image


def _unsheared(image: "sitk.Image", outside: float = AIR_HU) -> "sitk.Image":
    """The image on perpendicular axes. After a tilted gantry, each slice is shifted within its own plane."""
    import SimpleITK as sitk

    direction, spacing = _direction(image), np.array(image.GetSpacing())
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
