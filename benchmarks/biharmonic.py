"""Time the biharmonic fill beside scikit-image's and the other classical fills, and score each.

python benchmarks/biharmonic.py [--ct CT] [--photons 1e5] [--device cpu]
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from skimage import restoration

import marpipe as mp
from marpipe.core.device import synchronize


def scikit_image(scan: mp.Projections, trace: mp.Trace, dtype: type = np.float32) -> mp.Projections:
    views = zip(scan.numpy().astype(dtype), trace.numpy(), strict=True)
    return scan.with_values(np.stack([restoration.inpaint_biharmonic(image, mask) for image, mask in views]))


def timed(fill: Callable[[], mp.Projections], device: torch.device) -> tuple[np.ndarray, float, float]:
    """The result, and the median wall and processor seconds of as many calls as fit in three seconds."""
    wall, processor = [], []
    while sum(wall) < 3:
        start, processor_start = time.perf_counter(), time.process_time()
        result = fill()
        synchronize(device)
        wall.append(time.perf_counter() - start)
        processor.append(time.process_time() - processor_start)
    return result.numpy(), statistics.median(wall), statistics.median(processor)


def main(
    ct: Path | None = None, geometry: str = "paper", photons: float | None = None, seed: int = 0, device: str = "auto"
) -> None:
    """Without a CT, the knee is a phantom. Metal covers 8 to 12% of the detector."""
    with mp.use_device(device) as chosen:
        knee, scanner = mp.load_knee(ct=ct, seed=seed), mp.read_geometry(geometry)
        trace = mp.metal_trace(mp.place_implants_covering(knee, scanner, seed=seed), scanner)
        clean = mp.project(knee, scanner)
        scan = mp.add_noise(clean, photons=photons, seed=seed) if photons else clean
        scored = mp.restrict_trace(trace, mp.real_rays(knee, scanner)).numpy()
        name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "CPU"
        print(f"{name} with {torch.get_num_threads()} CPU threads; {trace}")
        print(f"{'fill':20}{'ms':>10}{'CPU ms':>10}{'MAE':>10}{'/ linear':>10}")
        # Compile the kernels; a GPU also plans its FFTs for each size.
        mp.inpaint_prior(scan, trace, mp.multiview_prior(scan, trace, steps=1))
        errors = []
        for fill in (mp.inpaint_linear, scikit_image, mp.inpaint_biharmonic, mp.inpaint_prior):
            filled, wall, processor = timed(partial(fill, scan, trace), chosen)
            errors.append(np.abs(filled - clean.numpy())[scored].mean())
            times = f"{1000 * wall:10.1f}{1000 * processor:10.0f}"
            print(f"{fill.__name__:20}{times}{errors[-1]:10.5f}{errors[-1] / errors[0]:10.3f}")
        difference = mp.inpaint_biharmonic(scan, trace).numpy() - scikit_image(scan, trace, np.float64).numpy()
        print(f"Largest difference from scikit-image in double precision: {np.abs(difference).max():.1e}")


if __name__ == "__main__":
    typer.run(main)
