"""How much of a fracture and of a gap round a screw each method keeps, and how much it draws in intact bone.

Each cell holds one figure for each CT.

python benchmarks/correct_lesions.py CT [CT ...]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import marpipe as mp
from marpipe.simulate.shapes import Screw

IMPLANTS = {
    "titanium_screws": {"material": "titanium", "screws": 3, "plates": 0},
    "steel_plate": {"material": "steel", "screws": 4, "plates": 1},
    "titanium_plate": {"material": "titanium", "screws": 4, "plates": 1},
    "steel_screws": {"material": "steel", "screws": 3, "plates": 0},
}
LESIONS = {
    "fracture above the screw": mp.cut_fracture,
    "fracture beside the screw": partial(mp.cut_fracture, turn_deg=90),
    "gap round the screw": mp.cut_gap,
}
METHODS: dict[str, Callable[[mp.Projections, mp.Trace], mp.Projections]] = {
    "nmar": mp.inpaint_nmar,
    "correct": mp.fill_metal,
}
DARKER_HU = 40  # the lesion is where it darkens the noise-free reconstruction by more than this


def reconstructions(measured: mp.Simulation) -> dict[str, torch.Tensor]:
    trace = mp.segment_learned(measured.scan, margin_pixels=0)
    scans = {"clean": measured.clean, "twin": measured.twin}
    scans |= {name: fill(measured.scan, trace) for name, fill in METHODS.items()}
    return {name: mp.fdk(scan).hu for name, scan in scans.items()}


def contrasts(knee: mp.Volume, implants: mp.Implants, geometry: mp.Geometry) -> Iterator[list[float]]:
    """For each lesion and method, the contrast that is kept and the one that is drawn, as shares of the twin's."""
    intact = reconstructions(mp.simulate_scan(knee, implants, geometry))
    twin = mp.Volume(intact["twin"], geometry.grid().spacing_mm)
    near = mp.scoring_regions(twin, mp.implant_mask(implants, twin), knee).near_metal
    screw = int(np.argmin([abs(item.pose[2, 3]) for item in implants if isinstance(item.shape, Screw)]))
    for cut in LESIONS.values():
        hurt = reconstructions(mp.simulate_scan(cut(knee, implants, screw=screw), implants, geometry))
        lesion = near & (intact["clean"] - hurt["clean"] > DARKER_HU)
        contrast = (hurt["twin"] - intact["twin"])[lesion].sum()
        changes = [hurt[method] - intact[method] for method in METHODS]
        changes += [intact[method] - intact["twin"] for method in METHODS]
        yield [float(change[lesion].sum() / contrast) for change in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", nargs="+", type=Path)
    parser.add_argument("--metal", nargs="+", choices=IMPLANTS, default=list(IMPLANTS))
    parser.add_argument("--views", type=int, default=360)
    parser.add_argument("--rows", type=int, default=256, help="the screws stay within these")
    parser.add_argument("--anatomy-mm", type=float, default=0.5)
    options = parser.parse_args()
    geometry = mp.circular_geometry(views=options.views, rows=options.rows, columns=256, pixel_mm=1.16)
    within_mm = min(60, geometry.field_of_view_mm[0] / 3)
    knees = [mp.load_knee(ct=ct, spacing_mm=options.anatomy_mm) for ct in options.cts]
    heads = " | ".join(f"{what}, {method}" for what in ("Kept", "Drawn") for method in METHODS)
    print(f"| Metal | Lesion | {heads} |\n" + "|---" * (2 + 2 * len(METHODS)) + "|")
    for metal in options.metal:
        cases = []
        for seed, knee in enumerate(knees):
            implants = mp.place_implants(knee, seed=seed, wires=0, within_mm=within_mm, **IMPLANTS[metal])
            cases.append(list(contrasts(knee, implants, geometry)))
        for lesion, shares in zip(LESIONS, np.transpose(cases, (1, 2, 0)), strict=True):
            cells = " | ".join(", ".join(f"{share:.0%}" for share in by_knee) for by_knee in shares)
            print(f"| {metal.replace('_', ' ')} | {lesion} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
