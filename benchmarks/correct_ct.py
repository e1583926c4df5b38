"""`correct_volume` beside image-based NMAR, on 12-bit CTs of the test patients, and its time for a slice.

python benchmarks/correct_ct.py FOLDER_OF_TEST_CTS [--reports FOLDER]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import marpipe as mp
from marpipe.core.data import AIR_HU
from marpipe.correction.ct_scanner import VirtualScanner
from marpipe.filters.blur import smoothed
from marpipe.filters.morphology import dilate
from marpipe.inpaint.linear import linear_fill
from marpipe.simulate.clinical import CtScanner, SimulatedCt
from marpipe.training.clinic import with_other_side
from marpipe.training.patients import moved

SHARP, SMOOTH = CtScanner(filter="ram-lak", sharpen=0.5), CtScanner(filter="hann")
KNEE_47, KNEE_28 = ("knee_sts047", {"joint_slice": 13}), ("knee_sts028", {"joint_slice": 49})
JAW = "head_vhf", {"site": "jaw", "center_mm": (-74, -65, -10), "length_mm": 90}
HIP = "hip_sts044", {"site": "hip", "center_mm": (56, -4, -4), "length_mm": 240, "spacing_mm": 0.8}
CASES = {  # the body, its implants, the scanner, the slices' and the pixels' size, and the slab's height if it is fixed
    "knee, steel plate": (KNEE_47, {"material": "steel", "plates": 1, "screws": 4}, SHARP, (1, 0.4), None),
    "knee, titanium screws": (KNEE_28, {"material": "titanium", "screws": 4}, SMOOTH, (3, 0.6), None),
    "knee, prosthesis": (KNEE_28, {"prosthesis": True}, SMOOTH, (1, 0.5), None),
    "hip, two heads": (HIP, {"hip": True}, SMOOTH, (3, 0.8), 0),
    "hip, two steel stems": (HIP, {"hip": True, "material": "steel"}, SMOOTH, (5, 0.8), -60),
    "hip, two titanium stems": (HIP, {"hip": True, "material": "titanium"}, SHARP, (1.25, 0.8), -60),
    "jaw, fillings": (JAW, {"fillings": 6}, SHARP, (1, 0.45), None),
    "jaw, crowns": (JAW, {"crowns": 4, "fillings": 2}, SMOOTH, (2, 0.5), None),
    "jaw, implants": (JAW, {"dental_implants": 4, "crowns": 2}, SHARP, (0.6, 0.45), None),
}
SLICES, PIXELS, MIDLINE_MM = 4, 512, 85
NMAR_METAL_HU, NMAR_AIR_HU, NMAR_BONE_HU = 2800, -500, 300


def simulated(folder: Path, case: str) -> SimulatedCt:
    (name, site), counts, scanner, (slice_mm, pixel_mm), z_mm = CASES[case]
    body = (mp.load_anatomy if "site" in site else mp.load_knee)(ct=folder / f"{name}.nii.gz", **site)
    seed = 300 + list(CASES).index(case)
    implants = mp.place_implants(body, seed=seed, within_mm=30, **{"wires": 0, "screws": 0, "plates": 0} | counts)
    body = mp.texture_bone(body, seed=seed)
    if z_mm is None:
        z_mm = body.grid.axes_mm()[0][int(mp.implant_mask(implants, body).hu.sum((1, 2)).argmax())]
    if "hip" in case:
        body, implants = with_other_side(body, implants, MIDLINE_MM)
    body, implants = moved(body, implants, -np.append(body.grid.center_mm[:0:-1], z_mm))
    return scanner.scan(body, implants, mp.Grid((SLICES, PIXELS, PIXELS), (slice_mm, pixel_mm, pixel_mm)), seed=seed)


def image_nmar(ct: mp.Volume) -> mp.Volume:
    """Meyer et al. 2010, on the CT's own projections."""
    metal, scanner = ct.hu > NMAR_METAL_HU, VirtualScanner(ct.hu)
    trace, rays = scanner.trace(scanner.paths(metal)), scanner.project(ct.hu - AIR_HU)
    first = smoothed(ct.hu + scanner.reconstruct(linear_fill(rays, trace) - rays), 1.5, axes=(1, 2))
    prior = torch.where(first > NMAR_BONE_HU, first, torch.where(first > NMAR_AIR_HU, 0, AIR_HU))
    expected = scanner.project(prior - AIR_HU) + 1
    filled = linear_fill((rays + 1) / expected, trace) * expected - 1
    return ct.with_hu(torch.where(metal, ct.hu, ct.hu + scanner.reconstruct(filled - rays)))


def scores(case: str, truth: SimulatedCt, volume: mp.Volume) -> Iterator[str]:
    """The RMSE in the body over the CT's, the mean loss of bone near metal, and the dark band's share that is left."""
    regions = mp.scoring_regions(truth.twin, truth.metal)
    before, after = (each.hu.to(regions.limb.device) - truth.twin.hu for each in (truth.ct, volume))
    yield f"{after[regions.limb].norm() / before[regions.limb].norm():.2f}"
    yield f"{-after[regions.near_metal & (truth.twin.hu > 500)].mean():.0f} HU"
    metal = truth.metal.hu > 0.5
    between = (metal.cumsum(2) > 0) & (metal.flip(2).cumsum(2).flip(2) > 0) & ~dilate(metal, 25, axes=(1, 2))
    band = between & regions.limb
    yield f"{after[band].mean() / before[band].mean():.2f}" if "hip" in case else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reports", type=Path, help="a folder for each case's report")
    options = parser.parse_args()
    print("| Case | RMSE left | Bone lost | Band left | NMAR: RMSE | Bone | Band | Twin unchanged | s a slice |")
    for case in CASES:
        truth = simulated(options.folder, case)
        unchanged = torch.equal(mp.correct_volume(truth.twin).hu, truth.twin.hu)
        started = time.perf_counter()
        corrected = mp.correct_volume(truth.ct)
        corrected.numpy()
        seconds = (time.perf_counter() - started) / SLICES
        cells = *scores(case, truth, corrected), *scores(case, truth, image_nmar(truth.ct))
        print(f"| {case} | {' | '.join(cells)} | {'yes' if unchanged else 'no'} | {seconds:.3f} |", flush=True)
        if options.reports:
            report = options.reports / f"{case.replace(', ', '-').replace(' ', '-')}.html"
            mp.write_correction_report(mp.volume_correction_steps(truth.ct), None, report, overwrite=True)


if __name__ == "__main__":
    main()
