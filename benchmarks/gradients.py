"""What a gradient costs: `python benchmarks/gradients.py`. Both passes should take at most 3 forward calls."""

import time
from collections.abc import Callable

import numpy as np
import torch
import typer
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.core.device import synchronize

TARGET = 3


def least_seconds(call: Callable[[], object], device: torch.device, repeats: int) -> float:
    """Processor time on a CPU, which other jobs disturb less than the clock."""
    clock, times = time.perf_counter if device.type == "cuda" else time.process_time, []
    for _ in range(repeats):
        start = clock()
        call()
        synchronize(device)
        times.append(clock() - start)
    return min(times)


def measure(geometry: mp.Geometry, device: torch.device, repeats: int) -> dict[str, tuple[float, float]]:
    """Each stage's seconds without a gradient, and with its backward pass."""
    knee = mp.knee_phantom(spacing_mm=2)
    scan, trace = mp.project(knee, geometry), mp.metal_trace(mp.place_implants(knee), geometry)
    tissue, uncorrected = mp.fdk(scan), mp.fdk(scan.with_values(scan.values + 2 * trace.mask))
    stages = {
        "fdk": (scan.values, lambda values: mp.fdk(scan.with_values(values)).hu),
        "backproject": (scan.values, lambda values: mp.backproject(scan.with_values(values)).hu),
        "inpaint_linear": (scan.values, lambda values: mp.inpaint_linear(scan.with_values(values), trace).values),
        "inpaint_nmar": (scan.values, lambda values: mp.inpaint_nmar(scan.with_values(values), trace).values),
        "restore_metal": (tissue.hu, lambda hu: mp.restore_metal(tissue.with_hu(hu), uncorrected, trace).hu),
    }

    def both_ways(given: torch.Tensor, stage: Callable[[torch.Tensor], torch.Tensor]) -> tuple[float, float]:
        leaf, weights = given.detach().requires_grad_(), torch.rand_like(stage(given))
        return (
            least_seconds(lambda: stage(given), device, repeats),
            least_seconds(lambda: torch.autograd.grad(stage(leaf), leaf, weights), device, repeats),
        )

    return {name: both_ways(*stage) for name, stage in stages.items()}


def main(views: int = 60, pixels: int = 256, repeats: int = 3, device: str = "auto") -> None:
    circle = mp.circular_geometry(views=views, rows=pixels, columns=pixels, pixel_mm=297 / pixels, arc_deg=220)
    turns = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.004, (views, 3))).as_matrix()
    wobbling = circle.with_vectors((circle.vectors.reshape(-1, 4, 3) @ turns).reshape(-1, 12))
    print(f"{'orbit':10}{'stage':16}{'forward s':>10}{'both / forward':>16}")
    with mp.use_device(device) as chosen:
        for orbit, geometry in ("circle", circle), ("wobbling", wobbling):
            for name, (forward, both) in measure(geometry, chosen, repeats).items():
                missed = "  missed" * (both > TARGET * forward)
                print(f"{orbit:10}{name:16}{forward:10.3f}{both / forward:16.2f}{missed}")


if __name__ == "__main__":
    typer.run(main)
