"""What a volume remembers of its file, so that it can be written back as it came. It holds no patient's fields."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marpipe.core.grid import Grid


class SourceImage(NamedTuple):
    """One frame of a DICOM file."""

    path: Path
    instance_uid: str
    frame: int


@dataclass(frozen=True, repr=False, eq=False)
class Slices:
    """Parallel planes in the patient's LPS frame, at any steps. `images` are their DICOM frames, if they have any."""

    origins_mm: np.ndarray  # of each slice's first pixel
    orientation: np.ndarray  # 2 x 3: the directions along a row and down a column
    pixel_mm: tuple[float, float]  # between rows, between columns
    shape: tuple[int, int]
    thickness_mm: tuple[float, ...]
    images: tuple[SourceImage, ...] = ()


@dataclass(frozen=True, repr=False, eq=False)
class Source:
    """`grid` and `to_patient` are the volume's as it was read. `axes` are the file's x, y and z, as in `RAS`."""

    grid: Grid
    to_patient: np.ndarray
    axes: str
    slices: Slices | None = None
    resampled: bool = False  # the voxels are no longer the slices' pixels
