"""Writing a scan together with its geometry, and reading it back exactly."""

import json
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText, atomic_path
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage
from marpipe.io.images import IMAGE_SUFFIXES, NIFTI_SUFFIXES, require_readable, require_suffix, save_image
from marpipe.io.stacks.formats import TIFF_SUFFIXES, format_of, open_file
from marpipe.io.stacks.images import Images, reading
from marpipe.io.stacks.itk import required_header
from marpipe.io.stacks.raw import Layout

if TYPE_CHECKING:
    import SimpleITK as sitk

SCAN_SUFFIXES = (*IMAGE_SUFFIXES, *TIFF_SUFFIXES, ".h5", ".hdf5", ".npz", ".npy")
_FORMAT_VERSION = 1
_FIELD = "marpipe_scan"
_VIEW_FIELD = "marpipe_view_{:04}"  # one field a view, since MetaImage limits a field's length
WITH_SIDECAR = (*NIFTI_SUFFIXES, ".npy")


class _Header(BaseModel):
    format_version: int
    shape: tuple[int, int, int]
    water_per_mm: float
    notes: tuple[str, ...]
    vectors: list[list[float]]
    to_patient: list[list[float]] | None = None
    placement: list[list[float]] | None = None


@stage
def write_projections(scan: Projections, path: PathOrText, *, overwrite: bool = False) -> Path:
    """Write a scan's line integrals with its geometry, water's attenuation and its notes, and return the path.

    NRRD (.nrrd, .nhdr), MetaImage (.mha, .mhd), TIFF (.tif), HDF5 (.h5) and .npz hold all of it. NIfTI (.nii, .nii.gz)
    and .npy have no such fields, so they go beside it, in a file of the same name with .json added.

    overwrite: replace an existing file.
    """
    geometry = scan.geometry
    require_suffix(path, SCAN_SUFFIXES)
    header = _Header(
        format_version=_FORMAT_VERSION,
        shape=scan.shape,
        water_per_mm=scan.water_per_mm,
        notes=scan.notes,
        vectors=geometry.vectors.tolist(),
        to_patient=None if geometry.to_patient is None else geometry.to_patient.tolist(),
        placement=None if geometry.placement is None else geometry.placement.tolist(),
    ).model_dump()
    with atomic_path(path, overwrite=overwrite) as scratch:
        _save(scan, header, scratch)
    return path


@stage
def read_projections(path: PathOrText) -> Projections:
    """Read a scan that `write_projections` wrote, with its geometry. `load_scan` reads any other."""
    images = open_projections(path)
    assert images.geometry
    return Projections(images.numpy(), images.geometry, water_per_mm=images.water_per_mm, notes=images.notes)


def open_projections(path: Path) -> Images:
    """The images that `write_projections` wrote, with all that it said of them."""
    require_readable(path)
    with reading(path):
        if (fields := _stored_fields(path)) is None:
            if path.is_file() and format_of(path):
                open_file(path, Layout()).numpy()  # so that damage is named as such
            lost = f", or {_sidecar(path).name} is not beside it" if path.name.endswith(WITH_SIDECAR) else ""
            raise MarpipeError(
                f"{path} carries no geometry: marpipe did not write it as a scan{lost}. "
                "Read it with `load_scan`, which takes a geometry."
            )
        if fields["format_version"] > _FORMAT_VERSION:
            raise MarpipeError(f"{path} is in the newer scan format {fields['format_version']}. Upgrade marpipe.")
        header = _Header.model_validate(fields)
        to_patient = None if header.to_patient is None else np.reshape(header.to_patient, (4, 4))
        placement = None if header.placement is None else np.reshape(header.placement, (3, 3))
        _, rows, columns = header.shape
        geometry = Geometry(header.vectors, rows=rows, columns=columns, to_patient=to_patient, placement=placement)
        if (images := open_file(path, Layout())).shape != geometry.shape:
            raise EOFError
    said = {"geometry": geometry, "water_per_mm": header.water_per_mm, "notes": header.notes}
    said |= {} if placement is None else {"placement": placement}
    return replace(images, values="line-integrals", **said)  # type: ignore[arg-type]


def holds_projections(path: Path) -> bool:
    """Whether `write_projections` wrote this file, judged without reading its views."""
    with suppress(MarpipeError), reading(path):
        return _stored_fields(path) is not None
    return False


def _sidecar(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _fingerprint(path: Path) -> int:
    """Ties a sidecar to its file, so that a stale one is never taken for a newer image's."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size // 2 - 2**19))
        return zlib.crc32(file.read(2**20))


def _save(scan: Projections, header: dict[str, Any], scratch: Path) -> None:
    if scratch.suffix == ".npz":
        np.savez(scratch, values=scan.numpy(), marpipe_scan=json.dumps(header))
    elif scratch.suffix == ".npy":
        np.save(scratch, scan.numpy())
    elif scratch.suffix in TIFF_SUFFIXES:
        import tifffile

        tifffile.imwrite(scratch, scan.numpy(), photometric="minisblack", metadata={_FIELD: header})
    elif scratch.name.endswith(IMAGE_SUFFIXES):
        _save_as_image(scan, header, scratch)
    else:
        import h5py

        with h5py.File(scratch, "w") as file:
            file["values"], file[_FIELD] = scan.numpy(), json.dumps(header)
    if scratch.name.endswith(WITH_SIDECAR):
        _sidecar(scratch).write_text(json.dumps(header | {"fingerprint": _fingerprint(scratch)}), encoding="utf-8")


def _save_as_image(scan: Projections, header: dict[str, Any], scratch: Path) -> None:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(scan.numpy(), isVector=False)
    _place(image, scan.geometry)
    for view, vector in enumerate(header["vectors"]):
        image.SetMetaData(_VIEW_FIELD.format(view), json.dumps(vector))
    image.SetMetaData(_FIELD, json.dumps({key: value for key, value in header.items() if key != "vectors"}))
    save_image(image, scratch)


def _place(image: "sitk.Image", geometry: Geometry) -> None:
    """Where the images lay that came with RTK's geometry, so that the same XML fits these. Others are centred."""
    steps = np.diag(geometry.pixel_mm[::-1])
    origin = steps @ np.subtract(1, image.GetSize()[:2]) / 2
    if geometry.placement is not None:
        steps, origin = geometry.placement[:2, :2], geometry.placement[:2, 2]
    pitches, direction = np.linalg.norm(steps, axis=0), np.eye(3)
    direction[:2, :2], direction[2, 2] = steps / pitches, np.sign(np.linalg.det(steps))
    image.SetSpacing([*pitches.tolist(), 1])
    image.SetOrigin([*origin.tolist(), 0])
    image.SetDirection(direction.ravel().tolist())


def _stored_fields(path: Path) -> dict[str, Any] | None:
    if path.name.lower().endswith(WITH_SIDECAR):
        with reading(sidecar := _sidecar(path)):
            fields = json.loads(sidecar.read_bytes()) if sidecar.exists() else {}
        return fields if fields.get("fingerprint") == _fingerprint(path) else None
    match format_of(path) if path.is_file() else None:
        case "NPZ":
            with zipfile.ZipFile(path) as archive:
                stored = f"{_FIELD}.npy" in archive.namelist()
                return json.loads(np.load(archive.open(f"{_FIELD}.npy")).item()) if stored else None
        case "TIFF":
            import tifffile

            with tifffile.TiffFile(path) as tiff:
                return tiff.shaped_metadata[0].get(_FIELD) if tiff.shaped_metadata else None
        case "HDF5":
            import h5py

            with h5py.File(path) as file:
                return json.loads(file[_FIELD][()]) if _FIELD in file else None
        case "ITK" if (image := required_header(path)).HasMetaDataKey(_FIELD):
            fields = json.loads(image.GetMetaData(_FIELD))
            views = range(fields["shape"][0])
            return fields | {"vectors": [json.loads(image.GetMetaData(_VIEW_FIELD.format(view))) for view in views]}
    return None
