"""The paper's circle and band masks, and the pixels that see real anatomy."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt

from marpipe.core.data import Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, stage
from marpipe.simulate.tissue import BODY_HU, occupied_box

_REACH_PIXELS = (60, 40)  # how far a mask's centre may lie from the middle row and the middle column


@stage
def circle_mask(
    geometry: Geometry,
    within: Trace | None = None,
    *,
    diameter_pixels: tuple[PositiveInt, PositiveInt] = (20, 60),
    seed: Seed = 0,
) -> Trace:
    """A disc in each view, centred within 60 rows and 40 columns of the detector's middle.

    `diameter_pixels` is the range of sizes. With `within`, such as `real_rays`, the discs keep to its pixels.
    """
    rows, columns = _offsets(geometry, within, diameter_pixels, seed)
    return _finished(rows**2 + columns**2 < 1, geometry, within)


@stage
def band_mask(
    geometry: Geometry,
    within: Trace | None = None,
    *,
    direction: Literal["horizontal", "vertical"] = "horizontal",
    width_pixels: tuple[PositiveInt, PositiveInt] = (20, 50),
    seed: Seed = 0,
) -> Trace:
    """A band across each view, centred within 60 rows or 40 columns of the detector's middle.

    A horizontal band hides whole rows. `width_pixels` is the range of sizes. With `within`, such as `real_rays`, the
    bands keep to its pixels.
    """
    rows, columns = _offsets(geometry, within, width_pixels, seed)
    return _finished((rows if direction == "horizontal" else columns).abs() < 1, geometry, within)


@stage
def real_rays(volume: Volume, geometry: Geometry) -> Trace:
    """The pixels whose rays stay within the volume's real slices for as long as they can be in the body."""
    device = compute_device(volume.hu)
    body = volume.grid.cropped(occupied_box(volume.hu - BODY_HU))
    # A point of a ray is source + depth (pixel - source), and the matrices' last row gives a point's depth.
    depths = geometry.matrices[:, 2] @ np.vstack([body.corner_points_mm().T, np.ones(8)])
    low_mm, high_mm = real_span_mm(volume)
    rows, columns = torch.arange(geometry.rows, device=device), torch.arange(geometry.columns, device=device)
    real = torch.ones(geometry.shape, dtype=torch.bool, device=device)
    for depth in depths.min(axis=1), depths.max(axis=1):
        first = geometry.sources[:, 2] + depth * (geometry.first_pixels - geometry.sources)[:, 2]
        terms = np.stack([first, depth * geometry.row_steps[:, 2], depth * geometry.column_steps[:, 2]])
        first_mm, row_mm, column_mm = torch.tensor(terms, dtype=torch.float32, device=device)[..., None, None]
        z_mm = first_mm + row_mm * rows[:, None] + column_mm * columns
        real &= (low_mm <= z_mm) & (z_mm <= high_mm)
    return Trace(real, geometry)


@stage
def restrict_trace(trace: Trace, within: Trace) -> Trace:
    """The pixels that are in both, such as the metal that lies over `real_rays`."""
    require_same_geometry(trace, within)
    return Trace(trace.mask & within.mask.to(trace.mask.device), trace.geometry)


def real_span_mm(volume: Volume) -> tuple[float, float]:
    """The z range of real slices. A volume that was never extended is real throughout."""
    bottom_mm, top_mm = volume.grid.z_span_mm
    low_mm, high_mm = volume.real_z_mm or (bottom_mm, top_mm)
    return max(low_mm, bottom_mm), min(high_mm, top_mm)


def _offsets(geometry: Geometry, within: Trace | None, sizes: tuple[int, int], seed: int) -> list[torch.Tensor]:
    """Each row's and each column's offset from its view's random centre, in halves of that view's random size."""
    if sizes[0] > sizes[1]:
        raise MarpipeError(f"A range of sizes is (smallest, largest), not {sizes}. Swap the two.")
    if within is not None and within.geometry != geometry:
        raise MarpipeError("`within` belongs to another geometry than the mask. Make both for the same one.")
    draws = np.random.default_rng(seed).random((geometry.views, 3))
    half = np.floor(sizes[0] + draws[:, 0] * (sizes[1] - sizes[0] + 1)) / 2
    offsets = []
    for axis, (pixels, reach) in enumerate(zip(geometry.shape[1:], _REACH_PIXELS, strict=True)):
        allowed = np.ones((1, pixels), bool) if within is None else within.mask.any(2 - axis).numpy(force=True)
        first, last = allowed.argmax(1) + half - 0.5, pixels - allowed[:, ::-1].argmax(1) - half - 0.5
        low, high = (np.clip((pixels - 1) / 2 + side * reach, first, last) for side in (-1, 1))
        centers = low + draws[:, 1 + axis] * (high - low)
        offset = torch.tensor((np.arange(pixels) - centers[:, None]) / half[:, None], dtype=torch.float32)
        offsets.append(offset.to(compute_device()).unsqueeze(2 - axis))
    return offsets


def _finished(mask: torch.Tensor, geometry: Geometry, within: Trace | None) -> Trace:
    trace = Trace(mask.expand(geometry.shape).contiguous(), geometry)
    return trace if within is None else restrict_trace(trace, within)
