"""Reading a scanner from our YAML or from another program's file."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from marpipe.core.errors import MarpipeError, naming
from marpipe.core.files import user_path
from marpipe.core.geometry import Geometry
from marpipe.core.progress import announce
from marpipe.core.stage import stage
from marpipe.io.geometry_checks import require_degrees, require_plausible, upright
from marpipe.io.geometry_formats import Poses, read_numbers, read_poses
from marpipe.io.limits import MAX_IMAGES
from marpipe.io.projections import holds_projections, open_projections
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
    and ASTRA's vectors (text or .npy), KCT's matrices, CONRAD's XML and projection table, RTK's XML, and a scan that
    marpipe wrote. An orbit with another axis or centre is moved to circle z; volumes go back to its frame.

    What the file lacks is taken from these settings, and else from the scan's `images`.

    rows, columns: the detector's shape.
    pixel_mm: the pixel's size on the detector, as one number or (row, column).
    """
    path = find_yaml(source, "geometry", "geometry")
    given = {key: value for key, value in (("rows", rows), ("columns", columns), ("pixel_mm", pixel_mm)) if value}
    if holds_projections(path) and (geometry := open_projections(path).geometry):
        return geometry
    if path.suffix.lower() in _YAML_SUFFIXES:
        geometry = _from_yaml(read_yaml(path), given, images)
    else:
        geometry = _from_poses(read_poses(path), path, given, images)
    with naming(path):
        require_plausible(geometry)
    return upright(geometry)


def _from_yaml(document: Document, given: dict[str, Any], images: Images | None) -> Geometry:
    path = document.path
    if "file" in document.data:
        keys = validate(document, _Foreign)
        file = path.parent / user_path(keys.file)
        return _from_poses(read_poses(file), file, keys.model_dump(exclude_none=True) | given, images)
    model = _Vectors if "vectors" in document.data else _Circular
    known = {key: value for key, value in _said_by(images).items() if key in model.model_fields}
    document.data = known | document.data | given
    arguments = dict(validate(document, model))
    if isinstance(angles := arguments.get("angles_deg"), Path):
        arguments["angles_deg"] = angles = _read_angles(path.parent / user_path(angles))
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


def _read_angles(path: Path) -> np.ndarray:
    angles = read_numbers(path)
    if angles.size != max(angles.shape, default=0):
        raise MarpipeError(f"{path} holds {angles.shape[-1]} numbers a line. Give one angle a line, as 1.5, not 1,5.")
    return angles.ravel()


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
        if poses.kind == "matrices to mm":
            placed = images.placement if images and "pixel_mm" not in given else None
            matrices = np.linalg.inv(_centred(rows, columns, pixel_mm) if placed is None else placed) @ matrices
        geometry = Geometry.from_matrices(matrices, rows=rows, columns=columns, pixel_mm=pixel_mm)
    if not pixel_mm:
        announce(
            f"{path.name} does not hold the pixel size, so the detector is taken to lie as far behind the isocentre "
            "as the source lies before it. That changes no reconstruction; --pixel-mm gives the true place."
        )
    return geometry


def _centred(rows: int, columns: int, pixel_mm: Any) -> np.ndarray:
    """The map from (column, row, 1) to mm from the detector's middle."""
    row_mm, column_mm = np.broadcast_to(pixel_mm, 2)
    return np.array([[column_mm, 0, column_mm * (1 - columns) / 2], [0, row_mm, row_mm * (1 - rows) / 2], [0, 0, 1]])
