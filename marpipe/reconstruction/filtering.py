"""FDK's weighting and filtering, the same for the CPU and the GPU."""

import numpy as np
import torch
from torch.nn import functional

from marpipe.core.geometry import Geometry
from marpipe.operators.tables import remembered
from marpipe.reconstruction.orbit import Orbit
from marpipe.reconstruction.ramp import TAIL, Filter, knots, ramp_matrix, tails

LEVELS = 17  # rows at which the weights are exact; they are so smooth that the rest are interpolated
LEVEL_ROLL = np.tan(np.deg2rad(2))  # rows that lean less than this from the orbit's plane are filtered as they lie
ROW_PEAK, MATRIX_GAIN = 512, 32  # these put both factors and their product well inside a half float's range


class Filtering:
    """Turns views into what FDK backprojects along the rays of `geometry`, which is widened if it was offset."""

    def __init__(self, geometry: Geometry, name: Filter, device: torch.device, product: torch.dtype) -> None:
        orbit = Orbit(geometry.sources)
        column_rise, row_rise = (
            np.abs(steps @ orbit.axis) / np.linalg.norm(steps, axis=1)
            for steps in (geometry.column_steps, geometry.row_steps)
        )
        self._turned = column_rise.mean() > row_rise.mean()
        if self._turned:
            geometry = _with_steps(geometry, geometry.row_steps, geometry.column_steps, geometry.shape[:0:-1])
        overlap = orbit.overlap(geometry)
        self._columns = geometry.columns
        self._wanted = _widened(geometry, orbit) if overlap else range(geometry.columns)
        self.geometry = geometry.window(range(geometry.rows), self._wanted) if overlap else geometry

        self._shears, self._margin = None, 0
        if np.minimum(column_rise, row_rise).max() > LEVEL_ROLL:
            shears = (geometry.column_steps @ orbit.axis) / (geometry.row_steps @ orbit.axis)
            self._shears = torch.tensor(shears, dtype=torch.float32, device=device)
            self._margin = int(np.ceil(np.abs(shears).max() * (len(self._wanted) - geometry.columns / 2)))
            level = geometry.column_steps - shears[:, None] * geometry.row_steps
            shape = geometry.rows + 2 * self._margin, geometry.columns
            geometry = _with_steps(geometry, level, geometry.row_steps, shape)

        known = knots(geometry.columns)
        rows = torch.linspace(0, geometry.rows - 1, LEVELS, dtype=torch.float32, device=device)[:, None]
        self._weights = orbit.weights(geometry, rows, torch.as_tensor(known).to(rows), overlap)[None]
        self._heaviest = self._weights.amax()
        self._distances = torch.as_tensor(-known[TAIL - 1 :: -1]).to(rows)
        self._pitch_mm = float(np.median(np.linalg.norm(geometry.column_steps, axis=1) * geometry.matrices[:, 2, 3]))
        matrix = torch.from_numpy(ramp_matrix(name, geometry.columns, np.array(self._wanted)).T * MATRIX_GAIN)
        matrix = functional.pad(matrix, (0, -matrix.shape[1] % 8, 0, -matrix.shape[0] % 8))  # as matrix units like it
        self._matrix = matrix.to(device, product).contiguous()
        self.copies = 7 * geometry.rows / self.geometry.rows  # of a view, in memory at once

    def __call__(
        self, values: torch.Tensor, views: slice, *, water_per_mm: float, extrapolate: bool = True
    ) -> torch.Tensor:
        """These views of the scan, weighted and filtered, in thousandths of water."""
        values = values.mT if self._turned else values
        middle = (self._columns - 1) / 2
        if self._shears is not None:
            values = _sheared(values, -self._shears[views], middle, self._margin)
        ends = tails(values, self._distances, water_per_mm * abs(self._pitch_mm)) * extrapolate
        rows = torch.cat([ends[..., 0, :].flip(-1), values, ends[..., 1, :]], dim=-1)
        unit = (torch.linalg.vector_norm(values.detach(), torch.inf) + 1e-12) * self._heaviest / ROW_PEAK
        rows *= functional.interpolate(
            self._weights[:, views] / unit, rows.shape[1:], mode="bilinear", align_corners=True
        )[0]

        count = rows.shape[2] - 1
        if rows.requires_grad:  # a gradient has no known scale, so it would leave a half float's range
            differences, matrix = rows.diff(), self._matrix[:count].float()
        else:
            differences = rows.new_empty((*rows.shape[:2], len(self._matrix)), dtype=self._matrix.dtype)
            differences[..., count:], matrix = 0, self._matrix
            torch.sub(rows[..., 1:], rows[..., :-1], out=differences[..., :count])
        del rows
        filtered = (differences @ matrix)[..., : len(self._wanted)]
        filtered = filtered * (unit * (1000 / water_per_mm / MATRIX_GAIN)).view(1)
        if self._shears is not None:
            filtered = _sheared(filtered, self._shears[views], middle - self._wanted.start, -self._margin)
        return filtered


@remembered(4)
def filtering_for(geometry: Geometry, name: Filter, device: torch.device, product: torch.dtype) -> Filtering:
    return Filtering(geometry, name, device, product)


def _with_steps(geometry: Geometry, across: np.ndarray, up: np.ndarray, shape: tuple[int, ...]) -> Geometry:
    return Geometry(np.hstack([geometry.sources, geometry.centers, across, up]), rows=shape[0], columns=shape[1])


def _widened(geometry: Geometry, orbit: Orbit) -> range:
    """The columns of a detector that reaches as far on the near side of the axis as this one does on the far side."""
    reach = orbit.reach(geometry)
    near, far = np.tan(np.sort(reach))
    extra = int(geometry.columns * (far - near) / (far + near))
    return range(-extra, geometry.columns) if reach[0] < reach[1] else range(geometry.columns + extra)


def _sheared(values: torch.Tensor, shears: torch.Tensor, pivot: float, margin: int) -> torch.Tensor:
    """Each column slid by its distance from the pivot times the shear, with `margin` rows added each end."""
    _, rows, columns = values.shape
    slides = shears[:, None, None] * (torch.arange(columns, device=values.device) - pivot)
    whole, count = slides.floor(), rows + 2 * margin
    reached = torch.arange(-margin - 1, rows + margin + 2, device=values.device)[:, None]
    slid = values.gather(1, (reached + whole.long()).clamp_(0, rows - 1))
    t = slides - whole  # a column's Catmull-Rom weights are the same all along it
    result = slid[:, :count] * (-t * (1 - t) ** 2 / 2)
    for tap, weight in enumerate([1 + t**2 * (1.5 * t - 2.5), t * (0.5 + t * (2 - 1.5 * t)), t**2 * (t - 1) / 2], 1):
        result.addcmul_(slid[:, tap : tap + count], weight)
    return result
