"""The detector's own faults and conventions: dead pixels, and images that are stored turned or flipped."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from marpipe.core.geometry import Geometry
from marpipe.core.poses import fit_circle
from marpipe.core.stage import stage
from marpipe.io.stacks.images import Images

Turn = Literal[0, 90, 180, 270]

FEWEST_VIEWS = 8  # from which a stuck pixel can be told from a quiet one
NEIGHBOURS = 8


@stage
def orient_images(images: Images, *, turn_deg: Turn = 0, flip_rows: bool = False, flip_columns: bool = False) -> Images:
    """Turn, then flip, the images and their flat and dark fields, so that they lie as the geometry expects.

    turn_deg: anticlockwise, as seen with row 0 at the top. A horizontal rotation axis needs 90 or 270.
    flip_rows: reverse the order of the rows, which swaps top and bottom.
    flip_columns: reverse the order of the columns, which swaps left and right.
    """
    flips = tuple(axis for axis, flipped in enumerate((flip_rows, flip_columns)) if flipped)
    if not turn_deg and not flips:
        return images
    order = -1 if turn_deg % 180 else 1
    done = [f"turned by {turn_deg} degrees"] * bool(turn_deg) + [
        f"reversed in their {('rows', 'columns')[axis]}" for axis in flips
    ]
    again = partial(orient_images, turn_deg=turn_deg, flip_rows=flip_rows, flip_columns=flip_columns)
    return replace(
        images,
        shape=(len(images), *images.shape[1:][::order]),  # type: ignore[arg-type]
        load=partial(_oriented, images, turn_deg // 90, flips),
        pixel_mm=images.pixel_mm and images.pixel_mm[::order],  # type: ignore[arg-type]
        placement=None,
        oriented=True,
        flat=images.flat and again(images.flat),
        dark=images.dark and again(images.dark),
        notes=(*images.notes, f"The images were {' and '.join(done)}."),
    )


def _oriented(images: Images, turns: int, flips: tuple[int, ...]) -> Iterator[np.ndarray]:
    return (np.flip(np.rot90(frame, turns), flips) for frame in images)


class AxisImage(NamedTuple):
    """Where the rotation axis appears on the detector."""

    turned: bool  # whether it runs along a row
    position: float  # its column in an upright image

    def upright(self, images: np.ndarray) -> np.ndarray:
        """The images with the axis along their columns, or such images as they were stored."""
        return images.swapaxes(-1, -2) if self.turned else images


def axis_image(geometry: Geometry) -> AxisImage:
    circle = fit_circle(geometry.sources)
    center, axis = (circle.center, circle.axis) if circle else (np.zeros(3), np.eye(3)[2])
    steps = np.stack([geometry.column_steps, geometry.row_steps])
    column_rise, row_rise = (np.abs(steps @ axis) / np.linalg.norm(steps, axis=2)).mean(axis=1)
    turned = bool(column_rise > row_rise)
    seen = geometry.matrices @ np.append(center, 1)
    return AxisImage(turned, float(np.median(seen[:, int(turned)] / seen[:, 2])))


def dead_pixels(mean: np.ndarray, repeats: np.ndarray, views: int, open_beam: np.ndarray) -> np.ndarray:
    """Those that hardly answer to the open beam, and those that stay the same through the scan, unlike the rest.

    The mean view and the open beam have the dark field taken off.
    """
    from scipy import ndimage

    dead = open_beam <= 0.01 * np.quantile(open_beam, 0.9)
    if np.ptp(open_beam):
        dead |= open_beam < 0.3 * ndimage.median_filter(open_beam, 5)
    if views < FEWEST_VIEWS or not (constant := repeats == views - 1).any():
        return dead
    share = mean / np.where(dead, np.inf, open_beam)
    around = ndimage.median_filter(share, 5)
    alone = ndimage.uniform_filter(constant.astype(np.float32), 7) < 0.2
    return dead | constant & (alone | (share <= 0) & (around > 0.01) | (share > 1.1 * np.maximum(around, 1)))


def intermittent_pixels(repeats: np.ndarray, views: int) -> np.ndarray:
    """Those that stick for a part of the scan, while noise keeps their neighbours changing."""
    from scipy import ndimage

    stuck = repeats >= max(FEWEST_VIEWS, views // 8)
    if not stuck.any():
        return stuck
    return stuck & (ndimage.uniform_filter(repeats.astype(np.float32), 7) < 0.2 * repeats)


def despeckled(image: np.ndarray) -> np.ndarray:
    """The median of three along the rows, then along the columns. It removes bad lines and keeps straight edges."""
    for _ in range(2):
        padded = np.pad(image, ((0, 0), (1, 1)), "edge")
        before, after = padded[:, :-2], padded[:, 2:]
        image = image.clip(np.minimum(before, after), np.maximum(before, after)).T
    return image


class Repair:
    """Replaces some pixels by the mean of the nearest others, weighted by closeness."""

    def __init__(self, bad: np.ndarray) -> None:
        from scipy import ndimage, spatial

        rim = np.argwhere(ndimage.binary_dilation(bad, np.ones((3, 3))) & ~bad)
        self._bad = np.nonzero(bad & bool(len(rim)))
        distances, nearest = spatial.KDTree(rim).query(
            np.transpose(self._bad), range(1, max(min(NEIGHBOURS, len(rim)), 1) + 1)
        )
        self._sources = rim[nearest, 0], rim[nearest, 1]
        self._weights = distances**-4 / (distances**-4).sum(axis=1, keepdims=True)

    def __call__(self, frame: np.ndarray) -> None:
        frame[self._bad] = (frame[self._sources] * self._weights).sum(axis=1)
