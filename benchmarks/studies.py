"""What the runner, the cache and Dask cost, and how memory grows with the cases.

Run it as `python benchmarks/studies.py`. It uses a scratch cache.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import torch

import marpipe as mp
from marpipe.core.progress import console
from marpipe.core.stage import STAGES
from marpipe.pipeline.cache.folder import clear_cache

STUDY = """
parameters: {seed: 0}
steps:
  scan:   {stage: read_projections, path: scan.npz}
  noisy:  {stage: add_noise, scan: $scan, seed: $seed}
  trace:  {stage: circle_mask, geometry: $scan.geometry, seed: $seed}
  filled: {stage: inpaint_linear, scan: $noisy, trace: $trace}
  scores: {stage: score_projections, filled: $filled, reference: $scan, trace: $trace}
  view:   {stage: picture_projections, filled: $filled, reference: $scan, trace: $trace}
variants: {rows: {}, columns: {filled: {along: columns}}}
summary:
  metrics: {stage: write_metrics, scores: $scores, run: $run}
  report:  {stage: write_report, run: $run, figures: $view}
"""
STUDY_OF_SCORES = "{extends: study.yaml, steps: {view: null}, summary: {report: null}}"
EMPTY_STUDY = """
parameters: {seed: 1}
steps: {geometry: {stage: circular_geometry, views: $seed, rows: 2, columns: 2, pixel_mm: 1}}
"""


def peak_memory() -> None:
    for count in (10, 100):
        command = [sys.executable, "-m", "marpipe", "run", "study.yaml", f"--cases=seed={list(range(count))}"]
        subprocess.run(command, check=True, capture_output=True)
        print(f"{count} cases: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB at most")


def first_run_overhead() -> None:
    """All that a first run spends outside its stages, which the same calls from Python would not."""
    mp.check("compare")
    variants = ["uncorrected", "linear", "biharmonic"]
    seeds = {"cases": {"seed": range(20)}}
    for pipeline, options in [("demo", {"variants": variants}), ("study.yaml", seeds), ("scores.yaml", seeds)]:
        clear_cache()
        total, inside, steps = _split_time(lambda: mp.run(pipeline, **options))  # noqa: B023
        print(
            f"{pipeline}: {steps} steps of {1000 * inside / steps:.0f} ms, and {1000 * (total - inside) / steps:.1f}"
            f" ms a step ({total / inside - 1:.1%}) outside them"
        )


def overhead_a_case() -> None:
    from distributed import LocalCluster

    def seconds(count: int, **options: object) -> float:
        clear_cache()
        started = perf_counter()
        mp.run("empty.yaml", "empty", cases={"seed": range(1, count + 1)}, overwrite=True, **options)
        return perf_counter() - started

    def per_case(**options: object) -> float:
        return 1000 * median((seconds(220, **options) - seconds(20, **options)) / 200 for _ in range(3))

    print(f"one process: {per_case():.1f} ms a case")
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster:
        seconds(20, scheduler=cluster)
        print(f"two Dask workers: {per_case(scheduler=cluster):.1f} ms a case")
    print(f"starting and stopping --workers 2: {seconds(2, workers=2):.1f} s")


def _split_time(run: Callable[[], object]) -> tuple[float, float, int]:
    """The processor time of a run, the part of it inside the stages that the runner calls, and their count."""
    spent, originals = [], dict(STAGES)

    def timed(function: Callable) -> Callable:
        @wraps(function)
        def call(**arguments: object) -> object:
            started = process_time()
            result = function(**arguments)
            spent.append(process_time() - started)
            return result

        return call

    STAGES.update({name: timed(function) for name, function in originals.items()})
    started = process_time()
    run()
    total = process_time() - started
    STAGES.update(originals)
    return total, sum(spent), len(spent)


if __name__ == "__main__":
    console.quiet = True
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["MARPIPE_CACHE"] = str(Path(folder, "cache"))
        geometry = mp.read_geometry("paper").select(slice(20))
        mp.write_projections(mp.Projections(torch.rand(geometry.shape), geometry), "scan.npz")
        Path("study.yaml").write_text(STUDY)
        Path("scores.yaml").write_text(STUDY_OF_SCORES)
        Path("empty.yaml").write_text(EMPTY_STUDY)
        for measure in (peak_memory, first_run_overhead, overhead_a_case):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure()
