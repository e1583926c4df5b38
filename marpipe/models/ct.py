"""The two networks that correct a reconstructed CT, slice by slice. They count in pixels, so no size is assumed."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from marpipe.filters.morphology import dilate
from marpipe.models.bands import split_bands
from marpipe.models.model import Batch, Model
from marpipe.models.unet import NetworkSize, UNet

METAL_SHARE = 0.15  # of a voxel, from which it counts as metal; a wire in a thick slice fills no more
TISSUE_HU = (-1100.0, 4000.0)
_BONE_HU = 400
_TOLERATED_HU = 8.0  # an error under which nothing is to be gained


class CtPrior(Model):
    """Finds the metal by its brightness, its shape and its streaks together, and guesses the slice without it."""

    kind = "ct_prior"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=5, outputs=3)

    def guess(self, ct: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds of metal, and the tissue. A gate lets the network disregard a voxel that is only a bound."""
        odds, gate, added = self.unet([*_windows(ct), (ct / 3000).asinh()])
        return 4 * odds - 4, ct.clamp(*TISSUE_HU) * (1 + gate) + 200 * added

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        ct, metal = batch["ct"].float(), batch["metal"]
        log_odds, tissue = self.guess(ct)
        # Only bright voxels are in doubt, and there are few of them.
        doubtful = ((ct > 1500) | metal) + 0.02
        entropy = functional.binary_cross_entropy_with_logits(log_odds, metal.float(), doubtful, reduction="sum")
        return {"metal": 3 * entropy / doubtful.sum(), "tissue": _error_left(tissue, ct, batch["twin"].float(), metal)}


class SliceEvidence(NamedTuple):
    """What the refiner is told about a batch of slices. All but the mask are in HU."""

    mask: Tensor
    ct: Tensor
    prior: Tensor  # the first network's tissue
    inpainted: Tensor  # the CT, with the rays through metal taken from the prior
    hardening: Tensor  # the streaks that beam hardening would give, up to a factor


class CtRefiner(Model):
    """Mixes the inpainted slice with the CT, the prior and the streaks of hardening, by weights for each voxel."""

    kind = "ct_refiner"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=10, outputs=4)

    def tissue(self, evidence: SliceEvidence) -> Tensor:
        mask, ct, prior, inpainted, hardening = evidence
        others = [ct.clamp(*TISSUE_HU) - inpainted, prior - inpainted, hardening]
        channels = [mask, *_windows(inpainted), ct.clamp(*TISSUE_HU) / 1500, (others[0] / 500).clamp(-4, 4)]
        added, *weights = self.unet([*channels, *((other / 40).asinh() for other in others)])
        return inpainted + 100 * added + sum(weight * other for weight, other in zip(weights, others, strict=True))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        evidence = SliceEvidence(*(batch[name].float() for name in SliceEvidence._fields))
        missed = batch["metal"] & ~dilate(batch["mask"], 1, axes=(1, 2))  # such metal must not be erased
        twin = torch.where(missed, evidence.ct.clamp(*TISSUE_HU), batch["twin"].float())
        return {"tissue": _error_left(self.tissue(evidence), evidence.ct, twin, batch["metal"] | batch["mask"])}


def _windows(hu: Tensor) -> list[Tensor]:
    """A bone window, a soft-tissue window, and two bands of detail."""
    hu = hu.clamp(*TISSUE_HU)
    fine, middle, _ = split_bands(hu, (2, 8))
    return [hu / 1500, (hu / 120).asinh() / 2, (fine / 30).asinh(), (middle / 30).asinh()]


def _error_left(tissue: Tensor, ct: Tensor, twin: Tensor, metal: Tensor) -> Tensor:
    """The RMSE over the CT's own. Bone counts more, or its mean would sink where the streaks leave it in doubt."""
    hidden = dilate(metal, 1, axes=(1, 2))
    weights = torch.where(twin > -500, 1 + (twin > _BONE_HU) * (1 + 1.5 * (tissue < twin)), 0.2)
    after = ((tissue - twin).square() * weights * torch.where(hidden, 0.1, 1)).mean((1, 2))
    before = ((ct.clamp(*TISSUE_HU) - twin).square() * weights * ~hidden).mean((1, 2))
    scale = (before + (4 * _TOLERATED_HU) ** 2).detach()
    emphasis = scale**0.15  # hard slices count for a little more
    return (((after + _TOLERATED_HU**2) / scale).sqrt() * emphasis).sum() / emphasis.sum()
