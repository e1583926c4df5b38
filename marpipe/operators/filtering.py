"""FDK's weighting and filtering, the same for the CPU and the GPU."""

from dataclasses import dataclass

import numpy as np
import torch

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.operators.orbit import Orbit
from marpipe.operators.ramp import TAIL, Filter, knots, ramp_matrix, tails
from marpipe.operators.tables import remembered

OFFSET = 0.1  # a detector counts as offset when its axis is further from its middle than this share of its width


@dataclass(frozen=True)
class Filtering:
    geometry: Geometry  # of the filtered views
    weights: torch.Tensor  # (views, 1, knots)
    squares: torch.Tensor  # (views, 2, knots)
    heights: torch.Tensor  # (rows, 1)
    distances: torch.Tensor
    matrix: torch.Tensor
    pitch_mm: float

    def __call__(self, values: torch.Tensor, views: slice, water_per_mm: float) -> torch.Tensor:
        before, after = tails(values, self.distances, water_per_mm * self.pitch_mm).unbind(-2)
        rows = torch.cat([before.flip(-1), values, after], dim=-1)
        level, square = self.squares[views].split(1, dim=1)
        rows *= self.weights[views] * (square + (self.heights - level) ** 2).rsqrt()
        return self.matrix @ rows.diff().mT


@remembered(8)
def filtering_for(geometry: Geometry, name: Filter, device: torch.device) -> Filtering:
    orbit = Orbit(geometry)
    columns = knots(geometry.columns)
    directions = orbit.directions(geometry, columns)
    fan = orbit.fan_angles(directions)
    step, first = directions[:, TAIL + 1] - directions[:, TAIL], directions[:, TAIL]
    weights = orbit.sweeps(directions) * orbit.shares(fan, None) / np.abs((step.conj() * first).imag)[:, None]
    pitch = np.linalg.norm(geometry.row_steps, axis=1)[:, None]
    rays = (geometry.first_pixels - geometry.sources)[:, None] + columns[:, None] * geometry.column_steps[:, None]
    level = -(rays * geometry.row_steps[:, None]).sum(axis=2) / pitch**2
    square = (rays**2).sum(axis=2) / pitch**2 - level**2
    arrays = (
        (weights / pitch)[:, None],
        np.stack([level, square], axis=1),
        np.arange(geometry.rows)[:, None],
        -columns[TAIL - 1 :: -1],
        ramp_matrix(name, geometry.columns, np.arange(geometry.columns)),
    )
    return Filtering(
        geometry, *(torch.tensor(a, dtype=torch.float32, device=device) for a in arrays), geometry.pixel_at_isocenter_mm
    )
