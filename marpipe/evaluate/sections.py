"""The slices and views that the report's viewer shows, as bytes."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid, require_same_grid
from marpipe.core.stage import stage
from marpipe.evaluate.delivered import clipped_error_hu
from marpipe.evaluate.regions import Regions
from marpipe.filters.morphology import bounding_box
from marpipe.operators.backprojection import backproject_values

# A signed byte k stands for scale * sinh(k / SOFTNESS): steps of scale / 32 near zero, and of 3% far from it.
SOFTNESS = 32
SCALES = {"hu": 120.0, "line_integral": 0.2, "uncertainty": 0.02}
MARGIN_VOXELS = 4
UNSEEN_BELOW_HU = -600  # black in every window
SLICES_PER_VIEW = 4


@dataclass(frozen=True)
class Stack:
    """Pictures at some positions along one axis, the most telling first. A layer is (position, row, column) bytes.

    The variants of a case have equal `shared` layers.
    """

    positions: list[int]
    shared: dict[str, np.ndarray]
    own: dict[str, np.ndarray]


@dataclass(frozen=True)
class Sections:
    """One variant in one case: axial, coronal and sagittal stacks on `grid`, and perhaps a fourth, of views.

    `detector` has the views' projection matrices, pixel shape and direction, and the line integral of the byte 255.
    `rmse_hu` is the delivered volume's error near metal, or without metal in the whole body.
    """

    grid: Grid
    stacks: list[Stack]
    detector: dict[str, object] | None
    rmse_hu: float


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
    slices: PositiveInt = 48,
) -> Sections:
    """Cut slices in three planes for the report's viewer, at full resolution, closest together round the metal.

    `restored` is the volume with its metal put back. `filled` and `reference_scan` add views, with `trace`,
    `true_trace` and the fill's uncertainty. In the slices, the uncertainty is a mean over the rays through each voxel.

    slices: the most that are kept in each plane, with a quarter as many views. The report drops what does not fit.
    """
    require_same_grid(volume.grid, reference.grid, regions.grid, (restored or volume).grid)
    device = compute_device(volume.hu)
    box = bounding_box(regions.limb | regions.solid_metal, MARGIN_VOXELS)
    grid = volume.grid.cropped(box)
    whole = [volume.hu, reference.hu, (restored or volume).hu, regions.limb]
    whole = [values[box].to(device) for values in whole]
    near_metal = regions.near_metal[box].to(device)
    error_hu = clipped_error_hu(whole[2], whole[1], near_metal if near_metal.any() else whole[3])
    if filled is not None and filled.uncertainty is not None:
        whole.append(backproject_values(filled.uncertainty.to(device), filled.geometry, grid) / filled.geometry.views)

    stacks = []
    for axis, positions in enumerate(_telling_slices(regions.solid_metal[box], regions.limb[box], slices)):
        values, truth, final, scored, *spread = (values.movedim(axis, 0)[positions] for values in whole)
        error = torch.where(values.maximum(truth) < UNSEEN_BELOW_HU, 0, values - truth)
        shared = {"twin": _encode(truth, "hu"), "scored": _bytes(scored)}
        own = {"error": _encode(error, "hu"), "metal": _encode(final * (final != values), "hu")}
        if spread:
            own["uncertainty"] = _encode(spread[0], "uncertainty")
        stacks.append(Stack(positions, shared, own))
    if filled is None or reference_scan is None:
        return Sections(grid, stacks, None, error_hu)
    traces = {"trace": trace, "true_trace": true_trace}
    views, detector = _views(filled, reference_scan, traces, slices // SLICES_PER_VIEW)
    return Sections(grid, [*stacks, views], detector, error_hu)


def halved(name: str, picture: np.ndarray) -> np.ndarray:
    """A slice of a layer in blocks of 2 x 2 pixels."""
    even = np.pad(picture, [(0, side % 2) for side in picture.shape], "edge")
    corners = np.stack([even[row::2, column::2] for row in (0, 1) for column in (0, 1)])
    if name in ("metal", "scored"):
        return corners.max(0) if name == "metal" else corners.min(0)
    mean = np.sinh(corners.view(np.int8) / np.float32(SOFTNESS)).mean(0)
    return (np.arcsinh(mean) * SOFTNESS).round().astype(np.int8).view(np.uint8)


def _views(
    filled: Projections, reference: Projections, traces: dict[str, Trace | None], count: int
) -> tuple[Stack, dict[str, object]]:
    require_same_geometry(filled, reference)
    geometry = filled.geometry
    views = _spread(0, np.ones(geometry.views), count, cyclic=True)
    values = filled.values[views]
    truth = reference.values[views].to(values.device)
    peak = max(float(truth.max()), 0.1)
    own = {"error": _encode(values - truth, "line_integral")}
    if filled.uncertainty is not None:
        own["uncertainty"] = _encode(filled.uncertainty[views], "uncertainty")
    for name, trace in traces.items():
        if trace is not None:
            require_same_geometry(filled, trace)
            own[name] = _bytes(trace.mask[views])
    detector = {
        "matrices": geometry.matrices[views].tolist(),
        "pixel_mm": list(geometry.pixel_mm),
        "rows_rise": bool(geometry.row_steps[0, 2] > 0),
        "peak": peak,
    }
    return Stack(views, {"twin": _bytes((255 * truth / peak).round().clamp(min=0))}, own), detector


def _telling_slices(metal: Tensor, limb: Tensor, count: int) -> list[list[int]]:
    """Slices along each axis. The first three meet in the metal, if there is any."""
    positions, candidates = [], metal if metal.any() else limb
    for axis in range(3):
        others = [other for other in range(3) if other != axis]
        # A slice with much metal and much limb shows the most.
        metal_area, limb_area = (mask.count_nonzero(others).numpy(force=True) for mask in (metal, limb))
        holds = candidates.reshape(len(candidates), -1).any(1).numpy(force=True)
        first = int((holds * np.sqrt(1 + metal_area) * (1 + limb_area) ** 2).argmax())
        candidates = candidates[first]
        positions.append(_spread(first, limb_area * (1 + 2 * metal_area / max(1, metal_area.max())), count))
    return positions


def _spread(first: int, interest: np.ndarray, count: int, cyclic: bool = False) -> list[int]:
    """Positions in an order in which every beginning is well spread, and denser where the interest is high."""
    chosen, gaps = [first], np.full(len(interest), np.inf)
    while len(chosen) < count:
        distances = np.abs(np.arange(len(interest)) - chosen[-1])
        gaps = np.minimum(gaps, np.minimum(distances, len(interest) - distances) if cyclic else distances)
        if not (merit := gaps * interest).any():
            break
        chosen.append(int(merit.argmax()))
    return chosen


def _encode(values: Tensor, quantity: str) -> np.ndarray:
    codes = ((values / SCALES[quantity]).asinh() * SOFTNESS).round().clamp(-127, 127)
    return codes.to(torch.int8).numpy(force=True).view(np.uint8)


def _bytes(values: Tensor) -> np.ndarray:
    return values.to(torch.uint8).numpy(force=True)
