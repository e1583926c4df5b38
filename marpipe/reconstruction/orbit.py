"""How much each ray counts in FDK, worked out from the poses themselves."""

import numpy as np
import torch

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import fit_circle
from marpipe.core.progress import announce

TURN = 2 * np.pi
TAPER = np.deg2rad(30)  # over which the views at the end of an arc fade in
WIDEST_STEP = np.deg2rad(20)  # a gap wider than this and than three usual steps is left to the opposite rays
OFFSET = 0.8  # a detector is offset if it reaches less than this share as far to one side of the axis as to the other
HALF_FAN = 0.5  # below this share, most of the field is seen from one side only
WOBBLE = 0.01  # of the radius; a C-arm's beam strays less than this along the axis
STEEPEST_DEG = 10  # out of the orbit's plane; beyond it, too wide a cone of frequencies is never measured
_INSTEAD = "use the iterative method mbir (--method mbir)"


class Orbit:
    """The circle that the source follows, and the arcs of it that were scanned."""

    def __init__(self, sources: np.ndarray) -> None:
        if len(sources) < 3:
            raise MarpipeError(f"FDK needs views from all round the object, not {len(sources)}. Use the whole scan.")
        if (circle := fit_circle(sources)) is None:
            raise MarpipeError(
                "FDK needs a source that circles the object in one plane, and this one follows a helix, a line or a "
                f"free path. Check the geometry, or {_INSTEAD}."
            )
        self.axis, self._circle = circle.axis, circle
        self._plane = circle.plane[0] + 1j * circle.plane[1]  # a point of the orbit's plane is a complex number
        self._sources = circle.flat(sources)
        self._angles = np.angle(self._sources)
        self._measure_arcs(np.abs(self._sources))

    def _measure_arcs(self, radii: np.ndarray) -> None:
        """Each view stands for the angle half-way to its neighbours; repeats of a view share it."""
        rounded = np.round(self._angles % TURN, 6) % round(TURN, 6)
        angles, group, repeats = np.unique(rounded, return_inverse=True, return_counts=True)
        steps = np.diff(angles, append=angles[0] + TURN)
        usual = np.quantile(steps, 0.75, method="lower")
        gaps = (steps > max(3 * usual, WIDEST_STEP)) | (steps > max(1.5 * usual, np.pi / 2))
        self.gaps = list(zip(angles[gaps] + usual / 2, steps[gaps] - usual, strict=True))  # start, width
        self.arc_deg = float(np.rad2deg(TURN - sum(width for _, width in self.gaps)))
        if (missing := self._unmeasured_deg(0)) > 1:
            raise MarpipeError(
                f"The scan's arc of {self.arc_deg:.0f} degrees is too short for FDK: it misses {missing:.0f} of the "
                f"180 degrees of directions. Check that the angles are in degrees, or {_INSTEAD}."
            )
        steps[gaps] = usual
        means = np.bincount(group, radii) / repeats
        moves = np.where(gaps, 0, np.roll(means, -1) / means - 1) + 1j * steps
        self._moves = self._sources * ((moves + np.roll(moves, 1)) / 2 / repeats)[group]

    def require_one_field(self, geometry: Geometry) -> None:
        """Refuse views that do not all look at one field, level with the orbit. FDK sums every view at each voxel."""
        halves = np.stack([geometry.column_steps * geometry.columns, geometry.row_steps * geometry.rows]) / 2
        rays = geometry.centers - geometry.sources + np.concatenate([halves, -halves])  # to the middle of each edge
        depths = geometry.matrices[:, 2] @ np.append(self._circle.center, 1)
        shared_mm, height_mm = _shared((geometry.sources + rays * depths[:, None]) @ self.axis)
        travel_mm = height_mm - shared_mm
        if travel_mm > np.clip(WOBBLE * self._circle.radius_mm, height_mm / 4, 3 * height_mm / 4):
            raise MarpipeError(
                f"FDK needs one circle in one plane, but the beam moves {travel_mm:.3g} mm along the rotation axis, as "
                f"on a helix or on stacked circles, and a view is {height_mm:.3g} mm high. Give the views of one "
                f"circle, or {_INSTEAD}."
            )
        slopes_deg = np.rad2deg(np.arctan2(rays @ self.axis, np.abs(rays @ self._plane)))
        if (tilt_deg := np.median(np.maximum(slopes_deg.min(axis=0), -slopes_deg.max(axis=0)))) > STEEPEST_DEG:
            raise MarpipeError(
                f"FDK needs rays near the orbit's plane, but all of these leave it by {tilt_deg:.0f} degrees or more, "
                f"as in laminography. Check the geometry, or {_INSTEAD}."
            )
        shared, width = _shared(np.angle(rays @ self._plane / -self._sources))
        if shared < width / 2:
            raise MarpipeError(
                "FDK needs a detector that keeps its place opposite the source, but this one moves sideways by over "
                f"half of its width. Give the views of one position, or {_INSTEAD}."
            )
        rises = np.abs(halves @ self.axis) / np.linalg.norm(halves, axis=2)
        if np.ptp(np.arctan2(*rises)) > np.pi / 4:
            raise MarpipeError(
                "FDK filters every view along the same side of the detector, but this one turns in its own plane by "
                f"over 45 degrees during the scan. Check the geometry, or {_INSTEAD}."
            )

    def reach(self, geometry: Geometry) -> np.ndarray:
        """The fan angles of the first and the last column, each where it comes closest to the axis."""
        corners = torch.tensor([[0.0], [geometry.rows - 1]]), torch.tensor([0.0, geometry.columns - 1])
        fans = self._fan_angles(geometry, *corners).flatten(0, 1).numpy()
        fans = fans * np.sign(fans[:, 1:] - fans[:, :1])  # whichever way the columns run
        return np.array([-fans[:, 0].max(), fans[:, 1].min()])

    def overlap(self, geometry: Geometry) -> tuple[float, float] | None:
        """For an offset detector, the signed fan angle of its near edge and the angle over which it fades in."""
        self.require_one_field(geometry)
        reach = self.reach(geometry)
        if (near := reach.min()) <= 0:
            raise MarpipeError(
                "The detector does not cover the rotation axis in every view, so the middle of the object was not "
                "measured. Check the detector's offset in the geometry."
            )
        if self.gaps and near < HALF_FAN * reach.max():
            raise MarpipeError(
                "A detector this far offset sees one half of the object at a time, so FDK needs a full circle, not "
                f"{self.arc_deg:.0f} degrees. Check the angles and the offset, or {_INSTEAD}."
            )
        if (missing := self._unmeasured_deg(near)) > 1:
            announce(
                f"The arc of {self.arc_deg:.0f} degrees is {missing:.0f} short of 180 plus the fan angle, "
                "so FDK's values are approximate towards one edge of the field of view."
            )
        if self.gaps or near > OFFSET * reach.max():
            return None
        edges = self._fan_angles(geometry, torch.zeros(1, 1), torch.tensor([0.0, geometry.columns - 1]))[0, 0].numpy()
        return float(np.copysign(near, edges[reach.argmin()])), float(min(2 * near, reach.max() - near))

    def weights(
        self, geometry: Geometry, rows: torch.Tensor, columns: torch.Tensor, overlap: tuple[float, float] | None
    ) -> torch.Tensor:
        """What FDK multiplies these pixels by before a ramp filter along the rows, in units of pixels.

        That is the distance that the source moves across the ray, times the ray's share of its line. On a circle
        it is the usual cosine weight.
        """
        rays = _ray_terms(geometry)
        flat = rays @ self._plane
        normals = np.cross(geometry.column_steps, geometry.row_steps)
        distance = np.abs((rays[:, 0] * normals).sum(axis=1)) / np.abs(normals @ self._plane)
        across = (flat.conj() * self._moves[:, None]).imag / (distance * np.abs(flat[:, 1]))[:, None]
        lengths = sum(_over_pixels(rays[..., axis], rows, columns) ** 2 for axis in range(3)) ** 0.5
        weights = _over_pixels(across, rows, columns).abs() / lengths
        if not self.gaps and overlap is None:
            return weights / 2
        fan = self._fan_angles(geometry, rows, columns)
        angles = torch.as_tensor(self._angles).to(fan)[:, None, None]
        own, opposite = self._trust(angles), self._trust(angles + np.pi + 2 * fan)
        if overlap is not None:
            near, width = overlap
            outward = fan * np.sign(near)
            own, opposite = _fade((abs(near) - outward) / width), _fade((abs(near) + outward) / width)
        return weights * own / (own + opposite).clamp(min=1e-30)

    def _fan_angles(self, geometry: Geometry, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        """The angle in the orbit's plane from the ray through the axis to each of these."""
        turned = _ray_terms(geometry) @ self._plane / -self._sources[:, None]
        return torch.atan2(_over_pixels(turned.imag, rows, columns), _over_pixels(turned.real, rows, columns))

    def _trust(self, angles: torch.Tensor) -> torch.Tensor:
        """1 well inside a scanned arc, falling to 0 at its ends (Noo et al. 2002)."""
        trust = torch.ones_like(angles)
        for start, width in self.gaps:
            past = (angles - start) % TURN
            trust *= _fade((past - width) / TAPER) * _fade((TURN - past) / TAPER)
        return trust

    def _unmeasured_deg(self, fan: float) -> float:
        """How many degrees of lines at this fan angle were measured from neither end."""
        angles = torch.arange(3600) * (TURN / 3600)
        missed = (self._trust(angles) == 0) & (self._trust(angles + np.pi + 2 * fan) == 0)
        return int(missed.sum()) / (10 if fan else 20)


def _shared(edges: np.ndarray) -> tuple[float, float]:
    """Of the spans between each view's edges, how much lies in all of them, and how long a usual one is."""
    return float(edges.max(axis=0).min() - edges.min(axis=0).max()), float(np.median(np.ptp(edges, axis=0)))


def _ray_terms(geometry: Geometry) -> np.ndarray:
    return np.stack([geometry.first_pixels - geometry.sources, geometry.column_steps, geometry.row_steps], axis=1)


def _over_pixels(terms: np.ndarray, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """A quantity that is linear across each view, from its value at pixel [0, 0] and its two slopes."""
    first, per_column, per_row = torch.as_tensor(terms).to(rows)[:, :, None, None].unbind(1)
    return first + per_row * rows + per_column * columns


def _fade(position: torch.Tensor) -> torch.Tensor:
    """A smooth rise from 0 to 1 as the position goes from 0 to 1."""
    position = position.clamp(0, 1)
    return position * position * (3 - 2 * position)
