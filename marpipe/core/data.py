"""Arrays that carry their own geometry and units."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from marpipe.core.arrays import as_finite_tensor, as_numpy, as_tensor
from marpipe.core.display import Picture, card
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid, Triple
from marpipe.core.source import Source

WATER_PER_MM = 0.02
AIR_HU = -1000.0
TRACE_THRESHOLD = 0.05  # what metal adds to a ray's line integral at the edge of its trace


class Volume:
    """Hounsfield units along z, y, x.

    `to_patient` is the 4 x 4 map from the scanner's (x, y, z, 1) to the LPS frame of the file that the volume came
    from. `real_z_mm` is the span of real slices, where a limb was extended past the cut ends of its CT.
    `water_per_mm` is the attenuation that 0 HU stands for, which a reconstruction takes from its scan.
    `source` is how it lay in that file, which `with_hu` keeps and `write_volume` restores.
    """

    hu: torch.Tensor
    grid: Grid
    to_patient: np.ndarray | None
    real_z_mm: tuple[float, float] | None
    water_per_mm: float
    source: Source | None

    def __init__(
        self,
        hu: ArrayLike | torch.Tensor,
        spacing_mm: float | Sequence[float],
        *,
        center_mm: Sequence[float] = (0, 0, 0),
        to_patient: np.ndarray | None = None,
        real_z_mm: tuple[float, float] | None = None,
        water_per_mm: float = WATER_PER_MM,
        source: Source | None = None,
    ) -> None:
        self.hu = as_finite_tensor(hu, "The volume")
        self.grid = Grid(self.hu.shape, spacing_mm, center_mm)
        self.to_patient = to_patient
        self.real_z_mm = real_z_mm
        self.water_per_mm = _checked_water(water_per_mm)
        self.source = source

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.grid.shape

    @property
    def spacing_mm(self) -> Triple:
        return self.grid.spacing_mm

    def with_hu(self, hu: ArrayLike | torch.Tensor) -> "Volume":
        """Other values in the same place."""
        return Volume(
            hu,
            self.spacing_mm,
            center_mm=self.grid.center_mm,
            to_patient=self.to_patient,
            real_z_mm=self.real_z_mm,
            water_per_mm=self.water_per_mm,
            source=self.source,
        )

    def numpy(self) -> np.ndarray:
        return as_numpy(self.hu)

    def __repr__(self) -> str:
        return f"Volume({self.grid}, {_span(self.hu)} HU, on {self.hu.device})"

    def _repr_html_(self) -> str:
        pictures = {}
        for axis, plane in enumerate(("axial", "coronal", "sagittal")):
            index = self.shape[axis] // 2
            values = self.hu.select(axis, index).numpy(force=True)[:: -1 if axis else 1]
            pictures[f"{plane} slice {index}"] = Picture(values, np.delete(self.grid.size_mm, axis))
        return card(repr(self), {}, pictures)


class Projections:
    """Line integrals, -log(I / I0), along view, row, column.

    `notes` say what was chosen in making them. `uncertainty` is each value's standard deviation, if a fill gave one.
    """

    values: torch.Tensor
    geometry: Geometry
    water_per_mm: float
    notes: tuple[str, ...]
    uncertainty: torch.Tensor | None

    def __init__(
        self,
        values: ArrayLike | torch.Tensor,
        geometry: Geometry,
        *,
        water_per_mm: float = WATER_PER_MM,
        notes: Sequence[str] = (),
        uncertainty: torch.Tensor | None = None,
    ) -> None:
        self.values = as_finite_tensor(values, "The scan")
        _check_shape(self.values, geometry, "The scan")
        self.geometry = geometry
        self.water_per_mm = _checked_water(water_per_mm)
        self.notes = tuple(notes)
        self.uncertainty = uncertainty

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.geometry.shape

    def with_values(
        self, values: ArrayLike | torch.Tensor, *notes: str, uncertainty: torch.Tensor | None = None
    ) -> "Projections":
        """Other values for the same rays, with more notes."""
        notes = self.notes + notes
        return Projections(values, self.geometry, water_per_mm=self.water_per_mm, notes=notes, uncertainty=uncertainty)

    def numpy(self) -> np.ndarray:
        return as_numpy(self.values)

    def __repr__(self) -> str:
        return f"Projections({self.geometry}, line integrals of {_span(self.values)}, on {self.values.device})"

    def _repr_html_(self) -> str:
        return card(repr(self), {"notes": self.notes}, _some_views(self.values, self.geometry))


class Trace:
    """True where a ray meets metal, along view, row, column."""

    mask: torch.Tensor
    geometry: Geometry

    def __init__(self, mask: ArrayLike | torch.Tensor, geometry: Geometry) -> None:
        values = as_tensor(mask, "The trace")
        _check_shape(values, geometry, "The trace")
        self.mask = values.bool()
        if values.dtype != torch.bool and not torch.equal(self.mask * values.amax().nan_to_num(), values):
            raise MarpipeError("The trace holds NaN or more than two values. Threshold it first, as in `mask > 0.5`.")
        self.geometry = geometry

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.geometry.shape

    def numpy(self) -> np.ndarray:
        return as_numpy(self.mask)

    def __repr__(self) -> str:
        return f"Trace({self.geometry}, {self.mask.count_nonzero() / self.mask.numel():.1%} metal)"

    def _repr_html_(self) -> str:
        return card(repr(self), {}, _some_views(self.mask, self.geometry))


def require_same_geometry(first: Projections | Trace, second: Projections | Trace) -> None:
    """Refuse two stacks whose pixels are not the same rays."""
    if first.geometry != second.geometry:
        how = f"shapes {first.shape} and {second.shape}" if first.shape != second.shape else "the poses differ"
        raise MarpipeError(
            f"The {type(first).__name__} and the {type(second).__name__} have different geometries ({how}). "
            "Make both from the same scan."
        )


def _span(values: torch.Tensor) -> str:
    ends = map(float, values.detach().aminmax())
    return " to ".join(format(end, "z.0f" if abs(end) >= 100 else "z.3g") for end in ends)


def _some_views(values: torch.Tensor, geometry: Geometry) -> dict[str, Picture]:
    """Up to three views, with row 0 at the bottom, where a circular orbit has the feet."""
    size_mm = np.multiply(geometry.shape[1:], geometry.pixel_mm)
    views = 0, geometry.views // 8, geometry.views // 4
    return {f"view {view}": Picture(values[view].numpy(force=True)[::-1], size_mm) for view in views}


def _checked_water(water_per_mm: float) -> float:
    if not 0 < water_per_mm < np.inf:
        raise MarpipeError(f"water_per_mm must be positive (about 0.02), not {water_per_mm}.")
    return float(water_per_mm)


def _check_shape(values: torch.Tensor, geometry: Geometry, what: str) -> None:
    if not isinstance(geometry, Geometry):
        raise MarpipeError(f"{what} needs a Geometry, not {type(geometry).__name__}. See `read_geometry`.")
    if tuple(values.shape) != geometry.shape:
        raise MarpipeError(
            f"{what} has the shape {tuple(values.shape)}, but its geometry has {geometry.shape} "
            "(views, rows, columns). Check the order of the axes, and that the geometry is this scan's."
        )
