"""A knee that needs no download.

The anatomy is drawn once, as smooth fields on a coarse lattice, and then bent and sampled at the spacing asked for.
Surfaces are kept as signed distances until that last step, so they stay sharp and anti-aliased at any spacing.
"""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.core.stage import Seed, stage
from marpipe.simulate.interpolation import apply_along, cubic_matrix
from marpipe.simulate.phantom_bones import draw_bones
from marpipe.simulate.phantom_shapes import Sketch, inside
from marpipe.simulate.phantom_tissues import draw_tissues
from marpipe.simulate.pose import covering_grid

_LATTICE = Grid((176, 120, 114), 1.5, center_mm=(0, 12, 0))
_LENGTH_MM = 220
_RADIUS_MM = 76  # inside the paper's field of view, with room for the skin's soft edge
_SKIN_MM, _SKIN_HU = 1.4, 40
_BLUR_MM = 0.9  # the width of an edge in a sharp clinical CT
_GRAIN_MM = (1.4, 0.9, 0.9)  # trabeculae run along the bone
_GRAIN_TILE = (47, 59, 53)


@stage
def knee_phantom(*, seed: Seed = 0, spacing_mm: PositiveFloat = 0.5) -> Volume:
    """Generate a knee: femur, tibia, fibula and patella, in muscle, fat and skin.

    It is 220 mm long with the joint at the isocentre, and fits the paper's 158 mm field of view.

    seed: which knee. Size, side, flexion, rotation, build, bone density and each shape vary.
    spacing_mm: the voxel size. A seed gives the same anatomy at any spacing and on any device.
    """
    sketch = Sketch(_LATTICE, np.random.default_rng(seed), compute_device())
    bones = draw_bones(sketch)
    tissues = draw_tissues(sketch, bones)
    layers = *tissues, bones.surface_mm, bones.cavity_mm, bones.cortex_hu, bones.spongy_hu, bones.grain_hu
    fields = _posed(torch.stack(torch.broadcast_tensors(*layers)), sketch)
    lattice, size_mm = _fitted(fields[0] < 0, sketch.rng.uniform(0.9, 1.1))
    grid = covering_grid(tuple(size_mm + spacing_mm * np.array([0, 4, 4])), spacing_mm)

    repeats = np.ceil(np.add(size_mm, 10) / _GRAIN_MM / _GRAIN_TILE).clip(min=1).astype(int)
    grain = sketch.tensor(sketch.rng.standard_normal(_GRAIN_TILE)).repeat(*repeats)
    fields_at, grain_at = _sampler(lattice, grid, sketch), _sampler(Grid(grain.shape, _GRAIN_MM), grid, sketch)
    hu, edge_mm = fields.new_empty(grid.shape), float(np.hypot(_BLUR_MM, spacing_mm))
    slices = max(1, 2 ** (25 if hu.is_cuda else 19) // hu[0].numel())  # on a CPU, a slab that fits the cache
    for start in range(0, len(hu), slices):
        slab = slice(start, start + slices)
        hu[slab] = _paint(_sample(fields, fields_at, slab), _sample(grain, grain_at, slab), edge_mm)
    return Volume(hu, spacing_mm)


def _posed(fields: torch.Tensor, sketch: Sketch) -> torch.Tensor:
    """The straight left knee flexed, turned and gently warped, and half of the time mirrored."""
    uniform = sketch.rng.uniform
    turn, half_flexion, half_valgus = np.deg2rad([uniform(-20, 10), uniform(0, 8), uniform(-2, 2)]).tolist()
    side = float(sketch.rng.choice((-1, 1)))
    cos, sin = float(np.cos(turn)), float(np.sin(turn))
    x, y = side * sketch.x * cos - sketch.y * sin, side * sketch.x * sin + sketch.y * cos
    from_joint = (sketch.z**2 + 20**2).sqrt()
    z = sketch.z + half_flexion * y * sketch.z / (sketch.z**2 + 50**2).sqrt()
    x, y = x - half_valgus * (from_joint - 60), y - half_flexion * (from_joint - 60)
    warps = 2.2 * sketch.noise((35, 35, 55)), 2.2 * sketch.noise((35, 35, 55)), sketch.noise((45, 45, 60))
    points = torch.stack([at + warp for at, warp in zip((x, y, z), warps, strict=True)], dim=-1)
    points = (points - sketch.tensor(np.flip(_LATTICE.center_mm).copy())) / sketch.tensor(_LATTICE.size_mm[::-1] / 2)
    return F.grid_sample(fields[None], points[None], padding_mode="border", align_corners=False)[0]


def _fitted(body: torch.Tensor, scale: float) -> tuple[Grid, np.ndarray]:
    """The lattice centred on the body and scaled, no further than fits the field; and the body's extent (z, y, x)."""
    _, y, x = _LATTICE.axes_mm()
    rows, columns = np.nonzero(body.any(dim=0).numpy(force=True))
    outline = np.stack([y[rows], x[columns]])
    middle = (outline.min(axis=1) + outline.max(axis=1)) / 2
    outline -= middle[:, None]
    scale = min(scale, _RADIUS_MM / np.hypot(*outline).max())
    center_mm = scale * (np.array(_LATTICE.center_mm) - (0, *middle))
    lattice = Grid(_LATTICE.shape, scale * _LATTICE.spacing_mm[0], center_mm.tolist())
    return lattice, np.array([_LENGTH_MM, *(2 * scale * outline.max(axis=1) + 4)])


def _sampler(source: Grid, target: Grid, sketch: Sketch) -> list[torch.Tensor]:
    """For z, y and x, the matrix that interpolates from one grid to the other."""
    axes = zip(target.axes_mm(), target.spacing_mm, source.first_voxel_mm, source.spacing_mm, source.shape, strict=True)
    return [cubic_matrix(sketch.tensor((at - first) / step), size, new / step) for at, new, first, step, size in axes]


def _sample(values: torch.Tensor, matrices: list[torch.Tensor], slab: slice) -> torch.Tensor:
    along_z, along_y, along_x = matrices
    low, high = along_z[slab].any(dim=0).nonzero()[[0, -1], 0].tolist()  # the few slices that this slab draws on
    values = apply_along(along_z[slab, low : high + 1], values[..., low : high + 1, :, :], 0)
    return apply_along(along_y, apply_along(along_x, values, 2), 1)


def _paint(fields: torch.Tensor, grain: torch.Tensor, edge_mm: float) -> torch.Tensor:
    """Each tissue over those outside it, weighted by the part of the voxel that it fills."""
    skin, lean, lean_hu, fat_hu, bone, cavity, cortex_hu, spongy_hu, grain_hu = fields
    hu = fat_hu.lerp_(lean_hu, inside(lean, edge_mm)).add_(grain, alpha=4)
    in_bone, in_cavity = inside(bone, edge_mm), inside(cavity, edge_mm)
    hu.addcmul_(hu, in_bone, value=-1).addcmul_(cortex_hu, in_bone - in_cavity)
    hu.addcmul_(spongy_hu.addcmul_(grain_hu, grain), in_cavity)
    hu.sub_(_SKIN_HU).mul_(inside(skin + _SKIN_MM, edge_mm)).add_(_SKIN_HU)
    return hu.sub_(AIR_HU).mul_(inside(skin, edge_mm)).add_(AIR_HU)
