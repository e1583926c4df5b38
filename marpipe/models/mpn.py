"""The mask pyramid network (Liao et al. 2019) and its patch discriminator."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from marpipe.models.model import Batch, Model, masked_mean
from marpipe.models.unet import NetworkSize, UNet, own_precision

CONTENT_WEIGHT = 100
_LEVEL = 1.5  # a typical line integral through a limb


class MaskPyramidNetwork(Model):
    """A U-Net that gets the mask at every encoder level, trained with an L1 and a least-squares adversarial loss."""

    kind = "mpn"

    def __init__(self, size: NetworkSize) -> None:
        super().__init__(size)
        self.unet = UNet(size, inputs=2, outputs=1, mask_pyramid=True)
        self.discriminator = _PatchDiscriminator()

    def fill(self, values: Tensor, mask: Tensor) -> Tensor:
        return torch.where(mask, self.unet([mask, (values - _LEVEL) * ~mask])[0] + _LEVEL, values)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        measured, truth, mask = batch["measured"], batch["truth"], batch["mask"]
        real, fake = torch.where(mask, truth, measured), self.fill(measured, mask)
        weights = self.discriminator.mask_pyramid(mask)
        # Each player's loss moves only its own weights, so one backward pass trains both.
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        fooled = functional_call(self.discriminator, frozen, fake)
        on_real, on_fake = self.discriminator(torch.cat([real, fake.detach()])).chunk(2)
        return {
            "content": CONTENT_WEIGHT * masked_mean((fake - truth).abs(), mask),
            "adversarial": masked_mean((fooled - 1).square(), weights),
            "discriminator": masked_mean((on_real - 1).square() + on_fake.square(), weights) / 2,
        }


class _PatchDiscriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1) for a, b in ((1, 32), (32, 64), (64, 128)))
        self.head = nn.Conv2d(128, 1, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        x = images[:, None] - _LEVEL
        with own_precision(images):
            for layer in self.layers:
                x = functional.leaky_relu(layer(x), 0.2)
            return self.head(x)[:, 0].float()

    def mask_pyramid(self, mask: Tensor) -> Tensor:
        """How much of each patch is masked, pooled with the same windows as the convolutions."""
        share = mask.float()
        for _ in self.layers:
            share = functional.avg_pool2d(share, 4, 2, 1)
        return share
