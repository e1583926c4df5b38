"""Filtered backprojection for cone beams."""

from functools import partial
from typing import Literal

import torch

from marpipe.core.data import AIR_HU, Projections, Volume
from marpipe.core.device import compute_device
from marpipe.core.gradients import differentiable, refuse_gradient
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.operators.backprojection import Shape, Spacing, sum_views
from marpipe.operators.engines.registry import OTHER_ENGINES, Engine
from marpipe.operators.memory import require_host_memory
from marpipe.reconstruction.filtering import filtering_for
from marpipe.reconstruction.ramp import Filter

PRODUCT_TYPES = {"cpu": torch.float32, "cuda": torch.float16}  # of the filter's matrix product


@stage
@differentiable
def fdk(
    scan: Projections,
    *,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
    extrapolate: bool = True,
    outside: Literal["air", "keep"] = "air",
    engine: Engine = "marpipe",
) -> Volume:
    """Reconstruct a volume by the method of Feldkamp, Davis and Kress.

    Short arcs, uneven angles, wobble, and offset or turned detectors are weighted from the geometry.
    `shape` and `spacing_mm` (z, y, x) default to the field of view. `filter` trades sharpness for noise, from
    `ram-lak` to `hann`. `extrapolate` continues rows that the detector cuts off, as a water cylinder would.
    Voxels that some view misses become air; `outside="keep"` leaves them their incomplete sums.
    `engine` is the library that does the work; ASTRA and TIGRE take plain circles only, and do not extrapolate.
    With marpipe's own, the volume is differentiable in the scan.
    """
    device, grid = compute_device(scan.values), scan.geometry.grid(shape, spacing_mm)
    if engine != "marpipe":
        refuse_gradient(f"The engine {engine}", scan)
        require_host_memory(grid.shape, 0)
        hu = OTHER_ENGINES[engine].fdk(scan.values.detach(), scan.geometry, grid, filter)
        hu.mul_(1000 / scan.water_per_mm).add_(AIR_HU)
        if outside == "air":
            hu += sum_views(
                torch.zeros((), device=device).expand(scan.shape), scan.geometry, grid, device, fence=True
            ).to(hu.device)
    else:
        hu = filtered_backprojection(scan, grid, filter, extrapolate=extrapolate, fence=outside == "air", start=AIR_HU)
    hu.nan_to_num_(AIR_HU)
    return Volume(hu, grid.spacing_mm, to_patient=scan.geometry.to_patient, water_per_mm=scan.water_per_mm)


def filtered_backprojection(
    scan: Projections, grid: Grid, filter: Filter, *, extrapolate: bool, fence: bool, start: float = 0
) -> torch.Tensor:
    """`start` plus FDK on any grid, in thousandths of water. With `fence`, a voxel that any view misses is NaN."""
    device = compute_device(scan.values)
    filtering = filtering_for(scan.geometry, filter, device, PRODUCT_TYPES[device.type])
    return sum_views(
        scan.values,
        filtering.geometry,
        grid,
        device,
        filtering=partial(filtering, water_per_mm=scan.water_per_mm, extrapolate=extrapolate),
        copies=filtering.copies,
        fence=fence,
        start=start,
    )
