"""Refusing images that are not what the user says they are. Each check looks at the first few views."""

from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.stacks.images import Images, Values

LARGEST_INTEGRAL = 50  # no detector counts one photon in e^50
_USE_COUNTS = "Use --values counts, with --flat or --air."
_USE_INTEGRALS = "Use --values line-integrals."


def stated_values(images: Images, values: Values | None) -> Values:
    """What the user or the file says that the values are. It is never guessed."""
    if images.values == "logarithms":
        if values != "line-integrals":
            raise MarpipeError(
                f"{images.path} says that its values are logarithms of the intensity, not counts. Export the linear "
                "images, or scale these to -log(I / I0) and use --values line-integrals."
            )
        return values
    if values and images.values and values != images.values:
        raise MarpipeError(f"{images.path} says that it holds {images.values}, not {values}. Leave --values out.")
    if not (stated := values or images.values):
        raise MarpipeError(
            f"{images.path} does not say what its values are. Add --values counts for the detector's intensities, "
            "in which air is bright, or --values line-integrals for -log(I / I0), in which air is 0."
        )
    return stated


def require_line_integrals(sample: np.ndarray, path: Path) -> None:
    """Air is near 0, and matter is above it."""
    low, high = np.quantile(sample, [0.01, 0.99])
    border = np.concatenate([sample[:, [0, -1]].ravel(), sample[:, :, [0, -1]].ravel()])
    if high > LARGEST_INTEGRAL:
        raise MarpipeError(
            f"{path} holds values up to {sample.max():.6g}, which are counts: line integrals stay below about 15. "
            + _USE_COUNTS
        )
    if low < -0.2 and high < -low / 2:
        raise MarpipeError(
            f"{path} holds mostly negative values, down to {sample.min():.3g}, which line integrals never are. "
            "Change their sign to make them -log(I / I0)."
        )
    if 0 <= low < 0.8 * high and 0.9 < high < 1.3 and np.mean(np.abs(border - 1) < 0.1) > 0.3:
        raise MarpipeError(
            f"{path} is near 1 at its edges and lower inside, so it holds counts divided by the open beam's, not line "
            "integrals. Use --values counts --air 1."
        )


def require_counts(sample: np.ndarray, path: Path) -> None:
    """Line integrals are small, and 0 in air. Counts that are as small are shares of the open beam, so at most 1."""
    high = np.quantile(sample, 0.99)
    if high <= 0:
        raise MarpipeError(f"{path} holds next to no positive values, so it holds no counts. Check the files.")
    if 1.3 < high < LARGEST_INTEGRAL and np.mean(sample < 0.03 * high) > 0.05 and (sample % 1).any():
        raise MarpipeError(
            f"{path} holds fractions from {sample.min():.3g} to {sample.max():.3g}, many of them near 0, "
            f"so these are line integrals, not counts. {_USE_INTEGRALS}"
        )


def require_open_beam(counts: np.ndarray, open_beam: np.ndarray, path: Path) -> None:
    """Nothing is much brighter than the open beam, and something lets a part of it through."""
    level, brightest = np.median(open_beam), np.quantile(counts, 0.999)
    if brightest < LARGEST_INTEGRAL and level > 10 * brightest and (counts % 1).any():
        raise MarpipeError(
            f"{path} holds fractions up to {brightest:.3g} where the open beam reads {level:.6g}, so these are not its "
            f"counts. If they are line integrals, use --values line-integrals; if shares of the beam, --air 1."
        )
    if (share := np.mean(counts > 1.5 * np.maximum(open_beam, 0.2 * level))) > 0.05 or level > 5000 * brightest:
        seen = f"{share:.0%} of its pixels are far brighter" if share > 0.05 else f"it reads at most {brightest:.6g}"
        raise MarpipeError(
            f"{path} does not fit an open beam of {level:.6g}: {seen}. Check --air or --flat, and that flat and dark "
            "are not swapped. If these are no counts, use --values line-integrals."
        )
