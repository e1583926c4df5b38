"""Scanner definitions: read from YAML, and thinned for quick runs."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import stage
from marpipe.io.yaml_file import find_yaml, read_yaml
from marpipe.io.yaml_model import validate


class _Detector(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    rows: PositiveInt
    columns: PositiveInt


class _Circular(_Detector):
    views: PositiveInt
    source_to_isocenter_mm: PositiveFloat
    source_to_detector_mm: PositiveFloat
    pixel_mm: PositiveFloat | tuple[PositiveFloat, PositiveFloat]
    arc_deg: float = 360
    start_deg: float = 0


class _Poses(_Detector):
    vectors: list[list[float]]


@stage
def read_geometry(source: str | Path) -> Geometry:
    """Read a scanner: a YAML file, or the name of one that ships with marpipe, such as `paper` or `paper-dense`.

    The file's keys are the arguments of `Geometry.circular`, or those of `Geometry.from_vectors`.
    """
    document = read_yaml(find_yaml(source, "geometry", "geometry"))
    per_view = "vectors" in document.data
    arguments = dict(validate(document, _Poses if per_view else _Circular))
    try:
        return Geometry.from_vectors(**arguments) if per_view else Geometry.circular(**arguments)
    except MarpipeError as error:
        raise MarpipeError(f"{document.path}: {error}") from None


@stage
def thin_geometry(geometry: Geometry, *, every_view: PositiveInt = 1, bin_pixels: PositiveInt = 1) -> Geometry:
    """The same scanner with fewer views or larger pixels.

    `every_view` keeps one view in so many, from the first. `bin_pixels` joins that many pixels along each side into
    one; those left over are dropped evenly from both edges.
    """
    if bin_pixels > min(geometry.rows, geometry.columns):
        raise MarpipeError(f"bin_pixels ({bin_pixels}) is more than the detector of {geometry} has. Lower it.")
    rows, columns = (
        range(count % bin_pixels // 2, count - bin_pixels + 1, bin_pixels)
        for count in (geometry.rows, geometry.columns)
    )
    return geometry.select(slice(None, None, every_view)).window(rows, columns)
