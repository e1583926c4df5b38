"""The largest images that are read. A header that claims more is refused before anything is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

import psutil

from marpipe.core.errors import MarpipeError

MAX_SIDE = 32_768
MAX_IMAGES = 100_000


def require_within_limits(shape: Sequence[int], path: Path) -> None:
    """Refuse a shape of (..., rows, columns) that is empty, or larger than any scanner's."""
    if min(shape) < 1 or max(shape[-2:]) > MAX_SIDE or math.prod(shape[:-2]) > MAX_IMAGES:
        raise MarpipeError(
            f"{path} claims a size of {sized(shape)}, but the limits are 1 to {MAX_IMAGES:,} images of up to "
            f"{MAX_SIDE:,} pixels a side. Its header is probably damaged: export it again."
        )


def require_loadable(shape: Sequence[int], path: Path) -> None:
    """Refuse also what has to be read in one piece and would not fit in memory."""
    require_within_limits(shape, path)
    require_memory(shape, path)


def require_memory(shape: Sequence[int], path: Path) -> None:
    """Refuse an array of any shape that would not fit in memory."""
    if (needed := 8 * math.prod(shape)) > (free := psutil.virtual_memory().available):  # two copies of 32 bits
        raise MarpipeError(
            f"{path} claims a size of {sized(shape)}, which takes {needed / 1e9:.1f} GB of memory to read, but "
            f"{free / 1e9:.1f} GB is free. If that size is right, crop it. Projections of any size can be read as "
            "TIFF, NPY, HDF5 or raw files."
        )


def sized(shape: Sequence[int]) -> str:
    """A shape as people write it."""
    return " x ".join(map(str, shape))
