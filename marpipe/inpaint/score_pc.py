"""The paper's method: an unconditional score model, steered by the known pixels."""

import time
from datetime import timedelta
from functools import cache, partial
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.device import synchronize
from marpipe.core.files import IfNone, PathOrText
from marpipe.core.progress import announce, track
from marpipe.core.stage import Seed, stage
from marpipe.inpaint.common import fill_trace
from marpipe.inpaint.linear import linear_fill
from marpipe.models.batches import view_batches
from marpipe.models.graphs import replayed
from marpipe.models.samplers import Network, falling_levels, noise_stream, predictor_corrector
from marpipe.models.unconditional import SIGMA_MAX, SIGMA_MIN, UnconditionalScore
from marpipe.models.weights import trained, weight_file

Weights = Annotated[PathOrText | None, IfNone(weight_file(UnconditionalScore))]

_FEWEST_FULL_STEPS = 50
_SHORT_SIGMA_MAX = 2.0
_WORTH_ANNOUNCING_SECONDS = 10


@stage
def inpaint_score_pc(
    scan: Projections,
    trace: Trace,
    *,
    steps: Annotated[int, Field(ge=2)] = 1000,
    snr: Annotated[float, Field(ge=0, lt=1)] = 0.4,
    seed: Seed = 0,
    weights: Weights = None,
    batch: PositiveInt | None = None,
) -> Projections:
    """Draw each view's trace with the predictor-corrector sampler of Mei, Fan and Maier 2022.

    steps: the noise levels from 128 down to 0.01. Each costs two network calls a view. Fewer than 50 cannot bring pure
        noise into line with the known pixels, so they start from the linear fill at a level of at most 2.
    snr: the corrector's signal-to-noise ratio; 0 leaves the corrector out.
    seed: the same seed gives the same result on the same kind of device, to rounding, whatever the batch.
    weights: a file from `marpipe train`; by default the shipped one, which never saw a mask.
    batch: the views sampled together, which changes only time and memory.
    """

    shortened = steps < _FEWEST_FULL_STEPS
    highest = min(_SHORT_SIGMA_MAX, SIGMA_MIN * 2 ** (steps - 1)) if shortened else SIGMA_MAX

    def fill(values: Tensor, mask: Tensor) -> Tensor:
        model = trained(UnconditionalScore, weights, values.device)
        sigmas = falling_levels(highest, SIGMA_MIN, steps, values.device)
        batches = view_batches(mask, batch)
        calls = steps * (2 if snr else 1) * sum(map(len, batches)) / len(batches[0])
        score_of = cache(lambda count: replayed(model.score, values[:count], sigmas[0]))
        _announce_duration(score_of(len(batches[0])), values[batches[0]], sigmas[0], calls)
        advance = partial(next, track(range(steps * len(batches)), "Sampling"))
        filled = linear_fill(values, mask)
        for views in batches:
            known = filled[views]
            noise = noise_stream(known, [(seed, view) for view in views.tolist()], at_once=16 if known.is_cuda else 1)
            filled[views] = predictor_corrector(score_of(len(views)), known, mask[views], sigmas, snr, noise, advance)
        return filled

    filled = fill_trace(scan, trace, fill)
    if filled is scan or not shortened:
        return filled
    note = f"With only {steps} steps, the sampler started from the linear fill at noise level {highest:g}, not at 128."
    return filled.with_values(filled.values, note)


def _announce_duration(score: Network, views: Tensor, sigma: Tensor, calls: float) -> None:
    for _ in range(2):  # the first call also sets the convolutions up
        started = time.perf_counter()
        score(views, sigma)
        synchronize(views.device)
    seconds = calls * (time.perf_counter() - started)
    if seconds > _WORTH_ANNOUNCING_SECONDS:
        announce(
            f"inpaint_score_pc will take about {timedelta(seconds=round(seconds))} (h:mm:ss) on {views.device}. "
            "The time is proportional to `steps`."
        )
