"""Where a recipe's scenes come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marpipe.core.data import Projections, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.simulate.clinical import SimulatedCt
from marpipe.simulate.scan import Simulation
from marpipe.training.clinic import draw_clinical_ct
from marpipe.training.pack import Entry
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import Scene, draw_scene
from marpipe.training.theatre import draw_theatre_scan
from marpipe.training.transplant import transplanted

_TRANSPLANTS = 4


@dataclass(frozen=True)
class Source:
    """A pack's entries, mixed with phantoms."""

    entries: Sequence[Entry]
    settings: ExampleSettings
    rng: np.random.Generator

    def scene(self, views: int) -> Scene:
        return draw_scene(self._entry(), self.settings, views, self.rng)

    def theatre_scan(self, geometry: Geometry | None = None, **physics: Any) -> Simulation:
        return draw_theatre_scan(self._ct(), self.settings, self.rng, geometry, **physics)

    def clinical_cts(self) -> Iterator[SimulatedCt]:
        """A simulated CT, and then its streaks over the tissue of some other entries."""
        yield (simulated := draw_clinical_ct(self._ct(), self.settings, self.rng))
        for entry in filter(None, (self._ct() for _ in range(_TRANSPLANTS))):
            assert isinstance(entry.data, Volume)
            yield transplanted(simulated, entry.data.hu.to(simulated.ct.hu.device), self.rng)

    def _ct(self) -> Entry | None:
        entry = self._entry()
        if entry and isinstance(entry.data, Projections):
            raise MarpipeError("This model needs CTs to put metal into. Take the scans out of its data.")
        return entry

    def _entry(self) -> Entry | None:
        if self.entries and self.rng.random() >= self.settings.phantom_share:
            return self.entries[int(self.rng.integers(len(self.entries)))]
        return None
