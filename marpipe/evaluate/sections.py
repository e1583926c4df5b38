"""The volumes and views that a study's viewer shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PositiveInt

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid, require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate.delivered import clipped_error_hu
from marpipe.evaluate.layers import HU_STEP, SPREAD_STEP, VIEW_STEP, Layer, packed
from marpipe.evaluate.regions import Regions
from marpipe.evaluate.scene import Voxel, describe_detector, fullest_voxel
from marpipe.filters.morphology import bounding_box
from marpipe.operators.backprojection import backproject_values

MARGIN_VOXELS = 4


@dataclass(frozen=True)
class Sections:
    """One variant in one case: its `own` layers and the `reference`'s, on `grid`, which begins at the voxel `corner`.

    `rmse_hu` is the delivered volume's error near metal, or without `has_metal` in the whole body.
    """

    grid: Grid
    corner: list[int]
    start: Voxel
    detector: dict[str, Any] | None
    reference: dict[str, Layer]
    own: dict[str, Layer]
    rmse_hu: float
    has_metal: bool


@stage
def cut_sections(
    volume: Volume,
    reference: Volume,
    regions: Regions,
    restored: Volume | None = None,
    filled: Projections | None = None,
    reference_scan: Projections | None = None,
    trace: Trace | None = None,
    true_trace: Trace | None = None,
    *,
    slices: PositiveInt | None = None,
    views: PositiveInt = 12,
) -> Sections:
    """Keep the box round the body and the metal for the report's viewer, with each voxel to the nearest HU.

    `restored` is the volume with its metal put back. `filled` and `reference_scan` add views, with `trace`,
    `true_trace` and the fill's uncertainty. In the slices, the uncertainty is a mean over the rays through each voxel.

    slices: keep only so many axial slices past each end of the metal.
    views: how many views to keep, evenly spread.
    """
    require_same_grid(volume.grid, reference.grid, regions.grid, (restored or volume).grid)
    device = compute_device(volume.hu)
    box = bounding_box(regions.limb | regions.metal, MARGIN_VOXELS)
    if slices and regions.metal.any():
        box = (bounding_box(regions.metal, slices)[0], *box[1:])
    grid = volume.grid.cropped(box)
    fill, truth, delivered, limb, near_metal = (
        values[box].to(device)
        for values in (volume.hu, reference.hu, (restored or volume).hu, regions.limb, regions.near_metal)
    )
    metal = (regions.solid_metal if regions.solid_metal.any() else regions.metal)[box]
    shared = {"hu": packed(truth, HU_STEP), "scored": packed(limb), "true_metal": packed(metal)}
    own = {"hu": packed(delivered, HU_STEP)}
    if not fill.equal(delivered):
        own["fill"] = packed(fill, HU_STEP, like=(delivered, own["hu"]))
    if filled is not None and filled.uncertainty is not None:
        spread = backproject_values(filled.uncertainty.to(device), filled.geometry, grid) / filled.geometry.views
        own["uncertainty"] = packed(spread, SPREAD_STEP)

    detector = None
    if filled is not None and reference_scan is not None:
        require_same_geometry(filled, reference_scan)
        total = filled.geometry.views
        kept = np.unique(np.arange(views) * total // views).tolist()
        detector = describe_detector(filled.geometry, kept, 1.1 * float(reference_scan.values[kept].max()))
        shared["view"] = packed(reference_scan.values[kept], VIEW_STEP)
        own |= _view_layers(filled, {"trace": trace, "true_trace": true_trace}, kept)
    has_metal = bool(near_metal.any())
    error_hu = clipped_error_hu(delivered, truth, near_metal if has_metal else limb)
    corner = [span.start for span in box]
    return Sections(grid, corner, fullest_voxel(metal), detector, shared, own, error_hu, has_metal)


def _view_layers(filled: Projections, traces: dict[str, Trace | None], views: list[int]) -> dict[str, Layer]:
    layers = {"view": packed(filled.values[views], VIEW_STEP)}
    if filled.uncertainty is not None:
        layers["view_uncertainty"] = packed(filled.uncertainty[views], SPREAD_STEP)
    for name, trace in traces.items():
        if trace is not None:
            require_same_geometry(filled, trace)
            layers[name] = packed(trace.mask[views])
    return layers
