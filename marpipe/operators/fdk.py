"""Filtered backprojection for cone beams."""

from typing import Literal

import torch

from marpipe.core.data import AIR_HU, Projections, Volume
from marpipe.core.stage import stage
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.filtering import filtering_for
from marpipe.operators.ramp import Filter
from marpipe.operators.tables import tables_for


@stage
def fdk(
    scan: Projections,
    *,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
    outside: Literal["air", "keep"] = "air",
) -> Volume:
    """Reconstruct a volume by the method of Feldkamp, Davis and Kress."""
    from marpipe.operators.cpu import backprojection

    grid = scan.geometry.grid(shape, spacing_mm)
    filtered = filtering_for(scan.geometry, filter, scan.values.device)(scan.values, slice(None), scan.water_per_mm)
    tables = tables_for(scan.geometry, grid, scan.values.device)
    out = torch.zeros(grid.shape)
    pad = torch.nn.functional.pad
    bordered = pad(
        pad(tables.scan(filtered.mT), (1,) * 4, "replicate"), (1,) * 4, value=torch.nan if outside == "air" else 0
    )
    backprojection.backproject(bordered, tables, out, weighted=True)
    return Volume(out.nan_to_num_(0).mul_(1000 / scan.water_per_mm).add_(AIR_HU), grid.spacing_mm)
