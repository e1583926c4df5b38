"""Any anatomy with any implants in it, drawn at random."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.grid import Grid
from marpipe.physics.materials import Material, Metal
from marpipe.simulate.anatomy import Site, load_anatomy
from marpipe.simulate.implants import Implant, Implants
from marpipe.simulate.lesions import cut_fracture, cut_gap
from marpipe.simulate.placement import place_implants
from marpipe.simulate.pose import covering_grid, resample
from marpipe.simulate.shapes import Bead, Screw
from marpipe.simulate.texture import texture_bone
from marpipe.training.pack import Entry
from marpipe.training.scenes import draw_seed, log_uniform

_WIDEST_MM = 400
_MOST_VOXELS = 2e7
_SITES: tuple[Site, ...] = ("jaw", "jaw", "spine", "hip", "knee")
_SITES_BY_NAME: dict[str, Site] = {"head": "jaw", "chest": "spine", "hip": "hip", "pelvis": "hip"}
_METALS: tuple[Metal, ...] = ("titanium", "titanium", "titanium", "steel", "steel", "cobalt_chrome")
_BALLS: tuple[Material, ...] = ("steel", "gold", "tantalum")


def draw_patient(
    entry: Entry | None, length_mm: float, voxel_mm: float, rng: np.random.Generator
) -> tuple[Volume, Implants]:
    """A pack's entry or a phantom, with implants near the isocentre. Nails are never drawn."""
    if entry is None:
        site = _SITES[rng.integers(len(_SITES))]
        ct = load_anatomy(site=site, seed=draw_seed(rng), spacing_mm=1.5 * voxel_mm, length_mm=length_mm)
        anatomy, counts = _posed(ct, np.zeros(3), length_mm, voxel_mm, rng), _draw_counts(site, rng)
        counts = {"prosthesis": True, "screws": 0} if site == "knee" and rng.random() < 0.5 else counts
    else:
        assert isinstance(entry.data, Volume)
        site = next((site for name, site in _SITES_BY_NAME.items() if name in entry.name), "knee")
        anatomy = _posed(entry.data, _draw_bone(entry.data, rng), length_mm, voxel_mm, rng)
        counts = _draw_counts(site, rng)
    implants = _draw_materials(place_implants(anatomy, seed=draw_seed(rng), within_mm=12, **counts), rng)
    implants = Implants(tuple(_any_ball(item, rng) if isinstance(item.shape, Bead) else item for item in implants))
    if rng.random() < 0.85:
        grain_mm, strength_hu = log_uniform(0.6, 2.2, rng), rng.uniform(30, 190)
        texture = {"grain_mm": grain_mm, "strength_hu": strength_hu, "sharpen": rng.uniform(0, 2.5)}
        anatomy = texture_bone(anatomy, seed=draw_seed(rng), **texture)
    return _with_lesions(anatomy, implants, rng), implants


def moved(anatomy: Volume, implants: Implants, xyz_mm: np.ndarray) -> tuple[Volume, Implants]:
    shift = np.eye(4)
    shift[:3, 3] = xyz_mm
    volume = Volume(anatomy.hu, anatomy.spacing_mm, center_mm=anatomy.grid.center_mm + xyz_mm[::-1])
    return volume, Implants(tuple(replace(implant, pose=shift @ implant.pose) for implant in implants))


def _with_lesions(anatomy: Volume, implants: Implants, rng: np.random.Generator) -> Volume:
    """Fractures and loosening, which a network must neither smooth away nor expect."""
    for screw in range(sum(isinstance(implant.shape, Screw) for implant in implants)):
        if (choice := rng.random()) < 0.25:
            place = {"distance_mm": rng.uniform(1, 8), "turn_deg": rng.uniform(-180, 180)}
            anatomy = cut_fracture(anatomy, implants, screw=screw, width_mm=rng.uniform(0.6, 2), **place)
        elif choice < 0.35:
            anatomy = cut_gap(anatomy, implants, screw=screw, width_mm=rng.uniform(0.5, 2))
    return anatomy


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
    size = rng.uniform(0.9, 1.1) * min(1, (150 / min(depth_mm, width_mm)) ** max(rng.uniform(-0.8, 1), 0))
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
    counts: dict[str, Any] = {"vary_threads": rng.random() < 0.8, "beads": int(rng.integers(4) * (rng.random() < 0.45))}
    if site == "jaw":
        implants, crowns, fillings = rng.integers((0, 1, 0), 6).tolist()
        return counts | {"dental_implants": implants, "crowns": crowns, "fillings": fillings}
    if site == "spine":
        return counts | {"pedicle_screws": int(rng.integers(1, 3))}
    if site == "hip":
        return counts | {"hip": True}
    wires, screws, coplanar = (rng.integers((0, 2, 2), (3, 7, 4)) * (rng.random(3) < (0.6, 1, 0.4))).tolist()
    return counts | {"wires": wires, "screws": screws, "coplanar": coplanar}


def _any_ball(bead: Implant, rng: np.random.Generator) -> Implant:
    """From the faintest marker to solid gold, so that not every opaque lump is a hollow crown."""
    if rng.random() < 0.4:
        return replace(bead, shape=Bead(rng.uniform(0.9, 1.6)), material="titanium")
    return replace(bead, shape=Bead(log_uniform(1.5, 12, rng)), material=_BALLS[rng.integers(len(_BALLS))])


def _draw_materials(implants: Implants, rng: np.random.Generator) -> Implants:
    """Each part's usual material, one metal for all, or any mixture."""
    choice, one = rng.random(), _METALS[rng.integers(len(_METALS))]
    if choice < 0.55:
        return implants
    metals = [one if choice < 0.8 else _METALS[rng.integers(len(_METALS))] for _ in implants]
    return Implants(tuple(replace(item, material=metal) for item, metal in zip(implants, metals, strict=True)))
