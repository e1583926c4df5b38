"""Removing rings: what the errors of the pixels' gains add to every view alike."""

from statistics import NormalDist

import numpy as np

from marpipe.core.data import Projections
from marpipe.core.errors import MarpipeError
from marpipe.core.progress import track
from marpipe.core.stage import stage
from marpipe.preprocess.detector import FEWEST_VIEWS, axis_image

FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
MOST_TRUST = 100  # the largest k in `_gains`, which passes periods of up to 11 pixels
LEAST_ERROR = 1e-4
EDGE = 4  # robust standard deviations, beyond which a difference is the object's
WORST_GAIN = 0.1  # of a lone stripe; a stronger one is taken for the object
VALUES_AT_ONCE = 2**22


@stage
def remove_rings(scan: Projections) -> Projections:
    """Subtract the fine pattern that all views share, which uneven pixel gains leave and which reconstructs as rings.

    Edges that stay in place, such as those of a centred tube, are told from it by their strength and kept. Rings that
    are wider than about four pixels stay as well.
    """
    from scipy import ndimage

    axis = axis_image(scan.geometry)
    views = axis.upright(scan.numpy())
    if scan.geometry.views < FEWEST_VIEWS or views.shape[2] < 7:
        raise MarpipeError(f"Rings cannot be told from the object in {scan.geometry}. Give the whole scan.")
    # Along the axis most objects hardly change, so single pixels stand out. What whole rows share is the object's.
    gains = np.zeros(views.shape[1:])
    if len(gains) >= len(FOURTH_DIFFERENCE):
        gains = _gains(*_steady_differences(views.swapaxes(1, 2))).T
        gains -= ndimage.gaussian_filter1d(gains, 4, axis=1)
    stripes, errors = _steady_differences(views)
    gains += _lone_stripes(stripes - _differences(gains), errors, axis.position)
    gains += _gains(stripes - _differences(gains), errors)
    note = f"Rings were removed: the pixels' gains were off by {gains.std():.2%}, as a standard deviation."
    return scan.with_values(scan.values - scan.values.new_tensor(axis.upright(gains).copy()), note)


def _differences(values: np.ndarray) -> np.ndarray:
    return np.diff(values, 4, axis=-1)


def _steady_differences(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fourth differences along the rows as a median over the views, which ignores passing edges, and its error."""
    from scipy import ndimage

    parts = np.array_split(views, min(views.shape[1], 1 + views.size // VALUES_AT_ONCE), axis=1)
    quartiles = [np.quantile(_differences(part), [0.25, 0.5, 0.75], axis=0) for part in track(parts, "Finding rings")]
    lower, median, upper = np.concatenate(quartiles, axis=1)
    # Edges that linger push the differences one way, so a lopsided spread counts as error however many views there are.
    variances = (upper - lower) ** 2 / len(views) + ((upper + lower) / 2 - median) ** 2
    return median.astype(float), ndimage.uniform_filter(variances.astype(float), 3).clip(LEAST_ERROR**2)


def _usual(differences: np.ndarray, share: float = 0.5) -> float:
    """The standard deviation of the normal distribution that this share of the smallest would have."""
    return float(np.quantile(np.abs(differences), share)) / NormalDist().inv_cdf((1 + share) / 2)


def _gains(differences: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Gains that all scatter alike, from the differences away from the object's own edges."""
    from scipy import ndimage

    usual = _usual(differences)
    edges = ndimage.maximum_filter1d(np.abs(differences), 5) > EDGE * usual
    prior = max(usual, LEAST_ERROR) ** 2 / (FOURTH_DIFFERENCE**2).sum()
    return _wiener(differences, ~edges / variances.clip(prior / MOST_TRUST), prior)


def _lone_stripes(differences: np.ndarray, variances: np.ndarray, axis_column: float) -> np.ndarray:
    """Gains as strong as an edge. Reweighting finds the fewest that explain the differences; an edge takes many."""
    from scipy import ndimage

    usual = max(_usual(differences, 0.2), LEAST_ERROR)  # each stripe disturbs five differences
    gains = np.pad(ndimage.maximum_filter1d(np.abs(differences), 3), ((0, 0), (2, 2)), "edge") / 6
    for _ in range(8):
        gains = _wiener(differences, 1 / (variances + usual**2), gains**2 + 1e-10)
    strongest = ndimage.maximum_filter1d(np.abs(gains), 7)
    stray = np.abs(gains) > np.maximum(strongest / 20, usual / 4)
    lone = ndimage.convolve1d(stray.astype(int), np.ones(3, int)) <= 2
    lone &= ndimage.convolve1d(stray.astype(int), np.ones(7, int)) <= 4
    lone &= (np.abs(gains) > np.maximum(strongest / 3, 2 * usual)) & (strongest < WORST_GAIN)
    lone[:, np.abs(np.arange(gains.shape[1]) - axis_column) < 1] = False  # a wire on the axis looks the same
    return gains * lone


def _wiener(differences: np.ndarray, weights: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    """In each row, the g that minimises sum w (D g - d)^2 + sum g^2 / prior, where D takes fourth differences."""
    from scipy import linalg

    rows, count = differences.shape
    bands, right = np.zeros((5, rows, count + 4)), np.zeros((rows, count + 4))
    bands[0] = 1 / prior
    for first, tap in enumerate(FOURTH_DIFFERENCE):
        right[:, first : first + count] += tap * weights * differences
        for band, other in enumerate(FOURTH_DIFFERENCE[first:]):
            bands[band, :, first : first + count] += tap * other * weights
    return linalg.solveh_banded(bands.reshape(5, -1), right.ravel(), lower=True).reshape(rows, -1)
