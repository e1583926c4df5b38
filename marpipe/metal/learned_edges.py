"""Putting a trace's edge where the measured values say that it is."""

from torch import Tensor

from marpipe.core.data import TRACE_THRESHOLD
from marpipe.filters.binning import unbinned
from marpipe.filters.blur import smoothed
from marpipe.filters.morphology import dilate, erode
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.reconstruction.survey import noise_in_air

REACHES_PIXELS = (2, 1)  # how far the edge may move outwards in each pass
FILL_ERROR = 0.005  # of the smooth fill, a pixel or two from known ones
NETWORK_WEIGHT, NETWORK_LIMIT = 0.5, 2.0  # the limit lets plain metal outvote a network that is sure and wrong
RIDGE_GAIN = 3.0
RIM_PIXELS = 2  # the network's doubt may trim the rim of what the reconstruction found, but not its core or a bead


def trimmed(values: Tensor, coarse: Tensor, guess: Tensor, log_odds: Tensor, size: int) -> Tensor:
    """The pixels of `values` near the guess where metal adds more than 0.05, which defines the true trace.

    What metal adds is what the scan holds above a smooth fill from round the guess. Where that is noisy, or crosses
    a sharp bone, the network's `log_odds` count for more. They, `coarse` and `guess` are binned by `size`.
    """
    belief = (NETWORK_WEIGHT * log_odds).clamp_(-NETWORK_LIMIT, NETWORK_LIMIT)
    core = erode(guess, RIM_PIXELS, axes=(1, 2))
    thin = guess & ~dilate(core, 3 * RIM_PIXELS, axes=(1, 2))
    belief.masked_fill_((core | thin) & (belief < 0), 0)
    noise = noise_in_air(values, order=1)
    for reach in REACHES_PIXELS:
        region = dilate(guess, reach, axes=(1, 2))
        covered = region.all(dim=(1, 2), keepdim=True)
        tissue = biharmonic_fill(coarse, region & ~covered)
        doubt = FILL_ERROR + noise * (tissue / 2).exp() + RIDGE_GAIN * _ridges(tissue)
        limit = tissue + TRACE_THRESHOLD - belief * doubt
        limit.masked_fill_(covered, -1)  # such a view has nothing to fill from, so all of it stays
        guess = region & (coarse > limit)
    shape = values.shape[1:]
    return (values > unbinned(limit, size, *shape)) & (unbinned(region.float(), size, *shape) > 0.5)


def _ridges(tissue: Tensor) -> Tensor:
    """How far the neighbourhood is from smooth, leaving out most of its noise."""
    soft = smoothed(tissue, 0.8, axes=(1, 2))
    return dilate((soft - smoothed(soft, 1.1, axes=(1, 2))).abs_(), 2, axes=(1, 2))
