"""What the detector does to the beam that reaches it: blur, glare, lag and noise."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from marpipe.core.geometry import Geometry
from marpipe.filters.blur import widely_smoothed
from marpipe.physics.spectrum import MAX_LINE_INTEGRAL

GLARE = 0.06
GLARE_MM = (4.0, 20.0)
LAG = 0.02
LAG_FADING = 0.3

_MAX_POISSON_MEAN = 1e6  # above it the normal distribution is as good, and CUDA's counts could overflow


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


def with_glare(
    intensity: Tensor, geometry: Geometry, glare: float | Tensor = GLARE, widths_mm: Sequence[float] = GLARE_MM
) -> Tensor:
    """(1 - glare) I + glare G * I, where G is the mean of Gaussians with these sigmas. Differentiable."""
    veil = torch.stack([widely_smoothed(intensity, sigma_mm, geometry.pixel_mm) for sigma_mm in widths_mm]).mean(0)
    return intensity + glare * (veil - intensity)


class Lag:
    """A panel that gives a share of each view's signal to the later views. Call it on the views in their order.

        y_k = (1 - share) x_k + share h_k,  h_(k+1) = (1 - fading) h_k + fading x_k

    It starts as if it had long seen the first view, h_0 = x_0, so air reads 1 throughout.
    """

    def __init__(self, share: float = LAG, fading: float = LAG_FADING) -> None:
        self.share, self.fading = share, fading
        self.held: Tensor | None = None

    def __call__(self, intensity: Tensor) -> Tensor:
        if self.share == 0:
            return intensity
        held = intensity[0] if self.held is None else self.held
        views = []
        for view in intensity:
            views.append(view.lerp(held, self.share))
            held = held.lerp(view, self.fading)
        self.held = held
        return torch.stack(views)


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
