"""How much each ray counts in FDK, worked out from the poses themselves."""

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry

TURN = 2 * np.pi
TAPER = np.deg2rad(30)  # over which the views at the end of an arc fade in
WIDEST_STEP = np.deg2rad(20)  # a gap wider than this and than three usual steps is left to the opposite rays


class Orbit:
    """The circle that the source follows, and the arcs of it that were scanned."""

    def __init__(self, geometry: Geometry) -> None:
        if geometry.views < 3:
            raise MarpipeError(f"FDK needs views all round the object, not {geometry.views}. Use the whole scan.")
        middle = geometry.sources.mean(axis=0)
        plane = np.linalg.svd(geometry.sources - middle, full_matrices=False)[2][:2]
        self.axis = np.cross(*plane)
        self._plane = plane[0] + 1j * plane[1]  # points of the orbit's plane are complex numbers
        flat = (geometry.sources - middle) @ self._plane
        terms = np.stack([2 * flat.real, 2 * flat.imag, np.ones(len(flat))], axis=1)
        (x, y, _), _, rank, _ = np.linalg.lstsq(terms, np.abs(flat) ** 2, rcond=1e-9)
        self.center = middle + x * plane[0] + y * plane[1]
        self._sources = flat - complex(x, y)
        radii = np.abs(self._sources)
        self.radius_mm = float(radii.mean())
        if rank < 3 or max(np.ptp(geometry.sources @ self.axis) * 10, np.ptp(radii) * 3) > self.radius_mm:
            raise MarpipeError(
                "FDK needs a source that circles the object in one plane, and this one does not. "
                "Check the geometry, or reconstruct a helical or free orbit with an iterative method."
            )
        self._angles = np.angle(self._sources)
        self._measure_arcs(radii)

    def _measure_arcs(self, radii: np.ndarray) -> None:
        """Each view stands for the angle half-way to its neighbours; repeats of a view share it."""
        rounded = np.round(self._angles % TURN, 6) % round(TURN, 6)
        angles, group, repeats = np.unique(rounded, return_inverse=True, return_counts=True)
        steps = np.diff(angles, append=angles[0] + TURN)
        usual = np.quantile(steps, 0.75, method="lower")
        gaps = steps > max(3 * usual, WIDEST_STEP) if len(steps) > 3 else steps > np.pi
        gaps |= (steps > 1.5 * usual) & (steps > np.pi / 2)
        self._gap_starts, self._gap_widths = angles[gaps] + usual / 2, steps[gaps] - usual
        self.arc_deg = float(np.rad2deg(TURN - self._gap_widths.sum()))
        if self.arc_deg < 179:
            raise MarpipeError(
                f"The scan's arc of {self.arc_deg:.0f} degrees is too short for FDK, which needs 180 degrees plus the "
                "fan angle. Check that the angles are in degrees, or reconstruct with an iterative method."
            )
        steps[gaps] = usual
        rises = np.where(gaps, 0, np.roll(means := np.bincount(group, radii) / repeats, -1) - means)
        moves = rises / means + 1j * steps
        self._moves = self._sources * ((moves + np.roll(moves, 1)) / 2 / repeats)[group]

    def directions(self, geometry: Geometry, columns: np.ndarray) -> np.ndarray:
        """For each view, the rays through these columns that lie in the orbit's plane."""
        rays = geometry.first_pixels - geometry.sources, geometry.column_steps
        up = geometry.row_steps / (geometry.row_steps @ self.axis)[:, None]
        first, step = ((ray - (ray @ self.axis)[:, None] * up) @ self._plane for ray in rays)
        return first[:, None] + step[:, None] * columns

    def fan_angles(self, directions: np.ndarray) -> np.ndarray:
        """The angle between each ray and the one through the axis."""
        return np.angle(directions / -self._sources[:, None])

    def sweeps(self, directions: np.ndarray) -> np.ndarray:
        """The area that each ray sweeps as the source passes through its view."""
        return np.abs((directions.conj() * self._moves[:, None]).imag)

    def shares(self, fan: np.ndarray, edges: tuple[float, float] | None) -> np.ndarray:
        """Each ray's share of its line, which the opposite ray measures again if the arc and detector reach it.

        `edges` are the fan angles of the near and the far edge of an offset detector.
        """
        angles = self._angles[:, None]
        own, opposite = self._trust(angles), self._trust(angles + np.pi + 2 * fan) if self._gap_widths.size else 1.0
        if edges is not None:
            near = edges[0]
            own, opposite = own * _fade((1 - fan / near) / 2), opposite * _fade((1 + fan / near) / 2)
        return np.broadcast_to(own / np.maximum(own + opposite, 1e-30), fan.shape)

    def _trust(self, angles: np.ndarray) -> np.ndarray:
        trust = np.ones(angles.shape)
        for start, width in zip(self._gap_starts, self._gap_widths, strict=True):
            past = (angles - start) % TURN
            trust *= _fade((past - width) / TAPER) * _fade((TURN - past) / TAPER)
        return trust


def _fade(position: np.ndarray) -> np.ndarray:
    """A smooth rise from 0 to 1 as the position goes from 0 to 1."""
    position = position.clip(0, 1)
    return position * position * (3 - 2 * position)
