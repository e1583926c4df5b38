"""The volume that `correct` delivers from a scan that XCIST simulated, scored as in `cohort`.

The file holds all metal as one volume, so its connected parts stand in for the implants.

python benchmarks/correct_xcist.py xcist_knee.npz REPORT.html
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import marpipe as mp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan", type=Path)
    parser.add_argument("report", type=Path)
    options = parser.parse_args()
    stored = np.load(options.scan)
    _, rows, columns = stored["scan"].shape
    geometry = mp.Geometry.from_vectors(stored["poses"], rows=rows, columns=columns)
    scan, twin_scan = (mp.Projections(stored[name].astype(np.float32), geometry) for name in ("scan", "twin"))
    trace, metal = mp.Trace(stored["trace"], geometry), mp.Volume(stored["metal"].astype(np.float32), 0.5)
    grid = {"shape": metal.shape, "spacing_mm": metal.spacing_mm}
    twin = mp.fdk(twin_scan, **grid)
    regions = mp.scoring_regions(twin, metal)
    labels, count = ndimage.label(metal.numpy() >= 0.5, np.ones((3, 3, 3)))
    parts = mp.implants_from_labels(mp.Volume(labels, 0.5), materials=dict.fromkeys(range(1, count + 1), "steel"))

    nmar = [mp.fdk(mp.inpaint_nmar(scan, given), **grid) for given in (trace, mp.widen_trace(trace))]
    baselines = [mp.score_delivered(volume, twin, regions, parts) for volume in nmar]
    steps = mp.correction_steps(scan, **grid)
    mp.write_correction_report(steps, scan, options.report, overwrite=True)
    for name in "uncorrected", "without_metal", "volume":
        scores = mp.score_delivered(getattr(steps, name), twin, regions, parts)
        for score in scores + mp.score_over_baseline(scores, baselines):
            print(f"{name:16}{score.region:18}{score.metric:18}{score.value:.3f}")


if __name__ == "__main__":
    main()
