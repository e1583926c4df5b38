"""A box of voxels in the scanner's frame."""

from collections.abc import Sequence
from itertools import product
from numbers import Real

import numpy as np

from marpipe.core.errors import MarpipeError

Triple = tuple[float, float, float]

_CORNERS = np.array(list(product([-0.5, 0.5], repeat=3)))


class Grid:
    """Voxel counts, voxel size and the position of the box's middle, each in array order: z, y, x."""

    def __init__(
        self, shape: Sequence[int], spacing_mm: float | Sequence[float], center_mm: Sequence[float] = (0, 0, 0)
    ) -> None:
        if len(shape) != 3 or min(shape) < 1:
            raise MarpipeError(f"A volume needs three axes (z, y, x) of at least one voxel, not {tuple(shape)}.")
        self.shape = (int(shape[0]), int(shape[1]), int(shape[2]))
        self.spacing_mm = _triple("spacing_mm", [spacing_mm] * 3 if isinstance(spacing_mm, Real) else spacing_mm)
        self.center_mm = _triple("center_mm", center_mm)
        if min(self.spacing_mm) <= 0:
            raise MarpipeError(f"spacing_mm must be positive, not {spacing_mm}.")

    @property
    def size_mm(self) -> np.ndarray:
        """The box's extent from face to face."""
        return np.multiply(self.shape, self.spacing_mm)

    @property
    def first_voxel_mm(self) -> np.ndarray:
        """The centre of voxel [0, 0, 0]."""
        return np.array(self.center_mm) - (self.size_mm - self.spacing_mm) / 2

    @property
    def z_span_mm(self) -> tuple[float, float]:
        """The heights of the lower and the upper face."""
        half_mm = float(self.size_mm[0]) / 2
        return self.center_mm[0] - half_mm, self.center_mm[0] + half_mm

    def corner_points_mm(self) -> np.ndarray:
        """The box's eight corners. As points, they are rows of x, y, z."""
        return (self.center_mm + _CORNERS * self.size_mm)[:, ::-1]

    def cropped(self, box: Sequence[slice]) -> "Grid":
        """The grid of `values[box]`."""
        axes = [axis[span] for axis, span in zip(self.axes_mm(), box, strict=True)]
        return Grid([len(axis) for axis in axes], self.spacing_mm, [(axis[0] + axis[-1]) / 2 for axis in axes])

    def axes_mm(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The voxel centres along z, y and x."""
        z, y, x = (
            first + step * np.arange(count)
            for first, step, count in zip(self.first_voxel_mm, self.spacing_mm, self.shape, strict=True)
        )
        return z, y, x

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Grid)
            and self.shape == other.shape
            and np.allclose(self.spacing_mm + self.center_mm, other.spacing_mm + other.center_mm, atol=1e-5)
        )

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        voxel = " x ".join(f"{step:.3g}" for step in self.spacing_mm)
        return f"Grid({' x '.join(map(str, self.shape))} voxels of {voxel} mm)"


def require_same_grid(first: Grid, *others: Grid) -> None:
    """Refuse volumes whose voxels are not in the same places."""
    for other in others:
        if other != first:
            raise MarpipeError(
                f"The volumes lie on different grids: {first} round {first.center_mm}, and {other} round "
                f"{other.center_mm}. Reconstruct them with the same shape and spacing_mm."
            )


def _triple(name: str, values: object) -> Triple:
    try:
        z, y, x = (float(value) for value in np.asarray(values))
    except (TypeError, ValueError):
        raise MarpipeError(f"{name} must be three numbers (z, y, x), not {values!r}.") from None
    if not np.isfinite((z, y, x)).all():
        raise MarpipeError(f"{name} must be finite, not {values!r}.")
    return z, y, x
