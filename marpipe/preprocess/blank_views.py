"""Frames that were taken with the beam off."""

import numpy as np

DIM = 0.25  # of the brightness of the scan's bright views
GHOST = 0.05  # of a view, the most that the detector's lag leaves in the next
LEAST_LIKENESS = 0.3  # the correlation of a dim view with the bright one that is most like it
MOST_LISTED = 8


def blank_views(sample: np.ndarray) -> np.ndarray:
    """Which views are dim, and either show nothing or are far darker than the views next to them.

    A low dose and a thick object dim a view too, but they leave the object in it, and they come on gradually.
    """
    from scipy import ndimage

    pixels = sample.reshape(len(sample), -1).astype(float)
    levels = np.quantile(pixels, 0.95, axis=1)
    dim = levels < DIM * np.quantile(levels, 0.9)
    if dim.all():
        return ~dim
    pixels -= pixels.mean(axis=1, keepdims=True)
    pixels /= np.linalg.norm(pixels, axis=1, keepdims=True) + 1e-300
    blank = dim.copy()
    blank[dim] = (pixels[dim] @ pixels[~dim].T).max(axis=1) < LEAST_LIKENESS
    for (run,) in ndimage.find_objects(ndimage.label(dim)[0]):
        blank[run] |= levels[run] < GHOST * levels[max(run.start - 1, 0) : run.stop + 1].max()
    return blank


def describe_blank(numbers: np.ndarray) -> str:
    listed = ", ".join(map(str, numbers[:MOST_LISTED])) + ", ..." * (len(numbers) > MOST_LISTED)
    return f"{len(numbers)} frame(s) with the beam off were left out, with their poses: {listed}, counting from 0."
