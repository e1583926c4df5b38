"""From a detector's counts to the share of the beam that came through."""

from collections import Counter
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import sized
from marpipe.io.stacks.images import Images
from marpipe.preprocess.contradictions import require_counts, require_open_beam
from marpipe.preprocess.detector import Repair, dead_pixels

Air = PositiveFloat | Literal["auto"]

LEAST_SHARE = 1e-6  # of the beam, where values are not whole counts
SURE_COUNTS = 30  # among neighbours that count this many, a zero is a fault and not chance
AIR_BLOCKS, AIR_QUANTILE = 24, 0.9


class Transmission:
    """(view - dark) / (flat - dark), with dead pixels filled in, set up from the first few views."""

    def __init__(self, images: Images, sample: np.ndarray, air: Air | None) -> None:
        require_counts(sample, images.path)
        self._images, self._air, self._tally, self._levels = images, air, Counter[str](), list[float]()
        self._dark = _mean(images.dark, images) if images.dark else np.zeros(images.shape[1:], np.float32)
        counts = sample - self._dark
        self._open_beam = self._bright(sample) - self._dark
        if np.median(self._open_beam) <= 0:
            raise MarpipeError(
                f"The dark field {images.dark.path if images.dark else 'of 0'} is no darker than the open beam "
                f"{images.flat.path if images.flat else air}. Are --flat and --dark swapped?"
            )
        require_open_beam(counts, self._open_beam, images.path)
        dead = dead_pixels(counts, self._open_beam)
        self._tally["dead"], self._repair = int(dead.sum()), Repair(dead)
        self._open_beam[dead] = level = np.median(self._open_beam[~dead])
        self._one_count = 1 / level if not (sample % 1).any() else 2 * LEAST_SHARE

    def _bright(self, sample: np.ndarray) -> np.ndarray | float:
        if self._images.flat and self._air not in (None, "auto"):
            raise MarpipeError("A flat field and an air level both say how bright the open beam is. Give only one.")
        if self._images.flat:
            return _mean(self._images.flat, self._images)
        if self._air is None:
            raise MarpipeError(
                f"{self._images.path} holds counts, which need the open beam's. Give its images with --flat, its "
                f"level with --air (the brightest parts read {air_level(sample[0]):.6g}), or, if every view shows "
                "some air, --air auto."
            )
        return air_level(sample[0]) if self._air == "auto" else self._air

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        share = (frame.astype(np.float32) - self._dark) / self._open_beam
        self._repair(share)
        if (empty := share <= 0).any():
            self._repair_lone_zeros(share, empty)
        if self._air == "auto":
            if (level := air_level(share)) <= 0:
                raise MarpipeError(f"{self._images.path} holds a view that is all dark. Remove it, and its pose.")
            self._levels.append(level)
            share /= level
        return share

    def _repair_lone_zeros(self, share: np.ndarray, empty: np.ndarray) -> None:
        filled = share.copy()
        Repair(empty)(filled)
        faults = empty & (filled > max(SURE_COUNTS * self._one_count, 1e-3))
        share[faults] = filled[faults]
        self._tally["faults"] += int(faults.sum())

    def line_integrals(self, share: np.ndarray) -> np.ndarray:
        """A pixel that counted nothing is given half a count."""
        self._tally["starved"] += int((share <= 0).sum())
        return -np.log(np.maximum(share, self._one_count / 2))

    def notes(self) -> list[str]:
        """What was assumed and repaired in the views so far."""
        flat, dark, levels = self._images.flat, self._images.dark, self._levels
        beam = f"the mean of {len(flat)} flat field(s)" if flat else "one air level"
        beam += f" of {self._air:g}" if isinstance(self._air, float) else ""
        if levels:
            beam += (
                f", scaled in each view so that its brightest tenth is air (by {min(levels):.2f} to {max(levels):.2f})"
            )
        offset = f"the mean of {len(dark)} dark field(s)" if dark else "no dark field"
        counted = {
            "dead": "{:,} dead or stuck pixel(s) were filled from their neighbours in every view.",
            "faults": "{:,} lone zero(s) were filled from their neighbours.",
            "starved": "{:,} value(s) counted nothing, so their line integrals are only lower bounds.",
        }
        found = [text.format(self._tally[key]) for key, text in counted.items() if self._tally[key]]
        return [f"The values were taken as counts, with {offset} and {beam}.", *found]


def air_level(frame: np.ndarray) -> float:
    """The level of a view's brightest tenth, over blocks that average the noise away."""
    from skimage.measure import block_reduce

    size = max(1, min(frame.shape) // AIR_BLOCKS)
    whole = frame[: len(frame) // size * size, : frame.shape[1] // size * size]
    return float(np.quantile(block_reduce(whole, size, np.mean), AIR_QUANTILE))


def _mean(field: Images, images: Images) -> np.ndarray:
    if field.shape[1:] != images.shape[1:]:
        raise MarpipeError(
            f"{field.path} has {sized(field.shape[1:])} pixels, but the views in {images.path} have "
            f"{sized(images.shape[1:])}. Give flat and dark fields of the same detector and binning."
        )
    return (sum(frame.astype(np.float64) for frame in field) / len(field)).astype(np.float32)  # type: ignore[union-attr]
