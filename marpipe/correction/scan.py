"""The whole chain for a scan, written once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from marpipe.core.catalog import find_inpainter
from marpipe.core.data import AIR_HU, Projections, Trace, Volume, require_same_geometry
from marpipe.core.device import compute_device
from marpipe.core.display import Listed
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.core.transfer import move
from marpipe.correction.tissue import without_metal
from marpipe.filters.binning import binned, binned_mask, by_overlap, unbinned
from marpipe.filters.morphology import dilate
from marpipe.inpaint.common import require_known_pixels
from marpipe.inpaint.prior import inpaint_prior
from marpipe.metal.fit import FittedMetal, fit_found_metal, fit_metal
from marpipe.metal.learned import segment_learned, too_coarse
from marpipe.metal.threshold import widen_trace
from marpipe.metal.volume import metal_attenuation, metal_shares
from marpipe.metal.votes import shadow
from marpipe.models.conditional import ConditionalScore
from marpipe.models.refiner import Refiner
from marpipe.models.segmenter import MetalSegmenter
from marpipe.models.shape import ShapeNetwork
from marpipe.models.weights import file_in, require_any_of
from marpipe.operators.backprojection import Shape, Spacing
from marpipe.operators.memory import require_host_memory
from marpipe.preprocess.contradictions import LARGEST_INTEGRAL
from marpipe.reconstruction.fdk import fdk
from marpipe.reconstruction.mbir import mbir
from marpipe.reconstruction.ramp import Filter

MOST_FILLED_PIXELS = 640  # along a side of the detector


@dataclass(frozen=True, repr=False)
class Correction(Listed):
    """Each step of a correction.

    `filled` is the scan without its metal, `without_metal` is its reconstruction, and `volume` is that with the metal
    put back. `metal` holds each voxel's share of metal, from 0 to 1. `uncorrected` is plain FDK. `notes` say what was
    found.
    """

    trace: Trace
    filled: Projections
    uncorrected: Volume
    without_metal: Volume
    volume: Volume
    notes: tuple[str, ...]
    metal: Volume


@stage
def correct(
    scan: Projections,
    trace: Trace | None = None,
    metal: Volume | None = None,
    *,
    method: str = "score",
    with_metal: bool = True,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
    weights: PathOrText | None = None,
) -> Volume:
    """Find the metal, fit it, inpaint its trace, reconstruct, and put the metal back. Without metal, this is plain FDK.

    A `trace` of your own, which needs no margin, replaces that of `segment_learned`. So does a mask of the `metal`, on
    any grid in the scanner's frame, which is then also the shape that goes back. `correction_steps` keeps each step.

    method: `score`, or another inpainter by the name of its stage, with or without `inpaint_`: `nmar`, `linear`, or
        one from a plugin. `mbir` fills nothing, and takes the place of FDK.
    with_metal: false leaves the metal out.
    shape, spacing_mm: the volume's voxels (z, y, x). They default to the field of view.
    filter: of FDK; it trades sharpness for noise, from `ram-lak` to `hann`.
    weights: a folder of files from `marpipe train`, which replace the shipped ones of the same names.
    """
    chain = _Chain(_checked(scan, shape, spacing_mm, method, filter), trace, metal, method, weights)
    tissue, _ = chain.tissue(shape, spacing_mm, filter)
    return chain.with_metal(tissue, chain.shares(tissue)) if with_metal else tissue


@stage
def correction_steps(
    scan: Projections,
    trace: Trace | None = None,
    metal: Volume | None = None,
    *,
    method: str = "score",
    with_metal: bool = True,
    shape: Shape | None = None,
    spacing_mm: Spacing | None = None,
    filter: Filter = "ram-lak",
    weights: PathOrText | None = None,
) -> Correction:
    """`correct` with each step: `trace`, `filled`, `uncorrected`, `without_metal`, `metal`, `volume` and `notes`.

    method, with_metal, shape, spacing_mm, filter, weights: as in `correct`.
    """
    chain = _Chain(_checked(scan, shape, spacing_mm, method, filter), trace, metal, method, weights)
    tissue, filled = chain.tissue(shape, spacing_mm, filter)
    shares = chain.shares(tissue)
    if pixels := int(chain.trace.mask.count_nonzero()):
        note = f"The metal's trace covers {100 * pixels / chain.trace.mask.numel():.3g}% of the detector."
    else:
        note = f"No metal was found, so this is plain {'mbir' if chain.iterative else 'FDK'}."
    return Correction(
        trace=chain.trace,
        filled=filled,
        uncorrected=chain.reconstruct(chain.scan, shape, spacing_mm, filter) if pixels else tissue,
        without_metal=tissue,
        volume=chain.with_metal(tissue, shares) if with_metal else tissue,
        notes=(*filled.notes, note),
        metal=tissue.with_hu(shares),
    )


@stage
def fill_metal(scan: Projections, trace: Trace) -> Projections:
    """The projections without their metal, as in `correct`. The trace needs no margin.

    Pixels beside the trace change too, by the glare and the scatter that the metal had withheld from them.
    """
    return _Chain(_on_device(scan), trace, None, "score", None).filled()


class _Chain:
    """A scan, its metal's trace and the metal's fit. Over 640 pixels along a side, the detector is binned for it."""

    def __init__(
        self, scan: Projections, trace: Trace | None, drawn: Volume | None, method: str, weights: Path | None
    ) -> None:
        require_any_of(weights, MetalSegmenter, ConditionalScore, Refiner, ShapeNetwork)
        self.weights, self.iterative = weights, method == "mbir"
        self.inpaint: Callable[[Projections, Trace], Projections] | None = None
        if method not in ("score", "inpaint_score", "mbir"):
            self.inpaint = find_inpainter(method)
        if trace is not None and drawn is not None:
            raise MarpipeError("Give either a trace or a mask of the metal. The trace follows from the mask.")
        device, found = scan.values.device, trace is None and drawn is None
        self.drawn = None if drawn is None else drawn.with_hu(as_mask(drawn.hu.to(device)).float())
        if self.drawn is not None:
            # A drawn outline is seldom true to a pixel.
            trace = Trace(
                dilate(shadow(self.drawn.hu > 0, self.drawn.grid, scan.geometry), 1, axes=(1, 2)), scan.geometry
            )
        elif trace is None:
            if self.iterative:
                try:
                    _require_fdk_orbit(scan)
                except MarpipeError:
                    raise MarpipeError(
                        "The metal is found by FDK, which does not take this orbit. Give its trace (--trace), or a "
                        "mask (--metal-mask) drawn on a volume from `marpipe reconstruct --method mbir`."
                    ) from None
            trace = segment_learned(scan, margin_pixels=0, weights=file_in(weights, MetalSegmenter))
            scan = scan.with_values(scan.values, *too_coarse(scan))
        require_same_geometry(scan, trace)

        self.scan, self.bin_size = scan, min(-(-max(scan.shape[1:]) // MOST_FILLED_PIXELS), *scan.shape[1:])
        mask = trace.mask.to(device)
        self.coarse, self.coarse_mask = binned(scan, self.bin_size), binned_mask(mask, self.bin_size)
        require_known_pixels(self.coarse_mask)
        self.fit: FittedMetal | None = None
        if found and mask.any():
            self.fit, self.coarse_mask = fit_found_metal(self.coarse, self.coarse_mask)
            mask = mask & (self._full_size(self.coarse_mask.float(), "nearest") > 0)
        elif mask.any():
            self.fit = fit_metal(self.coarse, self.coarse_mask)
        self.trace = Trace(mask, scan.geometry)

    def tissue(self, shape: Shape | None, spacing_mm: Spacing | None, filter: Filter) -> tuple[Volume, Projections]:
        """The volume and the projections without the metal."""
        if self.iterative and self.fit is not None:
            trace = widen_trace(self.trace, margin_pixels=1)
            volume = mbir(self.scan, trace, shape=shape, spacing_mm=spacing_mm)
            return volume, inpaint_prior(self.scan, trace, volume)
        filled = self.filled()
        return self.reconstruct(filled, shape, spacing_mm, filter), filled

    def reconstruct(self, scan: Projections, shape: Shape | None, spacing_mm: Spacing | None, filter: Filter) -> Volume:
        if self.iterative:
            return mbir(scan, shape=shape, spacing_mm=spacing_mm)
        return fdk(scan, shape=shape, spacing_mm=spacing_mm, filter=filter)

    def filled(self) -> Projections:
        if self.fit is None or not self.coarse_mask.any():
            return self.scan
        if self.inpaint:
            filled = self.inpaint(self.scan, self.trace)
            if not isinstance(filled, Projections):
                raise MarpipeError(f"The method gave a {type(filled).__name__}. An inpainter must give Projections.")
            require_same_geometry(self.scan, filled)
            return filled
        filled = without_metal(self.coarse, self.coarse_mask, self.fit, self.weights)
        mask = self.trace.mask | (self._full_size(self.coarse_mask.float(), "nearest") > 0)
        beside = self.scan.values + self._full_size(filled.values - self.coarse.values, "nearest")
        uncertainty = None if filled.uncertainty is None else self._full_size(filled.uncertainty) * mask
        return self.scan.with_values(torch.where(mask, self._full_size(filled.values), beside), uncertainty=uncertainty)

    def shares(self, tissue: Volume) -> Tensor:
        """Each voxel's share of metal. None is shown where some view misses a voxel, which FDK makes air."""
        if self.drawn is not None:
            shares = by_overlap(self.drawn.hu, self.drawn.grid, tissue.grid)
        elif self.fit and len(self.fit.voxels) and self.coarse_mask.any():
            shares = self.fit.voxels.resampled(metal_shares(self.fit, file_in(self.weights, ShapeNetwork)), tissue.grid)
        else:
            return torch.zeros_like(tissue.hu)
        shares = shares.to(tissue.hu.device).clamp_(0, 1)
        return shares if self.iterative else shares.mul_(tissue.hu != AIR_HU)  # mbir gives real air that value too

    def with_metal(self, tissue: Volume, shares: Tensor) -> Volume:
        if self.fit is None or not shares.any():
            return tissue
        added_hu = metal_attenuation(self.fit, shares, tissue.grid).mul_(1000 / tissue.water_per_mm)
        return tissue.with_hu(added_hu.add_(tissue.hu))

    def _full_size(self, images: Tensor, mode: str = "bilinear") -> Tensor:
        return unbinned(images, self.bin_size, *self.scan.shape[1:], mode)


def as_mask(values: Tensor) -> Tensor:
    if (lowest := float(values.min())) < 0:
        raise MarpipeError(
            f"The metal's mask holds values down to {lowest:.4g}. A mask is 0 outside the metal: threshold a CT first."
        )
    return values > 0.5


def _on_device(scan: Projections) -> Projections:
    return scan.with_values(move(scan.values.detach(), compute_device(scan.values)))


def _checked(
    scan: Projections, shape: Shape | None, spacing_mm: Spacing | None, method: str, filter: Filter
) -> Projections:
    """The scan on the device that computes. What FDK would refuse at the end is refused at once."""
    if method == "mbir" and filter != "ram-lak":
        raise MarpipeError("The filter is FDK's, and mbir has none. Leave it out.")
    require_host_memory(scan.geometry.grid(shape, spacing_mm).shape, 0)
    scan = _on_device(scan)
    if (mean := float(scan.values.mean())) > LARGEST_INTEGRAL:
        raise MarpipeError(
            f"The scan's values average {mean:.6g}, so they are counts: line integrals stay below about 15. "
            "Read it with load_scan, which turns counts into line integrals."
        )
    if method != "mbir":
        _require_fdk_orbit(scan)
    return scan


def _require_fdk_orbit(scan: Projections) -> None:
    fdk(scan, shape=(1, 1, 1), spacing_mm=scan.geometry.pixel_at_isocenter_mm)
