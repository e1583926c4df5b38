"""The paper's score model: a denoiser of whole projections under the variance-exploding SDE."""

import torch
from torch import Tensor

from marpipe.learning.bands import split_bands
from marpipe.learning.model import Batch, Model
from marpipe.learning.unet import NetworkSize, UNet

SIGMA_MIN, SIGMA_MAX = 0.01, 128.0

# For each band: the typical size of a projection in it, and the size of unit white noise.
_BAND_SIZES = ((0.005, 0.9), (0.01, 0.22), (0.08, 0.16), (1.5, 0.045))


def noise_level(time: Tensor) -> Tensor:
    """sigma(t) = sigma(0) (sigma(1) / sigma(0))^t, for t from 0 to 1."""
    return SIGMA_MIN * (SIGMA_MAX / SIGMA_MIN) ** time


class UnconditionalScore(Model):
    """D(x, sigma) is a Wiener filter of x plus the network's correction; the score is (D - x) / sigma^2."""

    kind = "score_pc"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=4, outputs=1, timed=True)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma.reshape(-1, 1, 1)
        channels, filtered = [], torch.zeros_like(noisy)
        for band, (signal, noise) in zip(split_bands(noisy), _BAND_SIZES, strict=True):
            variance = signal**2 + (noise * sigma) ** 2
            channels.append(band * variance.rsqrt())
            filtered = filtered.addcmul(band, signal**2 / variance)
        return filtered.addcmul(self.unet(channels, sigma.log() / 8)[0], _typical_error(sigma))

    def score(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return (self.denoise(noisy, sigma) - noisy) / sigma**2

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        truth = batch["truth"]
        # The low levels decide a fill, so they are drawn more often.
        sigma = noise_level(torch.rand(len(truth), 1, 1, device=truth.device) ** 1.3)
        error = self.denoise(truth + sigma * torch.randn_like(truth), sigma) - truth
        return {"denoising": (error / _typical_error(sigma)).square().mean()}


def _typical_error(sigma: Tensor) -> Tensor:
    return 0.05 * sigma**0.55
