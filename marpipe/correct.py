"""The best whole chain, written once."""

from dataclasses import dataclass
from functools import partial

import torch

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.inpaint.prior import inpaint_prior
from marpipe.inpaint.restore import restore_metal
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.fdk import fdk
from marpipe.operators.ramp import Filter
from marpipe.segment.survey import binned, binned_mask, unbinned
from marpipe.segment.threshold import segment_threshold

MOST_FILLED_PIXELS = 640  # along a side of the detector, as in the network's training


@dataclass(frozen=True)
class Correction:
    """Each step of a correction.

    `filled` is the scan with `trace` filled, `without_metal` is its reconstruction, and `volume` is that with the
    metal put back. `uncorrected` is plain FDK. `notes` say what was found and chosen.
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

    A `trace` of your own, margin included, replaces that of `segment_learned`. `correction_steps` keeps each step.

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
    if trace is not None:
        require_same_geometry(scan, trace)
    scan = scan.with_values(move(scan.values.detach(), compute_device(scan.values)))
    reconstruct = partial(fdk, shape=shape, spacing_mm=spacing_mm, filter=filter)
    uncorrected = reconstruct(scan)  # first, so that a grid or an orbit that FDK refuses is refused at once
    trace = trace or segment_threshold(scan)
    if not (pixels := int(trace.mask.count_nonzero())):
        notes = (*scan.notes, "No metal was found, so this is plain FDK.")
        return Correction(trace, scan, uncorrected, uncorrected, uncorrected, notes)
    found = f"The metal's trace covers {100 * pixels / trace.mask.numel():.2g}% of the detector."
    filled = _fill(scan.with_values(scan.values, found), trace)
    without_metal = reconstruct(filled)
    restored = restore_metal(without_metal, uncorrected, trace)
    return Correction(trace, filled, uncorrected, without_metal, restored, filled.notes)


def _fill(scan: Projections, trace: Trace) -> Projections:
    """A fill holds no detail as fine as a large detector's pixels, so those are binned for it."""
    _, rows, columns = scan.shape
    size = min(-(-max(rows, columns) // MOST_FILLED_PIXELS), rows, columns)
    coarse, mask = binned(scan, size), trace.mask.to(scan.values.device)
    filled = inpaint_prior(coarse, Trace(binned_mask(mask, size), coarse.geometry))
    values = torch.where(mask, unbinned(filled.values, size, rows, columns), scan.values)
    uncertainty = None if filled.uncertainty is None else unbinned(filled.uncertainty, size, rows, columns) * mask
    notes = scan.notes + filled.notes
    return Projections(values, scan.geometry, water_per_mm=scan.water_per_mm, notes=notes, uncertainty=uncertainty)
