"""From a detector's counts to the share of the beam that came through."""

from collections import Counter
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from marpipe.core.errors import MarpipeError
from marpipe.io.limits import sized
from marpipe.io.stacks.images import Images
from marpipe.preprocess.clipping import ceiling, is_solid, shows_noise, unclipped
from marpipe.preprocess.contradictions import (
    require_bright_air,
    require_counts,
    require_open_beam,
    require_plain_counts,
    require_same_scale,
)
from marpipe.preprocess.detector import AxisImage, Repair, dead_pixels, intermittent_pixels
from marpipe.preprocess.exposure import Exposure, air_level, thumbnail
from marpipe.preprocess.lit_part import LitPart
from marpipe.preprocess.survey import Survey

Air = PositiveFloat | Literal["auto"]

LEAST_SHARE = 1e-6  # of the beam, where values are not whole counts
SURE_COUNTS = 30  # among neighbours that count this many, a zero is a fault and not chance


class Counts:
    """Turns the lit part of each view into -log((view - dark) / (flat - dark)), with bad pixels filled in."""

    def __init__(
        self, images: Images, survey: Survey, axis: AxisImage, air: Air | None, crop: tuple[int, int], water: float
    ) -> None:
        """`crop` is `bin_pixels` and `crop_pixels`, and `water` is water's attenuation over a pixel at the axis."""
        require_counts(survey.sample, images.path)
        self._images, self._survey, self._axis, self._air, self._water = images, survey, axis, air, water
        dark = _mean(images.dark, images) if images.dark else np.zeros(images.shape[1:], np.float32)
        open_beam = self._bright() - dark
        if (level := float(np.quantile(open_beam, 0.9))) <= 0:
            raise MarpipeError(
                f"The dark field {images.dark.path if images.dark else 'of 0'} is no darker than the open beam "
                f"{images.flat.path if images.flat else air}. Are --flat and --dark swapped?"
            )
        sample, mean = survey.sample - dark[survey.lattice], survey.mean - dark
        require_same_scale(sample, level, images.path)
        if guessed := air == "auto" and not images.flat:
            require_plain_counts(sample, images.path)
        share = mean / open_beam.clip(0.02 * level)
        require_bright_air(axis.upright(share), axis.position, images.path, guessed=guessed)
        self.part = LitPart(sample, [mean, open_beam] if images.flat else [mean], axis, *crop)
        window = self.part.window
        self._sample = sample[self.part.views], open_beam[survey.lattice]
        self._dark, self._open_beam = dark[window], open_beam[window]

        corners, repeats = self.part.shadow.corners[window], survey.repeats[window]
        dead = dead_pixels(mean[window], repeats, survey.views, self._open_beam)
        if (intermittent := intermittent_pixels(repeats, survey.views)).any() and self._noisy:
            dead |= intermittent
        live = ~dead & ~corners
        self._tally, self._repair = Counter(dead=int((dead & ~corners).sum())), Repair(~live)
        self._open_beam[~live] = level = float(np.median(self._open_beam[live]))
        self._one_count = 1 / level if not (survey.sample % 1).any() else 2 * LEAST_SHARE
        self._live, self._ceiling = live, self._ceiling_of(survey.highest[window][live], level + np.median(self._dark))
        self._thumbnails, self._air_levels, self._clipped = list[np.ndarray](), list[float](), list[bool]()

    def _bright(self) -> np.ndarray | float:
        if self._images.flat and self._air not in (None, "auto"):
            raise MarpipeError("A flat field and an air level both say how bright the open beam is. Give only one.")
        if self._images.flat:
            return _mean(self._images.flat, self._images)
        level = float(np.quantile(np.quantile(self._survey.sample, 0.9, axis=(1, 2)), 0.9))
        if self._air is None:
            raise MarpipeError(
                f"{self._images.path} holds counts, which need the open beam's. Give its images with --flat, its "
                f"level with --air (the brightest parts read {level:.6g}), or, if the views show some air, --air auto."
            )
        return max(level, air_level(self._survey.mean)) if self._air == "auto" else self._air

    @cached_property
    def _noisy(self) -> bool:
        frames = self._survey.frames(self.part.views)
        return shows_noise(self._axis.upright(frame[self.part.window]) for frame in frames)

    def _ceiling_of(self, highest: np.ndarray, open_level: float) -> float | None:
        """Where the detector clips. A top value of 2^n - 1 below the given open beam shows that even without noise."""
        if (top := ceiling(highest)) is None:
            return None
        full_scale = np.log2(abs(top) + 1) % 1 == 0 and self._air != "auto" and open_level > top + 1 > 2
        return top if full_scale or self._noisy else None

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        share = (frame - self._dark) / self._open_beam
        self._clipped.append(self._ceiling is not None and self._unclip(share, (frame == self._ceiling) & self._live))
        self._repair(share)
        if share.min() <= 0:
            self._repair_lone_zeros(share, share <= 0)
        self._thumbnails.append(thumbnail(self._axis.upright(share)))
        if self._air == "auto":
            self._air_levels.append(air_level(share))
        share = self.part.binned(share)
        self._tally["starved"] += int(np.count_nonzero(share <= 0))
        return -np.log(np.maximum(share, self._one_count / 2))  # a pixel that counted nothing is given half a count

    def _unclip(self, share: np.ndarray, clipped: np.ndarray) -> bool:
        """Restore the view's clipped air, and say whether it had any."""
        upright = self._axis.upright
        if not is_solid(upright(clipped)):
            return False
        if self._air == "auto" and not self._images.flat:
            cause = "--air auto cannot tell its level"
        elif np.median(share[clipped]) > 0.999:
            cause = "the open beam that was given is no brighter, so it is clipped too or had a lower dose"
        else:
            integrals = -np.log(upright(share).clip(LEAST_SHARE))
            share[clipped] = np.exp(-upright(unclipped(integrals, upright(clipped), self._water))[clipped])
            return True
        raise MarpipeError(
            f"The air in {self._images.path} is clipped at {self._ceiling:g}, the detector's top, and {cause}. "
            "Give the true level with --air COUNTS, or a flat field from a lower dose, scaled up to the scan's."
        )

    def _repair_lone_zeros(self, share: np.ndarray, empty: np.ndarray) -> None:
        filled = share.copy()
        Repair(empty)(filled)
        faults = empty & (filled > max(SURE_COUNTS * self._one_count, 1e-3))
        share[faults] = filled[faults]
        self._tally["faults"] += int(faults.sum())

    def finish(self, steady_dose: bool) -> tuple[np.ndarray, list[str]]:
        """After the last view: the log of each view's dose, and what was assumed and repaired."""
        flat, dark, path = self._images.flat, self._images.dark, self._images.path
        exposure = Exposure(
            np.array(self._thumbnails),
            self.part.far_sides,
            np.array(self._clipped),
            path,
            flat=bool(flat),
            given=self._air != "auto",
        )
        if exposure.inverted:
            raise MarpipeError(
                f"The object in {path} is brighter than the air round it, so these are not counts. For a negative add "
                "--inverted, and for -log(I / I0) use --values line-integrals."
            )
        beam = f"the mean of {len(flat)} flat field(s)" if flat else "one air level"
        if self._air == "auto" and not any(self._clipped):
            doses, scaled = exposure.measured(np.array(self._air_levels), steady_dose)
            beam += ", scaled in each view to its air (by {:.2f} to {:.2f})".format(*np.exp([doses.min(), doses.max()]))
        else:
            doses, scaled = exposure.departures(steady_dose)
            beam += "" if flat else f" of {self._air:g}"
        # A flat field may well have had a lower dose than every view, but a level that low is a mistake.
        excess = 0 if flat else max(doses.min(), 0)
        require_open_beam(self._sample[0] / np.exp(doses - excess)[:, None, None], self._sample[1], path)

        offset = f"the mean of {len(dark)} dark field(s)" if dark else "no dark field"
        self._tally["clipped"] = sum(self._clipped)
        counted = {
            "dead": "{:,} dead or stuck pixel(s) were filled from their neighbours in every view.",
            "faults": "{:,} lone zero(s) were filled from their neighbours.",
            "starved": "{:,} value(s) counted nothing, so their line integrals are only lower bounds.",
            "clipped": "In {:,} view(s) the air was clipped. It was restored, with the object's rim continued into it.",
        }
        found = [text.format(self._tally[key]) for key, text in counted.items() if self._tally[key]]
        return doses, [f"The values were taken as counts, with {offset} and {beam}.", *scaled, *found]


def _mean(field: Images, images: Images) -> np.ndarray:
    if field.shape[1:] != images.shape[1:]:
        raise MarpipeError(
            f"{field.path} has {sized(field.shape[1:])} pixels, but the views in {images.path} have "
            f"{sized(images.shape[1:])}. Give flat and dark fields of the same detector and binning."
        )
    return (sum(frame.astype(np.float64) for frame in field) / len(field)).astype(np.float32)  # type: ignore[union-attr]
