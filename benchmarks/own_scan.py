"""The corrections that docs/own-scan.md reports.

Usage: python benchmarks/own_scan.py cylinder|carm DATA OUT
DATA holds scans/cylinder, geometry/kct_carm.matrices and ct/. OUT gets the files and the reports.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import marpipe as mp

CYLINDER = "views: 120\nsource_to_isocenter_mm: 308.7\nsource_to_detector_mm: 457.7\npixel_mm: 0.3703\n"


def rmse(volume, twin, metal):
    """Inside the limb, leaving out the metal and one voxel round it."""
    scored = ndimage.binary_erosion(twin.numpy() > -500) & ~ndimage.binary_dilation(
        metal.numpy() > 0, np.ones((3, 3, 3))
    )
    return float(np.sqrt(np.mean((volume.numpy() - twin.numpy())[scored] ** 2)))


def cylinder(data, out):
    (out / "cylinder.yaml").write_text(CYLINDER)
    images = mp.orient_images(mp.read_images(data / "scans/cylinder"), turn_deg=90)
    geometry = mp.read_geometry(out / "cylinder.yaml", images)
    scan = mp.check_geometry(mp.make_scan(images, geometry, values="counts", air="auto", bin_pixels=2), fix=True)
    steps = mp.correction_steps(scan)
    mp.write_correction_report(steps, scan, out / "cylinder.report.html", overwrite=True)
    before, after = steps.uncorrected.numpy(), steps.volume.numpy()
    metal = after - steps.without_metal.numpy() > 1000
    distance_mm = ndimage.distance_transform_edt(~metal, steps.volume.spacing_mm)
    _, y, x = np.meshgrid(*steps.volume.grid.axes_mm(), indexing="ij", sparse=True)
    inside = (np.hypot(x, y) < 22) & (before != -1000)
    near, far = (
        inside & (distance_mm > 1) & (distance_mm < 4) & metal.any(axis=(1, 2))[:, None, None],
        inside & (distance_mm > 10),
    )
    print(*steps.notes, f"{ndimage.label(metal)[1]} metal parts", sep="\n")
    print(f"SD 1 to 4 mm from the metal: {before[near].std():.0f} HU before, {after[near].std():.0f} after")
    print(f"Beyond 10 mm: change {np.sqrt(np.mean((after - before)[far] ** 2)):.0f} HU RMS, SD {before[far].std():.0f}")


def carm(data, out):
    """16-bit TIFF counts with flat and dark fields, corrected by the command alone."""
    geometry = mp.read_geometry(data / "geometry/kct_carm.matrices", rows=480, columns=616, pixel_mm=0.616)
    geometry = mp.thin_geometry(geometry, bin_pixels=4).window(range(30, 90), range(154))
    knee = mp.load_knee(ct=data / "ct/train/knee_sts010.nii.gz", spacing_mm=1)
    simulated = mp.simulate_scan(knee, mp.place_implants(knee, seed=1, within_mm=25), geometry)
    gain = 50_000 * np.random.default_rng(0).uniform(0.85, 1.15, geometry.shape[1:])
    gain[17, 40] = gain[:, 101] = 0
    (folder := out / "carm").mkdir(exist_ok=True)
    images = {f"view_{index}": gain * np.exp(-view) for index, view in enumerate(simulated.scan.numpy())}
    for name, counts in (images | {"flat": gain, "dark": 0 * gain}).items():
        tifffile.imwrite(folder / f"{name}.tif", np.rint(counts + 100).clip(0, 65535).astype(np.uint16))
    np.savetxt(out / "carm.txt", geometry.matrices.reshape(-1, 4))
    options = "carm --geometry carm.txt --pixel-mm 2.464 --values counts --flat carm/flat.tif "
    options += "--dark carm/dark.tif --shape 36,120,120 --spacing-mm 1.5 --overwrite"
    twin = mp.fdk(simulated.twin, shape=(36, 120, 120), spacing_mm=1.5)
    for command in "reconstruct", "correct":
        subprocess.run(
            [sys.executable, "-m", "marpipe", command, *options.split(), "--out", f"{command}.nii"], cwd=out, check=True
        )
        error = rmse(mp.read_volume(out / f"{command}.nii"), twin, mp.implant_mask(simulated.implants, twin))
        print(f"{command}: {error:.1f} HU")


if __name__ == "__main__":
    (out := Path(sys.argv[3])).mkdir(parents=True, exist_ok=True)
    {"cylinder": cylinder, "carm": carm}[sys.argv[1]](Path(sys.argv[2]).resolve(), out)
