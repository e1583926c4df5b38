"""Overlapping squares of a scan's views, as the rows of a matrix."""

import torch
import torch.nn.functional as F
from torch import Tensor

_POWERS = ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))
_RIDGE = 1e-4


class Patches:
    """The squares, half a side apart, in which `usable` pixels take more than `least_share`.

    `y` and `x` place a square's pixels round its middle.
    """

    def __init__(self, usable: Tensor, side: int, least_share: float) -> None:
        half, device = side // 2, usable.device
        self.side, self._padding = side, (half, side, half, side)
        padded = F.pad(usable, self._padding).float()
        self._shape = _, rows, columns = padded.shape
        chosen = F.avg_pool2d(F.avg_pool2d(padded, half), 2, stride=1) > least_share
        view, down, across = chosen.nonzero().T
        self.count = len(view)
        y, x = torch.cartesian_prod(*[torch.arange(side, device=device)] * 2).T
        self._pixels = ((view * rows + down * half) * columns + across * half)[:, None] + y * columns + x
        self.y, self.x = y - (side - 1) / 2, x - (side - 1) / 2

    def cut(self, images: Tensor) -> Tensor:
        return F.pad(images, self._padding).take(self._pixels)

    def merge(self, patches: Tensor, trust: Tensor, least_trust: float) -> Tensor:
        """Images of the mean of the squares, each weighted by its `trust` and fading to its rim."""
        weights = trust * ((self.y * torch.pi / self.side).cos() * (self.x * torch.pi / self.side).cos()).square()
        return self._summed(patches * weights).div_(self._summed(weights).clamp_(min=least_trust))

    def _summed(self, patches: Tensor) -> Tensor:
        images = patches.new_zeros(self._shape)
        images.view(-1).index_put_((self._pixels,), patches, accumulate=True)
        return images[:, self.side // 2 : -self.side, self.side // 2 : -self.side]


class Detrend:
    """Takes from each patch the quadratic that fits its pixels of weight 1, and sets the others to zero."""

    def __init__(self, patches: Patches, weights: Tensor) -> None:
        y, x = 2 * patches.y / patches.side, 2 * patches.x / patches.side
        # In TF32, which a GPU may use for products of floats, the trend would not cancel.
        self._weights, self._terms = weights, torch.stack([y**i * x**j for i, j in _POWERS], dim=1).double()
        products = (self._terms[:, :, None] * self._terms[:, None]).flatten(1)
        normal = (weights.double() @ products).unflatten(1, (len(_POWERS), -1))
        ridge = _RIDGE * (normal[:, :1, :1] + 1) * torch.eye(len(_POWERS), device=weights.device)
        self._inverse = torch.linalg.inv(normal + ridge)

    def __call__(self, values: Tensor) -> Tensor:
        sums = (values * self._weights).double() @ self._terms
        trend = (self._inverse * sums[:, None]).sum(2) @ self._terms.T
        return (values - trend.float()).mul_(self._weights)
