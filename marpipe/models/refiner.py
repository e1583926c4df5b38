"""A network that corrects an inpainted view with the rays through metal, and with the other views' fine detail."""

from typing import NamedTuple

import torch
from torch import Tensor

from marpipe.filters.morphology import dilate
from marpipe.models.bands import amplified_bands, split_bands
from marpipe.models.model import Batch, Model
from marpipe.models.unet import NetworkSize, UNet

ERROR = 0.02  # of the inpainting, typically
REACH_PIXELS = 3  # beside the trace, where blur and glare leave some of the metal
DEPARTURES = "deviation", "single_view", "misfit", "noise", "beyond_prior", "detail"  # they grow with that error


class Evidence(NamedTuple):
    """What the network is told about a batch of views. All but the first three are line integrals."""

    mask: Tensor
    visibility: Tensor  # the primary's share of the reading
    contrast: Tensor  # the same without the metal, which scales all detail
    inpainted: Tensor
    deviation: Tensor  # the inpainting's own estimate of its error
    single_view: Tensor  # how the view's own biharmonic inpainting differs
    metal: Tensor  # what the fitted metal adds
    misfit: Tensor  # the reading less the model's
    noise: Tensor  # the reading's standard deviation
    beyond_prior: Tensor  # the inpainting less the multi-view prior's projection
    detail: Tensor  # what all views together say of that

    def select(self, views: Tensor) -> "Evidence":
        return Evidence(*(images[views] for images in self))

    def channels(self) -> list[Tensor]:
        misfit = self.misfit.clamp(-0.5, 0.5)
        trusted = misfit * self.visibility / (self.visibility.square() + 0.1 + (self.noise / 0.08).square())
        fine_beyond, coarse_beyond = split_bands(self.beyond_prior, (8,))
        return [
            self.mask,
            2 * self.visibility - 1,
            2 * self.contrast - 1,
            *amplified_bands(self.inpainted)[:3],
            (self.deviation / ERROR).asinh(),
            (self.single_view / ERROR).asinh(),
            (2 * self.metal).asinh(),
            (2 * split_bands(self.metal, (2,))[0] / 0.1).asinh(),
            (misfit / ERROR).asinh(),
            (trusted / ERROR).asinh(),
            (self.noise / ERROR + 0.05).log(),
            (2 * fine_beyond / ERROR).asinh(),
            (coarse_beyond / ERROR).asinh(),
            (4 * self.detail / ERROR).asinh(),
        ]


class Refiner(Model):
    """Gives what the inpainting lacks, in and just beside the trace.

    The loss weighs the error's frequencies along the rows by the ramp filter, and so is, by Parseval's theorem and the
    Fourier slice theorem, the squared error in the volume.
    """

    kind = "refiner"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=16, outputs=1)

    def correction(self, evidence: Evidence) -> Tensor:
        return ERROR * self.unet(evidence.channels())[0] * dilate(evidence.mask, REACH_PIXELS, axes=(1, 2))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        evidence = Evidence(*(batch[name] for name in Evidence._fields))
        reached = dilate(evidence.mask, REACH_PIXELS, axes=(1, 2))
        before = batch["error"] * reached
        after, before = (_in_volume(error) for error in (before - self.correction(evidence), before))
        floor = reached.sum((1, 2)) * (0.1 * ERROR) ** 2 / 10
        # The share of the error that is left. Hard views count for more, but not for so much that a few take over.
        weights = (before + floor) ** 0.35
        return {"error": (((after + floor) / (before + floor)).sqrt() * weights).sum() / weights.sum()}


def _in_volume(error: Tensor) -> Tensor:
    """sum |f| |E(f)|^2 of each image. The rows are mirrored, so that a window's border is no edge."""
    spectrum = torch.fft.rfft(torch.cat([error, error.flip(2)], dim=2), norm="ortho")
    frequencies = torch.linspace(0, 0.5, spectrum.shape[2], device=error.device)
    return ((spectrum.real.square() + spectrum.imag.square()) * (frequencies + 0.004)).sum((1, 2))
