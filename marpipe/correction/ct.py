"""The whole chain for a CT."""

from pathlib import Path

import torch
from pydantic import PositiveFloat
from torch import Tensor

from marpipe.core.data import AIR_HU, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.progress import track
from marpipe.core.stage import stage
from marpipe.correction.ct_axis import axis_first, scanner_axis
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.correction.ct_tissue import first_guess, gather_slice_evidence, refined_slices
from marpipe.correction.scan import Correction, as_mask
from marpipe.filters.binning import by_overlap
from marpipe.filters.morphology import dilate, erode, large_parts, seeded_parts
from marpipe.io.hounsfield import require_no_offset
from marpipe.models.ct import METAL_SHARE, CtPrior, CtRefiner
from marpipe.models.weights import file_in, require_any_of

_FAINTEST_HU = 1800.0  # a slice with nothing brighter is not searched for metal
_SURE_LOG_ODDS, _FEWEST_SURE_VOXELS = 3.0, 3  # less finds smaller metal, and more enamel
_BEYOND_TISSUE_HU = 6000.0
_DIMMEST_RIM_HU = 700.0  # only inside metal does hardening make it darker
_HIGHEST_AIR_HU = -400.0
_PIXELS_AT_ONCE = 2**21


@stage
def correct_volume(
    ct: Volume, metal: Volume | None = None, *, metal_hu: PositiveFloat | None = None, weights: PathOrText | None = None
) -> Volume:
    """Reduce the metal artifacts in a reconstructed CT. One without metal comes back unchanged.

    A network tells metal from enamel, cortex and streaks, and guesses the tissue. The slices with metal are scanned
    virtually, the rays through metal are taken from that guess, and a second network refines the result. The metal
    keeps its values, and the CT is never resampled. The scanner may have turned about any of the three axes. A mask
    of the `metal`, on any grid in the CT's frame, replaces what would be found. Where the scan exists, `correct` does
    better.

    metal_hu: take what is brighter for metal, in place of what the network finds.
    weights: a folder of files from `marpipe train`, which replace the shipped ones of the same names.
    """
    return _Chain(ct, metal, metal_hu, weights).with_metal()


@stage
def volume_correction_steps(
    ct: Volume, metal: Volume | None = None, *, metal_hu: PositiveFloat | None = None, weights: PathOrText | None = None
) -> Correction:
    """`correct_volume` with each step, as from `correction_steps`. `trace` and `filled` are the virtual scan's.

    metal_hu, weights: as in `correct_volume`.
    """
    chain = _Chain(ct, metal, metal_hu, weights)
    scanner = chain.scanner
    if chain.groups:
        trace = torch.cat([scanner.trace(scanner.paths(chain.metal[slices])) for slices in chain.groups], dim=1)
        values = torch.cat([scanner.project(chain.tissue[slices] - AIR_HU) for slices in chain.groups], dim=1)
        note = f"Metal lies in {values.shape[1]} slices, which were scanned virtually."
        if chain.axis:
            note += f" Its streaks show that the scanner turned about {'zyx'[chain.axis]}."
    else:
        trace = values = torch.zeros(scanner.geometry(1).shape)
        note = "No metal was found, so the CT is unchanged."
    geometry = scanner.geometry(values.shape[1])
    return Correction(
        trace=Trace(trace, geometry),
        filled=Projections(values, geometry),
        uncorrected=ct,
        without_metal=chain.like_the_ct(chain.tissue),
        volume=chain.with_metal(),
        notes=(note, *chain.warnings),
        metal=chain.like_the_ct(chain.metal.float()),
    )


class _Chain:
    """A CT with the scanner's axis first, its metal, and its tissue."""

    def __init__(self, ct: Volume, drawn: Volume | None, metal_hu: float | None, weights: Path | None) -> None:
        if drawn is not None and metal_hu is not None:
            raise MarpipeError("Give either a mask of the metal, or the value above which a voxel is metal.")
        require_any_of(weights, CtPrior, CtRefiner)
        whole = ct.hu.detach().to(compute_device(ct.hu))
        self.ct, self.warnings, self.axis = ct, _doubts_on_the_scale(whole), scanner_axis(whole, ct.grid)
        _, height_mm, width_mm = axis_first(ct.spacing_mm, self.axis)
        self.hu = whole.movedim(self.axis, 0)

        given = None if metal_hu is None else whole > metal_hu
        if drawn is not None:
            given = by_overlap(as_mask(drawn.hu.to(whole.device)).float(), drawn.grid, ct.grid) > METAL_SHARE
        self.metal, self.tissue = self._first_guess(given, file_in(weights, CtPrior))
        held = self.metal.flatten(1).any(dim=1)
        self.tissue[~held] = self.hu[~held]
        self.groups = (
            held.nonzero().flatten().split(max(1, _PIXELS_AT_ONCE // self.hu[0].numel())) if held.any() else ()
        )
        self.scanner = VirtualScanner(self.hu if self.groups else self.hu[:, :1, :1], height_mm / width_mm)
        for slices in track(self.groups, "Correcting slices"):
            hu = self.hu[slices]
            evidence = gather_slice_evidence(hu, self.metal[slices], self.tissue[slices], self.scanner)
            tissue = refined_slices(evidence, file_in(weights, CtRefiner))
            # Padding, and air that the scale has clipped, stay as they are.
            self.tissue[slices] = torch.where(
                (hu <= AIR_HU) & (tissue < _HIGHEST_AIR_HU), hu, tissue.clamp(min=hu.min())
            )

    def with_metal(self) -> Volume:
        return self.like_the_ct(torch.where(self.metal, self.hu, self.tissue))

    def like_the_ct(self, values: Tensor) -> Volume:
        return self.ct.with_hu(values.movedim(0, self.axis).contiguous())

    def _first_guess(self, given: Tensor | None, weights: Path | None) -> tuple[Tensor, Tensor]:
        """The metal, and the prior in the slices that hold any."""
        bright = self.hu > _FAINTEST_HU if given is None else given.movedim(self.axis, 0)
        log_odds, prior = torch.full_like(self.hu, -torch.inf), self.hu.clone()
        if (searched := bright.flatten(1).any(dim=1)).any():
            log_odds[searched], prior[searched] = first_guess(self.hu[searched], weights)
        if given is not None:
            return bright, prior
        # No tissue is this bright. A blurred edge lies at half the height of the metal beside it.
        log_odds[(self.hu > _BEYOND_TISSUE_HU) & (self.hu > dilate(self.hu, 3, axes=(1, 2)) / 2)] = torch.inf
        sure = large_parts(bright & (log_odds > _SURE_LOG_ODDS), _FEWEST_SURE_VOXELS)
        metal = seeded_parts(log_odds > 0, sure)
        return metal & ((self.hu > _DIMMEST_RIM_HU) | erode(metal, 1, axes=(1, 2))), prior


def _doubts_on_the_scale(hu: Tensor) -> list[str]:
    if (lowest := float(hu.min())) < _HIGHEST_AIR_HU:
        return []
    require_no_offset(hu.numpy(force=True), "The CT")
    return [
        f"Warning: The CT's lowest value is {lowest:.4g}, so it shows no air (-1000 HU). Unless it is cropped to the "
        "inside of the body, its values are not Hounsfield units: rescale it, and correct it again."
    ]
