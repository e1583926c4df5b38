"""Small smooth movements in the course of a scan: the patient's, and the C-arm's."""

import numpy as np
from scipy.spatial.transform import Rotation

from marpipe.core.geometry import Geometry

_HALF_CYCLES = np.arange(1, 5)
_PATIENT_LEVER_MM = 100  # the patient's turn moves a point this far out by as much as the shift does
_ROLL_LEVER_MM = 500  # 0.11 degrees of roll for each mm of wobble


def seen_by_moving_patient(geometry: Geometry, motion_mm: float, seed: int) -> Geometry:
    """The scanner in the frame of a patient who shifts by up to `motion_mm` from the mean pose, and turns a little."""
    if motion_mm == 0:
        return geometry
    random = np.random.default_rng(seed)
    shifts_mm = motion_mm * _drift(geometry.views, 3, random)
    turns = Rotation.from_rotvec(motion_mm / _PATIENT_LEVER_MM * _drift(geometry.views, 3, random))
    vectors = geometry.vectors.reshape(-1, 4, 3) @ turns.as_matrix()
    vectors[:, :2] += shifts_mm[:, None]
    return geometry.with_vectors(vectors.reshape(-1, 12))


def wobbled(geometry: Geometry, wobble_mm: float, seed: int) -> Geometry:
    """Source and detector each leave their path by up to `wobble_mm`, and the detector rolls a little."""
    if wobble_mm == 0:
        return geometry
    random = np.random.default_rng(seed)
    sources = geometry.sources + wobble_mm * _drift(geometry.views, 3, random)
    centers = geometry.centers + wobble_mm * _drift(geometry.views, 3, random)
    normals = np.cross(geometry.column_steps, geometry.row_steps)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    rolls = Rotation.from_rotvec(wobble_mm / _ROLL_LEVER_MM * _drift(geometry.views, 1, random) * normals)
    steps = np.stack([geometry.column_steps, geometry.row_steps], axis=1) @ rolls.as_matrix()
    return geometry.with_vectors(np.hstack([sources, centers, steps.reshape(-1, 6)]))


def _drift(views: int, dimensions: int, random: np.random.Generator) -> np.ndarray:
    """A path of up to two cycles over the views, with a mean of 0 and a greatest length of 1."""
    time = (np.arange(views) + 0.5) / views
    amplitudes = random.normal(size=(len(_HALF_CYCLES), dimensions)) / _HALF_CYCLES[:, None]
    path = np.cos(np.pi * np.outer(time, _HALF_CYCLES)) @ amplitudes
    path -= path.mean(axis=0)
    return path / (np.linalg.norm(path, axis=1).max() or 1)
