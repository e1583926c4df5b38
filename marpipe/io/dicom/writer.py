"""Slices as a derived DICOM series: in a new study that names no patient, or in their source's."""

import warnings
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path
from marpipe.core.progress import announce
from marpipe.core.source import Slices
from marpipe.io.dicom.study import inherited, instance_order, source_frames
from marpipe.io.slices import evenly_spaced

_SLICE_NAME = "marpipe_{:05}.dcm"
SLICE_PATTERN = "marpipe_?????.dcm"
_LEVELS = 2**16 - 1
_USUAL_INTERCEPT_HU = -1024
# The standard wants these present, and allows them to be empty. Image Laterality stands in for Laterality, which
# must be present or absent according to the body part.
_EMPTY = (
    "PatientName PatientID PatientBirthDate PatientSex ReferringPhysicianName StudyDate StudyTime StudyID "
    "AccessionNumber PatientPosition PositionReferenceIndicator KVP AcquisitionNumber ImageLaterality"
)


def require_series_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but an earlier series of ours, and that too unless it may be replaced."""
    if folder.is_file() or (folder.is_dir() and not all(file.match(SLICE_PATTERN) for file in folder.iterdir())):
        raise MarpipeError(f"{folder} exists, and is no DICOM series that marpipe wrote. Name a new or empty folder.")
    if not overwrite and any(folder.glob(SLICE_PATTERN)):
        raise MarpipeError(f"{folder} exists. Choose another name, or replace it with --overwrite (overwrite=True).")


def write_dicom_series(
    values: np.ndarray, slices: Slices, folder: Path, *, in_hu: bool, keep_study: bool, description: str | None
) -> None:
    """One file a slice, in 16 bits. It replaces what `require_series_folder` has allowed."""
    from pydicom import Dataset, FileMetaDataset, uid

    sources = source_frames(slices.images) if keep_study else []
    slope, intercept = _rescale(values, in_hu)
    shared = _series_fields(in_hu, keep_study, description) | _plane_fields(slices)
    shared |= {"RescaleSlope": _decimal(slope), "RescaleIntercept": _decimal(intercept)}
    folder = folder.resolve()
    # pydicom's warnings would quote the source's fields.
    with atomic_path(folder, overwrite=True) as scratch, warnings.catch_warnings(action="ignore"):
        scratch.mkdir()
        for number, index in enumerate(instance_order(sources) if sources else range(len(values)), 1):
            dataset = Dataset()
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            dataset.update(shared)  # type: ignore[arg-type]
            dataset.update(inherited(sources[index]) if sources else {})
            dataset.InstanceNumber, dataset.SOPInstanceUID = number, uid.generate_uid(None)
            dataset.ImagePositionPatient = list(map(_decimal, slices.origins_mm[index]))
            dataset.SliceThickness = _decimal(mm) if (mm := slices.thickness_mm[index]) else None
            stored = np.rint((values[index].astype(np.float64) - intercept) / slope).clip(0, _LEVELS).astype(np.uint16)
            dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
            dataset.save_as(scratch / _SLICE_NAME.format(number), enforce_file_format=True)
        for earlier in folder.glob(SLICE_PATTERN):  # a folder can replace only an empty one
            earlier.unlink()


def _rescale(values: np.ndarray, in_hu: bool) -> tuple[float, float]:
    """The slope and intercept with which the whole range fits, so that no metal is clipped."""
    low, high = float(values.min()), float(values.max())
    intercept = float(min(np.floor(low), _USUAL_INTERCEPT_HU) if in_hu else _decimal(low))
    slope = float(_decimal(max((high - intercept) / _LEVELS, 1 if in_hu else 1e-9)))
    if in_hu and slope > 1:
        announce(f"The values span {high - low:.0f} HU, so the DICOM series holds them in steps of {slope:.2f} HU.")
    return slope, intercept


def _series_fields(in_hu: bool, keep_study: bool, description: str | None) -> dict[str, Any]:
    from pydicom import uid

    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dated = ("Series", "Content") if keep_study else ("Study", "Series", "Content")
    return {
        **dict.fromkeys(_EMPTY.split()),
        **{f"{name}UID": uid.generate_uid(None) for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        **{f"{name}Date": date for name in dated},
        **{f"{name}Time": time for name in dated},
        **({"WindowCenter": 400, "WindowWidth": 2000} if in_hu else {}),
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "SeriesNumber": 1,
        "SeriesDescription": f"{description or 'marpipe'}, for research only",
        "DerivationDescription": "Computed by marpipe, which is no medical device.",
        "Manufacturer": "marpipe",
        "SoftwareVersions": version("marpipe"),
        "RescaleType": "HU" if in_hu else "US",
    }


def _plane_fields(slices: Slices) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "PixelSpacing": list(map(_decimal, slices.pixel_mm)),
        "ImageOrientationPatient": list(map(_decimal, slices.orientation.ravel())),
    }
    steps_mm = np.diff(slices.origins_mm @ np.cross(*slices.orientation))
    if len(steps_mm) and evenly_spaced(slices):
        fields["SpacingBetweenSlices"] = _decimal(abs(steps_mm.mean()))
    return fields


def _decimal(value: float) -> str:
    """DICOM's decimal strings hold 16 characters."""
    from pydicom.valuerep import format_number_as_ds

    return format_number_as_ds(float(value)).removesuffix(".0")
