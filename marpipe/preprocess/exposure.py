"""Each view's dose, from the air that it shows.

Air lies at a side of the detector, is level there, and ends in a kink where the object begins. The shadow of an object
that is wider than the detector has no such plateau: it darkens from the very edge.
"""

from pathlib import Path

import numpy as np

from marpipe.core.errors import MarpipeError

BANDS, CELLS = 12, 96  # of a thumbnail, along the axis and across it
AIR_BLOCKS, AIR_QUANTILE = 24, 0.9
# These are differences of log intensity.
EVEN_BEAM, RAW_BEAM = 0.1, 0.25  # how much air varies across a view, with a flat field and without
LEVEL = 0.03  # how much it may rise outwards over the detector's width, where no heel effect tilts it
FAINTEST = 0.005  # the least kink that counts
STEADY = 0.05  # scatter moves the air by less than this
WORST_GUESS = 0.05  # of a dose that is interpolated between views
LEAST_VIEWS = 0.25  # the share that must show air; in fewer, it may be a chance plateau in the object


def thumbnail(upright: np.ndarray) -> np.ndarray:
    """The means over a few bands of rows and narrow cells of columns."""
    bands = np.array([band.mean(axis=0) for band in np.array_split(upright, min(BANDS, len(upright)))])
    edges = np.linspace(0, bands.shape[1], min(CELLS, bands.shape[1]) + 1).round().astype(int)
    return np.add.reduceat(bands, edges[:-1], axis=1) / np.diff(edges)


def air_level(frame: np.ndarray) -> float:
    """The level of a view's brightest tenth, over blocks that average the noise away."""
    size = max(1, min(frame.shape) // AIR_BLOCKS)
    rows, columns = (count // size for count in frame.shape)
    bands = frame[: rows * size, : columns * size].reshape(rows, size, -1).mean(axis=1)
    return float(np.quantile(bands.reshape(rows, columns, size).mean(axis=2), AIR_QUANTILE))


class Exposure:
    """The log of each view's dose, relative to the open beam that its thumbnail was divided by."""

    def __init__(
        self, thumbnails: np.ndarray, sides: np.ndarray, clipped: np.ndarray, path: Path, *, flat: bool, given: bool
    ) -> None:
        """Air is sought at these two `sides`. To overrule a `given` beam it must be level, `flat` field or not."""
        from scipy import ndimage

        logs = np.log(thumbnails.clip(1e-9))
        self._path, self._unevenness = path, EVEN_BEAM if flat else RAW_BEAM
        profiles = _profiles(logs)[sides]
        levels = profiles[..., :2].mean(axis=2)
        tilt = LEVEL if flat or given else RAW_BEAM
        air = _sides_with_air(profiles, logs.min(axis=(1, 2)), tilt, self._unevenness)
        self._shown: np.ndarray = np.logical_or.reduce(air)
        self.inverted = _is_inverted(logs)
        self._edges = np.where(air | ~self._shown, levels, -np.inf).max(axis=0)
        self._shown &= ~_through_slab(logs, self._edges, self._shown)
        self._shown = ndimage.median_filter(self._shown.view(np.uint8), 5, mode="reflect").view(bool) & ~clipped
        self._brightest = np.quantile(logs, AIR_QUANTILE, axis=(1, 2))
        self._clipped = clipped
        # A field deep inside an object is as level as air, but shows no outline and never the whole beam.
        self._outlined = np.ptp(logs.mean(axis=0)) > STEADY or self._edges.max() > -STEADY

    def measured(self, air_levels: np.ndarray, steady_dose: bool) -> tuple[np.ndarray, list[str]]:
        """Where only the air tells the open beam's level. These are the views' brightest tenths."""
        if self._shown.mean() < LEAST_VIEWS:
            raise MarpipeError(
                f"--air auto needs air in view, but {(~self._shown).sum()} of the {len(self._shown)} views of "
                f"{self._path} show no air: the object is wider than the detector, or the images are no counts. Give "
                "the open beam with --flat or --air COUNTS, or check --values and --inverted."
            )
        # Those lie in the object where air fills less than a tenth. In one view, an uneven beam may look the same.
        tenths = np.log(air_levels.clip(1e-9))
        excess = self._edges - tenths
        scarce = excess > (0 if np.median(excess) > LEVEL else self._unevenness / 2)
        doses = np.where(scarce, self._edges, tenths)
        return (np.full(len(doses), np.median(doses[self._shown])), []) if steady_dose else self._completed(doses)

    def departures(self, steady_dose: bool) -> tuple[np.ndarray, list[str]]:
        """Where the open beam is given. It stands, with all departures 0, unless the air plainly contradicts it."""
        from scipy import ndimage

        if steady_dose or self._shown.mean() < LEAST_VIEWS or not self._outlined:
            return np.zeros(len(self._shown)), []
        # Two measures must agree, since noise moves the edges more and the object moves the brightest tenth.
        # Views next to those without air are passed over, since the object's rim may already cover theirs.
        clear = ndimage.binary_erosion(self._shown, iterations=1 + len(self._shown) // 32, border_value=1)
        both = np.stack([self._edges, self._brightest])[:, clear if clear.any() else self._shown]
        usual = np.median(both, axis=1)
        steady = np.abs(both - usual[:, None]).min(axis=0).max() < STEADY
        if steady and usual[0] < self._unevenness / 2 and usual.max() > -self._unevenness / 2:
            return np.zeros(len(self._shown)), []
        doses, notes = self._completed(self._edges)
        lowest, highest = np.exp([doses.min(), doses.max()])
        return doses, [f"Air reads {lowest:.2f} to {highest:.2f} of the open beam, so each view was scaled.", *notes]

    def _completed(self, doses: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Views without air take their dose from those before and after, if views with air could do the same."""
        if self._shown.all():
            return doses, []
        views, known = np.arange(len(doses)), np.flatnonzero(self._shown)
        line = np.interp(views, known, doses[known])
        lag = np.diff(known, prepend=-1, append=len(views)).max() // 2
        guesses = (np.interp(known - lag, views, line) + np.interp(known + lag, views, line)) / 2
        missing = len(views) - len(known)
        if np.quantile(np.abs(guesses - line[known]), 0.9) > WORST_GUESS:
            raise MarpipeError(
                f"The dose changes from view to view in {self._path}, and {missing} of its {len(views)} views show no "
                f"{'unclipped ' * bool(self._clipped.any())}air to tell it by. Divide each image by its recorded "
                "exposure first. If the dose was steady, add --steady-dose."
            )
        own = (doses > line - LEVEL) & ~self._clipped
        notes = [f"{(~own).sum()} view(s) show no air, and took their dose from the views before and after."]
        return np.where(own, doses, line), notes * (not own.all())


def _profiles(logs: np.ndarray) -> np.ndarray:
    """From each side inwards, each view's mean over the bands that are brightest at that side."""
    sides = np.stack([logs, logs[..., ::-1]])
    edges = sides[..., :2].mean(axis=3, keepdims=True)
    brightest = np.take_along_axis(sides, edges.argmax(axis=2, keepdims=True), axis=2)
    chosen = edges >= edges.max(axis=2, keepdims=True) - LEVEL - 3 * _noise(brightest)[..., None]
    return (sides * chosen).sum(axis=2) / chosen.sum(axis=2)


def _is_inverted(logs: np.ndarray) -> bool:
    """Whether the views are a negative: a level border, and an object that is only ever brighter than it."""
    border = np.quantile(logs[..., [0, -1]], 0.9, axis=(1, 2))
    brighter = np.median(logs.max(axis=(1, 2)) - border)
    darker = np.median(border - np.quantile(logs, 0.01, axis=(1, 2)))
    if brighter < max(4 * darker, EVEN_BEAM):
        return False
    return bool(_sides_with_air(_profiles(-logs), -logs.max(axis=(1, 2)), RAW_BEAM, RAW_BEAM).any(axis=0).mean() > 0.5)


def _sides_with_air(profiles: np.ndarray, darkest: np.ndarray, tilt: float, unevenness: float) -> np.ndarray:
    """Which of the profiles, along side and view, begin with air."""
    levels = profiles[..., :2].mean(axis=2)
    bright = profiles.max(axis=2) - levels < np.minimum(unevenness, levels - darkest) + 5 * _noise(profiles) + LEVEL
    air = bright & _begins_level(profiles, tilt, unevenness)
    # Noise hides a wide object's gentle slope in one view, but not in the median of the views that follow those, whose
    # noise had no say in the choice. In the mean of both sides, the heel effect cancels.
    following = [side[np.roll(shown, 1)] for side, shown in zip(profiles, air, strict=True) if shown.any()]
    usual = [np.median(side - side[:, :1], axis=0) for side in following]
    return air & (bool(usual) and _begins_level(np.mean(usual, axis=0), LEVEL if len(usual) == 2 else tilt, unevenness))


def _begins_level(profiles: np.ndarray, tilt: float, unevenness: float) -> np.ndarray:
    """Whether the two halves of some first stretch agree, and either a kink follows or nothing does."""
    cells, noise = profiles.shape[-1], _noise(profiles)
    kinked = level = np.zeros(profiles.shape[:-1], bool)
    for half in range(1, cells // 4 + 1):
        outer, inner = (profiles[..., start : start + half].mean(axis=-1) for start in (0, half))
        level = outer - inner < tilt * half / cells + 3 * noise * np.sqrt(2 / half)
        drop = inner - profiles[..., 2 * half : 4 * half + 1].min(axis=-1)
        kinked = kinked | level & (drop > FAINTEST + 6 * noise + 4 * np.abs(outer - inner))
    return kinked | level & (np.ptp(profiles, axis=-1) < unevenness + 6 * noise)


def _noise(profiles: np.ndarray) -> np.ndarray:
    """A quarter of the second differences of white noise lie within 0.78 of its standard deviation."""
    return (
        np.quantile(np.abs(np.diff(profiles, 2, prepend=profiles[..., :1], append=profiles[..., -1:])), 0.25, axis=-1)
        / 0.78
    )


def _through_slab(logs: np.ndarray, levels: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """A wide board seen face on is as level as air. Taken for air, it loses most of the mass that other views show."""
    if not shown.any():
        return shown
    masses = (levels[:, None, None] - logs).mean(axis=(1, 2))
    brightest = shown & (levels > levels[shown].max() - EVEN_BEAM / 2)
    return ~brightest & (masses < np.median(masses[brightest]) / 3)
