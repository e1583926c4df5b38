"""Voxel-driven cone-beam backprojection."""

from collections.abc import Callable

import torch
from pydantic import PositiveFloat, PositiveInt

from marpipe.core.data import Projections, Volume
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.operators.kernels import kernels_on
from marpipe.operators.memory import Cost, plan_job
from marpipe.operators.projection import require_shape
from marpipe.operators.tables import DETECTOR_BORDER, tables_for

Shape = tuple[PositiveInt, PositiveInt, PositiveInt]
Spacing = PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]


@stage
def backproject(scan: Projections, *, shape: Shape | None = None, spacing_mm: Spacing | None = None) -> Volume:
    """Smear each view back along its rays and sum over views, with no filter and no weights.

    The result holds sums of line integrals, not Hounsfield units. `shape` and `spacing_mm` (z, y, x) default to
    the field of view.
    """
    grid = scan.geometry.grid(shape, spacing_mm)
    sums = sum_views(scan.values, scan.geometry, grid, compute_device(scan.values))
    return Volume(sums, grid.spacing_mm, to_patient=scan.geometry.to_patient)


def backproject_values(values: torch.Tensor, geometry: Geometry, grid: Grid) -> torch.Tensor:
    """For each voxel, the sum over views of the bilinearly interpolated pixel that it projects to."""
    require_shape(values, geometry.shape, "geometry")
    return sum_views(values.float(), geometry, grid, values.device).to(values.device)


def sum_views(
    values: torch.Tensor,
    geometry: Geometry,
    grid: Grid,
    device: torch.device,
    *,
    filtering: Callable[[torch.Tensor, slice], torch.Tensor] | None = None,
    copies: float = 2,
    fence: bool = False,
    start: float = 0,
) -> torch.Tensor:
    """Backproject in pieces that fit the device, each of which holds so many `copies` of its views at once.

    With `filtering`, each group of views passes through it, and is weighted by the inverse square of depth.
    With `fence`, a voxel that any view misses is NaN.
    """
    pixels = (geometry.rows + 2 * DETECTOR_BORDER) * (geometry.columns + 2 * DETECTOR_BORDER)
    slices = Cost(grid.shape[0], 4 * grid.shape[1] * grid.shape[2])
    plan = plan_job(device, grid.shape, slices, Cost(geometry.views, int(4 * copies * pixels)))
    tables = tables_for(geometry, grid, device)
    out = torch.full(grid.shape, start, dtype=torch.float32, device=plan.home)
    with kernels_on(device, "backprojection") as kernels:
        for slab in [slice(0, None)] if plan.home == device else plan.slabs:
            shifted = tables.from_slice(slab.start)
            with plan.adding_to(out[slab]) as part:
                for group in plan.groups:
                    views = move(values[group].detach(), device)
                    views = filtering(views, group) if filtering else views
                    kernels.backproject(views, shifted.select(group), part, weighted=bool(filtering), fence=fence)
            del part  # before the next is made
    return out
