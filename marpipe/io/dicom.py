"""A folder of DICOM slices as one image."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from marpipe.core.data import AIR_HU
from marpipe.core.errors import MarpipeError
from marpipe.io.images import IMAGE_SUFFIXES, read_header, read_image, require_readable, take_pixels
from marpipe.io.limits import require_loadable

if TYPE_CHECKING:
    import SimpleITK as sitk

_IMAGE_TYPE, _MODALITY, _SERIES_NUMBER = "0008|0008", "0008|0060", "0020|0011"
INSTANCE, SERIES, _POSITION, _THICKNESS = "0008|0018", "0020|000e", "0020|0032", "0018|0050"
_PADDING, _INTERCEPT, _SLOPE = "0028|0120", "0028|1052", "0028|1053"
STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.(5\.1\.4\.[\d.]+|1\.3\.10)")
_CT_CLASSES = (b"5.1.4.1.1.2", b"5.1.4.1.1.2.1", b"5.1.4.1.1.2.2")
_TOLERANCE_MM = 0.02  # positions are decimal text, often rounded to 0.01 mm


@dataclass(frozen=True)
class _File:
    path: Path
    header: "sitk.ImageFileReader"

    def tag(self, key: str) -> str:
        return tag(self.header, key)


def tag(header: "sitk.ImageFileReader | sitk.Image", key: str) -> str:
    """A DICOM element as text, empty where there is none."""
    return header.GetMetaData(key).strip() if header.HasMetaDataKey(key) else ""


def read_dicom_folder(folder: Path) -> "sitk.Image":
    """The one CT series in or below a folder, in Hounsfield units. Under a tilted gantry its axes are sheared."""
    import SimpleITK as sitk

    files = _only_series(folder)
    if len(files) == 1:  # all the frames may be in one file
        return read_image(files[0].path)
    first = files[0].header
    alike = np.isclose([_layout(file.header) for file in files], _layout(first), atol=1e-3)
    for file, same in zip(files, alike, strict=True):
        if not file.tag(_POSITION):
            raise MarpipeError(f"{file.path} does not say where its slice lies. Export the original CT series.")
        if not same.all():
            raise MarpipeError(
                f"{file.path} differs from {files[0].path.name} in size, pixel spacing or orientation. "
                "Keep only the slices of one stack in the folder."
            )
    require_loadable((len(files), *first.GetSize()[1::-1]), folder)
    direction = np.reshape(first.GetDirection(), (3, 3))
    files.sort(key=lambda file: direction[:, 2] @ file.header.GetOrigin())
    origins = np.array([file.header.GetOrigin() for file in files])
    along_mm = np.linalg.norm(origins - origins[0], axis=1)
    _check_gaps(files, np.diff(along_mm))
    direction[:, 2] = (origins[-1] - origins[0]) / along_mm[-1]
    if np.abs(origins[0] + along_mm[:, None] * direction[:, 2] - origins).max() > min(first.GetSpacing()[:2]) / 2:
        raise MarpipeError(f"The slices in {folder} do not lie along one line. Keep only those of one stack.")

    slices = np.fromiter(map(_hounsfield, files), (np.float32, first.GetSize()[1::-1]), len(files))
    hu = _evenly_spaced(slices, along_mm)
    image = sitk.GetImageFromArray(hu)
    image.SetOrigin(origins[0].tolist())
    image.SetSpacing([*first.GetSpacing()[:2], along_mm[-1] / (len(hu) - 1)])
    image.SetDirection(direction.ravel().tolist())
    return image


def _only_series(folder: Path) -> list[_File]:
    require_readable(folder)
    series: dict[str, dict[str, _File]] = {}
    modalities = set()
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden and (file := _open(path)) and "LOCALIZER" not in file.tag(_IMAGE_TYPE):
            modalities.add(file.tag(_MODALITY))
            if file.tag(_MODALITY) in ("CT", "OT", ""):
                # Keyed by instance, so that a second copy of a file counts once.
                series.setdefault(file.tag(SERIES), {})[file.tag(INSTANCE) + file.tag(_POSITION)] = file
    stacks = [list(files.values()) for files in series.values()]
    # A series of one picture beside a stack is a dose report or a screen capture.
    stacks = [files for files in stacks if len(files) > 1 or files[0].header.GetSize()[2] > 1] or stacks
    if not stacks:
        found = f"only {', '.join(sorted(modalities))} images" if modalities else "no DICOM images"
        raise MarpipeError(
            f"{folder} holds {found}. Give the folder of a CT series, or a NIfTI, NRRD or MetaImage file."
        )
    if len(stacks) > 1:
        # By number, since a description is free text and may name the patient.
        listed = "; ".join(
            f"number {s[0].tag(_SERIES_NUMBER) or '?'}, {len(s)} files such as {s[0].path}" for s in stacks
        )
        raise MarpipeError(f"{folder} holds {len(stacks)} series ({listed}). Give a folder that holds only one.")
    return stacks[0]


def _open(path: Path) -> _File | None:
    """The file's header, or None where it is no DICOM image."""
    require_readable(path)
    if path.name.lower().endswith(IMAGE_SUFFIXES):
        return None
    if header := read_header(path):
        return _File(path, header)
    if _was_a_slice(path):  # skipping it would go unnoticed at either end of the stack
        raise MarpipeError(f"Cannot read {path}: it is damaged or cut short. Copy the series again.")
    return None


def _was_a_slice(path: Path) -> bool:
    """Whether an unreadable file is a broken CT image, and not a report, a structure set, an index or a note."""
    with path.open("rb") as file:
        start = file.read(1024)
    if storage_class := STORAGE_CLASS.search(start):
        return storage_class[1] in _CT_CLASSES
    empty_and_numbered = not start and re.search(r"\d$", path.name) is not None
    return path.suffix.lower() in (".dcm", ".ima") or start[128:132] == b"DICM" or empty_and_numbered


def _layout(header: "sitk.ImageFileReader") -> list[float]:
    return [*header.GetSize(), *header.GetSpacing()[:2], *header.GetDirection()]


def _check_gaps(files: list[_File], gaps_mm: np.ndarray) -> None:
    if gaps_mm.min() < _TOLERANCE_MM:
        first, second = (file.path for file in files[gaps_mm.argmin() :][:2])
        raise MarpipeError(f"{first} and {second.name} lie at the same position. Keep only one phase or echo.")
    # The step may change where the slice thickness does; any other wide gap is a lost file.
    thickness = np.array([file.tag(_THICKNESS) for file in files])
    alike = thickness[:-1] == thickness[1:]
    for value in np.unique(thickness[:-1][alike]):
        group = np.flatnonzero(alike & (thickness[:-1] == value))
        usual_mm, widest = np.quantile(gaps_mm[group], 0.5, method="lower"), group[gaps_mm[group].argmax()]
        if gaps_mm[widest] > 1.75 * usual_mm:
            raise MarpipeError(
                f"Slices are missing between {files[widest].path} and {files[widest + 1].path.name}: they are "
                f"{gaps_mm[widest]:.3g} mm apart and the others {usual_mm:.3g} mm. Copy the whole series again."
            )


def _hounsfield(file: _File) -> np.ndarray:
    image = read_image(file.path, file.header.GetSize()[::-1])  # GDCM applies each file's own rescale
    hu = take_pixels(image).astype(np.float32)
    if hu.ndim != 3 or len(hu) != 1:
        raise MarpipeError(f"{file.path} holds colour or several frames. Give the folder of one plain CT series.")
    if file.tag(_PADDING).lstrip("-").isdecimal():
        padding = int(file.tag(_PADDING)) * float(file.tag(_SLOPE) or 1) + float(file.tag(_INTERCEPT) or 0)
        if not -1024 <= padding <= 3071:  # inside the usual scale it cannot be told from tissue
            hu[hu == np.float32(padding)] = AIR_HU
    return hu[0]


def _evenly_spaced(hu: np.ndarray, along_mm: np.ndarray) -> np.ndarray:
    """The slices as they are where they are evenly spaced, else interpolated to their finest step."""
    if np.allclose(along_mm, np.linspace(0, along_mm[-1], len(hu)), rtol=0, atol=_TOLERANCE_MM):
        return hu
    count = round(along_mm[-1] / np.diff(along_mm).min()) + 1
    index = np.interp(np.linspace(0, along_mm[-1], count), along_mm, np.arange(len(hu)))
    below = np.minimum(index.astype(int), len(hu) - 2)
    weight = (index - below).astype(np.float32)[:, None, None]
    return hu[below] * (1 - weight) + hu[below + 1] * weight
