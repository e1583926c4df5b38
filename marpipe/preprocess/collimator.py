"""The collimator's shadow: a border that is dark in all views, and ends in a step up to the beam."""

from typing import NamedTuple

import numpy as np

from marpipe.preprocess.detector import AxisImage, despeckled

STEP = 3  # the beam is at least this many times as bright as the shadow
PENUMBRA, LEAST_PENUMBRA_PIXELS = 0.06, 4  # the step is taken within this share of the detector
SETTLED = 1.005  # the rise from one pixel to the next at which the penumbra has ended
OPAQUE = 0.005  # of the beam; darker pixels hold only noise
SAG = 1.1  # an object's shadow is darker at the axis than at its ends by more than this


class Shadow(NamedTuple):
    """The rectangle that the beam lights, and the corners of it that round or slanted blades still cover."""

    rows: range
    columns: range
    corners: np.ndarray  # a mask of the whole detector

    @classmethod
    def none(cls, rows: int, columns: int) -> "Shadow":
        return cls(range(rows), range(columns), np.zeros((rows, columns), bool))

    def notes(self) -> list[str]:
        notes, (rows, columns) = [], self.corners.shape
        if (len(self.rows), len(self.columns)) != (rows, columns):
            notes.append(
                f"A collimator's shadow was left out: the first {self.rows.start} and last {rows - self.rows.stop} "
                f"rows, and the first {self.columns.start} and last {columns - self.columns.stop} columns."
            )
        if count := self.corners.sum():
            notes.append(f"{count:,} pixel(s) in corners that a collimator covers were filled from their neighbours.")
        return notes


def find_shadow(fields: list[np.ndarray], axis: AxisImage) -> Shadow:
    """The shadow in any of these images of intensity, such as the mean view and the flat field."""
    from scipy import ndimage

    shape = height, width = axis.upright(fields[0]).shape
    top = bottom = left = right = 0
    corners = np.zeros(shape, bool)
    # Beside an offset detector's near edge lies the object, so no shadow is sought beyond the axis.
    rooms = [int(np.clip(room, 0, width / 2)) for room in (axis.position, width - 1 - axis.position)]
    for field in fields:
        image = despeckled(axis.upright(field)).clip(0)
        image += OPAQUE * image.max()
        sides = [image, image[:, ::-1]]
        first, last = (
            int(_depths(side.max(axis=0)[None], room)[1][0]) for side, room in zip(sides, rooms, strict=True)
        )
        lit, middle = image[:, first : width - last], axis.position - first
        start, end = _rows_covered(lit, middle), _rows_covered(lit[::-1], middle)
        rows = slice(start, height - end)
        for side, mask, room, depth in zip(sides, [corners, corners[:, ::-1]], rooms, (first, last), strict=True):
            mask[rows] |= _corners(side[rows], room, depth)
        top, bottom, left, right = max(top, start), max(bottom, end), max(left, first), max(right, last)
    corners = ndimage.binary_dilation(corners)  # the median filter blunts their tips
    inside = np.zeros(shape, bool)
    inside[top : height - bottom, left : width - right] = True
    along, across = range(top, height - bottom), range(left, width - right)
    return Shadow(across, along, (corners & inside).T) if axis.turned else Shadow(along, across, corners & inside)


def _rows_covered(image: np.ndarray, axis_column: float) -> int:
    """How many of the first rows a blade covers. An object that is wider than the detector darkens whole rows too."""
    if not image.size:
        return 0
    depth = int(_depths(np.sqrt((image**2).mean(axis=1))[None], len(image) // 2)[1][0])
    middle = int(np.clip(axis_column, 0, image.shape[1] - 1))
    outer, inner = (row[[0, -1]].max() / row[middle] for row in image[[0, min(depth, len(image) - 1)]] + 1e-30)
    return depth if outer < SAG * max(inner, 1) else 0


def _corners(image: np.ndarray, room: int, cropped: int) -> np.ndarray:
    """The shadow at the start of each row, where it joins a corner and is deeper than the columns that are cropped."""
    umbras, depths = _depths(image, room)
    covered = umbras > 0
    joined = np.logical_and.accumulate(covered) | np.logical_and.accumulate(covered[::-1])[::-1]
    return np.arange(image.shape[1]) < (depths * joined * (umbras[joined] > cropped).any())[:, None]


def _depths(profiles: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """How deep a shadow that ends within `room` reaches into each profile, without and with its penumbra."""
    from scipy import ndimage

    places = np.arange(profiles.shape[1])
    reach = max(LEAST_PENUMBRA_PIXELS, int(PENUMBRA * len(places)))
    ahead = ndimage.maximum_filter1d(profiles, reach + 1, origin=-((reach + 1) // 2), mode="nearest")
    dark = (STEP * np.maximum.accumulate(profiles, axis=1) < ahead) & (places < room)
    umbras = (~dark & np.logical_or.accumulate(dark, axis=1)).argmax(axis=1)
    settled = np.diff(profiles, append=0) <= (SETTLED - 1) * profiles
    penumbras = np.minimum((settled & (places >= umbras[:, None])).argmax(axis=1) - umbras, 3 * reach // 2)
    # The object's own slope hides the penumbra's faint end, so a margin goes with it.
    return umbras, np.minimum((umbras + 4 * penumbras // 3) * (umbras > 0), room)
