"""A CT's metal and streaks over other tissue, which costs far less than simulating another CT."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marpipe.core.data import AIR_HU
from marpipe.models.ct import METAL_SHARE
from marpipe.simulate.clinical import SimulatedCt
from marpipe.simulate.tissue import BODY_HU, BONE_HU
from marpipe.training.scenes import log_uniform

_LOWEST_CLIP_HU = 2976


def transplanted(simulated: SimulatedCt, donor: Tensor, rng: np.random.Generator) -> SimulatedCt:
    """The body keeps its outline and is filled from random slices of `donor`. What the scale clipped stays clipped.

    Now and then the streaks are weakened or left out, since a CT that needs little must get little.
    """
    ct, twin, metal = simulated.ct.hu, simulated.twin.hu, simulated.metal.hu
    tissue = torch.stack([_laid_under(share, donor[int(rng.integers(len(donor)))], rng) for share in metal])
    lowest, highest = ct.min().clamp(max=AIR_HU), ct.max().clamp(min=_LOWEST_CLIP_HU)
    tissue = twin.lerp(tissue, ((twin + 800) / 600).clamp(0, 1)).round().clamp(max=highest)
    strength = float(np.clip(rng.uniform(-0.3, 0.5), 0, 1)) if rng.random() < 0.3 else 1
    kept = (ct == highest) | (metal > 0.5) if strength == 1 else metal > METAL_SHARE
    streaked = torch.where(kept, ct, (tissue + strength * (ct - twin)).clamp(lowest, highest))
    return SimulatedCt(simulated.ct.with_hu(streaked), simulated.twin.with_hu(tissue), simulated.metal)


def _laid_under(metal: Tensor, donor: Tensor, rng: np.random.Generator) -> Tensor:
    """The donor's slice, turned and scaled, with a point of its bone or its body under the metal."""
    turn, scale = rng.uniform(0, 2 * math.pi), log_uniform(0.55, 1.3, rng)
    matrix = scale * metal.new_tensor([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    pixels = torch.cartesian_prod(*(torch.arange(length, device=metal.device) for length in metal.shape)).float()
    places = (pixels - _any_of(metal > 0.1, rng)) @ matrix + _any_of(
        donor > int(rng.choice((BODY_HU, BONE_HU, 900))), rng
    )
    grid = ((2 * places + 1) / places.new_tensor(donor.shape) - 1).flip(1).view(1, *metal.shape, 2)
    warped = functional.grid_sample(donor[None, None], grid, "bicubic", "reflection", align_corners=False)[0, 0]
    if rng.random() < 0.12:  # a phantom of two plastics
        return torch.where(warped > 300, rng.uniform(400, 2000), torch.where(warped > BODY_HU, 40.0, AIR_HU))
    return (warped + (warped - 300).relu() * rng.uniform(-0.2, 0.5)).clamp(AIR_HU, 3400)


def _any_of(mask: Tensor, rng: np.random.Generator) -> Tensor:
    """A random pixel of the mask, or of the image if the mask is empty."""
    pixels = (mask if mask.any() else ~mask).nonzero()
    return pixels[int(rng.integers(len(pixels)))]
