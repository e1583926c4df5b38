"""The small report on one correction, for which there is no truth to compare with."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from marpipe.core.data import AIR_HU, Projections
from marpipe.core.files import PathOrText
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.correction.scan import Correction
from marpipe.evaluate.figures import Figure, Scale, detector_aspect, upright_view
from marpipe.evaluate.layers import HU_STEP, SPREAD_STEP, VIEW_STEP, Layer, packed
from marpipe.evaluate.report import Gallery, render, save_page
from marpipe.evaluate.saved_report import report_data
from marpipe.evaluate.scene import Row, Scene, describe_detector, fullest_voxel
from marpipe.evaluate.viewer import layer_elements, viewer_layout
from marpipe.preprocess.geometry_summary import describe_geometry

WINDOW_HU = 1200
SHOWN_VOXELS = 800  # along a side of a still picture
VOXELS_A_PIXEL = 4  # the views get this much less room than the volume


@stage
def write_correction_report(
    correction: Correction,
    scan: Projections | None,
    path: PathOrText,
    *,
    most_voxels: PositiveInt = 2**26,
    overwrite: bool = False,
) -> Path:
    """Write one HTML file on a correction, with a viewer of every slice and view. It names no input file.

    It shows before and after, what was removed, the trace, and what was assumed. `scan` is the measured scan, or null
    for the correction of a CT.

    most_voxels: of a larger volume, the viewer keeps every slice, but not every row and column. So it does of views
        with over a quarter as many pixels in all.
    overwrite: replace an existing file.
    """
    grey = _window(correction)
    figures = [*_slices(correction, grey), *(_views(correction, scan) if scan else [])]
    scene = _scene(correction, scan, most_voxels)
    facts = describe_geometry(scan.geometry) | {"0 HU": f"{scan.water_per_mm:g} per mm"} if scan else {}
    page = render(
        "correction.html",
        data=report_data([], viewer_layout([scene.layout()], scene.case)),
        window=grey,
        galleries=[Gallery(figure, figure.shared) for figure in figures],
        warnings=[note for note in correction.notes if note.startswith("Warning")],
        notes=correction.notes,
        facts=facts | {"Volume": str(correction.volume.grid)},
    )
    return save_page(path, page, layer_elements(scene.layers()), overwrite)


def _scene(correction: Correction, scan: Projections | None, most_voxels: int) -> Scene:
    whole = correction.volume.grid
    every = _thinning(whole.shape, most_voxels)
    uncorrected, corrected, shares = (
        volume.hu[:, ::every, ::every] for volume in (correction.uncorrected, correction.volume, correction.metal)
    )
    spacing_mm = np.multiply(whole.spacing_mm, (1, every, every))
    center_mm = whole.first_voxel_mm + spacing_mm * (np.array(corrected.shape) - 1) / 2
    grid = Grid(corrected.shape, spacing_mm.tolist(), center_mm.tolist())
    before = {"hu": packed(uncorrected, HU_STEP)}
    after = {"hu": packed(corrected, HU_STEP, like=(uncorrected, before["hu"]))}
    if (metal := shares >= 0.5).any():
        before["outline"] = packed(metal)

    extent = "It holds every slice" + _kept(every)
    detector = None
    if scan:
        every = _thinning(scan.shape, most_voxels / VOXELS_A_PIXEL)
        detector, measured, filled = _view_layers(correction, scan, every)
        before, after = before | measured, after | filled
        extent += " It holds every view" + _kept(every)
    rows = [
        Row("before", before),
        Row("after", after),
        Row(
            "removed", before, "Before minus after. It should hold streaks, and no anatomy.", against=1, subtracts=True
        ),
    ]
    return Scene("", "", grid, fullest_voxel(shares), detector, rows, [row.name for row in rows], extent)


def _view_layers(
    correction: Correction, scan: Projections, every: int
) -> tuple[dict[str, Any], dict[str, Layer], dict[str, Layer]]:
    """The detector, and the layers of the measured and of the filled views."""
    kept = np.s_[:, ::every, ::every]
    measured = {"view": packed(scan.values[kept], VIEW_STEP)}
    filled = {"view": packed(correction.filled.values[kept], VIEW_STEP, like=(scan.values[kept], measured["view"]))}
    if correction.trace.mask.any():
        measured["trace"] = filled["trace"] = packed(correction.trace.mask[kept])
    if correction.filled.uncertainty is not None:
        filled["view_uncertainty"] = packed(correction.filled.uncertainty[kept], SPREAD_STEP)
    view = _doubtful_view(correction)
    detector = describe_detector(scan.geometry, range(scan.shape[0]), _white(correction, view), start=view, every=every)
    return detector, measured, filled


def _thinning(shape: tuple[int, int, int], most: float) -> int:
    return math.ceil(math.sqrt(math.prod(shape) / most))


def _kept(every: int) -> str:
    return ", at full resolution." if every == 1 else f", with one row and column in {every}."


def _doubtful_view(correction: Correction) -> int:
    """The view with the smallest trace, which is the likeliest to have lost some."""
    return int(np.argmin([int(mask.count_nonzero()) for mask in correction.trace.mask]))


def _white(correction: Correction, view: int) -> float:
    return max(round(1.2 * float(np.quantile(correction.filled.values[view].numpy(force=True), 0.999)), 1), 0.1)


def _window(correction: Correction) -> Scale:
    """Round the material that surrounds the metal."""
    axial = correction.volume.hu[fullest_voxel(correction.metal.hu)[0]].numpy(force=True)
    matter = axial[axial > AIR_HU + 0.2 * (np.quantile(axial, 0.9) - AIR_HU)]
    low = max(round(float(np.median(matter)), -2) - WINDOW_HU / 3, AIR_HU) if matter.size else AIR_HU
    return Scale(low, low + WINDOW_HU, "HU")


def _slices(correction: Correction, grey: Scale) -> list[Figure]:
    """Still pictures through the most metal, for print."""
    before, after, grid = correction.uncorrected.hu, correction.volume.hu, correction.volume.grid
    z, y, _ = fullest_voxel(correction.metal.hu)
    step = -(-max(grid.shape) // SHOWN_VOXELS)
    axial, coronal = (
        {"before": _picture(before, axis, index, step), "after": _picture(after, axis, index, step)}
        for axis, index in ((0, z), (1, y))
    )
    signed = Scale(-WINDOW_HU / 4, WINDOW_HU / 4, "HU", "RdBu_r")
    (height, depth, width), (z_mm, y_mm, _) = grid.size_mm, grid.axes_mm()
    removed = {"before minus after": axial["before"] - axial["after"]}
    return [
        Figure("Across the axis", f"At z = {z_mm[z]:.1f} mm.", grey, width / depth, axial),
        Figure("Along the axis", f"At y = {y_mm[y]:.1f} mm.", grey, width / height, coronal),
        Figure("What was removed", "It should hold streaks, and no anatomy.", signed, width / depth, removed),
    ]


def _picture(hu: torch.Tensor, axis: int, index: int, step: int) -> np.ndarray:
    return hu.select(axis, index).numpy(force=True)[:: -step if axis else step, ::step]


def _views(correction: Correction, scan: Projections) -> list[Figure]:
    view = _doubtful_view(correction)
    measured, filled, mask = (
        upright_view(scan, values, view) for values in (scan.values, correction.filled.values, correction.trace.mask)
    )
    pictures = {"measured": measured, "trace": np.where(mask, np.nan, filled), "filled": filled}
    scale = Scale(0, _white(correction, view), "line integral", marked="trace")
    return [
        Figure("Projections", f"View {view}, which has the smallest trace.", scale, detector_aspect(scan), pictures)
    ]
