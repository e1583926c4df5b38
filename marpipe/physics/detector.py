"""What happens between the patient and the numbers: scatter, blur and noise."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from marpipe.core.geometry import Geometry
from marpipe.physics.spectrum import MAX_LINE_INTEGRAL

SCATTER_SPREAD_MM = 50
_SCATTER_CELLS = 32
_MAX_POISSON_MEAN = 1e6  # above it the normal distribution is as good, and CUDA's counts could overflow


def scattered(transmission: Tensor, geometry: Geometry) -> Tensor:
    """Forward scatter, up to a factor: -I log I, spread by a Gaussian of 50 mm on the detector."""
    cells = adaptive_avg_pool2d(transmission, _SCATTER_CELLS)
    spreads = []
    for pixels, pitch_mm in zip(geometry.shape[1:], geometry.pixel_mm, strict=True):
        cell_centers = (np.arange(_SCATTER_CELLS) + 0.5) * pixels / _SCATTER_CELLS
        apart_mm = np.subtract.outer(np.arange(pixels) + 0.5, cell_centers) * pitch_mm
        spreads.append(cells.new_tensor(-0.5 * (apart_mm / SCATTER_SPREAD_MM) ** 2).softmax(dim=1))
    return spreads[0] @ -cells.xlogy(cells) @ spreads[1].T


def blurred(intensity: Tensor, geometry: Geometry, blur_mm: float) -> Tensor:
    """Diffusion over the detector, whose spread has the standard deviation `blur_mm` however small that is."""
    for axis, pitch_mm in zip((1, 2), geometry.pixel_mm, strict=True):
        variance = (blur_mm / pitch_mm) ** 2
        steps = math.ceil(3 * variance)  # a step of variance 1/3 is the nearest to a Gaussian
        for _ in range(steps):
            padded = pad(intensity, (0, 0, 1, 1) if axis == 1 else (1, 1, 0, 0), mode="replicate")
            before, after = (padded.narrow(axis, start, intensity.shape[axis]) for start in (0, 2))
            intensity = intensity.lerp(before.lerp(after, 0.5), variance / steps)
    return intensity


def counted(intensity: Tensor, photons: float, electronic_noise: float, generator: torch.Generator) -> Tensor:
    """I / I0 with Poisson and electronic noise. A starved pixel reads one photon, so that it has a logarithm."""
    mean = intensity * photons
    exact = mean.clamp(max=_MAX_POISSON_MEAN)
    normal_sd = (mean - exact).add_(electronic_noise**2).sqrt_()
    normal = torch.randn(mean.shape, generator=generator, device=mean.device)
    return torch.poisson(exact, generator).add_(mean - exact).addcmul_(normal, normal_sd).clamp_(min=1).div_(photons)


def line_integral(intensity: Tensor) -> Tensor:
    """-log(I / I0), kept finite."""
    return intensity.clamp(min=math.exp(-MAX_LINE_INTEGRAL)).log_().neg_()
