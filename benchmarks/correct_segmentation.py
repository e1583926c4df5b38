"""`segment_learned` over metals and doses, on metal unlike the training's, and on scans without metal.

python benchmarks/correct_segmentation.py CT [CT ...]
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.physics.materials import Metal
from marpipe.simulate.shapes import Bead, Screw, Shape, Solid, Wire

METALS: tuple[Metal, ...] = ("titanium", "steel", "cobalt_chrome")
PHOTONS = (1e4, 1e5, 1e6)
DENSEST_CORTEX_HU = 2000


class Washer(Solid):
    """A flat ring, which is no implant that the network was trained on."""

    bounds_mm = np.outer([-1, 1], [10, 10, 0.75])
    voxel_mm = 0.2

    def distance_mm(self, x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return ((x.hypot(y) - 7.5).abs() - 2.5).maximum(z.abs() - 0.75)


def placed(shape: Shape, material: Metal, at_mm: tuple[float, float, float], tilt_deg: float = 0) -> mp.Implant:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("y", tilt_deg, degrees=True).as_matrix(), at_mm
    return mp.Implant(shape, pose, material)


def with_dense_cortex(knee: mp.Volume) -> mp.Volume:
    return knee.with_hu(torch.where(knee.hu > 300, (2 * knee.hu - 300).clamp(max=DENSEST_CORTEX_HU), knee.hu))


def scans(knees: list[mp.Volume], geometry: mp.Geometry) -> Iterator[tuple[str, Iterator[mp.Simulation]]]:
    """Each row's name, and its scans."""
    dense = [with_dense_cortex(knee) for knee in knees]
    usual = [
        (knee, mp.place_implants(knee, seed=100 * seed + index, material=metal, within_mm=reach_mm(geometry)))
        for (seed, knee), (index, metal) in product(enumerate(knees), enumerate(METALS))
    ]

    def simulated(cases: Iterable[tuple[mp.Volume, mp.Implants]], **settings: Any) -> Iterator[mp.Simulation]:
        return (mp.simulate_scan(limb, implants, geometry, **settings) for limb, implants in cases)

    yield "no metal", simulated(product(knees, [mp.Implants()]))
    yield "no metal, dense cortex", simulated(product(dense, [mp.Implants()]))
    yield "no metal, dense cortex, 70 kV, 1e4 photons", simulated(product(dense, [mp.Implants()]), kv=70, photons=1e4)
    for photons in PHOTONS:
        yield f"three metals, {photons:.0e} photons", simulated(usual, photons=photons)
    for name, items in {
        "1 mm titanium wire": [placed(Wire(1, 100), "titanium", (10, 5, 0), 75)],
        "1 mm titanium beads": [placed(Bead(1), "titanium", (x, 0.4 * x, 0.2 * x)) for x in (-30, -5, 20)],
        "steel washer": [placed(Washer(), "steel", (-20, 15, 0), 40)],
        "screw outside the field of view": [placed(Screw(4.5, 40), "titanium", (110, 0, 0), 20)],
    }.items():
        yield name, simulated(product(knees, [mp.Implants(tuple(items))]))


def reach_mm(geometry: mp.Geometry) -> float:
    return min(60, geometry.field_of_view_mm[0] / 2.5)


def overlap(bare: mp.Trace, truth: mp.Trace) -> list[float]:
    """Pixels found, and with metal also the share held with the margin and the Dice without it."""
    held, same = ({s.metric: s.value for s in mp.score_trace(trace, truth)} for trace in (mp.widen_trace(bare), bare))
    return [int(bare.mask.sum()), held.get("recall", np.nan), same.get("dice", np.nan)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", nargs="+", type=Path)
    parser.add_argument("--views", type=int, default=360)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--anatomy-mm", type=float, default=0.5)
    options = parser.parse_args()
    geometry = mp.circular_geometry(views=options.views, rows=options.rows, columns=256, pixel_mm=1.16)
    knees = [mp.load_knee(ct=ct, spacing_mm=options.anatomy_mm) for ct in options.cts]
    print("| Scans | Count | Pixels found | True trace held, mean | lowest | Dice, mean | lowest |")
    print("|---" * 7 + "|")
    for name, simulations in scans(knees, geometry):
        results = [overlap(mp.segment_learned(one.scan, margin_pixels=0), one.trace) for one in simulations]
        pixels, held, dice = np.transpose(results)
        figures = f"{held.mean():.2f}% | {held.min():.2f}% | {dice.mean():.3f} | {dice.min():.3f}"
        cells = " | | |" if np.isnan(dice).all() else figures
        print(f"| {name} | {len(results)} | {pixels.sum():.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
