"""Refusing images that are not what the user says they are. Each check looks at a sample of every view."""

from pathlib import Path
from typing import cast

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.io.stacks.images import Images, Values
from marpipe.preprocess.detector import despeckled

LARGEST_INTEGRAL = 50  # no detector counts one photon in e^50
DOME = 0.95  # in some row, counts are at least this bright far from the axis as near it
_NOT_COUNTS = {
    "logarithms": "are logarithms of the intensity",
    "processed": "were processed for display",
    "inverted": "fall as the intensity rises",
}
_USE_COUNTS = "Use --values counts, with --flat or --air."
_USE_INTEGRALS = "Use --values line-integrals."


def stated_values(images: Images, values: Values | None) -> Values:
    """What the user or the file says that the values are. It is never guessed."""
    if images.values in _NOT_COUNTS:
        if values != "line-integrals":
            raise MarpipeError(
                f"{images.path} says that its values {_NOT_COUNTS[images.values]}, so they are not counts. Export the "
                "linear images, or scale these to -log(I / I0) and use --values line-integrals."
            )
        return values
    if values and images.values and values != images.values:
        raise MarpipeError(f"{images.path} says that it holds {images.values}, not {values}. Leave --values out.")
    if not (stated := values or images.values):
        raise MarpipeError(
            f"{images.path} does not say what its values are. Add --values counts for the detector's intensities, "
            "in which air is bright, or --values line-integrals for -log(I / I0), in which air is 0."
        )
    return cast(Values, stated)


def require_line_integrals(sample: np.ndarray, path: Path) -> None:
    """Air is near 0, and matter is above it."""
    low, high = np.quantile(sample, [0.01, 0.99])
    border = np.concatenate([sample[:, [0, -1]].ravel(), sample[:, :, [0, -1]].ravel()])
    if (counted := np.quantile(sample, 0.99, axis=(1, 2)) > LARGEST_INTEGRAL).any():
        where = "" if counted.all() else f" in {counted.sum()} of its {len(sample)} views"
        raise MarpipeError(
            f"{path} holds values up to {sample.max():.6g}{where}, which are counts: line integrals stay below about "
            f"15. {_USE_COUNTS}"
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


def require_plain_counts(counts: np.ndarray, path: Path) -> None:
    """With no open beam to compare them with, values must not look like anything but counts."""
    low, high = np.quantile(counts, [0.05, 0.99])
    if low < -0.2 * high:
        raise MarpipeError(
            f"{path} holds many values far below zero, down to {counts.min():.6g}, so they are no counts."
        )
    if 3 < high < LARGEST_INTEGRAL and (counts % 1).any():
        raise MarpipeError(
            f"{path} holds fractions up to {counts.max():.3g}, so these seem to be logarithms, not counts. "
            "If they are -log(I / I0), use --values line-integrals; if they are scaled counts, give --air a number."
        )


def require_bright_air(mean: np.ndarray, axis_column: float, path: Path, *, guessed: bool) -> None:
    """Counts are brightest far from the axis, where the object is thinnest. `mean` is the upright mean share.

    A pipe that is wider than the detector is not. So unless the open beam is `guessed`, only a border that would pass
    for a collimator's shadow, being dark and level, is in doubt.
    """
    image = despeckled(mean).clip(0)
    profile = image.max(axis=0)
    ends, top = np.r_[profile[:2], profile[-2:]], profile.max()
    if not guessed and not ends.max() < min(top / 3, ends.min() / DOME + 0.01 * top):
        return
    distances, lit = np.abs(np.arange(len(profile)) - axis_column), profile.min() + 0.1 * np.ptp(profile)
    reach, rows = distances[profile >= lit].max(), image[image.max(axis=1) >= (profile.min() + top) / 2]
    near, far = (rows[:, part].max(axis=1, initial=0) for part in (distances <= reach / 3, distances >= 2 * reach / 3))
    if (far < DOME * near).all():
        raise MarpipeError(
            f"{path} is brightest near the rotation axis, where the object is, so its values are not counts, in which "
            "air is bright. For -log(I / I0) use --values line-integrals, and for a negative add --inverted. "
            "If a filter shapes the beam, give --flat."
        )


def require_same_scale(counts: np.ndarray, level: float, path: Path) -> None:
    """Something lets a part of the open beam through."""
    brightest = np.quantile(counts, 0.999)
    if brightest < LARGEST_INTEGRAL and level > 10 * brightest and (counts % 1).any():
        raise MarpipeError(
            f"{path} holds fractions up to {brightest:.3g} where the open beam reads {level:.6g}, so these are not its "
            f"counts. If they are line integrals, use --values line-integrals; if shares of the beam, --air 1."
        )
    if level > 5000 * brightest:
        raise _misfit(path, level, f"it reads at most {brightest:.6g}")


def require_open_beam(counts: np.ndarray, open_beam: np.ndarray, path: Path) -> None:
    """Nothing is much brighter than the open beam."""
    level = float(np.quantile(open_beam, 0.9))
    if (share := np.mean(counts > 1.5 * np.maximum(open_beam, 0.2 * level))) > 0.05:
        raise _misfit(path, level, f"{share:.0%} of its pixels are far brighter")


def _misfit(path: Path, level: float, seen: str) -> MarpipeError:
    return MarpipeError(
        f"{path} does not fit an open beam of {level:.6g}: {seen}. Check --air or --flat, and that flat and dark "
        "are not swapped. If these are no counts, use --values line-integrals."
    )
