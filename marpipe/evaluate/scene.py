"""What the viewer shows at one time: rows of volumes on one grid, each perhaps with views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.evaluate.layers import Layer

Voxel = tuple[int, int, int]


@dataclass(frozen=True)
class Row:
    """One volume's layers, by the names that viewer-pictures.js knows.

    Its difference is from the row `against`, and with `subtracts` it shows nothing else.
    """

    name: str
    layers: dict[str, Layer]
    note: str = ""
    against: int | None = None
    subtracts: bool = False


@dataclass(frozen=True)
class Scene:
    """The crosshair opens on the voxel `start`, with the rows named in `opening`. `extent` says what was left out.

    `corner` is where the grid begins in the whole volume.
    """

    name: str
    case: str
    grid: Grid
    start: Voxel
    detector: dict[str, Any] | None
    rows: list[Row]
    opening: list[str]
    extent: str
    corner: Sequence[int] = (0, 0, 0)

    def layers(self) -> Iterator[Layer]:
        """Those of the opening rows first."""
        for row in sorted(self.rows, key=lambda row: row.name not in self.opening):
            for layer in row.layers.values():
                yield from layer.with_bases()

    def layout(self) -> dict[str, Any]:
        """For JSON, with keys in place of the layers."""
        rows = [vars(row) | {"layers": {name: layer.key for name, layer in row.layers.items()}} for row in self.rows]
        first_voxel_mm = self.grid.first_voxel_mm.tolist()
        grid = {"shape": self.grid.shape, "spacing_mm": self.grid.spacing_mm, "first_voxel_mm": first_voxel_mm}
        return vars(self) | {"grid": grid, "rows": rows}


def describe_detector(
    geometry: Geometry, views: Sequence[int], peak: float, *, start: int = 0, every: int = 1
) -> dict[str, Any]:
    """For those views, of which one row and column in `every` is kept. `peak` is the line integral to show as white."""
    return {
        "shape": [len(views), -(-geometry.rows // every), -(-geometry.columns // every)],
        "views": list(views),
        "start": start,
        "matrices": (geometry.matrices[list(views)] / np.array([[every], [every], [1]])).tolist(),
        "pixel_mm": [every * pitch for pitch in geometry.pixel_mm],
        "rows_rise": bool(geometry.row_steps[0, 2] > 0),
        "peak": max(round(peak, 1), 0.1),
    }


def fullest_voxel(amount: Tensor) -> Voxel:
    """In the slice that holds the most, the middle of the row that holds the most. Without any, the volume's middle."""
    if not amount.any():
        z, y, x = (side // 2 for side in amount.shape)
        return z, y, x
    z = _middle_of_highest(amount.sum((1, 2)))
    y = _middle_of_highest(amount[z].sum(1))
    return z, y, _middle_of_highest(amount[z, y])


def _middle_of_highest(sums: Tensor) -> int:
    tied = (sums == sums.max()).nonzero()
    return int(tied[len(tied) // 2])
