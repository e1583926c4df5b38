"""How much of a fracture and of a gap round a screw each method keeps, and how much it draws in intact bone.

The scans are realistic slabs of one knee with textured bone, round one screw. `correct` is scored on the volume that it
delivers, with the metal in it. NMAR has the true trace, and no metal put back.

python benchmarks/correct_lesions.py CT
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import marpipe as mp
from marpipe.evaluate.delivered import CLIP_HU
from marpipe.simulate.shapes import Screw

IMPLANTS = {
    "steel_plate": {"material": "steel", "screws": 4, "plates": 1},
    "steel_screws": {"material": "steel", "screws": 3, "plates": 0},
    "titanium_plate": {"material": "titanium", "screws": 4, "plates": 1},
    "titanium_screws": {"material": "titanium", "screws": 3, "plates": 0},
}
LESIONS = {
    "fracture above the screw": mp.cut_fracture,
    "fracture beside the screw": partial(mp.cut_fracture, turn_deg=90),
    "gap round the screw": mp.cut_gap,
}
METHODS = ("nmar", "correct")
VOXEL_MM = 0.7
DARKER_HU = 40  # the lesion is where it darkens the noise-free reconstruction by more than this


def centred_on_a_screw(knee: mp.Volume, implants: mp.Implants) -> tuple[mp.Volume, mp.Implants, int]:
    """Both moved along z until the most level screw, of the plate if there is one, lies in the slab's middle."""
    screws = [item for item in implants if isinstance(item.shape, Screw)]
    hosts = [item for item in implants if item not in screws]
    held = [screw for screw in screws if any(map(screw.may_touch, hosts))]
    chosen = min(held or screws, key=lambda screw: abs(screw.pose[2, 2]))
    shift = np.eye(4)
    shift[2, 3] = -(z_mm := chosen.pose[2, 3])
    moved = mp.Volume(
        knee.hu,
        knee.spacing_mm,
        center_mm=np.subtract(knee.grid.center_mm, (z_mm, 0, 0)),
        real_z_mm=knee.real_z_mm and (knee.real_z_mm[0] - z_mm, knee.real_z_mm[1] - z_mm),
    )
    return moved, mp.Implants(tuple(replace(item, pose=shift @ item.pose) for item in implants)), screws.index(chosen)


def reconstructions(measured: mp.Simulation) -> dict[str, torch.Tensor]:
    scans = {"clean": measured.clean, "twin": measured.twin, "nmar": mp.inpaint_nmar(measured.scan, measured.trace)}
    volumes = {name: mp.fdk(scan, spacing_mm=VOXEL_MM) for name, scan in scans.items()}
    volumes["correct"] = mp.correct(measured.scan, spacing_mm=VOXEL_MM)
    return {name: volume.hu.clamp(max=CLIP_HU) for name, volume in volumes.items()}


def contrasts(knee: mp.Volume, implants: mp.Implants, geometry: mp.Geometry) -> Iterator[list[float]]:
    """For each lesion and method, the contrast that is kept and the one that is drawn, as shares of the twin's."""
    knee, implants, screw = centred_on_a_screw(knee, implants)
    intact = reconstructions(mp.simulate_scan(knee, implants, geometry))
    twin = mp.Volume(intact["twin"], VOXEL_MM)
    near = mp.scoring_regions(twin, mp.implant_mask(implants, twin), knee).near_metal
    for cut in LESIONS.values():
        hurt = reconstructions(mp.simulate_scan(cut(knee, implants, screw=screw), implants, geometry))
        lesion = near & (intact["clean"] - hurt["clean"] > DARKER_HU)
        contrast = (hurt["twin"] - intact["twin"])[lesion].sum()
        changes = [hurt[method] - intact[method] for method in METHODS]
        changes += [intact[method] - intact["twin"] for method in METHODS]
        yield [float(change[lesion].sum() / contrast) for change in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ct", nargs="?", type=Path, help="without one, a phantom")
    parser.add_argument("--metal", nargs="+", choices=IMPLANTS, default=["steel_plate", "steel_screws"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--views", type=int, default=180)
    parser.add_argument("--arc-deg", type=float, default=200)
    parser.add_argument("--rows", type=int, default=48)
    parser.add_argument("--anatomy-mm", type=float, default=0.5)
    options = parser.parse_args()
    geometry = mp.circular_geometry(
        views=options.views, rows=options.rows, columns=256, pixel_mm=1.16, arc_deg=options.arc_deg, wobble_mm=1
    )
    knee = mp.load_knee(ct=options.ct, spacing_mm=options.anatomy_mm)
    textured = mp.texture_bone(knee, seed=options.seed)
    heads = " | ".join(f"{what}, {method}" for what in ("Kept", "Drawn") for method in METHODS)
    print(f"| Metal | Lesion | {heads} |\n" + "|---" * (2 + 2 * len(METHODS)) + "|")
    for metal in options.metal:
        implants = mp.place_implants(knee, seed=options.seed, wires=0, within_mm=30, **IMPLANTS[metal])
        for lesion, shares in zip(LESIONS, contrasts(textured, implants, geometry), strict=True):
            cells = " | ".join(f"{share:.0%}" for share in shares)
            print(f"| {metal.replace('_', ' ')} | {lesion} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
