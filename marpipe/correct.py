"""The best whole chain, written once."""

from dataclasses import dataclass
from functools import partial

import torch

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.inpaint.halo import remove_halo
from marpipe.inpaint.restore import restore_metal
from marpipe.inpaint.score import inpaint_score
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.fdk import fdk
from marpipe.operators.ramp import Filter
from marpipe.segment.learned import segment_learned
from marpipe.segment.survey import binned, binned_mask, unbinned
from marpipe.segment.threshold import widen_trace

MOST_FILLED_PIXELS = 640  # along a side of the detector


@dataclass(frozen=True)
class Correction:
    """Each step of a correction.

    `filled` differs from the scan only inside `trace`, `without_metal` is its reconstruction, and `volume` is that
    with the metal put back. `uncorrected` is plain FDK. `notes` say what was found and chosen.
    """

    trace: Trace
    filled: Projections
    uncorrected: Volume
    without_metal: Volume
    volume: Volume
    notes: tuple[str, ...]


@stage
def correct(
    scan: Projections,
    trace: Trace | None = None,
    *,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
) -> Volume:
    """Find the metal, fill its trace, reconstruct, and put the metal back. Without metal, this is plain FDK.

    A `trace` of your own, which needs no margin, replaces that of `segment_learned`. `correction_steps` keeps
    each step.

    shape, spacing_mm: the volume's voxels (z, y, x). They default to the field of view.
    filter: of FDK; it trades sharpness for noise, from `ram-lak` to `hann`.
    """
    return correction_steps(scan, trace, shape=shape, spacing_mm=spacing_mm, filter=filter).volume


@stage
def correction_steps(
    scan: Projections,
    trace: Trace | None = None,
    *,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
) -> Correction:
    """`correct` with each step: `trace`, `filled`, `uncorrected`, `without_metal`, `volume` and `notes`.

    shape, spacing_mm, filter: as in `correct`.
    """
    scan = scan.with_values(move(scan.values.detach(), compute_device(scan.values)))
    reconstruct = partial(fdk, shape=shape, spacing_mm=spacing_mm, filter=filter)
    uncorrected = reconstruct(scan)  # first, so that a grid or an orbit that FDK refuses is refused at once
    trace = trace or segment_learned(scan, margin_pixels=0)
    filled = fill_metal(scan, trace)
    if not (pixels := int(trace.mask.count_nonzero())):
        notes = (*scan.notes, "No metal was found, so this is plain FDK.")
        return Correction(trace, scan, uncorrected, uncorrected, uncorrected, notes)
    notes = (*filled.notes, f"The metal's trace covers {100 * pixels / trace.mask.numel():.3g}% of the detector.")
    trace = widen_trace(trace, margin_pixels=2 * _bin_size(scan) - 1)  # to the far side of the halo's bins
    without_metal = reconstruct(filled)
    restored = restore_metal(without_metal, uncorrected, trace)
    return Correction(trace, filled, uncorrected, without_metal, restored, notes)


@stage
def fill_metal(scan: Projections, trace: Trace) -> Projections:
    """The projections without their metal, as in `correct`: `remove_halo`, then `inpaint_score`.

    The trace needs no margin. A fill holds no detail as fine as the pixels of a detector with more than 640 along a
    side, so those are binned for it. Pixels away from the trace come back bit for bit.
    """
    require_same_geometry(scan, trace)
    if not trace.mask.any():
        return scan
    values = move(scan.values.detach(), compute_device(scan.values, trace.mask))
    size, mask = _bin_size(scan), trace.mask.to(values.device)
    coarse = binned(scan.with_values(values), size)
    coarse_trace = Trace(binned_mask(mask, size), coarse.geometry)
    filled = inpaint_score(remove_halo(coarse, coarse_trace), coarse_trace)

    def full_size(images: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
        return unbinned(images, size, scan.geometry.rows, scan.geometry.columns, mode)

    mask = mask | (full_size(coarse_trace.mask.float(), "nearest") > 0)
    values = torch.where(mask, full_size(filled.values), values + full_size(filled.values - coarse.values, "nearest"))
    uncertainty = None if filled.uncertainty is None else full_size(filled.uncertainty) * mask
    notes = scan.notes + filled.notes
    return Projections(values, scan.geometry, water_per_mm=scan.water_per_mm, notes=notes, uncertainty=uncertainty)


def _bin_size(scan: Projections) -> int:
    sides = scan.shape[1:]
    return min(-(-max(sides) // MOST_FILLED_PIXELS), *sides)
