"""Scatter from the patient, by superposing kernels on the primary image."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from marpipe.core.geometry import Geometry
from marpipe.filters.blur import widely_smoothed

# With no grid: scatter over primary for each unit of line integral, behind 100 mm of water in the paper's C-arm.
REAL_SCATTER = 0.1
FIELD_MM = 300.0

# Fitted to Monte Carlo runs in water, from a limb to a pelvis, with air gaps of 100 to 900 mm (docs/physics.md).
_COHERENT_SHARE = 0.29
_COHERENT_RADIANS = 0.092
_COMPTON_SHARE = 3.54
_COMPTON_RADIANS = 0.63
_BUILD_UP = 0.227
_LEAST_AIR_GAP_MM = 50.0  # scatter starts inside the patient, even if the detector touches the skin
_CELLS_PER_SIGMA = 6
_LEAST_INTENSITY = 1e-12

_SIMPLE_SPREAD_MM = 50.0
_SIMPLE_CELLS = 32


def scattered(
    primary: Tensor,
    geometry: Geometry,
    scatter: float | Tensor = REAL_SCATTER,
    *,
    spread_mm: float | None = None,
    field_mm: float = FIELD_MM,
) -> Tensor:
    """The scatter S / I0 that goes with primary images I / I0 (views, rows, columns). Differentiable.

        S = scatter (a G_narrow * (p I) + b G_wide * (p I^(1 - c))),  p = -log I

    p I is what scatters once and still gets out, so metal shields it. Coherent scatter stays near its ray. Compton
    scatter goes wide, and builds up in a thick patient. Both Gaussians are fixed in angle, so they widen with the air
    gap; `spread_mm` sets the narrow one's sigma instead. A detector smaller than `field_mm` is a window on a beam of
    that size, in which the patient continues as at the detector's border.
    """
    gap_mm = max(air_gap_mm(geometry), _LEAST_AIR_GAP_MM)
    narrow_mm = spread_mm or _COHERENT_RADIANS * gap_mm
    depth = -primary.clamp(_LEAST_INTENSITY, 1).log()
    once = depth * primary
    built_up = once * torch.exp(_BUILD_UP * depth)

    size_mm = np.multiply(primary.shape[-2:], geometry.pixel_mm)
    cells = np.minimum(np.ceil(size_mm * _CELLS_PER_SIGMA / narrow_mm), primary.shape[-2:]).astype(int).tolist()
    cell_mm = tuple((size_mm / cells).tolist())
    coherent = _spread(adaptive_avg_pool2d(once, cells), narrow_mm, cell_mm, field_mm)
    compton = _spread(adaptive_avg_pool2d(built_up, cells), _COMPTON_RADIANS * gap_mm, cell_mm, field_mm)
    coarse = scatter * (_COHERENT_SHARE * coherent + _COMPTON_SHARE * compton)
    return interpolate(coarse[None], primary.shape[-2:], mode="bilinear")[0]


def simply_scattered(primary: Tensor, geometry: Geometry, scatter: float, *, spread_mm: float | None = None) -> Tensor:
    """S = scatter G * (-I log I), with one Gaussian of 50 mm that ignores the air gap and the size of the field."""
    cells = adaptive_avg_pool2d(primary, _SIMPLE_CELLS)
    spreads = []
    for pixels, pitch_mm in zip(geometry.shape[1:], geometry.pixel_mm, strict=True):
        cell_centers = (np.arange(_SIMPLE_CELLS) + 0.5) * pixels / _SIMPLE_CELLS
        apart_mm = np.subtract.outer(np.arange(pixels) + 0.5, cell_centers) * pitch_mm
        spreads.append(cells.new_tensor(-0.5 * (apart_mm / (spread_mm or _SIMPLE_SPREAD_MM)) ** 2).softmax(dim=1))
    return scatter * (spreads[0] @ -cells.xlogy(cells) @ spreads[1].T)


def air_gap_mm(geometry: Geometry) -> float:
    """The distance from the isocentre to the detector's plane, as a median over the views."""
    normals = np.cross(geometry.column_steps, geometry.row_steps)
    return float(np.median(np.abs((geometry.centers * normals).sum(1)) / np.linalg.norm(normals, axis=1)))


def _spread(sources: Tensor, sigma_mm: float, cell_mm: tuple[float, float], field_mm: float) -> Tensor:
    """A Gaussian blur of sources that continue to the edge of the field, and are zero beyond it."""
    rows, columns = sources.shape[-2:]
    down, across = (
        max(0, math.floor((field_mm / pitch_mm - count) / 2 + 0.5))
        for count, pitch_mm in zip((rows, columns), cell_mm, strict=True)
    )
    field = pad(sources, (across, across, down, down), mode="replicate")
    spread = widely_smoothed(pad(field, (1, 1, 1, 1)), sigma_mm, cell_mm)
    return spread.narrow(-2, down + 1, rows).narrow(-1, across + 1, columns)
