"""Air that is brighter than the detector can count."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

LEAST_AREA = 0.005  # of the detector
SOLID = 0.85  # of clipped pixels have a clipped neighbour; fewer do where only the peaks of the noise are cut
WHITE = 0.67  # second differences change sign at 0.73 of the pixels in white noise, and at up to 0.6 in anatomy
ENOUGH_PIXELS = 200_000


def ceiling(highest: np.ndarray) -> float | None:
    """The value at which many of these pixels stop, if there is one."""
    top = highest.max()
    return float(top) if np.mean(highest == top) > LEAST_AREA else None


def shows_noise(frames: Iterator[np.ndarray]) -> bool:
    """Whether upright views differ by noise. Without it, as in a simulation, air is one value though not clipped."""
    first = next(frames)
    views = np.array([first, *islice(frames, 1 + ENOUGH_PIXELS // first.size)])
    rounding = 1e-4 * np.median(views) if (views % 1).any() else 2
    for step in 1, 2:  # a scintillator spreads the noise over neighbours
        bends = np.diff(np.diff(views[:, ::step], axis=0), 2, axis=1)
        products = bends[:, 1:] * bends[:, :-1]
        if (
            products.any()
            and np.median(np.abs(bends[bends != 0])) > rounding
            and np.mean(products[products != 0] < 0) > WHITE
        ):
            return True
    return False


def is_solid(clipped: np.ndarray) -> bool:
    """Whether an upright view's clipped pixels form whole regions."""
    count = np.count_nonzero(clipped[1:])
    return bool(count > LEAST_AREA * clipped.size and np.count_nonzero(clipped[1:] & clipped[:-1]) > SOLID * count)


def unclipped(integrals: np.ndarray, clipped: np.ndarray, water_per_pixel: float) -> np.ndarray:
    """An upright view whose clipped pixels continue the object's rim down to air, and stay under their bounds."""
    squares = integrals.clip(0) ** 2
    rightwards = _continued(squares, clipped, water_per_pixel)
    leftwards = _continued(squares[:, ::-1], clipped[:, ::-1], water_per_pixel)[:, ::-1]
    return np.where(clipped, np.minimum(np.sqrt(np.maximum(rightwards, leftwards)), integrals), integrals)


def _continued(squares: np.ndarray, clipped: np.ndarray, water_per_pixel: float) -> np.ndarray:
    """The square of a water cylinder's chord, d pixels past the last measured one and through that k pixels before:

    p(d)^2 = p(0)^2 + d (p(0)^2 - p(-k)^2) / k - 4 mu^2 d (d + k)
    """
    columns = np.arange(squares.shape[1])
    base = max(1, len(columns) // 128)
    last = np.maximum.accumulate(np.where(clipped, -1, columns), axis=1)
    outer, inner = (np.take_along_axis(squares, places.clip(0), axis=1) for places in (last, last - base))
    distances = (columns - last).astype(np.float32)
    slopes = (outer - inner).clip(max=0) / base - 4 * water_per_pixel**2 * (distances + base)
    return (outer + distances * slopes).clip(0) * (last >= 0)
