"""Shifting and rolling the detector until opposite rays agree."""

from dataclasses import dataclass

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.poses import Circle
from marpipe.preprocess.opposite_rays import OppositeRays

LEANS = np.tan(np.deg2rad(np.linspace(-4, 4, 21)))
SURE = 5  # standard errors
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
    products, squares = (sums[:, sums.shape[1] // 2] for sums in rays.compare(geometry))
    if not squares.sum() > 1e-9:
        raise MarpipeError(
            "The geometry cannot be checked against the data, since no line through the object was measured from "
            "both ends. That takes an arc of over 180 degrees, in steps of under 20."
        )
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

    sums = np.stack(rays.compare(geometry))
    middle, rises = sums.shape[2] // 2, 2 * rays.heights_mm / rays.step_mm

    def agreement(shifts: np.ndarray, lean: float, damping: float, order: int) -> np.ndarray:
        places = np.broadcast_arrays(np.arange(len(rises))[:, None], shifts + lean * rises[:, None])
        products, squares = (ndimage.map_coordinates(part, places, order=order).sum(axis=0) for part in sums)
        return products / (squares + damping * sums[1].sum(axis=0).max() + 1e-30)

    # Damping keeps a chance match between two faint rims from winning.
    scores = np.array([agreement(np.arange(sums.shape[2]), lean, 0.05, 1) for lean in LEANS])
    lean, shift = np.unravel_index(scores.argmax(), scores.shape)
    start = np.array([shift, LEANS[lean] * rises[-1]])
    shift, slip = optimize.minimize(
        lambda x: -agreement(x[:1], x[1] / rises[-1], 1e-6, 3)[0] + 1e-6 * x[1] ** 2,
        start,
        method="Nelder-Mead",
        options={"initial_simplex": start + np.eye(3, 2) / 2, "xatol": 0.01, "fatol": 1},
    ).x
    return (shift - middle) / 2 * rays.step_mm, slip / rises[-1]


def run_backwards(geometry: Geometry, circle: Circle) -> Geometry:
    """Each view turned about the axis to lie as far before the first as it lay after it."""
    from scipy.spatial.transform import Rotation

    sources = circle.flat(geometry.sources)
    turns = Rotation.from_rotvec(np.outer(-2 * np.angle(sources / sources[0]), circle.axis)).as_matrix()
    pivots = np.outer([1, 1, 0, 0], circle.center)
    return geometry.with_vectors(
        ((geometry.vectors.reshape(-1, 4, 3) - pivots) @ turns.swapaxes(1, 2) + pivots).reshape(-1, 12)
    )
