"""Slow, plain float64 versions of the operators, which the fast ones are checked against."""

import numpy as np
import torch
from torch.nn.functional import grid_sample

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid


def reference_integrals(values: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    """Line integrals of the trilinearly interpolated volume, sampled every quarter voxel."""
    volume = values.double()[None, None]
    center, half = (torch.tensor(mm[::-1].copy()).to(volume) for mm in (np.array(grid.center_mm), grid.size_mm / 2))
    step = min(grid.spacing_mm) / 4
    radius = float(half.norm()) + 2 * max(grid.spacing_mm)
    offsets = torch.arange(-radius, radius, step).to(volume)
    out = volume.new_zeros(geometry.shape)
    for view in range(geometry.views):
        source = torch.tensor(geometry.sources[view]).to(volume)
        for row, rays in enumerate(_rays(geometry, view).to(volume)):
            rays = rays / rays.norm(dim=1, keepdim=True)
            distances = (rays @ (center - source))[:, None] + offsets
            points = (source + distances[..., None] * rays[:, None] - center) / half
            samples = grid_sample(volume, points[None, None], align_corners=False)[0, 0, 0]
            out[view, row] = (samples * (distances > 0)).sum(dim=1) * step
    return out


def reference_backprojection(
    values: torch.Tensor, geometry: Geometry, grid: Grid, *, depth_power: int = 0
) -> torch.Tensor:
    """The sum over views of each voxel's bilinearly interpolated pixel, times a power of its relative depth."""
    z, y, x = torch.meshgrid([torch.tensor(axis, device=values.device) for axis in grid.axes_mm()], indexing="ij")
    points = torch.stack([x, y, z, torch.ones_like(x)], dim=-1).flatten(0, 1)
    total = torch.zeros_like(points[..., 0])
    for view, matrix in zip(values, torch.tensor(geometry.matrices).to(points), strict=True):
        pixels, depth = (points @ matrix.T).split(2, dim=-1)
        places = (2 * pixels / depth + 1) / points.new_tensor([geometry.columns, geometry.rows]) - 1
        samples = grid_sample(view.double()[None, None], places[None], align_corners=False)[0, 0]
        total += samples * depth[..., 0] ** depth_power * (depth[..., 0] > 0)
    return total.view(grid.shape)


def reference_fdk(values: torch.Tensor, geometry: Geometry, grid: Grid) -> torch.Tensor:
    """Attenuation per mm by the textbook's FDK: a full, even circle, a centred detector and the Ram-Lak filter."""
    radius = np.linalg.norm(geometry.sources[0])
    distance = float(np.linalg.norm(geometry.centers[0] - geometry.sources[0]))
    pitch = float(np.linalg.norm(geometry.column_steps[0]))
    cosines = distance / _rays(geometry, 0).norm(dim=-1).to(values.device)
    offsets = torch.arange(geometry.columns).to(cosines)
    offsets = (offsets[:, None] - offsets).abs()
    ramp = torch.where(offsets == 0, 1 / 4, -(offsets % 2) / (np.pi * offsets) ** 2) / pitch
    filtered = (values * cosines) @ ramp * (np.pi / geometry.views * radius / distance)
    return reference_backprojection(filtered, geometry, grid, depth_power=-2)


def _rays(geometry: Geometry, view: int) -> torch.Tensor:
    """From the source to each pixel."""
    rows, columns = np.indices((geometry.rows, geometry.columns, 1))[:2]
    pixels = geometry.first_pixels[view] + rows * geometry.row_steps[view] + columns * geometry.column_steps[view]
    return torch.from_numpy(pixels - geometry.sources[view])
