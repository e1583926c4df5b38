"""Fractures that only the rays through a plate can show."""

import math

import torch
from torch import Tensor

from marpipe.core.data import Projections, Trace, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.stage import stage
from marpipe.filters.binning import binned, binned_mask, unbinned
from marpipe.filters.blur import smoothed
from marpipe.filters.morphology import dilate, erode
from marpipe.inpaint.patches import Detrend, Patches
from marpipe.metal.saturation import model_metal
from marpipe.reconstruction.survey import bin_size, noise_in_air

# Flat metal. Heights are line integrals.
THICKEST = 2.4  # about 5 mm of steel
FLAT_WITHIN, FLAT_NOISES = 0.2, 2.0  # the range over 3 x 3 pixels, and the standard deviations that add to it
LINE_REACH_PIXELS, DEEPEST_SHARE = 2, 0.4  # a wider or a deeper dip is a hole in the metal
CREST_REACH_PIXELS = 2
OTHER_LEVEL = 0.5  # so far from a patch's median lies another piece of metal
# The search.
PATCH_PIXELS, FLAT_SHARE = 40, 0.08
WIDTHS_PIXELS = (0.5, 1.0, 2.0, 3.5)  # standard deviations
# What a line must be, to count.
SHORTEST_PIXELS = 12
STANDARD_ERRORS = 3.5
MOST_EXPLAINED = 0.3  # of its depth, by the model of the metal
MOST_MISFIT, LEAST_NOISE = 5.0, 0.01  # the variance that it leaves in its patch, over the noise's
# Hardening and scatter dim what lies behind metal, by up to this much for each unit that the metal adds.
MOST_DIMMING, LEAST_GAIN = 0.35, 0.4

_DAMPING_PIXELS = 3.0  # keeps a line over next to no pixels from being deep
_GATE_POWER = 8
_PATCHES_AT_ONCE = {"cpu": 128, "cuda": 4096}
_PIXEL_VARIANCE = 0.12  # what binning the pixels by their distance adds to a line's width


@stage
def recover_lines(
    scan: Projections, filled: Projections, trace: Trace, model: Projections | None = None
) -> Projections:
    """Add to a fill the dark, straight lines that the scan shows through flat metal, such as a fracture behind a plate.

    A thin gap shows only in the few views that look along it. If a plate hides those, no fill can know of it. A line
    counts if it stands out from the noise, and is no groove or gap in `model`, by default that of `model_metal`.
    Pixels outside the trace come back bit for bit.
    """
    model = model or model_metal(scan, filled, trace)
    for other in filled, trace, model:
        require_same_geometry(scan, other)
    device, size = compute_device(scan.values, filled.values), bin_size(scan)
    mask = trace.mask.to(device)
    measured, tissue, modelled = (binned(part, size).values.to(device) for part in (scan, filled, model))
    metal = (measured - tissue).mul_(binned_mask(mask, size))
    noise = (measured / 2).exp_().mul_(noise_in_air(measured, order=2))
    flat = _flat(metal, noise)
    patches = Patches(flat, PATCH_PIXELS, FLAT_SHARE)
    if not patches.count:
        return filled
    lines = unbinned(_lines(patches, *map(patches.cut, (flat, metal, tissue, modelled, noise))), size, *scan.shape[1:])
    return filled.with_values(lines.mul(mask).add_(filled.values.detach().to(device)), uncertainty=filled.uncertainty)


def _flat(metal: Tensor, noise: Tensor) -> Tensor:
    """Where the metal is thin and even, but for narrow dips. The crest of a screw's shadow is too narrow to count."""
    soft = smoothed(metal, 0.6, axes=(1, 2))
    closed = erode(dilate(soft, LINE_REACH_PIXELS, axes=(1, 2)), LINE_REACH_PIXELS, axes=(1, 2))
    span = dilate(closed, 1, axes=(1, 2)).sub_(erode(closed, 1, axes=(1, 2)))
    even = (span < FLAT_WITHIN + FLAT_NOISES * noise) & (soft > (1 - DEEPEST_SHARE) * closed)
    even &= (metal > 0) & (closed < THICKEST)
    return even & dilate(erode(even, CREST_REACH_PIXELS, axes=(1, 2)), CREST_REACH_PIXELS + 1, axes=(1, 2))


def _lines(patches: Patches, flat: Tensor, metal: Tensor, tissue: Tensor, modelled: Tensor, noise: Tensor) -> Tensor:
    """Images of each patch's best line, as the tissue would show it without the metal."""
    level = metal.masked_fill(~flat, torch.nan).nanmedian(1, keepdim=True).values
    weights = (flat & ((metal - level).abs() < OTHER_LEVEL)).float()
    detrend, count = Detrend(patches, weights), weights.sum(1, keepdim=True)

    # Subtracting the fill leaves a negative of it, since it is dimmer in the scan. That tells by how much.
    detail, negative = detrend(metal - level), detrend(tissue) * -level
    trust = count / (_dot(detail, detail) + 1e-6)
    dimming = (trust * _dot(detail, negative)).sum() / ((trust * _dot(negative, negative)).sum() + 1e-6)
    detail -= dimming.clamp_(0, MOST_DIMMING) * negative

    line, width = _darkest_line(patches, detail, weights)
    seen = detrend(line)
    energy = _dot(seen, seen) + _DAMPING_PIXELS
    depth = (-_dot(seen, detail) / energy).relu_()
    misfit = detail.addcmul_(seen, depth).square_().sum(1, keepdim=True)
    standard_errors = depth * (energy * count / (misfit + 1e-6)).sqrt()
    model_depth = -_dot(seen, detrend(modelled)) / energy * level * count / (_dot(modelled, weights) + 1e-6)
    depth *= (
        (model_depth < MOST_EXPLAINED * depth)
        & (_dot(line, weights) > SHORTEST_PIXELS * math.sqrt(math.tau) * width)
        & (misfit < MOST_MISFIT * _dot(noise.square() + LEAST_NOISE**2, weights))
    )
    depth /= (1 + (STANDARD_ERRORS / standard_errors) ** _GATE_POWER) * (1 - dimming * level).clamp_(min=LEAST_GAIN)
    return patches.merge(line * -depth, count / weights.shape[1], FLAT_SHARE / 4)


def _darkest_line(patches: Patches, detail: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A matched filter over directions, places and widths. It gives the winner, drawn 1 high, and its width."""
    side, device = patches.side, detail.device
    angles = torch.arange(side, device=device)[:, None] * (math.pi / side)
    across = patches.y * angles.sin() + patches.x * angles.cos()
    bins = torch.arange(side + 1, device=device) - side / 2
    radon = (1 - (across.T[..., None] - bins).abs()).relu_().flatten(1)
    places = torch.arange(-0.4 * side, 0.4 * side, 0.5, device=device)
    place, width = torch.cartesian_prod(places, places.new_tensor(WIDTHS_PIXELS)).T
    profiles = (-0.5 * ((bins[:, None] - place) / width).square()).exp_()
    profiles[profiles < 1e-4] = 0  # denormal numbers slow a CPU

    def winners(detail: Tensor, weights: Tensor) -> Tensor:
        sums, counts = ((part @ radon).view(-1, side, len(bins)) for part in (detail, weights))
        return (sums @ profiles).mul_((counts @ profiles.square()).add_(_DAMPING_PIXELS).rsqrt_()).flatten(1).argmin(1)

    at_once = _PATCHES_AT_ONCE[device.type]
    best = torch.cat(list(map(winners, detail.split(at_once), weights.split(at_once))))
    angle, shape = best // len(place), best[:, None] % len(place)
    width = (width[shape].square() + _PIXEL_VARIANCE).sqrt()
    return ((across[angle] - place[shape]) / width).square_().clamp_(max=40).mul_(-0.5).exp_(), width


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vecdot(first, second)[:, None]
