"""Noise for a scan that has none."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from marpipe.core.data import Projections
from marpipe.core.device import compute_device
from marpipe.core.stage import Seed, stage
from marpipe.operators.slabs import by_slabs
from marpipe.physics.detector import counted, line_integral


@stage
def add_noise(
    scan: Projections, *, photons: PositiveFloat = 1e5, electronic_noise: NonNegativeFloat = 0, seed: Seed = 0
) -> Projections:
    """Add counting noise to a noise-free scan.

    `photons` is a pixel's mean count in air, and `electronic_noise` the readout's standard deviation in photons.
    """
    device = compute_device(scan.values)
    generator = torch.Generator(device).manual_seed(seed)

    def noisy(values: Tensor) -> Tensor:
        return line_integral(counted(values.neg().exp_(), photons, electronic_noise, generator))

    return scan.with_values(by_slabs(noisy, scan.values.to(device)))
