"""The fine detail of bone, which a clinical CT has blurred away."""

import math

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid, Triple
from marpipe.core.stage import Seed, stage
from marpipe.filters.morphology import bounding_box, dilate_mm
from marpipe.simulate.implants import sample
from marpipe.simulate.tissue import BONE_HU

_EDGE_MM = 1.0  # how far a CT's blur reaches to each side of an edge
_MEAN_MM = 4.0  # the width over which the mean is kept
_SPONGY_HU = (80, 160)  # the grain fades in over this range
_CORTEX_HU = (600, 1200)  # and over this one it fades to the cortex's share
_CORTEX_GRAIN = 0.25
_TILE = (113, 127, 109)  # voxels, after which the grain repeats
_FWHM = math.sqrt(8 * math.log(2))


@stage
def texture_bone(
    volume: Volume,
    *,
    seed: Seed = 0,
    grain_mm: PositiveFloat = 1.0,
    strength_hu: NonNegativeFloat = 130,
    sharpen: NonNegativeFloat = 1.5,
) -> Volume:
    """Give bone a trabecular texture and a crisp cortex, and keep its local mean.

    seed: which texture.
    grain_mm: the width of a trabecula or a pore.
    strength_hu: the texture's standard deviation in spongy bone. Dense cortex gets a quarter of it.
    sharpen: what is added to the slope of bone's edges, as a share of that slope. 0 leaves them as they are.
    """
    hu, spacing_mm = volume.hu.to(compute_device(volume.hu), copy=True), volume.spacing_mm
    if not (is_bone := hu > BONE_HU).any():
        return volume.with_hu(hu)
    box = bounding_box(is_bone, padding=math.ceil(2 * _EDGE_MM / min(spacing_mm)))
    # Clipped, so that an edge against air or fat is not taken for bone's. Short integers make the filters fast.
    clipped = hu[box].clamp(0, torch.iinfo(torch.int16).max).short()
    lows, highs = -dilate_mm(-clipped, _EDGE_MM, spacing_mm), dilate_mm(clipped, _EDGE_MM, spacing_mm)
    at = ((highs >= BONE_HU) & (clipped > 0)).nonzero(as_tuple=True)
    blurred = hu[box][at]
    low, high = lows[at].minimum(blurred), highs[at].maximum(blurred)

    # Each value moves away from the middle of its neighbours' range, but stays within that range.
    crisp = torch.lerp((low + high) / 2, blurred, 1 + sharpen).clamp_(low, high)
    spongy = _ramp(crisp, *_SPONGY_HU) - (1 - _CORTEX_GRAIN) * _ramp(crisp, *_CORTEX_HU)
    tile = _grain(grain_mm, spacing_mm, seed).to(hu.device)
    grain = tile[tuple(index % size for index, size in zip(at, tile.shape, strict=True))]
    change = crisp - blurred + strength_hu * spongy * grain
    change -= _local_mean(change, at, volume.grid.cropped(box))
    hu[box][at] = blurred + change - change.mean()  # interpolated means leave a little over
    return volume.with_hu(hu)


def _ramp(hu: Tensor, start_hu: float, end_hu: float) -> Tensor:
    return (hu - start_hu).div_(end_hu - start_hu).clamp_(0, 1)


def _grain(grain_mm: float, spacing_mm: Triple, seed: int) -> Tensor:
    """A periodic field of unit variance that is mostly near -1 or 1, as marrow or trabecula."""
    from scipy import ndimage

    noise = np.random.default_rng(seed).standard_normal(_TILE, dtype=np.float32)
    sigma_mm = 1.1 * grain_mm / _FWHM  # the tanh below makes the grain a tenth finer
    field = ndimage.gaussian_filter(noise, np.divide(sigma_mm, spacing_mm), mode="wrap")
    field = np.tanh(1.5 * field / field.std())
    return torch.from_numpy(field / field.std())


def _local_mean(values: Tensor, at: tuple[Tensor, ...], grid: Grid) -> Tensor:
    """The mean of the values at some of a grid's voxels, interpolated between blocks."""
    blocks = Grid(np.ceil(grid.size_mm / _MEAN_MM).astype(int).tolist(), _MEAN_MM)
    from_corner_mm = (torch.stack(at, dim=1) + 0.5) * values.new_tensor(grid.spacing_mm)
    block = (from_corner_mm / _MEAN_MM).long().unbind(1)
    points_mm = (from_corner_mm - values.new_tensor(blocks.size_mm / 2)).flip(1)
    total, count = (
        sample(values.new_zeros(blocks.shape).index_put_(block, part, accumulate=True), blocks, points_mm)
        for part in (values, torch.ones_like(values))
    )
    return total / count
