"""The fine detail of bone, which a clinical CT has blurred away."""

import math

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from marpipe.core.data import Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Triple
from marpipe.core.stage import Seed, stage
from marpipe.filters.blur import smoothed_mm
from marpipe.filters.morphology import bounding_box, dilate_mm
from marpipe.simulate.tissue import BONE_HU

_EDGE_MM = 1.0  # how far a CT's blur reaches to each side of an edge
_MEAN_MM = 4.0  # the width over which the mean is kept
_SPONGY_HU = (80, 160)  # the grain fades in over this range
_CORTEX_HU = (600, 1200)  # and over this one it fades to the cortex's share
_CORTEX_GRAIN = 0.25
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
    mineral = hu[box].clamp(min=0)  # so that an edge against air or fat is not taken for bone's
    low, high = -dilate_mm(-mineral, _EDGE_MM, spacing_mm), dilate_mm(mineral, _EDGE_MM, spacing_mm)
    near_bone = ((high > BONE_HU) & (mineral > 0)).float()

    # Each value moves away from the middle of its neighbours' range, but stays within that range.
    crisp = torch.lerp((low + high) / 2, mineral, 1 + sharpen).clamp_(low, high)
    spongy = _ramp(crisp, *_SPONGY_HU) - (1 - _CORTEX_GRAIN) * _ramp(crisp, *_CORTEX_HU)
    grain = _grain(crisp.shape, grain_mm, spacing_mm, seed, hu.device)
    change = (crisp - mineral).addcmul_(spongy, grain, value=strength_hu).mul_(near_bone)
    hu[box] += change.addcmul_(near_bone, _local_mean(change, near_bone, spacing_mm), value=-1)
    return volume.with_hu(hu)


def _ramp(hu: Tensor, start_hu: float, end_hu: float) -> Tensor:
    return (hu - start_hu).div_(end_hu - start_hu).clamp_(0, 1)


def _grain(shape: torch.Size, grain_mm: float, spacing_mm: Triple, seed: int, device: torch.device) -> Tensor:
    """A field of unit variance that is mostly near -1 or 1, as marrow or trabecula. It is the same on any device."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)
    field = smoothed_mm(noise, grain_mm / _FWHM, spacing_mm)
    field = field.mul_(1.5 / _rms(field)).tanh_()
    return field.div_(_rms(field))


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def _local_mean(values: Tensor, mask: Tensor, spacing_mm: Triple) -> Tensor:
    """The mean within the mask of values that are zero outside it, interpolated between blocks."""
    blocks = [min(size, math.ceil(_MEAN_MM / step)) for size, step in zip(values.shape, spacing_mm, strict=True)]
    total, weight = (F.avg_pool3d(part[None, None], blocks, ceil_mode=True) for part in (values, mask))
    means = F.interpolate(total / weight.clamp(min=1e-6), scale_factor=tuple(map(float, blocks)), mode="trilinear")
    return means[0, 0][tuple(map(slice, values.shape))]
