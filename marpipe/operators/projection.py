"""Cone-beam projection."""

import torch
from pydantic import PositiveFloat

from marpipe.core.data import WATER_PER_MM, Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.operators.tables import tables_for


@stage
def project(volume: Volume, geometry: Geometry, *, water_per_mm: PositiveFloat = WATER_PER_MM) -> Projections:
    """Line integrals through a volume, at one energy and without noise."""
    values = (volume.hu / 1000 + 1).clamp_(min=0).mul_(water_per_mm)
    return Projections(line_integrals(values, volume.grid, geometry), geometry, water_per_mm=water_per_mm)


def line_integrals(values: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    """The integral of a per-mm quantity along each pixel's ray."""
    from marpipe.operators.cpu import projection

    tables = tables_for(geometry, grid, values.device)
    out = torch.empty(geometry.shape)
    projection.project(projection.pack_volume(values.detach(), tables), tables, out)
    return out
