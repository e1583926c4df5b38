"""The best whole chain, written once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from marpipe.core.data import Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.display import Listed
from marpipe.core.errors import MarpipeError
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.filters.binning import binned, binned_mask, unbinned
from marpipe.inpaint.halo import remove_halo
from marpipe.inpaint.hidden_lines import recover_lines
from marpipe.inpaint.score import inpaint_score
from marpipe.metal.learned import segment_learned, too_coarse
from marpipe.metal.restore import restore_metal
from marpipe.metal.saturation import complete_metal, model_metal
from marpipe.metal.threshold import widen_trace
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.memory import require_host_memory
from marpipe.preprocess.contradictions import LARGEST_INTEGRAL
from marpipe.reconstruction.fdk import fdk
from marpipe.reconstruction.ramp import Filter

MOST_FILLED_PIXELS = 640  # along a side of the detector


@dataclass(frozen=True, repr=False)
class Correction(Listed):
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


class _Steps(NamedTuple):
    """What `correct` needs of a `Correction`."""

    trace: Trace
    filled: Projections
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
    reconstruct = partial(fdk, shape=shape, spacing_mm=spacing_mm, filter=filter)
    return _corrected(_checked(scan, shape, spacing_mm), trace, reconstruct).volume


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
    scan = _checked(scan, shape, spacing_mm)
    reconstruct = partial(fdk, shape=shape, spacing_mm=spacing_mm, filter=filter)
    steps = _corrected(scan, trace, reconstruct)
    return Correction(uncorrected=reconstruct(scan) if steps.trace.mask.any() else steps.volume, **steps._asdict())


@stage
def fill_metal(scan: Projections, trace: Trace) -> Projections:
    """The projections without their metal, as in `correct`: `remove_halo`, `inpaint_score` and `recover_lines`.

    The trace needs no margin. A fill holds no detail as fine as the pixels of a detector with more than 640 along a
    side, so those are binned for it. Pixels away from the trace come back bit for bit.
    """
    require_same_geometry(scan, trace)
    return recover_lines(scan, _inpainted(scan, trace), trace) if trace.mask.any() else scan


def _checked(scan: Projections, shape: Shape | None, spacing_mm: Spacing | None) -> Projections:
    """The scan on the device that computes. What FDK would refuse at the end is refused at once."""
    require_host_memory(scan.geometry.grid(shape, spacing_mm).shape, 0)
    scan = scan.with_values(move(scan.values.detach(), compute_device(scan.values)))
    if (mean := float(scan.values.mean())) > LARGEST_INTEGRAL:
        raise MarpipeError(
            f"The scan's values average {mean:.6g}, so they are counts: line integrals stay below about 15. "
            "Read it with load_scan, which turns counts into line integrals."
        )
    fdk(scan, shape=(1, 1, 1), spacing_mm=scan.geometry.pixel_at_isocenter_mm)  # checks the orbit
    return scan


def _corrected(scan: Projections, trace: Trace | None, reconstruct: Callable[[Projections], Volume]) -> _Steps:
    if trace is None:
        trace, scan = segment_learned(scan, margin_pixels=0), scan.with_values(scan.values, *too_coarse(scan))
    require_same_geometry(scan, trace)
    if not (pixels := int(trace.mask.count_nonzero())):
        plain = reconstruct(scan)
        return _Steps(trace, scan, plain, plain, (*scan.notes, "No metal was found, so this is plain FDK."))
    filled = _inpainted(scan, trace)
    model = model_metal(scan, filled, trace)
    filled = recover_lines(scan, filled, trace, model)
    without_metal, with_metal = reconstruct(filled), reconstruct(complete_metal(scan, filled, trace, model))
    notes = (*filled.notes, f"The metal's trace covers {100 * pixels / trace.mask.numel():.3g}% of the detector.")
    trace = widen_trace(trace, margin_pixels=2 * _bin_size(scan) - 1)  # to the far side of the halo's bins
    return _Steps(trace, filled, without_metal, restore_metal(without_metal, with_metal, trace), notes)


def _inpainted(scan: Projections, trace: Trace) -> Projections:
    values = move(scan.values.detach(), compute_device(scan.values, trace.mask))
    size, mask = _bin_size(scan), trace.mask.to(values.device)
    coarse = binned(scan.with_values(values), size)
    coarse_trace = Trace(binned_mask(mask, size), coarse.geometry)
    filled = inpaint_score(remove_halo(coarse, coarse_trace), coarse_trace, mirrored=False)

    def full_size(images: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
        return unbinned(images, size, scan.geometry.rows, scan.geometry.columns, mode)

    mask = mask | (full_size(coarse_trace.mask.float(), "nearest") > 0)
    values = torch.where(mask, full_size(filled.values), values + full_size(filled.values - coarse.values, "nearest"))
    uncertainty = None if filled.uncertainty is None else full_size(filled.uncertainty) * mask
    return scan.with_values(values, *filled.notes, uncertainty=uncertainty)


def _bin_size(scan: Projections) -> int:
    sides = scan.shape[1:]
    return min(-(-max(sides) // MOST_FILLED_PIXELS), *sides)
