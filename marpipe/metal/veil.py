"""The veil: the glare and scatter that a detector reads on top of the primary beam."""

import torch
from torch import Tensor

from marpipe.core.geometry import Geometry
from marpipe.filters.blur import widely_smoothed
from marpipe.physics.detector import GLARE_MM
from marpipe.physics.scatter import scattered

# The simulator's scatter is one term. Two more widths let the fit follow other air gaps, fields and grids.
OTHER_SCATTER_MM = (35.0, 90.0)
USUAL_WEIGHTS = (0.015, 0.02, 0.015, 0.02, 0.25)
LEAST_PRIMARY = 0.15  # of the reading; less would amplify noise and any error of the veil without bound
_PIXELS_AT_ONCE = 2**21


def veil_terms(values: Tensor, geometry: Geometry) -> Tensor:
    """The images that the veil is a positive mixture of, along a first axis: blurs of I, and of -I log I."""
    intensity = (-values).exp()
    glare = [widely_smoothed(intensity, width_mm, geometry.pixel_mm) for width_mm in GLARE_MM]
    scatter = [widely_smoothed(intensity * values.relu(), width_mm, geometry.pixel_mm) for width_mm in OTHER_SCATTER_MM]
    return torch.stack([*glare, *scatter, scattered(intensity, geometry)])


def veil(values: Tensor, geometry: Geometry, weights: Tensor) -> Tensor:
    """The veil that goes with these line integrals, as a share of the open beam."""
    batches = values.split(max(1, _PIXELS_AT_ONCE // values[0].numel()))
    return torch.cat([torch.tensordot(weights, veil_terms(batch, geometry), 1) for batch in batches])


def open_primary(weights: Tensor) -> Tensor:
    """The primary's share of the reading in air, where there is glare but no scatter."""
    return (1 - weights[: len(GLARE_MM)].sum()).clamp(min=LEAST_PRIMARY)


def primary_in(intensity: Tensor, veil: Tensor) -> Tensor:
    """I - S, levelled off smoothly where the veil is nearly all of the reading."""
    floor = LEAST_PRIMARY * intensity
    return floor + torch.nn.functional.softplus((intensity - veil - floor) / floor, beta=2) * floor
