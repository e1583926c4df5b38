"""The conditional score model: what a classical fill got wrong, given the view and what the other views saw."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marpipe.models.bands import amplified_bands, split_bands
from marpipe.models.model import Batch, Model, masked_mean
from marpipe.models.samplers import falling_levels, probability_flow
from marpipe.models.unet import NetworkSize, UNet

SIGMA_MIN, SIGMA_MAX = 0.03, 80.0
RESIDUAL = 0.02  # the typical error of a biharmonic fill
NORMAL_95TH_PERCENTILE = 1.645
_STD_PER_DEVIATION = math.sqrt(math.pi / 2)  # of a normal distribution
_NO_SIGNAL = 1.0  # the network's time for an infinite noise level


class Condition(NamedTuple):
    """What the network is told about a batch of views. Without a prior, `guided` is `plain` and `prior` is zero."""

    mask: Tensor
    plain: Tensor  # the biharmonic fill
    guided: Tensor  # the prior's projection plus the biharmonic fill of what remains
    prior: Tensor  # the prior's projection

    def select(self, views: Tensor) -> "Condition":
        return Condition(*(images[views] for images in self))

    def without_prior(self) -> "Condition":
        return Condition(self.mask, self.plain, self.plain, torch.zeros_like(self.plain))

    def channels(self) -> list[Tensor]:
        has_prior = self.prior.flatten(1).any(dim=1)[:, None, None]
        misfit = (self.guided - self.prior) * has_prior  # shows how far the prior can be trusted
        fine_misfit, coarse_misfit = split_bands(misfit, (4,))
        return [
            self.mask,
            *amplified_bands(self.guided),
            ((self.plain - self.guided) / RESIDUAL * 2).asinh(),
            (fine_misfit / 0.005).asinh(),
            (coarse_misfit / RESIDUAL).asinh(),
            has_prior.expand_as(misfit),
        ]


class Estimate(NamedTuple):
    """The posterior's centre, as a correction to the guided fill, and its mean absolute deviation."""

    correction: Tensor
    deviation: Tensor


class ConditionalScore(Model):
    """One call at an infinite noise level gives each pixel's centre and spread. The other levels denoise what is left.

    That remainder is divided by the spread, so it has unit size under a thin wire and in a wide band alike.
    """

    kind = "score"
    widening: Tensor

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=12, outputs=2, timed=True)
        self.register_buffer("widening", torch.zeros(2))  # power and log gain; see `calibrate`

    def estimate(self, channels: list[Tensor]) -> Estimate:
        nothing = torch.zeros_like(channels[1])
        correction, log_deviation = self.unet([*channels, *[nothing] * 3], nothing.new_full((1,), _NO_SIGNAL))
        return Estimate(RESIDUAL * correction, RESIDUAL / 2 * (4 * (log_deviation / 4).tanh()).exp())

    def denoise(self, noisy: Tensor, sigma: Tensor, channels: list[Tensor], estimate: Estimate) -> Tensor:
        """The expected remainder, with the preconditioning of Karras et al. 2022 for data of unit size."""
        sigma, mask = sigma.reshape(-1, 1, 1), channels[0]
        shrink = (1 + sigma**2).rsqrt()
        state = [noisy * shrink, (estimate.correction / RESIDUAL).asinh(), (estimate.deviation / RESIDUAL).log()]
        output = self.unet(channels + [image * mask for image in state], sigma.log() / 8)[0]
        return shrink**2 * noisy + sigma * shrink * output

    def sample(self, channels: list[Tensor], estimate: Estimate, noise: Tensor, steps: int) -> Tensor:
        """A correction to the guided fill, drawn from the posterior."""
        sigmas = falling_levels(SIGMA_MAX, SIGMA_MIN, steps, noise.device)
        remainder = probability_flow(partial(self.denoise, channels=channels, estimate=estimate), noise, sigmas)
        return estimate.correction + self.standard_deviation(estimate) * remainder / _STD_PER_DEVIATION

    def standard_deviation(self, estimate: Estimate) -> Tensor:
        power, log_gain = self.widening
        return _STD_PER_DEVIATION * estimate.deviation * (estimate.deviation / RESIDUAL) ** power * log_gain.exp()

    @torch.no_grad()
    def calibrate(self, batches: list[Batch]) -> None:
        """The network is too sure of anatomy like its training's. Fit a power law that makes 90% intervals hold."""
        pairs = []
        for batch in batches:
            estimate = self.estimate(Condition(*(batch[name] for name in Condition._fields)).channels())
            error = batch["truth"] - batch["guided"] - estimate.correction
            pairs.append(torch.stack([estimate.deviation, error.abs()])[:, batch["mask"]])
        deviation, error = torch.cat(pairs, dim=1).numpy(force=True)
        fifths = np.array_split(deviation.argsort(), 5)
        sizes = [np.median(deviation[fifth]) / RESIDUAL for fifth in fifths]
        reaches = [np.quantile(error[fifth] / deviation[fifth], 0.9) for fifth in fifths]
        factors = np.clip(np.divide(reaches, NORMAL_95TH_PERCENTILE * _STD_PER_DEVIATION), 0.2, 5)
        fitted = np.linalg.lstsq(np.vander(np.log(sizes), 2), np.log(factors), rcond=1e-2)[0]
        self.widening.copy_(torch.from_numpy(fitted))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        mask = batch["mask"]
        with_prior = torch.rand(len(mask), 1, 1, device=mask.device) < 0.85
        guided = torch.where(with_prior, batch["guided"], batch["plain"])
        channels = Condition(mask, batch["plain"], guided, batch["prior"] * with_prior).channels()
        estimate = self.estimate(channels)
        error = batch["truth"] - guided - estimate.correction
        spread = estimate.deviation.detach()
        remainder = error.detach() / spread
        # Without this, the few wide masks would take all of the network's effort.
        difficulty = ((spread * mask).sum((1, 2), keepdim=True) + RESIDUAL) / (mask.sum((1, 2), keepdim=True) + 1)

        few = slice(None, None, 8)  # denoising is the easier task
        clean = remainder[few].clamp(-10, 10)
        sigma = torch.empty_like(clean[:, :1, :1]).uniform_(math.log(SIGMA_MIN), math.log(SIGMA_MAX)).exp()
        given = Estimate(estimate.correction[few].detach(), spread[few])
        denoised = self.denoise(clean + sigma * torch.randn_like(clean), sigma, [c[few] for c in channels], given)
        return {
            "estimate": masked_mean(error.abs() / (RESIDUAL * difficulty).sqrt(), mask),
            "deviation": 0.1 * masked_mean(error.detach().abs() / estimate.deviation + estimate.deviation.log(), mask),
            "denoising": 0.05 * masked_mean((denoised - clean).square() * (1 + sigma**-2), mask[few]),
        }
