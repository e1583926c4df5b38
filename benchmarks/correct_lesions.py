"""How much of a fracture and of a gap round a screw each method keeps, and how much it draws in intact bone.

python benchmarks/correct_lesions.py CT [CT ...]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import marpipe as mp

IMPLANTS = {
    "3 titanium screws": {"material": "titanium", "screws": 3, "plates": 0},
    "steel plate, 4 screws": {"material": "steel", "screws": 4, "plates": 1},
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


def contrasts(knee: mp.Volume, implants: mp.Implants, geometry: mp.Geometry) -> Iterator[tuple[str, list[float]]]:
    """For each lesion and method, the contrast that is kept and the one that is drawn, as shares of the twin's."""
    intact = reconstructions(mp.simulate_scan(knee, implants, geometry))
    twin = mp.Volume(intact["twin"], geometry.grid().spacing_mm)
    near = mp.scoring_regions(twin, mp.implant_mask(implants, twin), knee).near_metal
    for name, cut in LESIONS.items():
        hurt = reconstructions(mp.simulate_scan(cut(knee, implants), implants, geometry))
        lesion = near & (intact["clean"] - hurt["clean"] > DARKER_HU)
        contrast = (hurt["twin"] - intact["twin"])[lesion].sum()
        changes = [hurt[method] - intact[method] for method in METHODS]
        changes += [intact[method] - intact["twin"] for method in METHODS]
        yield name, [float(change[lesion].sum() / contrast) for change in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", nargs="+", type=Path)
    parser.add_argument("--views", type=int, default=360)
    parser.add_argument("--rows", type=int, default=256, help="the screws stay within these")
    parser.add_argument("--anatomy-mm", type=float, default=0.5)
    options = parser.parse_args()
    geometry = mp.circular_geometry(views=options.views, rows=options.rows, columns=256, pixel_mm=1.16)
    within_mm = min(60, geometry.field_of_view_mm[0] / 3)
    rows: dict[str, list[list[float]]] = {}
    for seed, ct in enumerate(options.cts):
        knee = mp.load_knee(ct=ct, spacing_mm=options.anatomy_mm)
        for metal, counts in IMPLANTS.items():
            implants = mp.place_implants(knee, seed=seed, wires=0, within_mm=within_mm, **counts)
            for lesion, shares in contrasts(knee, implants, geometry):
                rows.setdefault(f"{metal} | {lesion}", []).append(shares)
    heads = " | ".join(f"{what}, {method}" for what in ("Kept", "Drawn") for method in METHODS)
    print(f"| Metal | Lesion | {heads} |\n" + "|---" * (2 + 2 * len(METHODS)) + "|")
    for name, shares in rows.items():
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in np.mean(shares, axis=0))} |")


if __name__ == "__main__":
    main()
