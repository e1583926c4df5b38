"""Poses as plain arrays: those on a circle, those behind 3 x 4 matrices, and the circle that given ones follow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marpipe.core.errors import MarpipeError


class Circle(NamedTuple):
    center: np.ndarray
    axis: np.ndarray  # a unit vector, whose largest component is positive
    plane: np.ndarray  # two unit vectors, right-handed with the axis
    radius_mm: float

    def flat(self, points: np.ndarray) -> np.ndarray:
        """Where the points lie round the axis, as complex numbers."""
        return (points - self.center) @ (self.plane[0] + 1j * self.plane[1])


def fit_circle(points: np.ndarray) -> Circle | None:
    """The circle through the points, or None where they stray far from any, as on a helix or a line."""
    if len(points) < 3:
        return None
    middle = points.mean(axis=0)
    first, _, axis = np.linalg.svd(points - middle, full_matrices=False)[2]
    axis = axis * np.sign(axis[np.abs(axis).argmax()])
    plane = np.stack([first, np.cross(axis, first)])
    flat = (points - middle) @ plane.T
    terms = np.column_stack([2 * flat, np.full(len(flat), np.abs(flat).max())])
    solution, _, rank, _ = np.linalg.lstsq(terms, (flat**2).sum(axis=1), rcond=1e-9)
    radii = np.linalg.norm(flat - solution[:2], axis=1)
    if rank < 3 or max(np.ptp(points @ axis) * 10, np.ptp(radii) * 3) > radii.mean():
        return None
    return Circle(middle + solution[:2] @ plane, axis, plane, float(radii.mean()))


def vectors_on_circle(
    angles: np.ndarray, radius_mm: float, distance_mm: float, row_mm: float, column_mm: float
) -> np.ndarray:
    """The poses at these angles in radians round z, with an upright detector `distance_mm` opposite the source."""
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(len(angles))
    outward, across, up = np.stack([[cos, sin, zero], [-sin, cos, zero], [zero, zero, zero + 1]]).swapaxes(1, 2)
    return np.hstack([radius_mm * outward, (radius_mm - distance_mm) * outward, column_mm * across, row_mm * up])


def vectors_from_matrices(values: ArrayLike, rows: int, columns: int, column_mm: float | None) -> np.ndarray:
    """The poses, with the detector on the isocentre's side of the source, where its columns are so far apart."""
    matrices = np.asarray(values, dtype=np.float64)
    if matrices.shape[1:] != (3, 4) or not len(matrices) or not np.isfinite(matrices).all():
        raise MarpipeError(f"Matrices must be finite numbers of the shape (views, 3, 4). These have {matrices.shape}.")
    if (singular := np.linalg.cond(matrices[..., :3]) > 1e10).any():
        raise MarpipeError(
            f"The matrix of view {singular.argmax()} is singular, so it has no source point. "
            "Repair or remove it. Parallel beams are not supported."
        )
    rays = np.linalg.inv(matrices[..., :3])
    sources = -(rays @ matrices[..., 3:])[..., 0]
    circle = fit_circle(sources)
    depths = matrices[:, 2] @ np.append(circle.center if circle else np.zeros(3), 1)
    scales = 2 * depths if column_mm is None else np.sign(depths) * column_mm / np.linalg.norm(rays[..., 0], axis=1)
    rays *= scales[:, None, None]
    centers = sources + rays @ [(columns - 1) / 2, (rows - 1) / 2, 1]
    return np.hstack([sources, centers, rays[..., 0], rays[..., 1]])
