"""Keeping only those of the network's marks that one object in space explains."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marpipe.core.data import Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.progress import announce
from marpipe.filters.binning import binned, unbinned
from marpipe.filters.morphology import dilate, erode
from marpipe.metal.threshold import bright_trace
from marpipe.metal.votes import QUORUM, Poll, shadow, voting_views
from marpipe.metal.wires import stands_out
from marpipe.operators.backprojection import backproject_values
from marpipe.reconstruction.survey import first_reconstruction

AGREEMENT = 0.85  # the share of the views that see a voxel which must have marked it
HULL_SCALE = 3  # the hull's grid is this many times as wide and as coarse as the first reconstruction's
THIN_PIXELS = 4  # half the width of the widest mark that is thin
INNER_FIELD = 0.75  # of its radius
SHEET_REACH, DULL_SHARE = 6, 0.75  # half a sheet's least width in the hull's voxels; its most of the threshold
SHEET_DEPTH = 4  # half its greatest thickness, likewise
STRAY_SHARE = 0.1  # of a slice of the hull, beside the field of view
_PASS_MARK = (1 - AGREEMENT) * QUORUM


def consistent_trace(scan: Projections, marks: Tensor, threshold_hu: float) -> Tensor:
    """The shadow of the metal that is certain, and the marks in the shadow of all that the views agree on.

    Metal is certain where the threshold finds it, or where the views agree on a bright voxel. With none of that, the
    marks were bone and the trace is empty, unless they agree only on something beside the field of view. Where they
    agree on something wide that is no metal, the object is foreign to the network, and only the threshold counts.
    """
    first = first_reconstruction(scan)
    views = voting_views(scan.geometry)
    voters = scan.geometry.select(views)
    hull, grid = _hull(marks[views], voters, first.grid)
    if _holds_a_dull_sheet(hull, grid, first, scan.geometry, threshold_hu):
        announce("The network took something wide and faint for metal, so only a threshold looked for metal.")
        return bright_trace(scan, first, threshold_hu, scan.geometry)

    agreed = _agreed_and_bright(marks[views], voters, first, threshold_hu)
    certain = bright_trace(scan, first, threshold_hu, scan.geometry, agreed)
    if not certain.any() and not _only_beside_field(hull, grid, scan.geometry):
        return certain
    size = min(HULL_SCALE, *scan.shape[1:])
    vouched = unbinned(shadow(hull, grid, binned(scan, size).geometry).float(), size, *scan.shape[1:]) > 0
    return certain | (marks & vouched)


def _agreed_and_bright(marks: Tensor, geometry: Geometry, first: Volume, threshold_hu: float) -> Tensor:
    """Only thin metal is fainter than the threshold, so only thin marks speak for a voxel that merely stands out."""
    wide = dilate(erode(marks, THIN_PIXELS, axes=(1, 2)), THIN_PIXELS, axes=(1, 2))
    agreed = []
    for bright, votes in (first.hu > threshold_hu, marks), (stands_out(first.hu), marks & ~wide):
        voxels = bright.nonzero()
        agreed.append(voxels[Poll(votes.float() - AGREEMENT, geometry, first.grid).mean(voxels) > _PASS_MARK])
    return torch.cat(agreed)


def _hull(marks: Tensor, geometry: Geometry, fine: Grid) -> tuple[Tensor, Grid]:
    """The voxels that the views agree on, as far out as enough of them see, and well clear of the source."""
    voxel_mm = HULL_SCALE * fine.spacing_mm[0]
    width = min(fine.shape[2], int(np.linalg.norm(geometry.sources, axis=1).min() / voxel_mm))
    grid = Grid((-(-fine.shape[0] // HULL_SCALE) + 2, width, width), voxel_mm)
    # The marks grow, so that a thin wire cannot slip between the voxels.
    ballots = dilate(marks, HULL_SCALE - 1, axes=(1, 2)).float() - AGREEMENT
    return backproject_values(ballots, geometry, grid) > _PASS_MARK * geometry.views, grid


def _only_beside_field(hull: Tensor, grid: Grid, geometry: Geometry) -> bool:
    """Marks that agree on the middle of the field, where FDK shows no metal, are not to be trusted beside it either."""
    radii = _radii(grid, geometry)[hull.any(dim=0).numpy(force=True)]
    return bool(len(radii) and radii.max() > 1 and radii.min() > INNER_FIELD)


def _holds_a_dull_sheet(hull: Tensor, grid: Grid, first: Volume, geometry: Geometry, threshold_hu: float) -> bool:
    """Whether the hull is wide in a slice that has no metal, neither in the field of view nor beside it.

    A plastic plate that lies across the axis is seen edge on in every view, where it looks like a wire. What is thick
    too is no sheet: under heavy scatter, the inside of a large implant is just as dull.
    """
    wide = erode(hull, SHEET_REACH, axes=(1, 2)).flatten(1).any(dim=1)
    wide &= ~dilate(erode(wide, SHEET_DEPTH, axes=(0,)), SHEET_DEPTH, axes=(0,))
    outer = hull & torch.from_numpy(_radii(grid, geometry) > 1).to(hull.device)
    beside = outer.sum((1, 2)) > STRAY_SHARE * hull.sum((1, 2))
    peaks = functional.avg_pool2d(first.hu, HULL_SCALE, ceil_mode=True).flatten(1).amax(dim=1)
    nearby = dilate(peaks, HULL_SCALE, axes=(0,)).numpy(force=True)
    peaks_hu = np.interp(grid.axes_mm()[0], first.grid.axes_mm()[0], nearby, left=np.inf, right=np.inf)
    return bool(((wide & ~beside).numpy(force=True) & (peaks_hu < DULL_SHARE * threshold_hu)).any())


def _radii(grid: Grid, geometry: Geometry) -> np.ndarray:
    """Of a slice's voxels, as shares of the field of view's."""
    _, y, x = grid.axes_mm()
    return np.hypot(y[:, None], x) / (geometry.field_of_view_mm[1] / 2)
