"""What the training loop and the weight files ask of a model."""

from typing import ClassVar

from torch import Tensor, nn

from marpipe.models.unet import NetworkSize, UNet

Batch = dict[str, Tensor]


class Model(nn.Module):
    """A network with its own preconditioning and loss. `kind` names it in recipes and weight files."""

    kind: ClassVar[str]
    unet: UNet

    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        self.size = size

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms, whose sum is minimised."""
        raise NotImplementedError

    def calibrate(self, batches: list[Batch]) -> None:
        """Fit, after training, whatever must come from patients that it never saw."""


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of each image, averaged over the batch, so that large and small masks count alike."""
    return ((values * weights).sum((-2, -1)) / (weights.sum((-2, -1)) + 1)).mean()
