"""What each step of `correct` takes off the tissue's error, on realistic slabs with the true trace.

Each figure is the error within 10 mm of metal over NMAR's, with no metal put back. No test patient is used.

python benchmarks/correct_steps.py FOLDER_OF_TRAINING_CTS
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch

import marpipe as mp
from marpipe.correction.tissue import gather_evidence, refined
from marpipe.metal.fit import fit_metal

VOXEL_MM = 0.7
CASES = {  # the CT, where its slab lies, the implants, the arc and the voltage
    "knee, steel": ("knee_sts051", {}, {"material": "steel", "plates": 1, "screws": 3, "coplanar": 2}, 200, 110),
    "knee, titanium": ("knee_sts010", {}, {"material": "titanium", "plates": 1, "screws": 4}, 360, 110),
    "jaw": (
        "head_nlm",
        {"site": "jaw", "center_mm": (-39, -56, -2), "length_mm": 90},
        {"dental_implants": 3, "crowns": 4, "fillings": 3},
        360,
        90,
    ),
    "spine": (
        "chest_lidc0314",
        {"site": "spine", "center_mm": (0, 83, -8), "length_mm": 100, "spacing_mm": 0.7},
        {"pedicle_screws": 2},
        200,
        120,
    ),
}


def simulated(folder: Path, case: str) -> tuple[mp.Volume, mp.Simulation]:
    name, site, counts, arc_deg, kv = CASES[case]
    body = (mp.load_anatomy if site else mp.load_knee)(ct=folder / f"{name}.nii.gz", **site)
    implants = mp.place_implants(body, seed=1, within_mm=12, **{"wires": 0, "screws": 0, "plates": 0} | counts)
    geometry = mp.circular_geometry(views=180, rows=64, columns=256, pixel_mm=1.16, arc_deg=arc_deg, wobble_mm=1)
    return body, mp.simulate_scan(mp.texture_bone(body), implants, geometry, kv=kv)


def steps(measured: mp.Simulation) -> Iterator[tuple[str, torch.Tensor]]:
    scan, trace = measured.scan, measured.trace
    yield "Each view inpainted", mp.inpaint_score(mp.remove_halo(scan, trace), trace, prior=False).values
    evidence = gather_evidence(scan, trace.mask, fit_metal(scan, trace.mask))
    yield "Linear, with the prior", evidence.inpainted
    yield "With the rays through metal", refined(evidence._replace(detail=torch.zeros_like(evidence.detail)))
    yield "With the other views' detail", refined(evidence)


def error_ratios(body: mp.Volume, measured: mp.Simulation) -> dict[str, float]:
    twin = mp.fdk(measured.twin, spacing_mm=VOXEL_MM)
    near = mp.scoring_regions(twin, mp.implant_mask(measured.implants, twin), body).near_metal

    def error(scan: mp.Projections) -> float:
        return float((mp.fdk(scan, spacing_mm=VOXEL_MM).hu - twin.hu)[near].square().mean().sqrt())

    nmar = min(
        error(mp.inpaint_nmar(measured.scan, trace)) for trace in (measured.trace, mp.widen_trace(measured.trace))
    )
    return {name: error(measured.scan.with_values(values)) / nmar for name, values in steps(measured)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for case in CASES:
        for name, ratio in error_ratios(*simulated(folder, case)).items():
            print(f"{case:16}{name:32}{ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
