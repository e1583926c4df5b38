"""A pool of examples on the device, and batches drawn from it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from marpipe.core.errors import MarpipeError
from marpipe.core.progress import track
from marpipe.learning.model import Batch
from marpipe.simulate.placement import NoBoneError
from marpipe.training.examples import Examples
from marpipe.training.pack import Entry
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import draw_scene
from marpipe.training.windows import windows_at

_BARREN_SCENES = 30  # in a row, before giving up


class Pool:
    """Examples made once, since making one costs far more than learning from it."""

    def __init__(
        self, examples: Examples, entries: Sequence[Entry], settings: ExampleSettings, rng: np.random.Generator
    ) -> None:
        self.count, self.crop = settings.count, settings.crop_pixels
        self.images: Batch = {}
        draw = partial(draw_scene, entries, settings, rng=rng)
        filled = barren = 0
        for wanted in track(range(self.count), "Making examples"):
            while filled <= wanted:
                if (barren := barren + 1) > _BARREN_SCENES:
                    raise MarpipeError("No implant could be placed in the data. Are the CTs in Hounsfield units?")
                try:
                    for batch in filter(None, examples(draw, settings.side_pixels, rng)):
                        if added := self._store(batch, filled):
                            filled, barren = filled + added, 0
                except NoBoneError:
                    continue

    def draw(self, size: int) -> Batch:
        """A random batch: mirrored, sometimes turned on its side, and made denser or thinner."""
        device = next(iter(self.images.values())).device
        chosen = torch.randint(self.count, (size,), device=device)
        gain = torch.empty(size, 1, 1, device=device).normal_(0, 0.18).clamp_(-0.5, 0.5).exp()
        batch = {name: images[chosen] for name, images in self.images.items()}
        if self.crop:
            wanted = batch["mask"] if "mask" in batch else batch["truth"] > 0.1
            batch = windows_at(self.images, chosen, wanted, torch.rand(size, device=device), self.crop)
        return {name: _mirrored(images if name == "mask" else gain * images) for name, images in batch.items()}

    def in_order(self, size: int) -> list[Batch]:
        """Every example once, as it was made."""
        starts = range(0, self.count, size)
        return [{name: images[start : start + size] for name, images in self.images.items()} for start in starts]

    def _store(self, batch: Batch, start: int) -> int:
        added = min(len(next(iter(batch.values()))), self.count - start)
        for name, images in batch.items():
            if name not in self.images:
                self.images[name] = images.new_empty(self.count, *images.shape[1:])
            self.images[name][start : start + added] = images[:added]
        return added


def _mirrored(images: Tensor) -> Tensor:
    """The batch's order is random, so each quarter can take one fixed flip."""
    upright = len(images) - len(images) // 10
    parts = torch.cat([images[:upright], images[upright:].mT]).tensor_split(4)
    return torch.cat([part.flip(axes) for part, axes in zip(parts, ((), (1,), (2,), (1, 2)), strict=True)])
