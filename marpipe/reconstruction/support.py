"""Where an object may lie, on any orbit: the beam continued past the detector's edges, and the boxes it crosses."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.backprojection import sum_views
from marpipe.reconstruction.grids import WIDEST
from marpipe.reconstruction.ramp import tails
from marpipe.reconstruction.solver import Rays

_CONTINUED = 0.75  # of the detector, beyond each edge


def continued(rays: Rays, water: float) -> Rays:
    """The rays with more beyond all four edges, as of water cylinders that attenuate by `water` per mm."""
    geometry, values, spans = rays.geometry, rays.values, []
    for steps in geometry.column_steps, geometry.row_steps:
        length = values.shape[-1]
        more = math.ceil(_CONTINUED * length) + 1
        pitch_mm = float(np.median(np.linalg.norm(steps, axis=1) * np.abs(geometry.matrices[:, 2, 3])))
        distances = torch.arange(1, more + 2).to(values)  # `tails` ends in a zero
        ends = tails(values.expand(-1, -1, max(length, 2)), distances, water * pitch_mm)[..., :-1]
        values = torch.cat([ends[..., 0, :].flip(-1), values, ends[..., 1, :]], dim=-1).mT
        spans.append(range(-more, length + more))
    return Rays(values.contiguous(), torch.ones_like(values), geometry.window(spans[1], spans[0]))


def beam_box_mm(geometry: Geometry, field_mm: float) -> np.ndarray:
    """The lowest and the highest z, y, x that rays reach near the isocentre's depth. It stays clear of the source."""
    depths = geometry.matrices[:, 2, 3:]
    beams = (geometry.centers - geometry.sources) * depths
    distance_mm = np.linalg.norm(beams, axis=1).min()
    reach_mm = max(field_mm, min(WIDEST * field_mm, distance_mm)) / 2
    halves = np.stack([geometry.column_steps * geometry.columns, geometry.row_steps * geometry.rows]) / 2 * depths
    corners = np.concatenate(
        [
            geometry.sources + (beams + across * halves[0] + up * halves[1]) * (1 + along * reach_mm / distance_mm)
            for across, up, along in product((-1, 1), repeat=3)
        ]
    )
    middles = geometry.sources + beams
    low = np.maximum(corners.min(axis=0), middles.min(axis=0) - reach_mm)
    high = np.minimum(corners.max(axis=0), middles.max(axis=0) + reach_mm)
    return np.stack([low, high])[:, ::-1]


def box_mm(grid: Grid) -> np.ndarray:
    """The lowest and the highest z, y, x of a grid's faces."""
    return np.array(grid.center_mm) + np.outer([-0.5, 0.5], grid.size_mm)


def grid_over(box: np.ndarray, spacing_mm: np.ndarray, anchor_mm: np.ndarray | float = 0) -> Grid:
    """The smallest grid that holds the box, of those that would have a voxel's centre at the anchor."""
    first, last = np.round((box - anchor_mm) / spacing_mm + [[1e-6], [-1e-6]])
    center_mm = anchor_mm + (first + last) / 2 * spacing_mm
    return Grid((last - first + 1).astype(int).tolist(), spacing_mm.tolist(), center_mm.tolist())


def within(grid: Grid, size_mm: np.ndarray) -> Tensor:
    """The voxels in a box of this size round the isocentre; at least the nearest one."""
    z, y, x = (
        torch.from_numpy(np.abs(axis) <= max(side_mm / 2, np.abs(axis).min()))
        for axis, side_mm in zip(grid.axes_mm(), size_mm, strict=True)
    )
    return z[:, None, None] & y[:, None] & x


def views_seeing(geometry: Geometry, grid: Grid, device: torch.device) -> Tensor:
    """How many views see each voxel."""
    return sum_views(torch.ones((), device=device).expand(geometry.shape), geometry, grid, device).to(device)
