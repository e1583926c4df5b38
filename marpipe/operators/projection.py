"""Cone-beam projection and its exact adjoint."""

from typing import Any

import torch
from pydantic import PositiveFloat

from marpipe.core.data import WATER_PER_MM, Projections, Volume
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.gradients import differentiable, refuse_gradient, wants_gradient
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.operators.engines.registry import OTHER_ENGINES, Engine
from marpipe.operators.kernels import kernels_on
from marpipe.operators.memory import Cost, plan_job, require_host_memory
from marpipe.operators.tables import VOLUME_BORDER, tables_for
from marpipe.operators.units import attenuation


@stage
@differentiable
def project(
    volume: Volume, geometry: Geometry, *, water_per_mm: PositiveFloat = WATER_PER_MM, engine: Engine = "marpipe"
) -> Projections:
    """Line integrals through a volume, at one energy and without noise.

    Attenuation is `water_per_mm` times max(0, 1 + HU / 1000), interpolated trilinearly and zero outside the volume.
    `engine` is the library that does the work; marpipe's own is differentiable under torch autograd.
    """
    device = compute_device(volume.hu)
    if engine != "marpipe":
        refuse_gradient(f"The engine {engine}", volume)
        require_host_memory(geometry.shape, 0)
        values = OTHER_ENGINES[engine].project(attenuation(volume.hu, water_per_mm), volume.grid, geometry)
    elif wants_gradient(volume):
        values = line_integrals(attenuation(volume.hu.to(device), water_per_mm), volume.grid, geometry)
    else:
        values = _integrate(volume.hu.detach(), volume.grid, geometry, device, hu=True, gain=water_per_mm / 1000)
    return Projections(values, geometry, water_per_mm=water_per_mm)


def line_integrals(values: torch.Tensor, grid: Grid, geometry: Geometry) -> torch.Tensor:
    """The integral of a per-mm quantity along each pixel's ray, on the device of the values. Differentiable."""
    require_shape(values, grid.shape, "grid")
    return _Linear.apply(values.float(), grid, geometry, False)


def line_integrals_adjoint(values: torch.Tensor, geometry: Geometry, grid: Grid) -> torch.Tensor:
    """The transpose of `line_integrals`, exact to rounding. Differentiable."""
    require_shape(values, geometry.shape, "geometry")
    return _Linear.apply(values.float(), grid, geometry, True)


def require_shape(values: torch.Tensor, shape: tuple[int, int, int], owner: str) -> None:
    """The kernels check no bounds."""
    if values.shape != shape:
        raise MarpipeError(f"The values have the shape {tuple(values.shape)}, but their {owner} has {shape}.")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, grid: Grid, geometry: Geometry, adjoint: bool) -> torch.Tensor:
        context.transpose = grid, geometry, not adjoint
        return (_spread if adjoint else _integrate)(values.detach(), grid, geometry, values.device).to(values.device)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return _Linear.apply(gradient, *context.transpose), None, None, None


def _integrate(
    values: torch.Tensor, grid: Grid, geometry: Geometry, device: torch.device, *, hu: bool = False, gain: float = 1
) -> torch.Tensor:
    """Integrals are linear in the volume, so those through its slabs add up."""
    plan = plan_job(device, geometry.shape, *_costs(grid, geometry, device))
    tables = tables_for(geometry, grid, device)
    out = torch.zeros(geometry.shape, dtype=torch.float32, device=plan.home)
    with kernels_on(device, "projection") as kernels:
        for slab in plan.slabs:
            shifted = tables.from_slice(slab.start)
            packed = kernels.pack_volume(move(values[slab], device), shifted, hu=hu)
            for group in plan.groups:
                with plan.adding_to(out[group]) as part:
                    kernels.project(packed, shifted.select(group), part, gain)
            del packed, part  # before the next are made
    return out


def _spread(values: torch.Tensor, grid: Grid, geometry: Geometry, device: torch.device) -> torch.Tensor:
    plan = plan_job(device, grid.shape, *_costs(grid, geometry, device))
    tables = tables_for(geometry, grid, device)
    out = torch.zeros(grid.shape, dtype=torch.float32, device=plan.home)
    with kernels_on(device, "projection") as kernels:
        for slab in plan.slabs:
            with plan.adding_to(out[slab]) as part:
                kernels.add_adjoint(values, tables.from_slice(slab.start), part)
            del part
    return out


def _costs(grid: Grid, geometry: Geometry, device: torch.device) -> tuple[Cost, Cost]:
    copies = 1 if device.type == "cpu" else 4  # a GPU holds the slab itself and up to three packed copies
    border = 2 * VOLUME_BORDER
    slice_bytes = 4 * copies * (grid.shape[1] + border) * (grid.shape[2] + border)
    view_bytes = 4 * geometry.rows * geometry.columns
    return Cost(grid.shape[0], slice_bytes, border * slice_bytes), Cost(geometry.views, view_bytes)
