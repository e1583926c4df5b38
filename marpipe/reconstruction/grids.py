"""Where the prior's voxels and rays lie at each level of detail."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid, Triple
from marpipe.reconstruction.solver import Level, Rays

Box = tuple[slice, slice, slice]

WIDEST = 2.5  # fields of view; room for a second leg
FINEST_PIXELS = 0.8  # smaller voxels add cost and no detail


def voxel_size_mm(geometry: Geometry, level: Level) -> Triple:
    finest = FINEST_PIXELS * geometry.pixel_at_isocenter_mm
    length, width = (max(geometry.field_of_view_mm[1] / count, finest) for count in (level.along, level.across))
    return length, width, width


def widest_grid(geometry: Geometry, spacing_mm: Triple) -> Grid:
    """A grid for all that the rays may cross, which stays clear of the source."""
    field_mm = geometry.field_of_view_mm[1]
    width_mm = max(field_mm, min(WIDEST * field_mm, _source_distance_mm(geometry)))
    size_mm = 2 * (_beam_height_mm(geometry, width_mm / 2) + spacing_mm[0]), width_mm, width_mm
    return Grid(np.ceil(np.divide(size_mm, spacing_mm)).astype(int).tolist(), spacing_mm)


def occupied_box(solid: Tensor, grid: Grid, geometry: Geometry) -> Box:
    """A voxel's margin round what is solid, as far along z as rays pass through it."""
    z, y, x = grid.axes_mm()
    seen = _span(np.flatnonzero(np.abs(z) <= max(geometry.field_of_view_mm[0] / 2, grid.spacing_mm[0])))
    footprint = functional.max_pool2d(solid[seen].any(dim=0)[None].float(), 3, stride=1, padding=1)[0].numpy(force=True)
    rows, columns = np.nonzero(footprint if footprint.any() else np.ones_like(footprint))
    height_mm = _beam_height_mm(geometry, np.hypot(y[rows], x[columns]).max()) + grid.spacing_mm[0]
    return _span(np.flatnonzero(np.abs(z) <= height_mm)), _span(rows), _span(columns)


def central_box(grid: Grid, width_mm: float) -> Box:
    """The voxels in a square of this width round the rotation axis; at least the nearest one."""
    rows, columns = (np.abs(axis) for axis in grid.axes_mm()[1:])
    rows, columns = (np.flatnonzero(axis <= max(width_mm / 2, axis.min())) for axis in (rows, columns))
    return slice(0, grid.shape[0]), _span(rows), _span(columns)


def resampled_grid(grid: Grid, spacing_mm: Triple) -> Grid:
    """The same box, with voxels as near to `spacing_mm` as fill it."""
    shape = np.maximum(1, np.round(grid.size_mm / spacing_mm)).astype(int)
    return Grid(shape.tolist(), (grid.size_mm / shape).tolist(), grid.center_mm)


def pixels_per_voxel(geometry: Geometry, spacing_mm: Triple) -> np.ndarray:
    """How many rows and how many columns a voxel at the isocentre covers."""
    steps_mm = np.stack([geometry.row_steps, geometry.column_steps]) * geometry.matrices[:, 2, 3:]
    return 1 / np.median(np.linalg.norm(steps_mm / spacing_mm[::-1], axis=2), axis=1)


def binned(rays: Rays, spacing_mm: Triple) -> Rays:
    """Pixels averaged into bins of about a voxel. What does not fill a bin is dropped evenly from both ends."""
    shape = rays.geometry.shape[1:]
    bins = np.clip(pixels_per_voxel(rays.geometry, spacing_mm) + 0.3, 1, shape).astype(int).tolist()
    rows, columns = (
        range(length % size // 2, length % size // 2 + length // size * size, size)
        for length, size in zip(shape, bins, strict=True)
    )
    values, known = (
        functional.avg_pool2d(image[:, rows.start : rows.stop, columns.start : columns.stop], bins)
        for image in (rays.values, rays.known)
    )
    return Rays(values, known, rays.geometry.window(rows, columns))


def _source_distance_mm(geometry: Geometry) -> float:
    return float(np.linalg.norm(geometry.sources, axis=1).min())


def _beam_height_mm(geometry: Geometry, radius_mm: float) -> float:
    """How far from z = 0 the rays reach, this far beyond the rotation axis."""
    return _corner_height_mm(geometry) * (1 + radius_mm / _source_distance_mm(geometry))


def _corner_height_mm(geometry: Geometry) -> float:
    """How far from z = 0 the rays reach at the isocentre. A turned detector's corners rise above the field of view."""
    rises = np.abs(geometry.row_steps[:, 2]) * geometry.rows + np.abs(geometry.column_steps[:, 2]) * geometry.columns
    depth, source = geometry.matrices[:, 2, 3], geometry.sources[:, 2]
    return float((np.abs(source + (geometry.centers[:, 2] - source) * depth) + rises / 2 * depth).max())


def _span(indices: np.ndarray) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1)
