"""Cone-beam backprojection."""

import torch
from pydantic import PositiveFloat, PositiveInt

from marpipe.core.data import Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.operators.tables import DETECTOR_BORDER, tables_for

Shape = tuple[PositiveInt, PositiveInt, PositiveInt]
Spacing = PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]


@stage
def backproject(scan: Projections, *, shape: Shape | None = None, spacing_mm: Spacing | None = None) -> Volume:
    """Smear each view back along its rays and sum over views, with no filter and no weights."""
    grid = scan.geometry.grid(shape, spacing_mm)
    return Volume(backproject_values(scan.values, scan.geometry, grid), grid.spacing_mm)


def backproject_values(values: torch.Tensor, geometry: Geometry, grid: Grid) -> torch.Tensor:
    """For each voxel, the sum over views of the bilinearly interpolated pixel that it projects to."""
    from marpipe.operators.cpu import backprojection

    tables = tables_for(geometry, grid, values.device)
    out = torch.zeros(grid.shape)
    bordered = torch.nn.functional.pad(tables.scan(values.detach().float()), (DETECTOR_BORDER,) * 4)
    backprojection.backproject(bordered, tables, out, weighted=False)
    return out
