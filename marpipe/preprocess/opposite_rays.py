"""How well the two measurements of each line agree, which they do only in the true geometry.

Near the orbit's plane, a line at the angle a and the distance t from the axis is met again at a + 180 degrees and -t.
"""

import numpy as np
import torch
from torch.nn import functional

from marpipe.core.data import Projections
from marpipe.core.geometry import Geometry
from marpipe.core.poses import Circle
from marpipe.preprocess.detector import axis_image

ANGLES, BANDS, MOST_COLUMNS = 180, 24, 384
TALLEST = 0.1  # of the radius; farther from the plane, opposite rays part too much
WIDEST_STEP = np.deg2rad(20)  # views farther apart are not interpolated
LEAST_PAIRS = 100
MOST_ROLL_DEG = 4


class OppositeRays:
    """A scan, thinned to bands along its axis, that can be compared with itself under trial geometries."""

    def __init__(self, scan: Projections, circle: Circle) -> None:
        geometry, self._circle = scan.geometry, circle
        steps = np.stack([geometry.row_steps, geometry.column_steps]) * np.abs(geometry.matrices[:, 2, 3:])
        pitches = np.linalg.norm(steps, axis=2).mean(axis=1)
        along = int((np.abs(steps @ circle.axis).mean(axis=1) / pitches).argmax())
        counts = np.array(geometry.shape[1:])
        height_mm = min(counts[along] * pitches[along], 2 * TALLEST * circle.radius_mm)
        bins = np.full(2, -(-counts[1 - along] // MOST_COLUMNS))
        bins[along] = max(1, int(height_mm / BANDS / pitches[along]))
        self._window = [range(0, count - size + 1, size) for count, size in zip(counts, bins, strict=True)]
        self._values = functional.avg_pool2d(scan.values.detach(), tuple(bins.tolist())).cpu()
        self.step_mm = float(bins[1 - along] * pitches[1 - along])
        self.heights_mm = (np.arange(BANDS) - (BANDS - 1) / 2) * height_mm / BANDS
        self.shows_roll = bool(self.heights_mm[-1] * np.tan(np.deg2rad(MOST_ROLL_DEG)) > self.step_mm / 2)
        self._columns = len(self._window[1 - along])
        self.half_fan = self._strip(geometry.window(*self._window)) < self._columns / 4

    def _strip(self, thinned: Geometry) -> float:
        """How many steps the detector reaches past the axis on its nearer side."""
        position = axis_image(thinned).position
        return min(position, self._columns - 1 - position)

    def compare(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each band and each shift in steps, centred on none: the sums of a b, of (a a + b b) / 2, and of 1.

        Here a and b are the slopes across the two measurements, which a drifting tube and scatter hardly change.
        """
        from scipy import signal

        slopes, seen = self._slopes(geometry)

        def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return signal.fftconvolve(first[: ANGLES // 2], second[ANGLES // 2 :], axes=2).sum(axis=0, dtype=float)

        pairs = paired(seen, seen)
        enough = pairs.sum(axis=0) > LEAST_PAIRS
        squares = (paired(slopes**2, seen) + paired(seen, slopes**2)) / 2
        return -paired(slopes, slopes) * enough, squares * enough, pairs * enough

    def spans_half_a_turn(self, geometry: Geometry) -> bool:
        """Whether some views have others close to their opposite side, with small steps between those."""
        angles = np.sort(np.angle(self._circle.flat(geometry.sources)))
        scanned = np.diff(angles, append=angles[0] + 2 * np.pi) < WIDEST_STEP
        opposite = np.searchsorted(angles, angles % (2 * np.pi) - np.pi) - 1
        return bool(np.mean(scanned & scanned[opposite]) > 0.1)

    def through_object(self, geometry: Geometry) -> np.ndarray:
        """For each shift, whether the object is at least a quarter as thick where it puts the axis as anywhere."""
        values, seen = self._parallel(geometry.window(*self._window))
        thickness = (values * seen).sum(axis=(0, 1)) / seen.sum(axis=(0, 1)).clip(1)
        return np.repeat(thickness > thickness.max() / 4, 2)[:-1]

    def attainable(self, geometry: Geometry) -> float:
        """The agreement between neighbouring bands, which noise lowers as much and a wrong geometry does not."""
        slopes, seen = self._slopes(geometry)
        lower, upper = slopes[:, :-1] * seen[:, 1:], slopes[:, 1:] * seen[:, :-1]
        return float(2 * (lower * upper).sum() / (lower**2 + upper**2).sum())

    def _slopes(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
        from scipy import ndimage

        thinned = geometry.window(*self._window)
        values, seen = self._parallel(thinned)
        # The blur uses up the ends of the strip that both measurements share, which a half fan keeps narrow.
        blur = np.clip(abs(self._strip(thinned)) / 6, 0.7, max(1.5, self._columns / 160))
        seen = ndimage.minimum_filter1d(seen, 2 * int(3 * blur + 0.5) + 1, mode="constant").astype(np.float32)
        return ndimage.gaussian_filter1d(values, blur, order=1, truncate=3) * seen, seen

    def _parallel(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
        """The scan along angle, band and distance from the axis, and where it was measured."""
        circle = self._circle
        reach = int(min(geometry.field_of_view_mm.max() / 2, 0.7 * circle.radius_mm) / self.step_mm)
        distances = np.arange(-reach, reach + 1) * self.step_mm
        angles = np.arange(ANGLES)[:, None] * 2 * np.pi / ANGLES
        nearest = 1j * np.exp(1j * angles) * distances  # each line's point that is closest to the axis
        points = circle.center + np.stack([nearest.real, nearest.imag], axis=-1) @ circle.plane

        sources = np.angle(circle.flat(geometry.sources)) % (2 * np.pi)
        order = np.argsort(sources)
        order = np.r_[order[-1], order, order[0]]
        known = sources[order] + 2 * np.pi * np.r_[-1, np.zeros(geometry.views), 1]
        wanted = (angles + np.arcsin(distances / circle.radius_mm)) % (2 * np.pi)
        after = np.searchsorted(known, wanted, side="right").clip(1, len(known) - 1)
        gaps = (known[after] - known[after - 1])[:, None]
        share = ((wanted - known[after - 1])[:, None] / gaps.clip(1e-9)).astype(np.float32)
        (first, in_first), (second, in_second) = (self._sample(geometry, order[i], points) for i in (after - 1, after))
        return first + share * (second - first), in_first & in_second & (gaps < WIDEST_STEP)

    def _sample(self, geometry: Geometry, views: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these views show at the points, lifted to each band's height."""
        matrices = geometry.matrices[views]
        level = np.einsum("atij,atj->iat", matrices[..., :3], points) + np.moveaxis(matrices[..., 3], -1, 0)
        rise = np.moveaxis(matrices[..., :3] @ self._circle.axis, -1, 0)
        level, rise, heights = (torch.tensor(x, dtype=torch.float32) for x in (level, rise, self.heights_mm[:, None]))
        column, row, depth = level[:, :, None] + heights * rise[:, :, None]
        sizes = torch.tensor(geometry.shape[::-1])
        places = torch.stack([column / depth, row / depth, torch.tensor(views)[:, None].expand_as(depth)], dim=-1)
        seen = ((places > -0.01) & (places < sizes - 0.99)).all(dim=-1)
        places = (2 * places + 1) / sizes - 1
        values = functional.grid_sample(self._values[None, None], places[None], "bilinear", "border", False)
        return values[0, 0].numpy(), seen.numpy()
