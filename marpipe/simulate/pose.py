"""Moving a limb in the scanner, and resampling it."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.core.stage import stage
from marpipe.simulate.interpolation import apply_along, cubic_matrix


@stage
def pose_volume(
    volume: Volume,
    *,
    turn_deg: float = 0,
    tilt_deg: float = 0,
    lean_deg: float = 0,
    shift_mm: tuple[float, float, float] = (0, 0, 0),
    scale: PositiveFloat = 1,
    mirror: bool = False,
    spacing_mm: PositiveFloat | None = None,
    shape: tuple[int, int, int] | None = None,
) -> Volume:
    """Lay a limb in another pose: mirror and scale it, turn it about the isocentre, then shift it.

    turn_deg: the rotation about z, the limb's own axis. It comes first.
    tilt_deg: the rotation about x.
    lean_deg: the rotation about y.
    shift_mm: the shift along z, y, x.
    scale: the factor on the limb's size.
    mirror: flip x, which makes a left leg of a right one.
    spacing_mm: the new voxel size; by default the finest of the volume's.
    shape: the new voxel counts (z, y, x) round the isocentre; by default as long as the volume, and wide enough.
    """
    from scipy.spatial.transform import Rotation

    affine = np.eye(4)
    rotation = Rotation.from_euler("zxy", (turn_deg, tilt_deg, lean_deg), degrees=True).as_matrix()
    affine[:3, :3] = scale * rotation * (-1 if mirror else 1, 1, 1)
    affine[:3, 3] = shift_mm[::-1]
    spacing_mm = spacing_mm or min(volume.spacing_mm)
    if shape is not None:
        return resample(volume, Grid(shape, spacing_mm), affine)
    length_mm = volume.grid.size_mm[0]
    # The limb's sides are followed past its ends, to where they leave the new grid.
    ends = _outline(volume, volume.grid.z_span_mm) @ affine[:3].T
    side = ends[1, 0] - ends[0, 0]
    if abs(side[2]) > np.linalg.norm(side) / 2:
        ends = np.stack([ends[0] + (z - ends[0, :, 2:]) / side[2] * side for z in (-length_mm / 2, length_mm / 2)])
    width_mm, depth_mm, _ = 2 * np.abs(ends).max(axis=(0, 1))
    return resample(volume, covering_grid((length_mm, depth_mm, width_mm), spacing_mm), affine)


def covering_grid(size_mm: tuple[float, float, float], spacing_mm: float) -> Grid:
    """The smallest grid round the isocentre that has at least this extent (z, y, x)."""
    return Grid([max(1, int(np.ceil(size / spacing_mm - 1e-6))) for size in size_mm], spacing_mm)


def resample(volume: Volume, grid: Grid, affine: np.ndarray) -> Volume:
    """The volume on `grid`, after a move by the 4 x 4 map of (x, y, z, 1).

    Past the volume's ends along z its last slices continue, and beside it is air. The result's `real_z_mm` is the
    span in which the limb's whole cross-section is real, and its `to_patient` follows the move.
    """
    density = (volume.hu.to(compute_device(volume.hu)) - AIR_HU).clamp_(min=0)  # air is zero, like the padding
    back = np.linalg.inv(affine)
    # From the new grid's index to the volume's, both in array order.
    linear = back[2::-1, 2::-1] * grid.spacing_mm / np.array(volume.spacing_mm)[:, None]
    first_mm = back[2::-1, 2::-1] @ grid.first_voxel_mm + back[2::-1, 3]
    offset = (first_mm - volume.grid.first_voxel_mm) / volume.spacing_mm
    if np.allclose(linear, np.diag(linear.diagonal())):
        for axis in (2, 1, 0):
            density = _cubic(density, axis, offset[axis], linear[axis, axis], grid.shape[axis])
    else:
        density = _oblique(density, linear, offset, grid.shape)
    return Volume(
        density.add_(AIR_HU),
        grid.spacing_mm,
        center_mm=grid.center_mm,
        to_patient=None if volume.to_patient is None else volume.to_patient @ back,
        real_z_mm=_real_span(volume, grid, affine),
        water_per_mm=volume.water_per_mm,
    )


def _cubic(density: torch.Tensor, axis: int, first: float, step: float, count: int) -> torch.Tensor:
    """Samples at the indices first + k step of one axis, never below air."""
    at = first + step * torch.arange(count, device=density.device, dtype=density.dtype)
    return apply_along(cubic_matrix(at, density.shape[axis], step, extend=axis == 0), density, axis).clamp_(min=0)


def _oblique(density: torch.Tensor, linear: np.ndarray, offset: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    """Trilinear samples, after a cubic pass along each axis whose voxels are far from the new ones in size."""
    index = np.column_stack([linear, offset])
    for axis, step in enumerate(np.linalg.norm(linear, axis=1)):
        if not 0.45 < step < 1.5:
            count = int(np.ceil((density.shape[axis] + 3) / step)) + 1
            density = _cubic(density, axis, -2, step, count)
            index[axis] = (index[axis] + (0, 0, 0, 2)) / step
    density = F.pad(density, (1, 1, 1, 1))  # so that the border which continues is air at the sides
    index[1:, 3] += 1
    if density.is_cuda:
        return _sample_affine(density, index, shape)
    from marpipe.simulate.trilinear_cpu import sample_affine

    return sample_affine(density, index, shape)


def _sample_affine(values: torch.Tensor, index: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    """`trilinear_cpu.sample_affine`, on any device."""
    index = np.add(index, (0, 0, 0, 0.5)) * 2 / np.array(values.shape)[:, None] - (0, 0, 0, 1)
    per_z, per_y, per_x, start = values.new_tensor(index[::-1].T.copy())
    z, y, x = (torch.arange(count, device=values.device)[:, None] for count in shape)
    plane = (y * per_y + start)[:, None] + x * per_x
    sampled, slices = values.new_empty(shape), max(1, 2**26 // plane[..., 0].numel())
    for heights, slab in zip((z * per_z).split(slices), sampled.split(slices), strict=True):
        points = (heights[:, None, None] + plane)[None]
        slab.copy_(F.grid_sample(values[None, None], points, padding_mode="border", align_corners=False)[0, 0])
    return sampled


def _real_span(volume: Volume, grid: Grid, affine: np.ndarray) -> tuple[float, float]:
    heights = _outline(volume, volume.real_z_mm or volume.grid.z_span_mm) @ affine[2]
    lower, upper = sorted(heights, key=np.mean)
    low, high = np.clip([lower.max(), upper.min()], *grid.z_span_mm)
    return float(low), float(max(low, high))


def _outline(volume: Volume, z_mm: tuple[float, float]) -> np.ndarray:
    """Points (x, y, z, 1) whose hull holds all that is not air, at each of two heights: shape (2, points, 4)."""
    _, y, x = volume.grid.axes_mm()
    _, step_y, step_x = volume.spacing_mm
    filled = (volume.hu.amax(0) > AIR_HU).numpy(force=True)
    rows = np.flatnonzero(filled.any(axis=1)) if filled.any() else np.arange(len(y))
    left, right = x[filled[rows].argmax(axis=1)], x[::-1][filled[rows, ::-1].argmax(axis=1)]
    corners = itertools.product((left - step_x / 2, right + step_x / 2), (y[rows] - step_y / 2, y[rows] + step_y / 2))
    across, down = np.concatenate(list(corners), axis=1)
    return np.stack([np.stack(np.broadcast_arrays(across, down, z, 1.0), axis=1) for z in z_mm])
