"""The best whole chain, written once."""

from dataclasses import dataclass

from marpipe.core.data import Projections, Trace, Volume
from marpipe.core.stage import stage
from marpipe.inpaint.prior import inpaint_prior
from marpipe.inpaint.restore import restore_metal
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.fdk import fdk
from marpipe.operators.ramp import Filter
from marpipe.segment.threshold import find_metal, widen_trace


@dataclass(frozen=True)
class Correction:
    """Each step of a correction. `volume` is `without_metal` with the metal put back."""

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
    """Find the metal, remove its artifacts and reconstruct."""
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
    """`correct`, with every intermediate step."""
    uncorrected = fdk(scan, shape=shape, spacing_mm=spacing_mm, filter=filter)
    metal = find_metal(scan)
    trace = trace or metal.trace
    if not trace.mask.any():
        notes = (*scan.notes, "No metal was found, so this is plain FDK.")
        return Correction(trace, scan, uncorrected, uncorrected, uncorrected, notes)
    trace = widen_trace(trace)
    filled = inpaint_prior(scan, trace)
    without_metal = fdk(filled, shape=shape, spacing_mm=spacing_mm, filter=filter)
    return Correction(
        trace, filled, uncorrected, without_metal, restore_metal(without_metal, metal.volume), filled.notes
    )
