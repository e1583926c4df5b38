"""The default fill: a conditional score model that also uses what the other views saw."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import torch
from pydantic import PositiveInt
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.files import IfNone, PathOrText
from marpipe.core.progress import track
from marpipe.core.stage import Seed, stage
from marpipe.inpaint.common import known_pixels
from marpipe.inpaint.linear import linear_fill
from marpipe.inpaint.prior import multiview_prior, reproject
from marpipe.inpaint.probes import place_probes, with_moved_copy
from marpipe.models.batches import view_batches
from marpipe.models.conditional import Condition, ConditionalScore
from marpipe.models.samplers import noise_stream
from marpipe.models.weights import trained, weight_file
from marpipe.operators.biharmonic.fill import biharmonic_fill

Weights = Annotated[PathOrText | None, IfNone(weight_file(ConditionalScore))]

FEWEST_PRIOR_VIEWS = 20
_CLASSICAL_HANDICAP = 1.25  # where the probes fall on smooth tissue, a near tie says nothing of the trace
_GUIDED = "the network with the prior"

Flips = tuple[tuple[int, ...], ...]
_FLIPS: Flips = (), (1, 2), (1,), (2,)

# Gives the filled views, and their standard deviation where it has one.
Fill = Callable[[Condition], tuple[Tensor, Tensor | None]]


@stage
def inpaint_score(
    scan: Projections,
    trace: Trace,
    *,
    prior: bool = True,
    self_check: bool = True,
    mirrored: bool = True,
    weights: Weights = None,
) -> Projections:
    """Fill the trace with the centre of the conditional score model's posterior.

    The result's `uncertainty` is each pixel's standard deviation, unless the self-check chose a classical fill.

    prior: use what the other views saw, through `multiview_prior`. Fewer than 20 views are filled one by one.
    self_check: hide a moved copy of the trace, try each fill on it, use the best, and say which in `notes`.
    mirrored: average over two mirror images of each view, or four without the prior. False makes one network call.
    weights: a file from `marpipe train`; by default the shipped one.
    """
    values, mask = known_pixels(scan, trace)
    if not mask.any():
        return scan
    model = trained(ConditionalScore, weights, values.device)
    probes = place_probes(mask) if self_check else torch.zeros_like(mask)
    with_prior = prior and scan.geometry.views >= FEWEST_PRIOR_VIEWS
    fills = _candidates(model, with_prior=with_prior, mirrored=mirrored)
    choice, notes = next(iter(fills)), []
    if probes.any():
        quick = _candidates(model, with_prior=with_prior, mirrored=False)
        errors = _probe_errors(
            quick, values, mask, probes, project_prior(scan, with_moved_copy(mask)) if prior else None
        )
        choice = min(errors, key=lambda name: errors[name] * (1 if "network" in name else _CLASSICAL_HANDICAP))
        listed = ", ".join(f"{name} {error:.4f}" for name, error in errors.items())
        notes.append(f"The self-check chose {choice}. Mean absolute error on hidden known pixels: {listed}.")
    seen = project_prior(scan, mask) if choice == _GUIDED else None
    filled, uncertainty = fills[choice](condition_on(values, mask, seen))
    return scan.with_values(torch.where(mask, filled, values), *notes, uncertainty=uncertainty)


@stage
def inpaint_score_samples(
    scan: Projections,
    trace: Trace,
    *,
    samples: PositiveInt = 8,
    seed: Seed = 0,
    steps: PositiveInt = 12,
    prior: bool = True,
    weights: Weights = None,
) -> list[Projections]:
    """Draw fills from the conditional score model's posterior. Where they differ, the anatomy is a guess.

    samples: how many to draw. Asking for more keeps the first ones.
    seed: the same seed gives the same draws on the same kind of device, to rounding.
    steps: the network calls for each draw of each view.
    prior: use what the other views saw, as in `inpaint_score`.
    weights: a file from `marpipe train`; by default the shipped one.
    """
    values, mask = known_pixels(scan, trace)
    if not mask.any():
        return [scan] * samples
    model = trained(ConditionalScore, weights, values.device)
    condition = condition_on(values, mask, project_prior(scan, mask) if prior else None)
    draws = [values.clone() for _ in range(samples)]
    for views in track(view_batches(mask), "Sampling"):
        part = condition.select(views)
        channels = part.channels()
        estimate = model.estimate(channels)
        noise = noise_stream(part.guided, [(seed, view) for view in views.tolist()])
        for draw in draws:
            drawn = part.guided + model.sample(channels, estimate, next(noise), steps)
            draw[views] = torch.where(part.mask, drawn, values[views])
    return [scan.with_values(draw) for draw in draws]


def project_prior(scan: Projections, mask: Tensor) -> Tensor | None:
    """What the other views say of each pixel, or None where there are too few of them."""
    if scan.geometry.views < FEWEST_PRIOR_VIEWS:
        return None
    return reproject(multiview_prior(scan, Trace(mask, scan.geometry)), scan)


def condition_on(values: Tensor, mask: Tensor, prior: Tensor | None) -> Condition:
    """The classical fills that the network starts from, the same in training and in use."""
    if prior is None:
        plain = biharmonic_fill(values, mask)
        return Condition(mask, plain, plain, torch.zeros_like(plain))
    plain, remainder = biharmonic_fill(torch.stack([values, values - prior]), mask)
    return Condition(mask, plain, prior + remainder, prior)


def posterior_centre(model: ConditionalScore, condition: Condition, *, mirrors: int) -> tuple[Tensor, Tensor]:
    """The posterior's centre and standard deviation, as means over up to four mirror images of each view."""
    flips = _FLIPS[:mirrors]
    filled, deviation = condition.guided.clone(), torch.zeros_like(condition.guided)
    for views in track(view_batches(condition.mask), "Filling with the score model"):
        channels = condition.select(views).channels()
        for axes in flips:
            estimate = model.estimate([channel.flip(axes) for channel in channels])
            filled[views] += estimate.correction.flip(axes) / len(flips)
            deviation[views] += model.standard_deviation(estimate).flip(axes) / len(flips)
    return filled, deviation * condition.mask


def _candidates(model: ConditionalScore, *, with_prior: bool, mirrored: bool) -> dict[str, Fill]:
    """The default comes first."""
    guided, alone = (partial(posterior_centre, model, mirrors=count if mirrored else 1) for count in (2, 4))
    fills: dict[str, Fill] = {_GUIDED: guided} if with_prior else {}
    return fills | {
        "the network without the prior": lambda condition: alone(condition.without_prior()),
        "biharmonic": lambda condition: (condition.plain, None),
        "linear": lambda condition: (linear_fill(condition.plain, condition.mask), None),
    }


def _probe_errors(
    fills: dict[str, Fill], values: Tensor, mask: Tensor, probes: Tensor, prior: Tensor | None
) -> dict[str, float]:
    """Each fill's mean absolute error on the probes, when it sees neither them nor the trace."""
    views = probes.flatten(1).any(dim=1).nonzero().flatten()
    values, probes = values[views], probes[views]
    condition = condition_on(values, mask[views] | probes, None if prior is None else prior[views])
    return {name: float((fill(condition)[0] - values)[probes].abs().mean()) for name, fill in fills.items()}
