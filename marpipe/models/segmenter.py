"""A network that finds metal in a single projection."""

from torch import Tensor
from torch.nn import functional

from marpipe.models.bands import split_bands
from marpipe.models.model import Batch, Model
from marpipe.models.unet import NetworkSize, UNet


class MetalSegmenter(Model):
    """Gives each pixel the log-odds that it lies in the true trace."""

    kind = "segmenter"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=4, outputs=1)

    def log_odds(self, values: Tensor) -> Tensor:
        fine, middle, coarse, level = split_bands(values)
        channels = [(fine / 0.03).asinh(), (middle / 0.03).asinh(), (coarse / 0.1).asinh(), level / 2 - 1]
        return 4 * self.unet(channels)[0]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        log_odds, mask = self.log_odds(batch["measured"]), batch["mask"].float()
        return {"cross_entropy": functional.binary_cross_entropy_with_logits(log_odds, mask)}
