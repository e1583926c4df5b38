"""Geometries and arrays to and from ASTRA's. Its geometries are plain dictionaries, so ASTRA need not be installed."""

from typing import Any

import numpy as np
import torch

from marpipe.core.data import WATER_PER_MM, Projections, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.engines.circle import Circle, as_circle
from marpipe.operators.units import attenuation, hounsfield

COUNTS = {"Z": "GridSliceCount", "Y": "GridRowCount", "X": "GridColCount"}
QUARTER_TURN = np.pi / 2  # ASTRA's source starts on -y


def geometry_from_astra(proj_geom: dict[str, Any], *, unit_mm: float = 1) -> Geometry:
    """A `cone` or `cone_vec` geometry, whose lengths are in units of `unit_mm`."""
    kind = proj_geom.get("type") if isinstance(proj_geom, dict) else type(proj_geom).__name__
    if kind == "cone":
        radius, behind = proj_geom["DistanceOriginSource"], proj_geom["DistanceOriginDetector"]
        angles = np.asarray(proj_geom["ProjectionAngles"], float) - QUARTER_TURN
        pitches = proj_geom["DetectorSpacingY"], proj_geom["DetectorSpacingX"]
        vectors = Circle(angles, radius, radius + behind, *pitches).vectors()
    elif kind == "cone_vec":
        vectors = np.asarray(proj_geom["Vectors"], float)
    else:
        raise MarpipeError(f"Pass an ASTRA projection geometry of the type cone or cone_vec, not {kind}.")
    return Geometry(vectors * unit_mm, rows=proj_geom["DetectorRowCount"], columns=proj_geom["DetectorColCount"])


def geometry_to_astra(geometry: Geometry) -> dict[str, Any]:
    """A projection geometry in mm: `cone` where that holds the poses, else `cone_vec`."""
    detector = {"DetectorRowCount": geometry.rows, "DetectorColCount": geometry.columns}
    if (circle := as_circle(geometry)) is None:
        return {"type": "cone_vec", **detector, "Vectors": geometry.vectors.copy()}
    return {
        "type": "cone",
        **detector,
        "DetectorSpacingX": circle.column_mm,
        "DetectorSpacingY": circle.row_mm,
        "ProjectionAngles": circle.angles + QUARTER_TURN,
        "DistanceOriginSource": circle.source_to_isocenter_mm,
        "DistanceOriginDetector": circle.source_to_detector_mm - circle.source_to_isocenter_mm,
    }


def grid_to_astra(grid: Grid) -> dict[str, Any]:
    """A volume geometry in mm."""
    window: dict[str, float] = {}
    for axis, center, size in zip(COUNTS, grid.center_mm, grid.size_mm, strict=True):
        window |= {f"WindowMin{axis}": float(center - size / 2), f"WindowMax{axis}": float(center + size / 2)}
    return {**dict(zip(COUNTS.values(), grid.shape, strict=True)), "option": window}


def scan_from_astra(
    sinogram: np.ndarray | torch.Tensor,
    proj_geom: dict[str, Any],
    *,
    unit_mm: float = 1,
    water_per_mm: float = WATER_PER_MM,
) -> Projections:
    """Line integrals along row, view, column, with their projection geometry."""
    geometry = geometry_from_astra(proj_geom, unit_mm=unit_mm)
    if tuple(sinogram.shape) != (expected := (geometry.rows, geometry.views, geometry.columns)):
        raise MarpipeError(
            f"The sinogram has the shape {tuple(sinogram.shape)}, but its geometry has {expected} (rows, views, "
            "columns). Check the order of the axes."
        )
    values = sinogram.swapaxes(0, 1)
    values = values.contiguous() if isinstance(values, torch.Tensor) else values
    return Projections(values, geometry, water_per_mm=water_per_mm)


def scan_to_astra(scan: Projections) -> tuple[np.ndarray, dict[str, Any]]:
    """The sinogram along row, view, column, and its projection geometry."""
    return scan.numpy().swapaxes(0, 1).copy(), geometry_to_astra(scan.geometry)


def volume_from_astra(
    values: np.ndarray | torch.Tensor,
    vol_geom: dict[str, Any],
    *,
    unit_mm: float = 1,
    water_per_mm: float = WATER_PER_MM,
) -> Volume:
    """Attenuation per `unit_mm` along z, y, x, with its volume geometry."""
    if tuple(values.shape) != (shape := tuple(vol_geom.get(count) for count in COUNTS.values())):
        raise MarpipeError(
            f"The volume has the shape {tuple(values.shape)}, but its geometry has {shape} (slices, rows, columns). "
            "Check the order of the axes, and that this is a 3D volume geometry."
        )
    low, high = unit_mm * np.array([[vol_geom["option"][f"Window{end}{a}"] for a in COUNTS] for end in ("Min", "Max")])
    hu = hounsfield(values, water_per_mm * unit_mm)
    return Volume(hu, (high - low) / values.shape, center_mm=(low + high) / 2, water_per_mm=water_per_mm)


def volume_to_astra(volume: Volume) -> tuple[np.ndarray, dict[str, Any]]:
    """Attenuation per mm along z, y, x, and its volume geometry."""
    return attenuation(volume.hu, volume.water_per_mm).contiguous().numpy(force=True), grid_to_astra(volume.grid)
