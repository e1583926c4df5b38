"""The paper's score model: a denoiser of whole projections under the variance-exploding SDE."""

import torch
from torch import Tensor

from marpipe.models.bands import amplified_bands
from marpipe.models.model import Batch, Model
from marpipe.models.unet import NetworkSize, UNet
from marpipe.models.wiener import wiener_filter

SIGMA_MIN, SIGMA_MAX = 0.01, 128.0


class UnconditionalScore(Model):
    """D(x, sigma) is a Wiener filter of x plus the network's correction; the score is (D - x) / sigma^2."""

    kind = "score_pc"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=6, outputs=1, timed=True)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma.reshape(-1, 1, 1)
        filtered, sharper = wiener_filter(noisy, torch.stack([sigma, sigma / 5]))
        scale = _typical_error(sigma)
        channels = [(noisy - filtered) / sigma, ((sharper - filtered) / scale).asinh(), *amplified_bands(filtered)]
        return filtered.addcmul(self.unet(channels, sigma.log() / 8)[0], scale)

    def score(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return (self.denoise(noisy, sigma) - noisy) / sigma**2

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        truth = batch["truth"]
        # The low levels decide a fill, so they are drawn more often.
        time = torch.rand(len(truth), 1, 1, device=truth.device) ** 1.3
        sigma = SIGMA_MIN * (SIGMA_MAX / SIGMA_MIN) ** time
        error = self.denoise(truth + sigma * torch.randn_like(truth), sigma) - truth
        return {"denoising": (error / _typical_error(sigma)).square().mean()}


def _typical_error(sigma: Tensor) -> Tensor:
    return 0.05 * sigma**0.55
