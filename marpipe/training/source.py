"""Where a recipe's scenes come from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.simulate.scan import Simulation
from marpipe.training.pack import Entry
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import Scene, draw_scene
from marpipe.training.theatre import draw_theatre_scan


@dataclass(frozen=True)
class Source:
    """A pack's entries, mixed with phantoms."""

    entries: Sequence[Entry]
    settings: ExampleSettings
    rng: np.random.Generator

    def scene(self, views: int) -> Scene:
        return draw_scene(self._entry(), self.settings, views, self.rng)

    def theatre_scan(self) -> Simulation:
        entry = self._entry()
        if entry and isinstance(entry.data, Projections):
            raise MarpipeError("This model needs CTs to put metal into. Take the scans out of its data.")
        return draw_theatre_scan(entry, self.settings, self.rng)

    def _entry(self) -> Entry | None:
        if self.entries and self.rng.random() >= self.settings.phantom_share:
            return self.entries[int(self.rng.integers(len(self.entries)))]
        return None
