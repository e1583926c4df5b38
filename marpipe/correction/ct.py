"""The whole chain for a CT."""

import torch
from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, WATER_PER_MM, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.correction.ct_axis import axis_first, scanner_axis
from marpipe.correction.ct_hardening import hardening_streaks
from marpipe.correction.ct_metal import SMALLEST_PART_MM3, bright_parts, solid_metal
from marpipe.correction.ct_moire import moire
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.correction.ct_streaks import without_streaks
from marpipe.correction.scan import Correction
from marpipe.filters.morphology import dilate
from marpipe.io.hounsfield import require_no_offset

METAL_HU = 2500.0
CONTEXT_SLICES = 3  # each side of the metal
GRAZING_VOXELS = 0.3  # a ray that crosses less is outside the trace
FLOOR_HU = -1024.0  # of most scanners' scales
DEEP_STREAK_HU = -500.0  # may have taken tissue down to the floor
HIGHEST_AIR_HU = -400.0


@stage
def correct_volume(ct: Volume, *, metal_hu: PositiveFloat = METAL_HU) -> Volume:
    """Reduce the metal artifacts in a reconstructed CT. One without metal comes back unchanged.

    The slices round the metal are projected, and a curve of beam hardening is fitted to their streaks. What the curve
    leaves is filled in the trace, the more boldly the stronger the streaks were. Both are reconstructed and
    subtracted, as is the metal's moiré, so the CT is never resampled. The scanner may have turned about any of the
    volume's three axes. Where the scan exists, `correct` does better.

    metal_hu: what is brighter is metal. Cortical bone reaches about 2000 HU, and many CTs are clipped at 3071.
    """
    return volume_correction_steps(ct, metal_hu=metal_hu).volume


@stage
def volume_correction_steps(ct: Volume, *, metal_hu: PositiveFloat = METAL_HU) -> Correction:
    """`correct_volume` with each step, as from `correction_steps`. `trace` and `filled` are the virtual scan's.

    metal_hu: as in `correct_volume`.
    """
    whole = ct.hu.detach().to(compute_device(ct.hu))
    warnings = _doubts_on_the_scale(whole)
    if not (bright := bright_parts(whole, ct.grid, metal_hu)).any():
        geometry = VirtualScanner(Grid((1, 1, 1), 1)).geometry
        nothing = Projections(torch.zeros(geometry.shape), geometry)
        note = f"Nothing is brighter than {metal_hu:g} HU over {SMALLEST_PART_MM3:g} mm³, so the CT is unchanged."
        no_metal = ct.with_hu(torch.zeros_like(whole))
        return Correction(Trace(nothing.values, geometry), nothing, ct, ct, ct, (note, *warnings), no_metal)

    axis = scanner_axis(whole, bright, ct.grid)
    upright, upright_bright = whole.movedim(axis, 0), bright.movedim(axis, 0)
    slices = dilate(upright_bright.flatten(1).any(dim=1), CONTEXT_SLICES, axes=(0,))
    hu, hidden = upright[slices].contiguous(), dilate(upright_bright[slices].contiguous(), 1, axes=(0, 1, 2))
    scanner = VirtualScanner(Grid(hu.shape, axis_first(ct.spacing_mm, axis)))
    trace = scanner.project(hidden * (1000 / WATER_PER_MM)) > GRAZING_VOXELS * min(scanner.grid.spacing_mm[1:])
    clipped = (hu == AIR_HU) | (hu == FLOOR_HU)  # or padding
    streaks = hardening_streaks(hu, hidden, clipped, scanner)
    unknown = hidden | clipped & (streaks < DEEP_STREAK_HU)
    air = clipped & ~unknown
    tissue = without_streaks(torch.where(air, hu, hu - streaks), streaks, unknown, air, trace, scanner)
    tissue -= moire(tissue, streaks, (tissue > HIGHEST_AIR_HU) & ~unknown).masked_fill_(air, 0)

    without_metal = upright.index_put((slices,), tissue).movedim(0, axis).contiguous()
    metal = solid_metal(whole, bright, ct.grid)
    restored = torch.where(metal, whole, without_metal)
    filled = Projections(scanner.project(tissue - AIR_HU), scanner.geometry)
    note = f"Metal is what is over {metal_hu:g} HU. The {len(hu)} slices round it were scanned virtually."
    if axis:
        note += f" Its streaks show that the scanner turned about {'zyx'[axis]}."
    volumes = ct, ct.with_hu(without_metal), ct.with_hu(restored)
    return Correction(Trace(trace, scanner.geometry), filled, *volumes, (note, *warnings), ct.with_hu(metal.float()))


def _doubts_on_the_scale(hu: torch.Tensor) -> list[str]:
    if (lowest := float(hu.min())) < HIGHEST_AIR_HU:
        return []
    require_no_offset(hu.numpy(force=True), "The CT")
    return [
        f"Warning: The CT's lowest value is {lowest:.4g}, so it shows no air (-1000 HU). Unless it is cropped to the "
        "inside of the body, its values are not Hounsfield units: rescale it, and correct it again."
    ]
