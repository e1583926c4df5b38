"""The scanner: one pose of source and detector for each view."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike

from marpipe.core.display import card
from marpipe.core.errors import MarpipeError
from marpipe.core.grid import Grid
from marpipe.core.poses import vectors_from_matrices, vectors_on_circle


class Geometry:
    """Source, detector centre, column step and row step of each view, as x, y, z in mm.

    The isocentre is the origin and the rotation axis is z. Build one with `circular`, `from_vectors` or
    `from_matrices`. `to_patient` is the 4 x 4 map back to the frame of a geometry file that had another axis or origin.
    `placement` is the 3 x 3 map from (column, row, 1) to mm on the detector, where that file has such mm, as RTK's.
    """

    def __init__(
        self,
        vectors: ArrayLike | torch.Tensor,
        *,
        rows: int,
        columns: int,
        to_patient: np.ndarray | None = None,
        placement: np.ndarray | None = None,
    ) -> None:
        self.to_patient, self.placement = to_patient, placement
        self.rows, self.columns = _count("rows", rows), _count("columns", columns)
        self.vectors = _checked_vectors(vectors)
        self.sources, self.centers, self.column_steps, self.row_steps = np.split(self.vectors, 4, axis=1)
        spanned = np.linalg.det(np.stack([self.column_steps, self.row_steps, self.centers - self.sources], axis=1))
        if (flat := np.abs(spanned) < 1e-12).any():
            raise MarpipeError(
                f"View {flat.argmax()} cannot form an image: its column and row steps must be non-zero and not "
                "parallel, and its source must lie off the detector's plane. Check the order of its 12 numbers."
            )

    @classmethod
    def from_vectors(cls, vectors: ArrayLike | torch.Tensor, *, rows: int, columns: int) -> "Geometry":
        """Any orbit, from an array of shape (views, 12) laid out as ASTRA's `cone_vec`."""
        return cls(vectors, rows=rows, columns=columns)

    @classmethod
    def from_matrices(
        cls, matrices: ArrayLike, *, rows: int, columns: int, pixel_mm: float | tuple[float, float] | None = None
    ) -> "Geometry":
        """Any orbit, from 3 x 4 maps of (x, y, z, 1) to w (column, row, 1), each of any scale and sign.

        Matrices fix the rays but not the detector's distance along them. Without `pixel_mm` it is put at twice the
        isocentre's, which gives the same reconstruction.
        """
        column_mm = None if pixel_mm is None else _pixel_pair(pixel_mm)[1]
        return cls(vectors_from_matrices(matrices, rows, columns, column_mm), rows=rows, columns=columns)

    @classmethod
    def circular(
        cls,
        *,
        views: int | None = None,
        source_to_isocenter_mm: float,
        source_to_detector_mm: float,
        rows: int,
        columns: int,
        pixel_mm: float | tuple[float, float],
        arc_deg: float = 360,
        start_deg: float = 0,
        angles_deg: ArrayLike | None = None,
        detector_offset_mm: tuple[float, float] = (0, 0),
        detector_roll_deg: float = 0,
        axis_offset_mm: float = 0,
    ) -> "Geometry":
        """A circle round z, with view k at start_deg + k arc_deg / views, or at start_deg + angles_deg[k].

        `pixel_mm` may be (row, column). `detector_offset_mm` moves the detector (along, across) the axis, and
        `detector_roll_deg` then turns it as `rolled` does. `axis_offset_mm` moves source and detector across together.
        """
        if not 0 < source_to_isocenter_mm <= source_to_detector_mm:
            raise MarpipeError(
                f"source_to_isocenter_mm ({source_to_isocenter_mm}) must be positive and no more than "
                f"source_to_detector_mm ({source_to_detector_mm}). Are the two swapped?"
            )
        row_mm, column_mm = _pixel_pair(pixel_mm)
        if angles_deg is None:
            angles_deg = np.linspace(0, arc_deg, _count("views", views), endpoint=False)
        angles = np.deg2rad(start_deg + np.ravel(angles_deg))
        if views not in (None, len(angles)):
            raise MarpipeError(f"views is {views}, but angles_deg holds {len(angles)} angles. Give one for each view.")
        vectors = vectors_on_circle(angles, source_to_isocenter_mm, source_to_detector_mm, row_mm, column_mm)
        sources, centers, column_steps, _ = np.split(vectors, 4, axis=1)
        sources += axis_offset_mm / column_mm * column_steps
        centers += (axis_offset_mm + detector_offset_mm[1]) / column_mm * column_steps + (0, 0, detector_offset_mm[0])
        return cls(vectors, rows=rows, columns=columns).rolled(detector_roll_deg)

    @property
    def views(self) -> int:
        return len(self.vectors)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a scan: views, rows, columns."""
        return self.views, self.rows, self.columns

    @cached_property
    def first_pixels(self) -> np.ndarray:
        """The centre of pixel [0, 0] in each view."""
        return self.centers - (self.columns - 1) / 2 * self.column_steps - (self.rows - 1) / 2 * self.row_steps

    @cached_property
    def matrices(self) -> np.ndarray:
        """For each view, the 3 x 4 map from (x, y, z, 1) to w (column, row, 1), with w = 1 on the detector."""
        rays = np.linalg.inv(np.stack([self.column_steps, self.row_steps, self.first_pixels - self.sources], axis=2))
        return np.concatenate([rays, -rays @ self.sources[:, :, None]], axis=2)

    @cached_property
    def pixel_mm(self) -> tuple[float, float]:
        """The (row, column) pitch on the detector, as a median over the views."""
        row_mm, column_mm = np.median(np.linalg.norm([self.row_steps, self.column_steps], axis=2), axis=1).tolist()
        return row_mm, column_mm

    @cached_property
    def pixel_at_isocenter_mm(self) -> float:
        """The finer of the two pixel pitches, divided by the magnification."""
        pitch = np.minimum(np.linalg.norm(self.column_steps, axis=1), np.linalg.norm(self.row_steps, axis=1))
        return float(np.median(pitch * np.abs(self.matrices[:, 2, 3])))

    @cached_property
    def field_of_view_mm(self) -> np.ndarray:
        """The extent (z, y, x) of the box round the origin that the detector covers at the isocentre's depth."""
        half_width, half_height = self.column_steps * self.columns / 2, self.row_steps * self.rows / 2
        edges = self.centers + np.stack([half_width, -half_width, half_height, -half_height])
        edges = self.sources + (edges - self.sources) * self.matrices[:, 2, 3:]
        diameter = 2 * np.median(np.linalg.norm(edges[..., :2], axis=2).max(axis=0))
        return np.array([2 * np.abs(edges[..., 2]).max(), diameter, diameter])

    def grid(self, shape: Sequence[int] | None = None, spacing_mm: float | Sequence[float] | None = None) -> Grid:
        """A grid round the isocentre. What is left out is chosen so that it covers the field of view."""
        if spacing_mm is None:
            spacing_mm = self.pixel_at_isocenter_mm if shape is None else max(self.field_of_view_mm / shape)
        if shape is None:
            voxels = self.field_of_view_mm / Grid((1, 1, 1), spacing_mm).spacing_mm
            shape = [max(1, int(count)) for count in np.ceil(voxels - 1e-6)]
        return Grid(shape, spacing_mm)

    def with_vectors(self, vectors: np.ndarray) -> "Geometry":
        """Other poses of the same detector, in the same frame."""
        return Geometry(
            vectors, rows=self.rows, columns=self.columns, to_patient=self.to_patient, placement=self.placement
        )

    def select(self, views: slice | Sequence[int] | np.ndarray) -> "Geometry":
        """Some of the views."""
        return self.with_vectors(self.vectors[views])

    def transformed(self, affine: np.ndarray) -> "Geometry":
        """The scanner moved by a 4 x 4 map of (x, y, z, 1)."""
        vectors = self.vectors.reshape(-1, 4, 3) @ affine[:3, :3].T
        vectors[:, :2] += affine[:3, 3]
        return Geometry(vectors.reshape(-1, 12), rows=self.rows, columns=self.columns)

    def rolled(self, angle_deg: float) -> "Geometry":
        """The detector turned in its own plane, from its columns' direction towards its rows'."""
        cos, sin = np.cos(np.deg2rad(angle_deg)), np.sin(np.deg2rad(angle_deg))
        across, up = self.column_steps, self.row_steps
        aspect = np.linalg.norm(across, axis=1, keepdims=True) / np.linalg.norm(up, axis=1, keepdims=True)
        vectors = [self.sources, self.centers, cos * across + sin * aspect * up, cos * up - sin / aspect * across]
        return self.with_vectors(np.hstack(vectors))

    def window(self, rows: range, columns: range) -> "Geometry":
        """A part of the detector, or more than it. A range's step bins that many pixels into one."""
        middle_row, middle_column = (span.start + (len(span) * span.step - 1) / 2 for span in (rows, columns))
        centers = self.first_pixels + middle_row * self.row_steps + middle_column * self.column_steps
        vectors = [self.sources, centers, self.column_steps * columns.step, self.row_steps * rows.step]
        first_row, first_column = (span.start + (span.step - 1) / 2 for span in (rows, columns))
        to_old_pixels = [[columns.step, 0, first_column], [0, rows.step, first_row], [0, 0, 1]]
        placement = None if self.placement is None else self.placement @ to_old_pixels
        return Geometry(
            np.hstack(vectors), rows=len(rows), columns=len(columns), to_patient=self.to_patient, placement=placement
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Geometry)
            and self.shape == other.shape
            and np.allclose(self.vectors, other.vectors, rtol=1e-6, atol=1e-5)
        )

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        return f"Geometry({self.views} views of {self.rows} x {self.columns} pixels)"

    def _repr_html_(self) -> str:
        height_mm, width_mm, _ = self.field_of_view_mm
        facts = {
            "pixel": "{:.4g} x {:.4g} mm".format(*self.pixel_mm),
            "source to isocentre": f"{np.median(np.linalg.norm(self.sources, axis=1)):.1f} mm",
            "source to detector": f"{np.median(np.linalg.norm(self.centers - self.sources, axis=1)):.1f} mm",
            "field of view": f"{width_mm:.0f} mm across and {height_mm:.0f} mm high",
            "default grid": self.grid(),
        }
        return card(repr(self), facts)


def _pixel_pair(pixel_mm: float | tuple[float, float]) -> np.ndarray:
    if np.shape(pixel_mm) not in ((), (2,)) or not np.all(np.greater(pixel_mm, 0)):
        raise MarpipeError(f"pixel_mm must be one positive number, or two (row, column), not {pixel_mm}.")
    return np.broadcast_to(pixel_mm, 2)


def _count(name: str, value: int | None) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise MarpipeError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def _checked_vectors(values: ArrayLike | torch.Tensor) -> np.ndarray:
    try:
        vectors = np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values, dtype=np.float64)
    except (TypeError, ValueError):
        raise MarpipeError("A geometry's vectors must be numbers, 12 for each view.") from None
    if vectors.ndim != 2 or vectors.shape[1] != 12 or not len(vectors):
        raise MarpipeError(
            f"A geometry's vectors must have the shape (views, 12), not {vectors.shape}: "
            "source, detector centre, column step and row step, each as x, y, z."
        )
    if not np.isfinite(vectors).all():
        raise MarpipeError("A geometry's vectors hold NaN or infinity. Remove or repair those views.")
    vectors.flags.writeable = False  # the cached properties rely on it
    return vectors
