"""What the detector reads behind metal, with the unknowns of the beam and the detector as parameters."""

import torch
from torch import Tensor, nn

from marpipe.core.data import WATER_PER_MM
from marpipe.metal.veil import USUAL_WEIGHTS
from marpipe.physics.spectrum import tube_beam

USUAL_KV = 100
USUAL_TISSUE = 2.0  # the line integral of a limb
_NEGLIGIBLE = 0.002  # of the signal behind a limb
_DEEPEST = 30.0  # a smaller exponential would be a denormal number, which is slow


class RayModel(nn.Module):
    """I = P T + S, for the primary P that the tissue lets through, the metal's transmission T and the veil S.

    T = sum_E w(E) exp(-m(E) L), averaged over the pixel and blurred. L is the metal's line integral, w is the spectrum
    behind the tissue, and m is steel's attenuation, whose course titanium and cobalt share. m is scaled to a mean of 1
    behind a limb, so L is what thin metal would add there, whatever the spectrum.

    The parameters are the logarithms of factors on the usual values.
    """

    metal: Tensor
    water: Tensor
    usual_log_spectrum: Tensor
    usual_veil: Tensor

    def __init__(self) -> None:
        super().__init__()
        beam = tube_beam(USUAL_KV)
        weights, metal, water = (
            torch.tensor(values, dtype=torch.float32)
            for values in (beam.weights, beam.attenuation_per_mm("steel"), beam.attenuation_per_mm("water"))
        )
        water /= WATER_PER_MM
        kept = (weights.log() - USUAL_TISSUE * water).softmax(0) > _NEGLIGIBLE
        self.register_buffer("metal", metal[kept])
        self.register_buffer("water", water[kept])
        self.register_buffer("usual_log_spectrum", weights[kept].log())
        self.register_buffer("usual_veil", torch.tensor(USUAL_WEIGHTS))
        self.spectrum = nn.Parameter(torch.zeros_like(self.metal))
        self.veil = nn.Parameter(torch.zeros_like(self.usual_veil))
        self.blur = nn.Parameter(torch.zeros(()))

    @property
    def veil_weights(self) -> Tensor:
        return self.usual_veil * self.veil.exp()

    def strangeness(self) -> Tensor:
        """How far the parameters are from the usual. It decides what the rays leave open, as behind a lone wire.

        A heavy veil is held back hardest. It is made from the readings, so it would explain any of them.
        """
        return self.spectrum.square().sum() + (0.3 * self.veil.square() + 30 * (self.veil - 0.5).relu().square()).sum()

    def transmission(self, integrals: Tensor, tissue: Tensor, sides: Tensor) -> Tensor:
        """T of each pixel, from L (rays a pixel, pixels), the tissue's line integral and its neighbours' places."""
        log_spectrum = self.usual_log_spectrum + self.spectrum
        metal = self.metal / ((log_spectrum - USUAL_TISSUE * self.water).softmax(0) * self.metal).sum()
        spectrum = (log_spectrum[:, None] - self.water[:, None] * tissue).softmax(0)
        passed = ((-metal[:, None, None] * integrals).clamp(min=-_DEEPEST).exp().mean(1) * spectrum).sum(0)
        around = passed.index_select(0, sides.flatten()).view(sides.shape).mean(0)
        return passed.lerp(around, (self.blur - 2).sigmoid())
