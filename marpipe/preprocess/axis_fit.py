"""Shifting and rolling the detector until opposite rays agree."""

from dataclasses import dataclass

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import Circle
from marpipe.preprocess.opposite_rays import MOST_ROLL_DEG, OppositeRays

LEANS = np.tan(np.deg2rad(np.linspace(-MOST_ROLL_DEG, MOST_ROLL_DEG, 21)))
NARROW = 0.15  # of the most pairs that any shift gives; with fewer, the detector is a half fan
SURE = 5  # standard errors
CLOSE = 0.9  # an agreement that leaves no doubt
LEAST_GAIN, LEAST_GAIN_OF_SIGNAL = 0.02, 5e-4


@dataclass(frozen=True)
class Fit:
    """A trial geometry, how its detector was moved, and how much opposite rays differ in it."""

    geometry: Geometry
    offset_mm: float
    roll_deg: float
    mismatch: np.ndarray  # of each band, as a share of the signal in all

    @property
    def agreement(self) -> float:
        return float(1 - self.mismatch.sum())

    def beats(self, other: "Fit") -> bool:
        """By more than noise would, which differs from band to band, and by enough to matter."""
        gains = other.mismatch - self.mismatch
        error = 1.48 * np.median(np.abs(np.diff(gains))) * np.sqrt(len(gains) / 2)
        return bool(gains.sum() > max(SURE * error, LEAST_GAIN * other.mismatch.sum(), LEAST_GAIN_OF_SIGNAL))


def measured(rays: OppositeRays, geometry: Geometry, offset_mm: float = 0, roll_deg: float = 0) -> Fit:
    """The geometry as it stands."""
    products, squares, pairs = (sums[:, sums.shape[1] // 2] for sums in rays.compare(geometry))
    if not squares.sum() > 1e-9:
        cause = "the detector reaches too few pixels past the rotation axis for a line to be measured from both ends"
        if pairs.any():
            cause = "the lines that were measured from both ends show nothing"
        elif not rays.spans_half_a_turn(geometry):
            cause = "no line was measured from both ends. That takes an arc of over 180 degrees, in steps of under 20"
        raise MarpipeError(f"The geometry cannot be checked against the data, since {cause}.")
    return Fit(geometry, offset_mm, roll_deg, (squares - products) / squares.sum())


def fitted(rays: OppositeRays, geometry: Geometry, circle: Circle) -> Fit:
    """A shifted detector shifts every band's best match alike, and a rolled one in proportion to its height."""
    across = np.cross(circle.axis, geometry.sources - circle.center)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    normals = np.cross(geometry.column_steps, geometry.row_steps)
    handedness = np.sign(np.median((normals * np.cross(across, circle.axis)).sum(axis=1)))
    shrinking = np.median(np.abs(geometry.matrices[:, 2, 3]))
    moved, offset_mm, roll_deg = geometry, 0.0, 0.0
    for _ in range(3):
        shift_mm, lean = _best_match(rays, moved)
        offset_mm, roll_deg = offset_mm - shift_mm / shrinking, roll_deg + handedness * np.rad2deg(np.arctan(lean))
        vectors = [geometry.sources, geometry.centers + offset_mm * across, geometry.vectors[:, 6:]]
        moved = geometry.with_vectors(np.hstack(vectors)).rolled(roll_deg)
        if abs(shift_mm) + abs(lean) * rays.heights_mm[-1] < rays.step_mm:
            break
    return measured(rays, moved, float(offset_mm), float(roll_deg))


def _best_match(rays: OppositeRays, geometry: Geometry) -> tuple[float, float]:
    """Where the axis seems to be in the orbit's plane, in mm, and how much that changes with height."""
    from scipy import ndimage, optimize

    products, squares, pairs = rays.compare(geometry)
    if not squares.any():
        return 0.0, 0.0
    sums = {1: (products, squares), 3: [ndimage.spline_filter(part, mode="constant") for part in (products, squares)]}
    middle, rises = products.shape[1] // 2, 2 * rays.heights_mm / rays.step_mm
    shifts, leans = np.arange(products.shape[1]), LEANS if rays.shows_roll else np.zeros(1)

    def agreement(shifts: np.ndarray, lean: float, damping: float, order: int) -> np.ndarray:
        places = np.broadcast_arrays(np.arange(len(rises))[:, None], shifts + lean * rises[:, None])
        above, below = (
            ndimage.map_coordinates(part, places, order=order, prefilter=False).sum(axis=0) for part in sums[order]
        )
        return above / (below + damping * squares.sum(axis=0).max() + 1e-30)

    def best(allowed: np.ndarray, damping: float) -> tuple[float, float, float]:
        """The mismatch, the shift and the lean at the best of the allowed shifts."""
        scores = np.array([np.where(allowed, agreement(shifts, lean, damping, 1), -np.inf) for lean in leans])
        lean, shift = np.unravel_index(scores.argmax(), scores.shape)
        start = np.array([shift, leans[lean] * rises[-1]])
        found = optimize.minimize(
            lambda x: 1 - agreement(x[:1], x[1] / rises[-1] * rays.shows_roll, 1e-8, 3)[0] + 1e-6 * x[1] ** 2,
            start,
            method="Nelder-Mead",
            options={"initial_simplex": start + np.eye(3, 2) / 2, "xatol": 0.01, "fatol": 1},
        )
        return found.fun, (found.x[0] - middle) / 2 * rays.step_mm, found.x[1] / rises[-1] * rays.shows_roll

    # Damping keeps a chance match between two faint rims from winning. A half fan's true match is as faint, so it is
    # sought apart, and only inside the object.
    overlap = pairs.sum(axis=0) / max(pairs.sum(axis=0).max(), 1)
    match = best(overlap > NARROW, 0.05)
    if rays.half_fan or match[0] > 1 - CLOSE:
        narrow = (
            ndimage.binary_erosion(overlap > 0, iterations=2) & (overlap < 3 * NARROW) & rays.through_object(geometry)
        )
        if narrow.any() and (faint := best(narrow, 1e-6))[0] < match[0] * (1 if rays.half_fan else 0.25):
            match = faint
    return match[1:]


def run_backwards(geometry: Geometry, circle: Circle) -> Geometry:
    """Each view turned about the axis to lie as far before the first as it lay after it."""
    from scipy.spatial.transform import Rotation

    sources = circle.flat(geometry.sources)
    turns = Rotation.from_rotvec(np.outer(-2 * np.angle(sources / sources[0]), circle.axis)).as_matrix()
    pivots = np.outer([1, 1, 0, 0], circle.center)
    return geometry.with_vectors(
        ((geometry.vectors.reshape(-1, 4, 3) - pivots) @ turns.swapaxes(1, 2) + pivots).reshape(-1, 12)
    )
