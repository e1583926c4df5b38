"""The time of the learned fills on a 60-view scan in the paper's geometry, and of a training step.

python benchmarks/fill_speed.py [--ct CT]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch

import marpipe as mp
from marpipe.core.device import compute_device, synchronize
from marpipe.models.conditional import ConditionalScore
from marpipe.models.weights import place, read_weights, weight_file
from marpipe.training.trainer import Trainer


def seconds(work: Callable[[], object], *, warm_ups: int = 1, repeats: int = 1) -> float:
    for _ in range(warm_ups):
        work()
    synchronize(compute_device())
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    synchronize(compute_device())
    return (time.perf_counter() - started) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", type=Path)
    device = compute_device()
    on_gpu = device.type == "cuda"
    geometry, knee = mp.read_geometry("paper"), mp.load_knee(ct=parser.parse_args().ct)
    scan, trace = mp.project(knee, geometry), mp.metal_trace(mp.place_implants_covering(knee, geometry), geometry)
    print(f"inpaint_score, a scan: {seconds(lambda: mp.inpaint_score(scan, trace), repeats=5 if on_gpu else 1):.2f} s")

    views = geometry.views if on_gpu else 2
    few = mp.Trace(trace.mask & (torch.arange(geometry.views, device=device) < views)[:, None, None], geometry)
    steps = 1000 if on_gpu else 100  # the time is proportional to the steps
    sampling = seconds(lambda: mp.inpaint_score_pc(scan, few, steps=steps), warm_ups=0)
    print(f"inpaint_score_pc, 1000 steps, a view: {sampling / views * 1000 / steps:.2f} s (from {steps} steps)")

    size = 32 if on_gpu else 4
    filled = mp.inpaint_biharmonic(scan, trace).values[:size]
    batch = {"truth": scan.values[:size], "mask": trace.mask[:size], "plain": filled, "guided": filled, "prior": filled}
    model = place(read_weights(ConditionalScore, weight_file(ConditionalScore))[0], device)
    trainer = Trainer(model, lambda: batch, weight_decay=0)
    step = seconds(lambda: trainer.step(1e-4), warm_ups=5, repeats=100 if on_gpu else 5)
    print(f"training `score` on 256 x 256 images: {size / step:.0f} a second")


if __name__ == "__main__":
    main()
