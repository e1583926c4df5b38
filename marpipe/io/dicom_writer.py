"""A volume as a derived DICOM series, which says nothing of any patient."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path
from marpipe.core.progress import announce

if TYPE_CHECKING:
    import SimpleITK as sitk

_SLICE_NAME = "marpipe_{:05}.dcm"
SLICE_PATTERN = "marpipe_?????.dcm"
_LEVELS = 2**16 - 1
# The standard wants these present, and allows them to be empty.
_EMPTY = (
    "PatientName PatientID PatientBirthDate PatientSex ReferringPhysicianName StudyID AccessionNumber Manufacturer "
    "PatientPosition PositionReferenceIndicator KVP AcquisitionNumber Laterality"
)


def require_series_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but an earlier series of ours, and that too unless it may be replaced."""
    if folder.is_file() or (folder.is_dir() and not all(file.match(SLICE_PATTERN) for file in folder.iterdir())):
        raise MarpipeError(f"{folder} exists, and is no DICOM series that marpipe wrote. Name a new or empty folder.")
    if not overwrite and any(folder.glob(SLICE_PATTERN)):
        raise MarpipeError(f"{folder} exists. Choose another name, or replace it with --overwrite (overwrite=True).")


def write_dicom_series(image: "sitk.Image", folder: Path, *, in_hu: bool, overwrite: bool) -> None:
    """One file a slice, in 16 bits. The rescale is chosen so that the whole range of values fits."""
    import SimpleITK as sitk
    from pydicom import Dataset, FileMetaDataset, uid

    require_series_folder(folder, overwrite)
    values = sitk.GetArrayViewFromImage(image)
    low, high = float(values.min()), float(values.max())
    intercept = float(np.floor(low) if in_hu else _decimal(low))
    slope = float(_decimal(max(1.0001 * (high - intercept) / _LEVELS, 1 if in_hu else 1e-9)))
    if in_hu and slope > 1:
        announce(f"The values span {high - low:.0f} HU, so the DICOM series holds them in steps of {slope:.2f} HU.")
    shared = _series_fields(image, in_hu) | {"RescaleSlope": _decimal(slope), "RescaleIntercept": _decimal(intercept)}
    folder = folder.resolve()
    with atomic_path(folder, overwrite=True) as scratch:
        scratch.mkdir()
        for index, plane in enumerate(values):
            dataset = Dataset()
            dataset.file_meta = FileMetaDataset()
            dataset.update(shared)  # type: ignore[arg-type]
            dataset.InstanceNumber, dataset.SOPInstanceUID = index + 1, uid.generate_uid(None)
            dataset.ImagePositionPatient = list(map(_decimal, image.TransformIndexToPhysicalPoint((0, 0, index))))
            stored = np.rint((plane.astype(np.float64) - intercept) / slope).clip(0, _LEVELS).astype(np.uint16)
            dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
            dataset.save_as(scratch / _SLICE_NAME.format(index + 1), enforce_file_format=True)
        for earlier in folder.glob(SLICE_PATTERN):  # a folder can replace only an empty one
            earlier.unlink()


def _series_fields(image: "sitk.Image", in_hu: bool) -> dict[str, Any]:
    from pydicom import uid

    now, (column_mm, row_mm, slice_mm) = datetime.now(), map(_decimal, image.GetSpacing())
    return {
        **dict.fromkeys(_EMPTY.split()),
        **{f"{name}UID": uid.generate_uid(None) for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        **({"WindowCenter": 400, "WindowWidth": 2000} if in_hu else {}),
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "SeriesNumber": 1,
        "SeriesDescription": "marpipe, for research only",
        "DerivationDescription": "Computed by marpipe, which is no medical device.",
        "StudyDate": now.strftime("%Y%m%d"),
        "StudyTime": now.strftime("%H%M%S"),
        "RescaleType": "HU" if in_hu else "US",
        "PixelSpacing": [row_mm, column_mm],
        "SliceThickness": slice_mm,
        "SpacingBetweenSlices": slice_mm,
        "ImageOrientationPatient": list(map(_decimal, np.reshape(image.GetDirection(), (3, 3)).T[:2].ravel())),
    }


def _decimal(value: float) -> str:
    """DICOM's decimal strings hold 16 characters."""
    return f"{value:.9g}"
