"""Scans as harsh as an operating theatre's: any anatomy, any implant, and physics from the ideal to the worst."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.physics.materials import Metal
from marpipe.simulate.anatomy import Site, load_anatomy
from marpipe.simulate.implants import Implants
from marpipe.simulate.lesions import cut_fracture, cut_gap
from marpipe.simulate.placement import place_implants
from marpipe.simulate.pose import covering_grid, resample
from marpipe.simulate.scan import Simulation, simulate_scan
from marpipe.simulate.shapes import Screw
from marpipe.simulate.texture import texture_bone
from marpipe.training.pack import Entry
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import PAPER_PIXEL_MM, draw_seed, log_uniform

_SLAB_ROWS = (48, 56, 64)  # a thin slab holds as much to learn from as a whole scan, and costs far less
_WIDEST_MM = 300
_MOST_VOXELS = 1.3e7
_SITES: tuple[Site, ...] = ("jaw", "jaw", "spine", "hip", "knee")
_METALS: tuple[Metal, ...] = ("titanium", "titanium", "titanium", "steel", "steel", "cobalt_chrome")


def draw_theatre_scan(entry: Entry | None, settings: ExampleSettings, rng: np.random.Generator) -> Simulation:
    """A slab of a pack's entry, or of a phantom, with implants in it. Nails and knee prostheses are never drawn."""
    geometry = _draw_geometry(settings, rng)
    length_mm = 1.4 * geometry.field_of_view_mm[0] + 50
    if entry is None:
        site = _SITES[rng.integers(len(_SITES))]
        ct = load_anatomy(site=site, seed=draw_seed(rng), spacing_mm=1.5 * settings.voxel_mm, length_mm=length_mm)
        center_mm, counts = np.zeros(3), _draw_counts(site, rng)
    else:
        assert isinstance(entry.data, Volume)
        ct, center_mm = entry.data, _draw_bone(entry.data, rng)
        counts = _draw_counts("jaw" if "head" in entry.name else "spine" if "chest" in entry.name else "knee", rng)
    anatomy = _posed(ct, center_mm, length_mm, settings.voxel_mm, rng)
    implants = _draw_materials(place_implants(anatomy, seed=draw_seed(rng), within_mm=12, **counts), rng)
    if rng.random() < 0.85:
        grain_mm, strength_hu = log_uniform(0.6, 2.2, rng), rng.uniform(30, 190)
        texture = {"grain_mm": grain_mm, "strength_hu": strength_hu, "sharpen": rng.uniform(0, 2.5)}
        anatomy = texture_bone(anatomy, seed=draw_seed(rng), **texture)
    anatomy = _with_lesions(anatomy, implants, rng)
    # The slab may lie anywhere along the implants, and the axis anywhere in the body.
    shift = np.eye(4)
    shift[:3, 3] = rng.normal(0, (12, 12, 5))
    return simulate_scan(*_moved(anatomy, implants, shift), geometry, seed=draw_seed(rng), **draw_physics(rng))


def _with_lesions(anatomy: Volume, implants: Implants, rng: np.random.Generator) -> Volume:
    """Fractures and loosening, which a network must neither smooth away nor expect."""
    for screw in range(sum(isinstance(implant.shape, Screw) for implant in implants)):
        if (choice := rng.random()) < 0.25:
            place = {"distance_mm": rng.uniform(1, 8), "turn_deg": rng.uniform(-180, 180)}
            anatomy = cut_fracture(anatomy, implants, screw=screw, width_mm=rng.uniform(0.6, 2), **place)
        elif choice < 0.35:
            anatomy = cut_gap(anatomy, implants, screw=screw, width_mm=rng.uniform(0.5, 2))
    return anatomy


def _moved(anatomy: Volume, implants: Implants, shift: np.ndarray) -> tuple[Volume, Implants]:
    volume = Volume(anatomy.hu, anatomy.spacing_mm, center_mm=anatomy.grid.center_mm + shift[2::-1, 3])
    return volume, Implants(tuple(replace(implant, pose=shift @ implant.pose) for implant in implants))


def _draw_geometry(settings: ExampleSettings, rng: np.random.Generator) -> Geometry:
    low, high = ((0.9, 1.1), (1.1, 1.9), (0.6, 0.9))[rng.choice(3, p=(0.65, 0.15, 0.2))]
    distance_mm = rng.uniform(450, 800)
    return Geometry.circular(
        views=min(int(rng.choice((60, 120, 180, 240), p=(0.12, 0.4, 0.4, 0.08))), settings.most_views),
        arc_deg=rng.uniform(197, 220) if rng.random() < 0.55 else 360,
        start_deg=rng.uniform(0, 360),
        source_to_isocenter_mm=distance_mm,
        source_to_detector_mm=distance_mm * rng.uniform(1.7, 2.0),
        rows=int(rng.choice(_SLAB_ROWS)),
        columns=int(rng.choice((192, 224, 256))),
        pixel_mm=max(PAPER_PIXEL_MM * log_uniform(low, high, rng), settings.finest_pixel_mm),
    )


def _draw_bone(ct: Volume, rng: np.random.Generator) -> np.ndarray:
    """The z, y, x of a point of bone, away from the CT's cut ends and drawn towards its middle."""
    inner = ct.hu[len(ct.hu) // 8 : len(ct.hu) - len(ct.hu) // 8, ::2, ::2]
    if not len(bone := (inner > 150).nonzero()):
        return np.array(ct.grid.center_mm)
    index = bone[int(rng.integers(len(bone)))].numpy(force=True) * (1, 2, 2) + (len(ct.hu) // 8, 0, 0)
    return ct.grid.first_voxel_mm + index * ct.spacing_mm


def _posed(ct: Volume, center_mm: np.ndarray, length_mm: float, voxel_mm: float, rng: np.random.Generator) -> Volume:
    """The point at the isocentre, the body resized and tilted round it, and its bone made denser or lighter."""
    _, depth_mm, width_mm = ct.grid.size_mm
    size = rng.uniform(0.9, 1.1) * min(1, (150 / min(depth_mm, width_mm)) ** rng.uniform(0.2, 1))
    affine = np.eye(4)
    tilts_deg = rng.normal(0, 6, 2).clip(-15, 15)
    affine[:3, :3] = Rotation.from_euler("xy", tilts_deg, degrees=True).as_matrix() * size * rng.uniform(0.92, 1.08, 3)
    affine[:3, 3] = -affine[:3, :3] @ center_mm[::-1]
    size_mm = length_mm, min(size * depth_mm + 20, _WIDEST_MM), min(size * width_mm + 20, _WIDEST_MM)
    voxel_mm = max(voxel_mm * rng.uniform(0.8, 1.1), (np.prod(size_mm) / _MOST_VOXELS) ** (1 / 3))
    x_mm, y_mm, _ = affine[:3, :3] @ ct.grid.center_mm[::-1] + affine[:3, 3]
    posed = resample(ct, Grid(covering_grid(size_mm, voxel_mm).shape, voxel_mm, (0, y_mm, x_mm)), affine)
    hu = torch.add(posed.hu, (posed.hu - 100).relu_(), alpha=rng.uniform(-0.15, 0.35)).clamp_(AIR_HU, 3200)
    return Volume(hu, voxel_mm, center_mm=posed.grid.center_mm)


def _draw_counts(site: Site, rng: np.random.Generator) -> dict[str, Any]:
    """Mostly the site's own implants, and now and then another's."""
    if rng.random() < 0.2:
        site = _SITES[rng.integers(len(_SITES))]
    counts: dict[str, Any] = {"vary_threads": rng.random() < 0.8, "beads": int(rng.integers(4) * (rng.random() < 0.3))}
    if site == "jaw":
        implants, crowns, fillings = rng.integers((0, 1, 0), 6).tolist()
        return counts | {"dental_implants": implants, "crowns": crowns, "fillings": fillings}
    if site == "spine":
        return counts | {"pedicle_screws": int(rng.integers(1, 3))}
    if site == "hip":
        return counts | {"hip": True}
    wires, screws, coplanar = (rng.integers((0, 2, 2), (3, 7, 4)) * (rng.random(3) < (0.6, 1, 0.4))).tolist()
    return counts | {"wires": wires, "screws": screws, "coplanar": coplanar}


def _draw_materials(implants: Implants, rng: np.random.Generator) -> Implants:
    """Each part's usual material, one metal for all, or any mixture."""
    choice, one = rng.random(), _METALS[rng.integers(len(_METALS))]
    if choice < 0.55:
        return implants
    metals = [one if choice < 0.8 else _METALS[rng.integers(len(_METALS))] for _ in implants]
    return Implants(tuple(replace(item, material=metal) for item, metal in zip(implants, metals, strict=True)))


def draw_physics(rng: np.random.Generator) -> dict[str, Any]:
    physics: dict[str, Any] = {
        "kv": int(rng.choice((80, 90, 100, 110, 110, 120, 125))),
        "copper_mm": float(rng.choice((0, 0.1, 0.1, 0.3))),
        "photons": log_uniform(6e4, 3e5, rng) if rng.random() < 0.7 else log_uniform(1e4, 2e6, rng),
        "blur_mm": rng.uniform(0, 0.7),
        "water_precorrection": bool(rng.random() < 0.3),
    }
    harshness = rng.random()
    if harshness < 0.05:
        return physics | {"scatter": 0, "glare": 0, "lag": 0, "photons": None, "polychromatic": harshness < 0.03}
    if harshness < 0.22:
        return physics | {"scatter": rng.uniform(0, 0.04), "glare": 0, "lag": 0, "water_precorrection": True}
    return physics | {
        "scatter": rng.uniform(0.04, 0.15),
        "scatter_mm": rng.uniform(25, 80),
        "glare": rng.uniform(0.01, 0.1),
        "glare_mm": (log_uniform(2, 7, rng), log_uniform(10, 35, rng)),
        "lag": rng.uniform(0, 0.04),
        "csi_mm": rng.uniform(0.3, 0.8),
        "motion_mm": rng.uniform(0, 0.3) * (rng.random() < 0.12),
    }
