"""Projection and FDK by CERN's TIGRE, which takes and returns arrays on the host."""

import numpy as np
import torch

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.operators.engines.circle import even_arc_deg
from marpipe.operators.engines.tigre_formats import geometry_to_tigre, library


def project(values: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    corners = grid.corner_points_mm()
    depths = geometry.matrices[:, 2, :3] @ corners.T + geometry.matrices[:, 2, 3:]
    if depths.max() > 1 or (depths > 2 * geometry.matrices[:, 2, 3:]).any():
        raise MarpipeError(
            "TIGRE ends its rays at the detector, or at twice the isocentre's depth, and this volume reaches beyond. "
            "Crop the volume, or use the engine marpipe."
        )
    geo, angles = geometry_to_tigre(geometry, grid)
    return torch.from_numpy(library().Ax(values.contiguous().numpy(force=True), geo, angles, "interpolated"))


def fdk(values: torch.Tensor, geometry: Geometry, grid: Grid, filter: str) -> torch.Tensor:
    if (arc_deg := even_arc_deg(geometry, "TIGRE")) % 360:
        raise MarpipeError(f"TIGRE's FDK needs a full circle, not {arc_deg:g} degrees. Use the engine marpipe.")
    geo, angles = geometry_to_tigre(geometry, grid)
    projections = np.ascontiguousarray(values.numpy(force=True))
    volume = library().algorithms.fdk(projections, geo, angles, filter=filter.replace("-", "_"), dowang=False)
    return torch.from_numpy(volume)
