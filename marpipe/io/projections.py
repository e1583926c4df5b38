"""Writing a scan together with its geometry, and reading it back exactly."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage
from marpipe.io.images import (
    IMAGE_SUFFIXES,
    NIFTI_SUFFIXES,
    read_header,
    read_image,
    require_readable,
    require_suffix,
    save_image,
)

if TYPE_CHECKING:
    import SimpleITK as sitk

_SUFFIXES = (*IMAGE_SUFFIXES, ".npz")
_FORMAT_VERSION = 1
_FIELD = "marpipe_scan"
_VIEW_FIELD = "marpipe_view_{:04}"  # one field a view, since MetaImage limits a field's length


class _Header(BaseModel):
    format_version: int
    shape: tuple[int, int, int]
    water_per_mm: float
    notes: tuple[str, ...]
    vectors: list[list[float]]


@stage
def write_projections(scan: Projections, path: Path, *, overwrite: bool = False) -> Path:
    """Write a scan with its geometry, water's attenuation and its notes, and return the path.

    NRRD (.nrrd, .nhdr), MetaImage (.mha, .mhd) and .npz hold all of it. NIfTI (.nii, .nii.gz) has no such fields, so
    they go beside it, in a file of the same name with .json added.

    overwrite: replace an existing file.
    """
    path = path.expanduser()
    require_suffix(path, _SUFFIXES)
    header = _Header(
        format_version=_FORMAT_VERSION,
        shape=scan.shape,
        water_per_mm=scan.water_per_mm,
        notes=scan.notes,
        vectors=scan.geometry.vectors.tolist(),
    ).model_dump()
    with atomic_path(path, overwrite=overwrite) as scratch:
        if path.suffix == ".npz":
            np.savez(scratch, values=scan.numpy(), marpipe_scan=json.dumps(header))
        else:
            _save_as_image(scan, header, scratch)
    return path


@stage
def read_projections(path: Path) -> Projections:
    """Read a scan that `write_projections` wrote, with its geometry."""
    path = path.expanduser()
    require_readable(path)
    require_suffix(path, _SUFFIXES)
    try:
        values, fields = _load_archive(path) if path.suffix == ".npz" else _load_image(path)
        if fields is None:
            lost = f", or {_sidecar(path).name} is not beside it" if path.name.endswith(NIFTI_SUFFIXES) else ""
            raise MarpipeError(
                f"{path} carries no geometry: marpipe did not write it as a scan{lost}. "
                "Load its array yourself, and pass it to `Projections` with its geometry."
            )
        if fields["format_version"] > _FORMAT_VERSION:
            raise MarpipeError(f"{path} is in the newer scan format {fields['format_version']}. Upgrade marpipe.")
        header = _Header.model_validate(fields)
    except (ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise MarpipeError(f"Cannot read {path}: it, or its geometry, is damaged. Copy or write it again.") from None
    geometry = Geometry(header.vectors, rows=header.shape[1], columns=header.shape[2])
    return Projections(values, geometry, water_per_mm=header.water_per_mm, notes=header.notes)


def holds_projections(path: Path) -> bool:
    """Whether `write_projections` wrote this file, judged by its header alone."""
    if path.suffix == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return f"{_FIELD}.npy" in archive.namelist()
    header = read_header(path) if path.name.endswith(IMAGE_SUFFIXES) else None
    return header is not None and _is_marked(header)


def _is_marked(image: "sitk.Image | sitk.ImageFileReader") -> bool:
    return image.HasMetaDataKey(_FIELD) or (
        image.HasMetaDataKey("aux_file") and image.GetMetaData("aux_file") == _FIELD
    )


def _sidecar(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _save_as_image(scan: Projections, header: dict[str, Any], scratch: Path) -> None:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(scan.numpy(), isVector=False)
    pitches = np.linalg.norm([scan.geometry.column_steps[0], scan.geometry.row_steps[0]], axis=1)
    image.SetSpacing([*pitches.tolist(), 1])  # for viewers only
    if scratch.name.endswith(NIFTI_SUFFIXES):
        image.SetMetaData("aux_file", _FIELD)  # so that a stale sidecar is never taken for another image's
        _sidecar(scratch).write_text(json.dumps(header), encoding="utf-8")
    else:
        for view, vector in enumerate(header.pop("vectors")):
            image.SetMetaData(_VIEW_FIELD.format(view), json.dumps(vector))
        image.SetMetaData(_FIELD, json.dumps(header))
    save_image(image, scratch)


def _load_image(path: Path) -> tuple[np.ndarray, dict[str, Any] | None]:
    import SimpleITK as sitk

    image = read_image(path)
    values = sitk.GetArrayFromImage(image)
    if not _is_marked(image):
        return values, None
    if path.name.endswith(NIFTI_SUFFIXES):
        return values, json.loads(_sidecar(path).read_bytes()) if _sidecar(path).exists() else None
    fields = json.loads(image.GetMetaData(_FIELD))
    vectors = [json.loads(image.GetMetaData(_VIEW_FIELD.format(view))) for view in range(fields["shape"][0])]
    return values, fields | {"vectors": vectors}


def _load_archive(path: Path) -> tuple[np.ndarray, dict[str, Any] | None]:
    with path.open("rb") as file, np.load(file) as archive:
        if _FIELD not in archive:
            return np.empty(0), None
        return archive["values"], json.loads(archive[_FIELD].item())
