"""The time of `correct`, from an array in the host's memory to another.

python benchmarks/correct_speed.py [small | clinical]
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

import marpipe as mp
from marpipe.core.device import compute_device, synchronize

# Views, pixels along a side and their size; voxels along a side and their size.
SIZES = {"small": (240, 256, 1.16, 256, 0.62), "clinical": (400, 976, 0.305, 512, 0.313)}


@contextmanager
def timed(name: str) -> Iterator[None]:
    started, used = time.perf_counter(), time.process_time()
    yield
    synchronize(compute_device())
    print(f"{name}: {time.perf_counter() - started:.2f} s, and {time.process_time() - used:.1f} s of CPU.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", choices=SIZES, default="small")
    parser.add_argument("--calls", type=int, default=2, help="the first one compiles the kernels and loads the weights")
    parser.add_argument("--steps", action="store_true", help="then time the two largest steps by themselves")
    options = parser.parse_args()
    views, pixels, pixel_mm, voxels, voxel_mm = SIZES[options.size]
    geometry = mp.circular_geometry(views=views, rows=pixels, columns=pixels, pixel_mm=pixel_mm)
    knee = mp.knee_phantom(spacing_mm=1)
    implants = mp.place_implants(knee, wires=2, screws=4, plates=1)
    values = mp.simulate_scan(knee, implants, geometry).scan.numpy().copy()
    for call in range(options.calls):
        with timed(f"Call {call + 1}"):
            mp.correct(mp.Projections(values, geometry), shape=(voxels,) * 3, spacing_mm=voxel_mm).numpy()
    if options.steps:
        scan = mp.Projections(torch.from_numpy(values).to(compute_device()), geometry)
        with timed("segment_learned"):
            trace = mp.segment_learned(scan, margin_pixels=0)
        with timed("fill_metal"):
            mp.fill_metal(scan, trace)


if __name__ == "__main__":
    main()
