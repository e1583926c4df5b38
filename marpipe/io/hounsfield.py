"""Padding round a CT's field of view, and values that are not Hounsfield units."""

from pathlib import Path

import numpy as np

from marpipe.core.data import AIR_HU
from marpipe.core.errors import MarpipeError
from marpipe.io.image_checks import require_finite

_PADDING_BELOW_HU = -1100
_SAMPLED_VOXELS = 100_000
# With an offset of 1024, little lies as low as fat does, matter starts above air's noise, and most is tissue.
_OFFSET_FLOOR, _OFFSET_MATTER, _OFFSET_TISSUE = -70, 300, (800, 1200)


def fill_padding(hu: np.ndarray, path: Path, declared: np.ndarray | None = None) -> None:
    """Make padding air, in place. Where none is declared, it is a lowest value far below air along a whole edge."""
    require_finite(hu, path)
    padding = declared if declared is not None and declared.any() else _undeclared_padding(hu)
    if padding is not None:
        require_no_offset(hu[~padding], str(path))  # afterwards, the padding would pass for the CT's air
        hu[padding] = AIR_HU


def require_no_offset(values: np.ndarray, subject: str) -> None:
    """Refuse a CT's stored values, in which air is near 0 and water near 1024."""
    sample = values.ravel()[:: 1 + values.size // _SAMPLED_VOXELS]
    matter = sample[sample > _OFFSET_MATTER]
    tissue = np.count_nonzero((matter > _OFFSET_TISSUE[0]) & (matter < _OFFSET_TISSUE[1]))
    if tissue > max(len(matter) / 2, len(sample) / 50) and np.quantile(sample, 0.05) > _OFFSET_FLOOR:
        raise MarpipeError(
            f"{subject} is not in Hounsfield units: it has no air at -1000, and most of its matter is near "
            f"{np.median(matter):.0f}, where soft tissue is near 0. Subtract its offset, which is usually 1024."
        )


def _undeclared_padding(hu: np.ndarray) -> np.ndarray | None:
    """A dark streak never fills a whole edge of the box."""
    lowest = hu.min()
    edges = (np.moveaxis(hu, axis, 0)[:, i, j] for axis in range(3) for i in (0, -1) for j in (0, -1))
    corners = hu[:, [0, 0, -1, -1], [0, -1, 0, -1]]  # all that a circle leaves of a single slice's edges
    if lowest < _PADDING_BELOW_HU and any(edge.size > 1 and (edge == lowest).all() for edge in (*edges, corners)):
        return hu == lowest
    return None
