"""Model-based iterative reconstruction, from coarse voxels to fine ones.

It seeks the attenuation u >= 0 that minimises

    (y - A u)' W F W (y - A u) + sum of grad(u)' D grad(u)

A projects, W weights the rays and F is the solver's ramp-like filter. D, of `EdgeDiffusion`, follows the edges of u.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from marpipe.core.data import AIR_HU, Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.filters.binning import by_overlap
from marpipe.filters.morphology import bounding_box
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.operators.memory import free_bytes, require_host_memory
from marpipe.operators.projection import line_integrals
from marpipe.reconstruction.grids import FINEST_PIXELS, binned
from marpipe.reconstruction.solver import Level, Rays, fit_volume, subset_count, typical_attenuation
from marpipe.reconstruction.support import beam_box_mm, box_mm, continued, grid_over, views_seeing, within
from marpipe.reconstruction.survey import noise_in_air

_OUTLINE = Level(across=24, along=24, steps=20, edge=2.6, rates=(0.3, 0.3))
_COARSE = Level(across=48, along=48, steps=40, edge=2.6, rates=(0.6, 0.4))
_FINAL = replace(_COARSE, steps=32, rates=(0.5, 0.45), momentum=0.8)  # more momentum amplifies the subsets' noise

_EDGE = 0.04  # of the tissue's attenuation, from one voxel to the next; a smaller one lets sharp edges ring
_FDK_NOISE = 0.6  # the gain of a ramp filter and a bilinear backprojection, for white noise
_PASSES = 3  # the fewest times that the last level uses each view
_FEWEST_VOXELS = 8  # along any side of the field of view, so that a thin beam meets some
_FINE_WIDTH = 1.2  # fields of view
_AIR = 0.08  # of the typical attenuation, or of water's if that is lower
_DARKEST = 20.0  # no measured line integral is larger
_COPIES = 32  # of the volume, that the solver holds


@stage
def mbir(
    scan: Projections,
    trace: Trace | None = None,
    *,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    smoothing: PositiveFloat = 1,
    steps: PositiveInt | None = None,
) -> Volume:
    """Reconstruct by weighted least squares with an edge-preserving prior, leaving out the rays of the `trace`.

    It takes any orbit, and anatomy wider than the field of view. With a trace, the volume shows no metal.

    shape, spacing_mm: the volume's voxels (z, y, x). They default to the field of view.
    smoothing: scales the contrast below which an edge is smoothed away. That contrast follows the scan's noise.
    steps: updates at the finest level, each from about 15 views. The default is 32, and more for a helix or for
        over 150 views.
    """
    geometry, wanted = scan.geometry, scan.geometry.grid(shape, spacing_mm)
    require_host_memory(wanted.shape, 0)
    rays, sizes_mm = _weighted_rays(scan, trace), _voxel_sizes_mm(geometry, wanted)
    # In units of the object's own attenuation, one set of constants suits any scan.
    typical_per_mm = typical_attenuation(rays.values, geometry.field_of_view_mm[1]) or scan.water_per_mm
    noise, water = _noise_per_mm(rays, sizes_mm[-1][2]) / typical_per_mm, scan.water_per_mm / typical_per_mm
    rays, air = replace(rays, values=rays.values / typical_per_mm), _AIR * min(water, 1)

    volume, grid, heights = _outline(rays, sizes_mm[0], water, air)
    _require_memory(_finest_grid(grid, geometry, wanted, sizes_mm[-1])[1], volume.device)
    for size_mm in sizes_mm[1:-1]:
        finer = grid_over(box_mm(grid), size_mm)
        start, grid = by_overlap(volume, grid, finer), finer
        volume = fit_volume(start, grid, binned(rays, grid.spacing_mm), _stretched(_COARSE, heights))

    inner, fine = _finest_grid(grid, geometry, wanted, sizes_mm[-1])
    start, rays = by_overlap(volume[inner], grid.cropped(inner), fine), binned(rays, fine.spacing_mm)
    tissue = float(start[start > air].median().nan_to_num(1))
    volume[inner] = 0  # what lies further out keeps its coarse voxels, and is taken off the rays
    rays = replace(rays, values=rays.values - line_integrals(volume, grid, rays.geometry))
    level, count = _stretched(_FINAL, heights), subset_count(rays.geometry)
    steps = steps or max(level.steps, _PASSES * count)
    edge = smoothing * math.hypot(_EDGE * tissue, noise) * geometry.field_of_view_mm[1] / fine.spacing_mm[2]
    volume = fit_volume(start, fine, rays, replace(level, steps=steps, edge=edge, averaged=min(steps, count)))

    hu = by_overlap(volume, fine, wanted).mul_(views_seeing(geometry, wanted, volume.device) > 0)
    hu.mul_(1000 / water).add_(AIR_HU)
    return Volume(hu, wanted.spacing_mm, to_patient=geometry.to_patient, water_per_mm=scan.water_per_mm)


def _weighted_rays(scan: Projections, trace: Trace | None) -> Rays:
    """A ray darker than the usual one counts less, with its transmission, and one in the trace not at all."""
    device = compute_device(scan.values)
    values, geometry, known = scan.values.to(device), scan.geometry, torch.ones((), device=device)
    if trace is not None:
        require_same_geometry(scan, trace)
        mask = trace.mask.to(device)
        if not (views := (~mask).flatten(1).any(dim=1).nonzero().flatten().tolist()):
            raise MarpipeError("The trace covers every ray of the scan. Check that it is True on metal only.")
        # The fill starts the voxels that no ray crosses, and completes the bins at the trace's rim.
        values, geometry, known = biharmonic_fill(values[views], mask[views]), geometry.select(views), ~mask[views]
    return Rays(values, (_usual_integral(values) - values).clamp_(max=0).exp_().mul_(known), geometry)


def _usual_integral(values: Tensor) -> float:
    """The mean with each ray weighted by its own integral, so that air does not count."""
    return float(values.square().mean() / values.abs().mean().clamp(min=1e-12))


def _noise_per_mm(rays: Rays, voxel_mm: float) -> float:
    """About the standard deviation that FDK would leave in such voxels."""
    pixel_mm = rays.geometry.pixel_at_isocenter_mm
    in_a_ray = float(noise_in_air(rays.values, order=3)) * math.exp(min(_usual_integral(rays.values), _DARKEST) / 2)
    return _FDK_NOISE * in_a_ray * pixel_mm / max(pixel_mm, voxel_mm) ** 2 / math.sqrt(rays.geometry.views)


def _voxel_sizes_mm(geometry: Geometry, wanted: Grid) -> list[np.ndarray]:
    """Those of each level. They halve from the outline's, and end at the wanted ones or as near as makes sense."""
    field_mm, finest_mm = geometry.field_of_view_mm, FINEST_PIXELS * geometry.pixel_at_isocenter_mm

    def size_mm(across: int) -> np.ndarray:
        return np.maximum(np.minimum(field_mm[1] / across, field_mm / _FEWEST_VOXELS), finest_mm)

    final_mm = np.clip(wanted.spacing_mm, finest_mm, size_mm(_COARSE.across))
    halvings = max(1, round(math.log2(field_mm[1] / final_mm[1:].min() / _COARSE.across)))
    counts = [_OUTLINE.across, *(_COARSE.across * 2**halving for halving in range(halvings))]
    return [*(np.maximum(size_mm(count), final_mm) for count in counts), final_mm]


def _outline(rays: Rays, size_mm: np.ndarray, water: float, air: float) -> tuple[Tensor, Grid, float]:
    """A rough volume, cropped to the field of view and what lies round it, and how many beams' heights it is long.

    Truncated rays leave the level of the whole volume open. Continuing them settles it, as it does for FDK.
    """
    field_mm, wide = rays.geometry.field_of_view_mm, continued(binned(rays, tuple(size_mm)), water)
    grid = grid_over(beam_box_mm(wide.geometry, field_mm[1]), size_mm)
    volume = fit_volume(wide.values.new_zeros(grid.shape), grid, wide, _OUTLINE)
    views = views_seeing(rays.geometry, grid, volume.device)
    field = within(grid, field_mm).to(volume.device)
    box = bounding_box(field | (volume > air) & (views > 0), 1)
    return volume[box], grid.cropped(box), rays.geometry.views / max(float(views.max()), 1)


def _stretched(level: Level, heights: float) -> Level:
    """On a helix only some of a step's views see a voxel, so it takes more steps, each with less diffusion."""
    return replace(
        level, steps=round(level.steps * heights), rates=(level.rates[0] / heights, level.rates[1] / heights)
    )


def _finest_grid(coarse: Grid, geometry: Geometry, wanted: Grid, size_mm: np.ndarray) -> tuple[tuple[slice, ...], Grid]:
    """The coarse voxels round the field of view and the wanted grid, and fine ones for them that line up with it."""
    inner = bounding_box(within(coarse, np.maximum(_FINE_WIDTH * geometry.field_of_view_mm, wanted.size_mm)), 1)
    return inner, grid_over(box_mm(coarse.cropped(inner)), size_mm, wanted.first_voxel_mm)


def _require_memory(grid: Grid, device: torch.device) -> None:
    if (needed := 4 * _COPIES * math.prod(grid.shape)) > (free := free_bytes(device)):
        raise MarpipeError(
            f"mbir fits all of the field of view, here a {grid}, and needs about {needed / 1e9:.1f} GB for that, but "
            f"{device} has {free / 1e9:.1f} GB free. Ask for a larger spacing_mm."
        )
