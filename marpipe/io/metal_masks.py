"""A mask of the metal that was drawn on a volume, brought back into the scanner's frame."""

import numpy as np

from marpipe.core.data import Projections, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.files import PathOrText
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.core.progress import announce
from marpipe.core.stage import stage
from marpipe.filters.morphology import bounding_box
from marpipe.io.stacks.formats import TIFF_SUFFIXES
from marpipe.io.volumes import read_volume

_METAL_ABOVE = 0.5
_MARGIN_VOXELS = 2
_SAMPLED_VOXELS = 1000


@stage
def read_metal_mask(path: PathOrText, scan: Projections | Volume) -> Volume:
    """Read a mask that was drawn on a reconstruction of `scan`, as 0 and 1 in the scanner's frame, for `correct`.

    For `correct_volume`, give the CT in place of the scan.

    The file is a volume that `read_volume` reads, on any grid. What is over 0.5 is metal, so it may hold labels or
    shares. It is placed by its own position, in the frame in which `write_volume` writes this scan's volumes. A TIFF
    holds no position, so its middle is taken for the isocentre.
    """
    drawn, frame = read_volume(path), scan if isinstance(scan, Volume) else scan.geometry
    if (lowest := float(drawn.hu.min())) < -_METAL_ABOVE:
        raise MarpipeError(
            f"{path} holds values down to {lowest:.4g}, so it is no mask. A mask is 0 outside the metal."
        )
    if not (metal := drawn.hu > _METAL_ABOVE).any():
        announce(f"Nothing in {path} is over {_METAL_ABOVE}, so it marks no metal.")
        return Volume(metal.float(), drawn.spacing_mm, to_patient=frame.to_patient)

    to_scanner = np.eye(4)
    if drawn.to_patient is not None and path.suffix.lower() not in TIFF_SUFFIXES:
        to_scanner = drawn.to_patient
        if frame.to_patient is not None:
            to_scanner = np.linalg.inv(frame.to_patient) @ to_scanner
    box = bounding_box(metal, _MARGIN_VOXELS)
    values, grid = _upright(metal[box].numpy(force=True), drawn.grid.cropped(box), to_scanner)
    if isinstance(frame, Volume):
        if (np.abs(np.subtract(grid.center_mm, frame.grid.center_mm)) > (grid.size_mm + frame.grid.size_mm) / 2).any():
            raise MarpipeError(f"The metal in {path} lies outside the CT. Draw it on the CT, and keep its position.")
    elif not _is_seen(values, grid, frame):
        raise MarpipeError(
            f"The metal in {path} lies where no view of this scan sees it. Draw the mask on a volume that marpipe "
            "reconstructed from this scan, and save it with that volume's position."
        )
    return Volume(values.astype(np.float32), grid.spacing_mm, center_mm=grid.center_mm, to_patient=frame.to_patient)


def _upright(mask: np.ndarray, grid: Grid, to_scanner: np.ndarray) -> tuple[np.ndarray, Grid]:
    """The mask on a grid along the scanner's axes. Where its own axes are those in any order, no voxel changes."""
    from scipy import ndimage

    turn, shift_mm = to_scanner[2::-1, 2::-1], to_scanner[2::-1, 3]  # in array order
    steps_mm = turn * grid.spacing_mm
    spacing_mm = 1 / np.linalg.norm(np.linalg.inv(steps_mm), axis=0)
    extent_mm = np.abs(steps_mm) @ grid.shape
    shape = np.rint(extent_mm / spacing_mm).astype(int)
    upright = Grid(shape.tolist(), spacing_mm.tolist(), (turn @ grid.center_mm + shift_mm).tolist())
    matrix = np.linalg.solve(steps_mm, np.diag(spacing_mm))
    offset = np.linalg.solve(steps_mm, upright.first_voxel_mm - (turn @ grid.first_voxel_mm + shift_mm))
    shares = ndimage.affine_transform(mask, matrix, offset, upright.shape, np.float32, order=1, mode="grid-constant")
    return shares > _METAL_ABOVE, upright


def _is_seen(mask: np.ndarray, grid: Grid, geometry: Geometry) -> bool:
    voxels = np.argwhere(mask)
    points_mm = (grid.first_voxel_mm + voxels[:: 1 + len(voxels) // _SAMPLED_VOXELS] * grid.spacing_mm)[:, ::-1]
    projected = geometry.matrices[..., :3] @ points_mm.T + geometry.matrices[..., 3:]
    columns, rows = projected[:, 0] / projected[:, 2], projected[:, 1] / projected[:, 2]
    return bool(((columns > -1) & (columns < geometry.columns) & (rows > -1) & (rows < geometry.rows)).any())
