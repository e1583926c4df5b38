"""Random limbs in random scanners: the variety that the networks must hold up under."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from marpipe.core.data import AIR_HU, Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Triple
from marpipe.operators.projection import project
from marpipe.simulate.phantom import knee_phantom
from marpipe.simulate.pose import covering_grid, resample
from marpipe.training.pack import Entry
from marpipe.training.recipe import ExampleSettings

PAPER_PIXEL_MM = 1.16
_DETECTOR_MM = 297.0
_MOST_PIXELS = 640  # along a side; finer detectors are smaller, and so truncate the limb
_WARP_MM, _KNOT_MM = 2.5, 40.0  # how far a knot of the warp moves at most, and how far apart the knots are


@dataclass(frozen=True)
class Scene:
    """A limb in a scanner. With a `measured` scan from the user's data, the limb only gives implants a place."""

    limb: Volume
    geometry: Geometry
    measured: Projections | None = None

    def metal_free(self) -> Projections:
        return self.measured or project(self.limb, self.geometry)


def draw_scene(entry: Entry | None, settings: ExampleSettings, views: int, rng: np.random.Generator) -> Scene:
    """A pack's entry or a new phantom, posed at random in a scanner with this many views."""
    voxel_mm = settings.voxel_mm
    if entry is None:
        entry = Entry("phantom", knee_phantom(seed=draw_seed(rng), spacing_mm=voxel_mm * rng.uniform(1, 1.6)), 0)
    if isinstance(entry.data, Projections):
        return Scene(knee_phantom(seed=draw_seed(rng), spacing_mm=2 * voxel_mm), entry.data.geometry, entry.data)
    geometry = _draw_geometry(min(views, settings.most_views), settings.finest_pixel_mm, rng)
    return Scene(_draw_pose(entry.data, entry.joint_mm, geometry, voxel_mm, rng), geometry)


def draw_seed(rng: np.random.Generator) -> int:
    """Seeds below a million are left to pipelines, so no phantom or implant that they score was trained on."""
    return int(rng.integers(10**6, 2**31))


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _draw_geometry(views: int, finest_pixel_mm: float, rng: np.random.Generator) -> Geometry:
    low, high = ((0.95, 1.05), (1.05, 2.15), (0.25, 0.95))[rng.choice(3, p=(0.64, 0.2, 0.16))]
    pixel_mm = max(PAPER_PIXEL_MM * log_uniform(low, high, rng), finest_pixel_mm)
    side = min(round(_DETECTOR_MM / pixel_mm / 32) * 32, _MOST_PIXELS)
    unusual = rng.random(4) < (0.25, 0.2, 0.12, 0.15)
    distance_mm = rng.uniform(420, 850) if unusual[0] else 622
    geometry = Geometry.circular(
        views=views,
        arc_deg=rng.uniform(195, 230) if unusual[1] else 360,
        start_deg=rng.uniform(0, 360),
        source_to_isocenter_mm=distance_mm,
        source_to_detector_mm=distance_mm * (rng.uniform(1.5, 2.0) if unusual[0] else 1164 / 622),
        rows=round(side * rng.uniform(0.55, 0.85) / 16) * 16 if unusual[3] else side,
        columns=side,
        pixel_mm=pixel_mm,
    )
    return geometry.rolled(rng.uniform(-45, 45)) if unusual[2] else geometry


def _draw_pose(
    limb: Volume, joint_mm: float | None, geometry: Geometry, voxel_mm: float, rng: np.random.Generator
) -> Volume:
    hu, (length_mm, depth_mm, width_mm) = limb.hu, limb.grid.size_mm
    if rng.random() < 0.85:
        hu = _warped(hu, (length_mm, depth_mm, width_mm), rng)
    if rng.random() < 0.6:  # along the limb too, which reshapes a joint's surfaces
        hu = _warped(hu.transpose(0, 1), (depth_mm, length_mm, width_mm), rng).transpose(0, 1).contiguous()
    bone, soft = (hu - 100).clamp(min=0), hu.clamp(-150, 100) * (hu / 500 + 2).clamp(0, 1)
    hu = (hu + rng.uniform(-0.25, 0.3) * bone + rng.uniform(-0.25, 0.25) * soft).clamp_(min=AIR_HU)
    center_x_mm = 0.0
    if rng.random() < 0.1:  # the other leg, beside the one at the isocentre
        hu, center_x_mm = torch.cat([hu, hu.flip(2)], dim=2), rng.uniform(0.5, 1) * limb.grid.size_mm[2] / 2
    limb = Volume(hu, limb.spacing_mm, center_mm=(0, 0, center_x_mm))
    length_mm, depth_mm, width_mm = limb.grid.size_mm

    reach_mm = max(length_mm / 2 - 50, 0)
    height_mm = rng.uniform(-reach_mm, reach_mm)
    if joint_mm is not None and rng.random() < 0.7:
        height_mm = np.clip(joint_mm + rng.uniform(-25, 25), 30 - length_mm / 2, length_mm / 2 - 30)
    # Thighs shrink towards the size of a knee, so that most limbs fit the detector.
    size = rng.uniform(0.85, 1.15) * min(1, (140 / min(depth_mm, width_mm)) ** rng.uniform(0.5, 1))
    stretch = size * rng.uniform(0.88, 1.12, 3) * rng.choice((-1, 1), 3)
    angles_deg = (rng.uniform(0, 360), *rng.normal(0, 7, 2).clip(-20, 20))
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("zxy", angles_deg, degrees=True).as_matrix() * stretch
    affine[:3, 3] = rng.normal(0, 6, 3) - affine[:3, 2] * height_mm
    across_mm = 1.15 * size * (max(depth_mm, width_mm) + 2 * center_x_mm) + 50
    tall_mm = geometry.field_of_view_mm[0] * (1 + across_mm / 2 / np.linalg.norm(geometry.sources[0])) + 10
    return resample(limb, covering_grid((tall_mm, across_mm, across_mm), voxel_mm * rng.uniform(0.85, 1.2)), affine)


def _warped(hu: torch.Tensor, size_mm: Triple, rng: np.random.Generator) -> torch.Tensor:
    """A limb bent smoothly within its planes, which makes many shapes of few patients. Its box's sides stay put."""
    planes, rows, columns = hu.shape
    counts = [max(2, round(size / _KNOT_MM) + 1) for size in size_mm]
    shifts = rng.normal(0, rng.uniform(0.2, 1) * _WARP_MM, (2, counts[0], counts[1] - 2, counts[2] - 2))
    shifts = np.pad(shifts, [(0, 0), (0, 0), (1, 1), (1, 1)]) * 2 / np.reshape(size_mm[:0:-1], (2, 1, 1, 1))
    smooth = partial(functional.interpolate, mode="bicubic", align_corners=True)
    along = smooth(hu.new_tensor(shifts).flatten(2)[None], (planes, counts[1] * counts[2]))
    field = smooth(along[0].unflatten(2, counts[1:]), (rows, columns))
    across, down = (torch.linspace(-1, 1, count, device=hu.device) for count in (columns, rows))
    points = torch.stack([field[0] + across, field[1] + down[:, None]], dim=-1)
    return functional.grid_sample(hu[:, None], points, "bicubic", "border", align_corners=True)[:, 0]
