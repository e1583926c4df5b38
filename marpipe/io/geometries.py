"""Reading a scanner from our YAML or from another program's file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from marpipe.core.errors import MarpipeError, naming
from marpipe.core.files import user_path
from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce
from marpipe.core.stage import stage
from marpipe.io.angle_tables import read_angles
from marpipe.io.geometry_checks import require_degrees, require_plausible, upright
from marpipe.io.geometry_formats import Poses, read_poses
from marpipe.io.limits import MAX_IMAGES
from marpipe.io.projections import holds_projections, open_projections
from marpipe.io.repeated_view import with_repeated_view
from marpipe.io.scanners.find import is_scanner_file, read_scanner_file, scanner_files
from marpipe.io.scanners.flexray import as_published, is_published_walnut
from marpipe.io.stacks.axes import VIEWS_LAST, is_undecided, reordered, undecidable
from marpipe.io.stacks.images import Images
from marpipe.io.yaml_file import Document, find_yaml, read_yaml
from marpipe.io.yaml_model import validate

Pixel = PositiveFloat | tuple[PositiveFloat, PositiveFloat]

_YAML_SUFFIXES = (".yaml", ".yml", ".json")


class _Keys(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Circular(_Keys):
    views: Annotated[int, Field(gt=0, le=MAX_IMAGES)] | None = None
    source_to_isocenter_mm: PositiveFloat
    source_to_detector_mm: PositiveFloat
    rows: PositiveInt
    columns: PositiveInt
    pixel_mm: Pixel
    arc_deg: float = 360
    start_deg: float = 0
    angles_deg: list[float] | Path | None = None
    detector_offset_mm: tuple[float, float] = (0, 0)
    detector_roll_deg: float = 0
    axis_offset_mm: float = 0


class _Vectors(_Keys):
    rows: PositiveInt
    columns: PositiveInt
    vectors: list[list[float]]


class _Foreign(_Keys):
    file: Path
    rows: PositiveInt | None = None
    columns: PositiveInt | None = None
    pixel_mm: Pixel | None = None


@stage
def read_geometry(
    source: str | Path,
    images: Images | None = None,
    *,
    rows: PositiveInt | None = None,
    columns: PositiveInt | None = None,
    pixel_mm: Pixel | None = None,
) -> Geometry:
    """Read a scanner: a file, or the name of one that ships with marpipe, such as `paper` or `paper-dense`.

    A YAML file holds the arguments of `Geometry.circular` or of `Geometry.from_vectors`. Also read are 3 x 4 matrices
    and ASTRA's vectors (text, .npy or .mat), KCT's matrices, CONRAD's XML and projection table, RTK's XML, Nikon's
    .xtekct, phoenix's .pca, SkyScan's .log, and a scan that marpipe wrote. An orbit with another axis or centre is
    moved to circle z; volumes go back to its frame.

    What the file lacks is taken from these settings, and else from the scan's `images`. A last image that repeats the
    first gets its pose.

    rows, columns: the detector's shape.
    pixel_mm: the pixel's size on the detector, as one number or (row, column).
    """
    path = find_yaml(source, "geometry", "geometry")
    given = {key: value for key, value in (("rows", rows), ("columns", columns), ("pixel_mm", pixel_mm)) if value}
    if holds_projections(path) and (geometry := open_projections(path).geometry):
        return geometry
    geometry = _from_file(path, given, images)
    if images and is_undecided(images) and images.shape[2] == geometry.views:
        views_last = _from_file(path, given, reordered(images, VIEWS_LAST))
        if len(images) == geometry.views and views_last.shape != geometry.shape:
            raise undecidable(images)
        geometry = views_last
    with naming(path):
        require_plausible(geometry)
    return upright(with_repeated_view(geometry, images) if images else geometry)


def find_geometry(images: Images, source: str | Path | None = None, *, pixel_mm: Any = None) -> Geometry | None:
    """The one that is named, else the one that the images carry, else that of the scanner's file in their folder."""
    if source:
        return read_geometry(source, images, pixel_mm=pixel_mm)
    if images.geometry or not (files := scanner_files(images.path)):
        return images.geometry
    if len(files) > 1:
        raise MarpipeError(
            f"{images.path} holds the files of several scans ({', '.join(file.name for file in files[:5])}). Name one "
            "with --geometry, and pick its views with a pattern in quotes if the folder holds the others' too."
        )
    announce(f"The geometry is that of {files[0].name}.")
    return read_geometry(files[0], images, pixel_mm=pixel_mm)


def _from_file(path: Path, given: dict[str, Any], images: Images | None) -> Geometry:
    if path.suffix.lower() in _YAML_SUFFIXES:
        return _from_yaml(read_yaml(path), given, images)
    return _from_foreign(path, given, images)


def _from_foreign(path: Path, given: dict[str, Any], images: Images | None) -> Geometry:
    if is_scanner_file(path):
        return read_scanner_file(path, images, given)
    poses = read_poses(path)
    if images and is_published_walnut(path, images):
        poses = replace(poses, numbers=as_published(poses.numbers, images))
    return _from_poses(poses, path, given, images)


def _from_yaml(document: Document, given: dict[str, Any], images: Images | None) -> Geometry:
    path = document.path
    if "file" in document.data:
        keys = validate(document, _Foreign)
        file = path.parent / user_path(keys.file)
        return _from_foreign(file, keys.model_dump(exclude_none=True) | given, images)
    model = _Vectors if "vectors" in document.data else _Circular
    known = {key: value for key, value in _said_by(images).items() if key in model.model_fields}
    document.data = known | document.data | given
    arguments = dict(validate(document, model))
    if isinstance(angles := arguments.get("angles_deg"), Path):
        arguments["angles_deg"] = angles = read_angles(path.parent / user_path(angles))
    with naming(path):
        if model is _Vectors:
            return Geometry.from_vectors(**arguments)
        if angles is None and arguments["views"] is None:
            raise MarpipeError("'views' is missing. Add it, or list each view's angle under 'angles_deg'.")
        if angles is not None and "arc_deg" in document.data:
            raise MarpipeError("'arc_deg' and 'angles_deg' both say where the views are. Keep one.")
        geometry = Geometry.circular(**arguments)
        require_degrees(*(("arc_deg", arguments["arc_deg"]) if angles is None else ("angles_deg", np.ptp(angles))))
    return geometry


def _said_by(images: Images | None) -> dict[str, Any]:
    """The count of views is never taken from the images, since a lost file would then go unnoticed."""
    if images is None:
        return {}
    return {"rows": images.shape[1], "columns": images.shape[2]} | ({"pixel_mm": p} if (p := images.pixel_mm) else {})


def _from_poses(poses: Poses, path: Path, given: dict[str, Any], images: Images | None) -> Geometry:
    keys = _said_by(images) | {key: value for key in ("rows", "columns", "pixel_mm") if (value := getattr(poses, key))}
    rows, columns, pixel_mm = map((keys | given).get, ("rows", "columns", "pixel_mm"))
    missing = {
        "the detector's shape": "" if rows and columns else "--rows and --columns",
        "the pixel size": "--pixel-mm" if poses.kind == "matrices to mm" and not pixel_mm else "",
    }
    if missing := {what: option for what, option in missing.items() if option}:
        raise MarpipeError(
            f"{path} does not hold {' or '.join(missing)}. Give {' and '.join(missing.values())}, or name the file "
            "under `file:` in a YAML file that has the keys rows, columns and pixel_mm."
        )
    assert rows and columns
    with naming(path):
        if poses.kind == "vectors":
            return Geometry.from_vectors(poses.numbers, rows=rows, columns=columns)
        matrices = poses.numbers.reshape(-1, 3, 4)
        placement = _placement(images, rows, columns, pixel_mm) if poses.kind == "matrices to mm" else None
        if placement is not None:
            matrices = np.linalg.inv(placement) @ matrices
        vectors = Geometry.from_matrices(matrices, rows=rows, columns=columns, pixel_mm=pixel_mm).vectors
    if not pixel_mm:
        announce(
            f"{path.name} does not hold the pixel size, so the detector is taken to lie as far behind the isocentre "
            "as the source lies before it. That changes no reconstruction; --pixel-mm gives the true place."
        )
    return Geometry(vectors, rows=rows, columns=columns, placement=placement)


def _placement(images: Images | None, rows: int, columns: int, pixel_mm: Any) -> np.ndarray:
    """The map from (column, row, 1) to mm on the detector. Another pixel size stretches the images' own about 0."""
    placement = np.array([[1, 0, (1 - columns) / 2], [0, 1, (1 - rows) / 2], [0, 0, 1]])
    if images and images.placement is not None:
        placement = images.placement
    steps = placement[:2, :2]
    if abs(np.linalg.det(steps)) < 1e-12:
        raise MarpipeError("The images' direction does not lie in the detector's plane. Save the views along z.")
    stretch = np.eye(3)
    stretch[:2, :2] = steps * np.broadcast_to(pixel_mm, 2)[::-1] / np.linalg.norm(steps, axis=0) @ np.linalg.inv(steps)
    return stretch @ placement
