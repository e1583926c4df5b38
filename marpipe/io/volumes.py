"""Reading and writing CT volumes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText, atomic_path, require_writable
from marpipe.core.progress import announce
from marpipe.core.source import Slices, Source
from marpipe.core.stage import stage
from marpipe.io.containers import suffix_by_content
from marpipe.io.dicom.files import storage_class
from marpipe.io.dicom.reader import read_dicom
from marpipe.io.dicom.study import source_frames
from marpipe.io.dicom.writer import require_series_folder, write_dicom_series
from marpipe.io.hounsfield import fill_padding
from marpipe.io.images import IMAGE_SUFFIXES, read_image, require_readable, require_suffix, save_image, take_pixels
from marpipe.io.projections import holds_projections
from marpipe.io.slices import direction_of, evened, sampled, slices_of, stacked, unsheared
from marpipe.io.stacks.formats import TIFF_SUFFIXES
from marpipe.io.tiff_volumes import read_tiff_volume, save_tiff_volume

if TYPE_CHECKING:
    import SimpleITK as sitk

VOLUME_SUFFIXES = (*IMAGE_SUFFIXES, *TIFF_SUFFIXES)
Unit = Literal["hu", "per-mm", "share"]
Description = Annotated[str, Field(pattern=r"^[ -\[\]-~]{1,45}$")]  # what DICOM's LO leaves, in any character set


@stage
def read_volume(path: PathOrText, *, series: int | str | None = None, resample: bool = True) -> Volume:
    """Read a CT from a NIfTI, NRRD, MetaImage or ImageJ TIFF file, or from DICOM: a folder, or one file of frames.

    The axes z, y, x grow towards the patient's head, back and left, whatever their order in the file. The volume is
    centred on the origin, and `to_patient` keeps its place in the patient's frame. The value with which a scanner
    pads the corners outside its field becomes air.

    series: where DICOM holds several CT volumes, one's number as the refusal lists it, or its Series Instance UID.
    resample: interpolate the slices of a tilted gantry, or at uneven steps, onto a regular grid. False keeps their
        pixels, at their mean step and on sheared axes, so that a correction goes back onto them without blur.
    """
    import SimpleITK as sitk

    stored, slices = _read_stored(path, None if series is None else str(series))
    image = stored
    if resample:
        image = unsheared(evened(stored, slices, path) if slices else stored, AIR_HU)
    resampled, axes = image is not stored, _axes_of(image)
    if axes != "LPS":
        image = sitk.DICOMOrient(image, "LPS")
    to_patient = np.eye(4)
    to_patient[:3, :3] = direction_of(image)
    to_patient[:3, 3] = image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])
    volume = Volume(take_pixels(image), image.GetSpacing()[::-1], to_patient=to_patient)
    volume.source = Source(volume.grid, to_patient.copy(), axes, slices, resampled)
    return volume


@stage
def write_volume(
    volume: Volume,
    path: PathOrText,
    *,
    unit: Unit = "hu",
    keep_study: bool = False,
    description: Description | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a volume as NIfTI, NRRD, MetaImage, TIFF or a DICOM series, and return the path.

    The suffix picks the format: .nii, .nii.gz, .nrrd, .nhdr, .mha, .mhd or .tif, which hold 32-bit floats. A name
    without one is a folder for a derived DICOM series, rescaled so that metal fits. A volume that came from a file goes
    back to its place in the patient's frame, and while it has that file's grid, into its order of axes or onto its
    slices. For any other, the scanner's x, y, z are written as left, back and head.

    unit: Hounsfield units, or attenuation per mm, in which 0 HU is the volume's `water_per_mm`. `share` is for
        a mask or for shares of metal, which a DICOM series would otherwise round to whole units.
    keep_study: write a new series into the study of the DICOM that the volume was read from. It then names the patient.
    description: the start of a DICOM series' description, in up to 45 ASCII characters. With `keep_study` it defaults
        to "Metal-corrected".
    overwrite: replace an existing file, or a series that marpipe wrote.
    """
    import SimpleITK as sitk

    require_volume_path(path, overwrite=overwrite)
    if keep_study:
        require_study(volume, path, unit)
        description = description or "Metal-corrected"
    image, source = _placed(volume, unit), _source_of(volume)
    outside = AIR_HU if unit == "hu" else 0
    if _names_series(path) and source and source.slices:
        image, slices = _reordered(image, source.axes), source.slices
        values = sampled(image, slices) if source.resampled else sitk.GetArrayViewFromImage(image)
    elif _names_series(path):
        image = unsheared(image, outside)
        values, slices = sitk.GetArrayViewFromImage(image), slices_of(image)
    else:
        _write_file(image, source, path, outside, overwrite)
        return path
    write_dicom_series(values, slices, path, in_hu=unit == "hu", keep_study=keep_study, description=description)
    return path


def require_volume_path(path: Path, *, overwrite: bool) -> None:
    """Refuse what `write_volume` would, so that a command can do so before its work."""
    if _names_series(path):
        require_series_folder(path, overwrite)
    else:
        require_suffix(path, VOLUME_SUFFIXES, "or have none, for a folder of DICOM slices")
    require_writable(path, overwrite or _names_series(path))


def require_study(volume: Volume, path: Path, unit: Unit) -> None:
    """The same for `keep_study`."""
    if not _names_series(path) or unit != "hu":
        raise MarpipeError("--keep-study (keep_study) writes DICOM in Hounsfield units. Name a folder, and no unit.")
    if not ((source := _source_of(volume)) and source.slices):
        raise MarpipeError(
            "--keep-study (keep_study) needs a volume that was read from DICOM, and was not moved or resampled since."
        )
    source_frames(source.slices.images)


def _names_series(path: Path) -> bool:
    return not path.suffix or path.is_dir()


def _read_stored(path: Path, series: str | None) -> tuple["sitk.Image", Slices | None]:
    require_readable(path)
    name = suffix_by_content(path) or path.name.lower()
    if path.is_dir() or not name.endswith(VOLUME_SUFFIXES):
        return _read_dicom(path, series)
    if series is not None:
        raise MarpipeError(f"{path} is not DICOM, so it has no series to choose. Leave out --series (series).")
    _refuse_projections(path)
    image = _scalar_3d(read_tiff_volume(path) if name.endswith(TIFF_SUFFIXES) else read_image(path), path)
    fill_padding(take_pixels(image), path)
    return image, None


def _read_dicom(path: Path, series: str | None) -> tuple["sitk.Image", Slices]:
    if path.is_file() and storage_class(path) is None:
        _refuse_projections(path)
        raise MarpipeError(f"{path} is not DICOM, and its name ends in none of {', '.join(VOLUME_SUFFIXES)}.")
    hu, slices = read_dicom(path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path, series)
    if path.is_file() and len(hu) == 1:
        announce(f"{path} is a single slice. For the whole volume, give the folder of all its slices.")
    return stacked(hu, slices), slices


def _refuse_projections(path: Path) -> None:
    if holds_projections(path):
        raise MarpipeError(f"{path} holds projections, not a volume. Read it with `read_projections`.")


def _scalar_3d(image: "sitk.Image", path: Path) -> "sitk.Image":
    import SimpleITK as sitk

    size, components = image.GetSize(), image.GetNumberOfComponentsPerPixel()
    if components > 1 or "complex" in image.GetPixelIDTypeAsString():
        raise MarpipeError(f"{path} holds several values a voxel, such as colours. Give a CT in Hounsfield units.")
    if len(size) < 3:
        raise MarpipeError(f"{path} is a 2D image, with no thickness. Save it as a 3D volume of one slice.")
    if (volumes := int(np.prod(size[3:]))) > 1:
        raise MarpipeError(f"{path} is a series of {volumes} volumes. Save the one that you want as a 3D file.")
    if len(size) > 3:
        image = image[(slice(None),) * 3 + (0,) * (len(size) - 3)]
    return image if image.GetPixelID() == sitk.sitkFloat32 else sitk.Cast(image, sitk.sitkFloat32)


def _source_of(volume: Volume) -> Source | None:
    """None once the volume has left the voxels that were read."""
    source, to_patient = volume.source, volume.to_patient
    if source and to_patient is not None and source.grid == volume.grid and np.allclose(source.to_patient, to_patient):
        return source
    return None


def _placed(volume: Volume, unit: Unit) -> "sitk.Image":
    import SimpleITK as sitk

    to_patient = np.eye(4) if volume.to_patient is None else volume.to_patient
    scales = np.linalg.norm(to_patient[:3, :3], axis=0)
    image = sitk.GetImageFromArray(volume.numpy(), isVector=False)
    image.SetSpacing((scales * volume.spacing_mm[::-1]).tolist())
    image.SetDirection((to_patient[:3, :3] / scales).ravel().tolist())
    image.SetOrigin((to_patient[:3] @ [*volume.grid.first_voxel_mm[::-1], 1]).tolist())
    return (image - AIR_HU) * (volume.water_per_mm / 1000) if unit == "per-mm" else image


def _write_file(image: "sitk.Image", source: Source | None, path: Path, outside: float, overwrite: bool) -> None:
    import SimpleITK as sitk

    if source:
        image = _reordered(image, source.axes)
        if source.slices and not source.resampled:
            image = evened(image, source.slices, path)
    image = unsheared(image, outside)
    with atomic_path(path, overwrite=overwrite) as scratch:
        if path.suffix in TIFF_SUFFIXES:  # it could not say that its axes are other than `read_volume` assumes
            save_tiff_volume(sitk.DICOMOrient(image, "LPS") if source else image, scratch)
        else:
            save_image(image, scratch)


def _axes_of(image: "sitk.Image") -> str:
    import SimpleITK as sitk

    return sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())


def _reordered(image: "sitk.Image", axes: str) -> "sitk.Image":
    """From LPS back to `axes`. At 45 degrees, `DICOMOrient` might name the image's axes otherwise than it did."""
    import SimpleITK as sitk

    if axes == "LPS":
        return image
    order, flips = zip(*(divmod("LRPASI".index(letter), 2) for letter in axes), strict=True)
    return sitk.Flip(sitk.PermuteAxes(image, order), list(map(bool, flips)))
