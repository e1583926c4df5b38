"""A pool of examples on the device, and batches drawn from it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from marpipe.core.progress import track
from marpipe.models.model import Batch
from marpipe.models.refiner import DEPARTURES
from marpipe.training.windows import windows_at

# These stay true of a denser or thinner object.
_SCALED = {"measured", "truth", "plain", "guided", "prior", "inpainted", "error", *DEPARTURES}


class Pool:
    """Up to `capacity` examples, kept since making one costs far more than learning from it."""

    def __init__(self, capacity: int, crop: int | None, device: torch.device) -> None:
        self.capacity, self.crop, self.device = capacity, crop, device
        self.images: Batch = {}
        self.added = 0
        self._held = torch.zeros((), dtype=torch.int64, device=device)  # on the device, where a CUDA graph reads it

    def fill(self, batches: Iterator[Batch], count: int) -> None:
        for wanted in track(range(count), "Making examples"):
            while self.added <= wanted:
                self.add({name: images[: count - self.added] for name, images in next(batches).items()})

    def add(self, batch: Batch) -> None:
        """Store examples, in place of the oldest once the pool is full."""
        count = min(len(next(iter(batch.values()))), self.capacity)
        places = torch.arange(self.added, self.added + count, device=self.device) % self.capacity
        for name, images in batch.items():
            if name not in self.images:
                self.images[name] = images.new_empty(self.capacity, *images.shape[1:])
            self.images[name][places] = images[:count]
        self.added += count
        self._held.fill_(min(self.added, self.capacity))

    def draw(self, size: int) -> Batch:
        """A random batch: mirrored, sometimes turned on its side, and made denser or thinner."""
        chosen = torch.randint(2**31, (size,), device=self.device) % self._held
        gain = torch.empty(size, 1, 1, device=self.device).normal_(0, 0.18).clamp_(-0.5, 0.5).exp()
        batch = {name: images[chosen] for name, images in self.images.items()}
        if self.crop:
            wanted = next(batch[name] > 0.1 for name in ("mask", "metal", "truth") if name in batch)
            batch = windows_at(self.images, chosen, wanted, torch.rand(size, device=self.device), self.crop)
        return {name: _mirrored(gain * images if name in _SCALED else images) for name, images in batch.items()}

    def in_order(self, size: int) -> list[Batch]:
        """Every example of a full pool once, as it was made."""
        starts = range(0, self.capacity, size)
        return [{name: images[start : start + size] for name, images in self.images.items()} for start in starts]


def _mirrored(images: Tensor) -> Tensor:
    """The batch's order is random, so each quarter can take one fixed flip."""
    upright = len(images) - len(images) // 10
    parts = torch.cat([images[:upright], images[upright:].mT]).tensor_split(4)
    return torch.cat([part.flip(axes) for part, axes in zip(parts, ((), (1,), (2,), (1, 2)), strict=True)])
