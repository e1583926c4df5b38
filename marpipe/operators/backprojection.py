"""Voxel-driven cone-beam backprojection and its exact adjoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch.autograd.function import once_differentiable

from marpipe.core.data import Projections, Volume
from marpipe.core.device import compute_device
from marpipe.core.geometry import Geometry
from marpipe.core.gradients import differentiable
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.operators.kernels import kernels_on
from marpipe.operators.memory import Cost, Plan, plan_job
from marpipe.operators.projection import require_shape
from marpipe.operators.tables import DETECTOR_BORDER, tables_for

Shape = tuple[PositiveInt, PositiveInt, PositiveInt]
Spacing = PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]


@stage
@differentiable
def backproject(scan: Projections, *, shape: Shape | None = None, spacing_mm: Spacing | None = None) -> Volume:
    """Smear each view back along its rays and sum over views, with no filter and no weights.

    The result holds sums of line integrals, not Hounsfield units. `shape` and `spacing_mm` (z, y, x) default to
    the field of view. It is differentiable in the scan.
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
    With `fence`, a voxel that any view misses is NaN. The result is differentiable in the values.
    """
    return _Differentiated.apply(values, _Backprojection(geometry, grid, device, filtering, copies, fence, start))


@dataclass(frozen=True)
class _Backprojection:
    """The arguments of `sum_views`, and both directions of its work."""

    geometry: Geometry
    grid: Grid
    device: torch.device
    filtering: Callable[[torch.Tensor, slice], torch.Tensor] | None
    copies: float
    fence: bool
    start: float

    def gather(self, values: torch.Tensor) -> torch.Tensor:
        plan = self._plan(self.grid.shape, slab_copies=1, view_copies=self.copies)
        tables, weighted = tables_for(self.geometry, self.grid, self.device), bool(self.filtering)
        out = torch.full(self.grid.shape, self.start, dtype=torch.float32, device=plan.home)
        with kernels_on(self.device, "backprojection") as kernels:
            for slab in [slice(0, None)] if plan.home == self.device else plan.slabs:
                shifted = tables.from_slice(slab.start)
                with plan.adding_to(out[slab]) as part:
                    for group in plan.groups:
                        views = move(values[group].detach(), self.device)
                        views = self.filtering(views, group) if self.filtering else views
                        kernels.backproject(views, shifted.select(group), part, weighted=weighted, fence=self.fence)
                del part  # before the next is made
        return out

    def spread(self, gradient: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """The gradient of the values. Each group is filtered once more, so that autograd holds one at a time."""
        plan = self._plan(values.shape, slab_copies=2, view_copies=2 * self.copies)
        tables, out = tables_for(self.geometry, self.grid, self.device), torch.empty_like(values)
        bordered = [length + 2 * DETECTOR_BORDER for length in self.geometry.shape[1:]]
        with kernels_on(self.device, "backprojection") as kernels:
            for group in plan.groups:
                sums = gradient.new_zeros((len(out[group]), *bordered), device=self.device)
                for slab in plan.slabs:
                    shifted, part = tables.from_slice(slab.start).select(group), move(gradient[slab], self.device)
                    kernels.add_adjoint(part, shifted, sums, weighted=bool(self.filtering))
                sums = self._without_border(sums)
                if self.filtering:
                    with torch.enable_grad():
                        views = move(values[group].detach(), self.device).requires_grad_()
                        (sums,) = torch.autograd.grad(self.filtering(views, group), views, sums)
                out[group] = move(sums, out.device)
        return out

    def _without_border(self, sums: torch.Tensor) -> torch.Tensor:
        """A fence repeats the edge once, so what fell on that copy belongs to the edge."""
        if self.fence:
            for lines in sums, sums.mT:
                lines[:, DETECTOR_BORDER] += lines[:, DETECTOR_BORDER - 1]
                lines[:, -DETECTOR_BORDER - 1] += lines[:, -DETECTOR_BORDER]
        return sums[:, DETECTOR_BORDER:-DETECTOR_BORDER, DETECTOR_BORDER:-DETECTOR_BORDER]

    def _plan(self, result: tuple[int, ...], slab_copies: int, view_copies: float) -> Plan:
        (views, rows, columns), (slices, depth, width) = self.geometry.shape, self.grid.shape
        view_bytes = int(4 * view_copies * (rows + 2 * DETECTOR_BORDER) * (columns + 2 * DETECTOR_BORDER))
        return plan_job(self.device, result, Cost(slices, 4 * slab_copies * depth * width), Cost(views, view_bytes))


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, backprojection: _Backprojection) -> torch.Tensor:
        context.backprojection = backprojection
        context.save_for_backward(values)
        return backprojection.gather(values)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.backprojection.spread(gradient.detach(), *context.saved_tensors), None
