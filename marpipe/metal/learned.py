"""Finding metal in the projections with a network, held to the geometry and to the measured values."""

from pathlib import Path
from typing import Annotated

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.device import compute_device
from marpipe.core.files import IfNone, PathOrText
from marpipe.core.progress import track
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.filters.binning import binned
from marpipe.metal.learned_consistency import consistent_trace
from marpipe.metal.learned_edges import trimmed
from marpipe.metal.threshold import MARGIN_PIXELS, THRESHOLD_HU, widen_trace
from marpipe.metal.veil import primary_in, veil
from marpipe.models.batches import view_batches
from marpipe.models.segmenter import MetalSegmenter
from marpipe.models.weights import trained, weight_file
from marpipe.reconstruction.survey import bin_size

COARSEST_PIXEL_MM = 1.5  # at the isocentre; under coarser pixels than the training's, a whole limb looks like metal
_GRIDLESS_VEIL = (0.015, 0.03, 0.012, 0.028, 0.43)  # the weights that the fit finds for a C-arm without a grid


@stage
def segment_learned(
    scan: Projections,
    *,
    margin_pixels: NonNegativeInt = MARGIN_PIXELS,
    threshold_hu: PositiveFloat = THRESHOLD_HU,
    weights: Annotated[PathOrText | None, IfNone(weight_file(MetalSegmenter))] = None,
) -> Trace:
    """The trace to fill, from a network that looks at each view. It finds metal outside the field of view too.

    A mark counts only where the other views agree and, inside the field of view, a first reconstruction is bright.
    What `segment_threshold` finds is always added. The edge is then put where the metal adds 0.05 to the scan.
    Pixels coarser than 1.5 mm at the isocentre are not shown to the network.

    margin_pixels: how far the trace is widened; 0 leaves the margin out.
    threshold_hu: what is brighter is metal, whatever the network says.
    weights: a file from `marpipe train`; by default the shipped one.
    """
    scan = scan.with_values(move(scan.values.detach(), compute_device(scan.values)))
    size = bin_size(scan)
    coarse = binned(scan, size)
    log_odds = torch.zeros_like(coarse.values) if too_coarse(scan) else _log_odds(unveiled(coarse), weights)
    guess = consistent_trace(coarse, log_odds > 0, threshold_hu)
    if not guess.any():
        return Trace(guess.new_zeros(scan.shape), scan.geometry)
    trace = Trace(trimmed(scan.values, coarse.values, guess, log_odds, size), scan.geometry)
    return widen_trace(trace, margin_pixels=margin_pixels)


def too_coarse(scan: Projections) -> tuple[str, ...]:
    """A note that the network is left out, if it is."""
    if (pixel_mm := scan.geometry.pixel_at_isocenter_mm) <= COARSEST_PIXEL_MM:
        return ()
    return (f"Pixels of {pixel_mm:.3g} mm are too coarse for the network, so only a threshold looked for metal.",)


def unveiled(scan: Projections) -> Tensor:
    """-log(I - S). Behind a trunk the veil leaves titanium the contrast of bone."""
    usual = veil(scan.values, scan.geometry, scan.values.new_tensor(_GRIDLESS_VEIL))
    return -primary_in((-scan.values).exp(), usual).log()


def _log_odds(values: Tensor, weights: Path | None) -> Tensor:
    model = trained(MetalSegmenter, weights, values.device)
    batches = view_batches(torch.ones_like(values, dtype=torch.bool))
    return torch.cat([model.log_odds(values[views]) for views in track(batches, "Finding metal")])
