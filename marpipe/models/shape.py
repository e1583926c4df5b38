"""A 3D network that turns the metal's fitted attenuation into its shape."""

from torch import Tensor
from torch.nn import functional

from marpipe.models.model import Batch, Model
from marpipe.models.unet import NetworkSize, VolumeUNet

CONTACT_VOXELS = 2


class ShapeNetwork(Model):
    """Gives each voxel the log-odds of its share of metal, and those that any metal lies within two voxels.

    The fit blurs edges, thins what is faint and thickens what stops the beam. The network learns to undo that.
    """

    kind = "shape"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = VolumeUNet(size, inputs=4, outputs=2)

    def log_odds(self, per_mm: Tensor, blindness: Tensor, bulk: Tensor) -> Tensor:
        """`blindness` is 0 beside the fitted voxels, and `bulk` is their share of a wide neighbourhood."""
        return 4 * self.unet([(per_mm / 0.1).asinh(), (2 * per_mm).clamp(max=4), blindness, 2 * bulk])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        log_odds = self.log_odds(*(batch[name].float() for name in ("per_mm", "blindness", "bulk")))
        fitted = (batch["blindness"] > 0).float()
        weights = fitted / (fitted.sum() + 1)
        return {
            name: functional.binary_cross_entropy_with_logits(odds, batch[name].float(), weights, reduction="sum")
            for name, odds in zip(("share", "contact"), log_odds, strict=True)
        }
