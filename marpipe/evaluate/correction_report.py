"""The small report on one correction, for which there is no truth to compare with."""

from pathlib import Path

import numpy as np
import torch

from marpipe.core.data import AIR_HU, Projections
from marpipe.core.files import PathOrText
from marpipe.core.stage import stage
from marpipe.correction.scan import Correction
from marpipe.evaluate.figures import Figure, Scale, detector_aspect, upright_view
from marpipe.evaluate.report import Gallery, write_page
from marpipe.preprocess.geometry_summary import describe_geometry

WINDOW_HU = 1200
SHOWN_VOXELS = 800  # along a side


@stage
def write_correction_report(
    correction: Correction, scan: Projections | None, path: PathOrText, *, overwrite: bool = False
) -> Path:
    """Write one HTML file on a correction: before and after, the trace, and what was assumed. It names no input file.

    `scan` is the measured scan, or null for the correction of a CT.

    overwrite: replace an existing file.
    """
    figures = [*_slices(correction), *(_views(correction, scan) if scan or correction.trace.mask.any() else [])]
    facts = describe_geometry(scan.geometry) | {"0 HU": f"{scan.water_per_mm:g} per mm"} if scan else {}
    return write_page(
        "correction.html",
        path,
        overwrite,
        galleries=[Gallery(figure, figure.shared) for figure in figures],
        warnings=[note for note in correction.notes if note.startswith("Warning")],
        notes=correction.notes,
        facts=facts | {"Volume": str(correction.volume.grid)},
    )


def _slices(correction: Correction) -> list[Figure]:
    """Through the most metal, in a window round the material that surrounds it."""
    before, after, grid = correction.uncorrected.hu, correction.volume.hu, correction.volume.grid
    metal = (before - correction.without_metal.hu.to(before.device)).clamp(min=0)  # `after` may lack the metal
    z = _fullest(metal)
    y = _fullest(metal[z])
    step = -(-max(grid.shape) // SHOWN_VOXELS)
    axial, coronal = (
        {"before": _picture(before, axis, index, step), "after": _picture(after, axis, index, step)}
        for axis, index in ((0, z), (1, y))
    )
    matter = axial["after"][axial["after"] > AIR_HU + 0.2 * (np.quantile(axial["after"], 0.9) - AIR_HU)]
    low = max(round(float(np.median(matter)), -2) - WINDOW_HU / 3, AIR_HU) if matter.size else AIR_HU
    grey, signed = Scale(low, low + WINDOW_HU, "HU"), Scale(-WINDOW_HU / 4, WINDOW_HU / 4, "HU", "RdBu_r")
    (height, depth, width), (z_mm, y_mm, _) = grid.size_mm, grid.axes_mm()
    removed = {"before minus after": axial["before"] - axial["after"]}
    return [
        Figure("Across the axis", f"At z = {z_mm[z]:.1f} mm.", grey, width / depth, axial),
        Figure("Along the axis", f"At y = {y_mm[y]:.1f} mm.", grey, width / height, coronal),
        Figure("What was removed", "It should hold streaks, and no anatomy.", signed, width / depth, removed),
    ]


def _picture(hu: torch.Tensor, axis: int, index: int, step: int) -> np.ndarray:
    return hu.select(axis, index).numpy(force=True)[:: -step if axis else step, ::step]


def _fullest(metal: torch.Tensor) -> int:
    sums = metal.flatten(1).sum(dim=1)
    return int(sums.argmax()) if sums.any() else len(sums) // 2


def _views(correction: Correction, scan: Projections | None) -> list[Figure]:
    filled = correction.filled
    view = int(np.argmax([int(mask.count_nonzero()) for mask in correction.trace.mask]))
    result, mask = (upright_view(filled, values, view) for values in (filled.values, correction.trace.mask))
    pictures = {"measured": upright_view(scan, scan.values, view)} if scan else {}
    pictures |= {"trace": np.where(mask, np.nan, result), "filled": result}
    scale = Scale(0, max(round(1.2 * float(np.quantile(result, 0.999)), 1), 0.1), "line integral", marked="trace")
    caption = f"View {view}{'' if scan else ' of the virtual scan'}. Check that the trace covers all the metal."
    figures = [Figure("Projections", caption, scale, detector_aspect(filled), pictures)]
    if filled.uncertainty is not None:
        spread = {"standard deviation": upright_view(filled, filled.uncertainty, view)}
        caption = "Where the map is bright, the network is guessing: do not trust anatomy there."
        scale = Scale(0, 0.05, "line integral", "magma")
        figures.append(Figure("Uncertainty", caption, scale, detector_aspect(filled), spread))
    return figures
