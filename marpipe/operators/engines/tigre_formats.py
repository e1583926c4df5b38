"""Geometries and arrays to and from TIGRE's, whose arrays have the same axes as marpipe's.

TIGRE starts with the source on +x, turns the detector by `rotDetector` and shifts it by `offDetector`, turns both by
ZYZ Euler angles, and then shifts both by `COR` and by minus `offOrigin`.
"""

import importlib
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from marpipe.core.data import WATER_PER_MM, Projections, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.engines.circle import same_poses
from marpipe.operators.units import attenuation, hounsfield

INSTRUCTIONS = "https://github.com/CERN/TIGRE/blob/master/Frontispiece/python_installation.md"
ACCURACY = 0.1  # voxels between a ray's samples


def library() -> ModuleType:
    """CERN's TIGRE, if it is installed."""
    try:
        importlib.import_module("tigre.utilities.Ax")
    except ImportError as error:
        raise MarpipeError(
            f"This needs CERN's TIGRE ({error}). Build it as {INSTRUCTIONS} says; the package 'tigre' on PyPI is "
            "unrelated. Or use the engine marpipe."
        ) from None
    return importlib.import_module("tigre")


def geometry_from_tigre(geo: Any, angles: ArrayLike) -> Geometry:
    """The poses of a cone-beam geometry at these angles in radians: one, or three Euler angles, for each view."""
    if getattr(geo, "mode", None) not in (None, "cone") or not hasattr(geo, "DSO"):
        raise MarpipeError("Pass a TIGRE geometry of the mode cone, with its DSO and DSD set.")
    angles = np.asarray(angles, float)
    if angles.ndim == 0 or angles.shape[1:] not in ((), (3,)):
        raise MarpipeError(f"TIGRE's angles have the shape (views,) or (views, 3), not {angles.shape}.")
    angles = angles if angles.ndim == 2 else angles[:, None] * [1, 0, 0]

    def field(name: str, *width: int) -> np.ndarray:
        try:
            return np.broadcast_to(np.asarray(getattr(geo, name, 0), float), (len(angles), *width))
        except ValueError:
            raise MarpipeError(
                f"geo.{name} must hold one value, or one for each of the {len(angles)} angles."
            ) from None

    frames, turns = _rotations("ZYZ", angles), _rotations("xyz", field("rotDetector", 3))
    sources = field("DSO")[:, None] * [1, 0, 0]
    centers = np.column_stack([field("DSO") - field("DSD"), field("offDetector", 2)[:, ::-1]])
    local = np.stack([sources, centers, turns[..., 1] * geo.dDetector[1], turns[..., 2] * geo.dDetector[0]], axis=1)
    vectors = local @ frames.swapaxes(1, 2)
    shifts = field("COR")[:, None] * _rotations("ZYZ", angles * [1, 0, 0])[..., 1]
    vectors[:, :2] += (shifts - (field("offOrigin", 3) - _volume_center(geo))[:, ::-1])[:, None]
    return Geometry(vectors.reshape(-1, 12), rows=int(geo.nDetector[0]), columns=int(geo.nDetector[1]))


def geometry_to_tigre(geometry: Geometry, grid: Grid | None = None) -> tuple[Any, np.ndarray]:
    """TIGRE's geometry, which includes the grid (by default the field of view), and its angles."""
    grid, geo = grid or geometry.grid(), library().geometry(mode="cone")
    geo.mode, geo.accuracy = "cone", ACCURACY
    geo.nVoxel, geo.dVoxel, geo.sVoxel = np.array(grid.shape), np.array(grid.spacing_mm), grid.size_mm
    steps = np.stack([geometry.row_steps, geometry.column_steps])
    geo.nDetector, geo.dDetector = np.array(geometry.shape[1:]), np.linalg.norm(steps, axis=2).mean(axis=1)
    geo.sDetector = geo.nDetector * geo.dDetector

    up, across = steps / np.linalg.norm(steps, axis=2, keepdims=True)
    normals = np.cross(across, up)
    x, y, z = (normals * np.sign((normals * (geometry.sources - geometry.centers)).sum(axis=1))[:, None]).T
    angles = np.column_stack([np.unwrap(np.arctan2(y, x)), np.arctan2(-z, np.hypot(x, y)), 0 * x])
    frames = _rotations("ZYZ", angles)
    local = np.stack([geometry.sources, geometry.centers - geometry.sources, across, up], axis=1) @ frames
    sources, rays, across, up = local.swapaxes(0, 1)
    facing = np.sign(np.cross(across, up)[:, 0])  # a mirrored detector is one turned by half a circle
    rolls = np.arctan2(across[:, 2], across[:, 1] * facing)
    geo.DSO, geo.DSD, geo.COR = _compact(sources[:, 0]), _compact(-rays[:, 0]), _compact(sources[:, 1])
    geo.offDetector = _compact(rays[:, :0:-1])
    geo.rotDetector = _compact(np.column_stack([rolls, 0 * rolls, np.arccos(facing)]))
    geo.offOrigin = _compact(grid.center_mm - (sources[:, 2:] * frames[..., 2])[:, ::-1])
    angles = angles if np.round(angles[:, 1], 9).any() else angles[:, 0]

    moved = geometry_from_tigre(geo, angles).vectors.copy()
    moved[:, :6] += np.tile((grid.center_mm - _volume_center(geo))[::-1], 2)
    if not same_poses(geometry, moved):
        raise MarpipeError(
            "TIGRE cannot express these poses: its pixels are rectangles of one size in every view. "
            "Use the engine marpipe or astra."
        )
    return geo, angles


def scan_from_tigre(
    projections: np.ndarray | torch.Tensor, geo: Any, angles: ArrayLike, *, water_per_mm: float = WATER_PER_MM
) -> Projections:
    """Line integrals along view, row, column, with their geometry and angles."""
    return Projections(projections, geometry_from_tigre(geo, angles), water_per_mm=water_per_mm)


def scan_to_tigre(scan: Projections, grid: Grid | None = None) -> tuple[np.ndarray, Any, np.ndarray]:
    """The projections, geometry and angles, in the order that TIGRE's algorithms take them."""
    return np.ascontiguousarray(scan.numpy()), *geometry_to_tigre(scan.geometry, grid)


def volume_from_tigre(values: np.ndarray | torch.Tensor, geo: Any, *, water_per_mm: float = WATER_PER_MM) -> Volume:
    """Attenuation per mm along z, y, x, with its geometry."""
    if tuple(values.shape) != (shape := tuple(map(int, geo.nVoxel))):
        raise MarpipeError(f"The volume has the shape {tuple(values.shape)}, but geo.nVoxel is {shape} (z, y, x).")
    hu = hounsfield(values, water_per_mm)
    return Volume(hu, geo.dVoxel, center_mm=tuple(_volume_center(geo)), water_per_mm=water_per_mm)


def volume_to_tigre(volume: Volume, geometry: Geometry) -> tuple[np.ndarray, Any, np.ndarray]:
    """Attenuation per mm, the geometry and the angles, in the order that `tigre.Ax` takes them."""
    values = attenuation(volume.hu, volume.water_per_mm).contiguous().numpy(force=True)
    return values, *geometry_to_tigre(geometry, volume.grid)


def _volume_center(geo: Any) -> np.ndarray:
    """Where `offOrigin` differs between views, the difference goes into the poses."""
    return np.atleast_2d(getattr(geo, "offOrigin", np.zeros(3))).mean(axis=0)


def _rotations(axes: str, angles: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return Rotation.from_euler(axes, np.array(angles)).as_matrix()


def _compact(values: np.ndarray) -> np.ndarray | float:
    """One value where all views share it, as TIGRE's own scripts have it."""
    values = np.round(values, 9) + 0.0
    return values if np.ptp(values, axis=0).max() > 1e-7 else values[0]
