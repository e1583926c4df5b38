"""Error and processor time of `mbir` beside FDK and mbirjax: `python benchmarks/mbir.py [--peer PYTHON]`.

Each tool has its default settings. The scan is a noisy slab of the knee phantom, whole and with rays left out.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.ndimage import maximum_filter, minimum_filter

import marpipe as mp
from marpipe.filters.binning import binned, by_overlap

DISTANCES_MM = {"source_to_detector_mm": 1164.0, "source_to_isocenter_mm": 622.0}
Cases = dict[str, tuple[mp.Projections, mp.Trace]]
Results = Iterator[tuple[str, str, mp.Volume, float]]


def make_cases(knee: mp.Volume, views: int, rows: int, columns: int, photons: float) -> Cases:
    """Each pixel is the mean of four rays, so that neither tool is given data from its own model."""
    fine = mp.Geometry.circular(
        views=views, rows=2 * rows, columns=2 * columns, pixel_mm=297 / columns / 2, **DISTANCES_MM
    )
    scan = mp.add_noise(binned(mp.project(knee, fine), 2), photons=photons)
    trace = mp.metal_trace(mp.place_implants(knee, within_mm=5), scan.geometry)
    left_out = f"{trace.numpy().mean():.0%} left out"
    # mbirjax starts from FDK, which must not see what the trace hides.
    return {
        "whole": (scan, mp.Trace(np.zeros(scan.shape), scan.geometry)),
        left_out: (mp.inpaint_linear(scan, trace), trace),
    }


def run_marpipe(cases: Cases) -> Results:
    mp.mbir(*[*cases.values()][-1], spacing_mm=1000, steps=1)  # compiles
    for case, (scan, trace) in cases.items():
        for tool, reconstruct, data in ("fdk", mp.fdk, [scan]), ("mbir", mp.mbir, [scan, trace]):
            start = time.process_time()
            volume = reconstruct(*data)
            yield case, tool, volume, time.process_time() - start


def run_mbirjax(cases: Cases, python: Path) -> Results:
    scans, traces = zip(*cases.values(), strict=True)
    geometry = scans[0].geometry
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "cases.npz"), Path(folder, "results.npz")
        arrays = {"sinograms": [scan.numpy() for scan in scans], "masks": [trace.numpy() for trace in traces]}
        np.savez(source, pixel_mm=geometry.pixel_mm[0], distances_mm=[*DISTANCES_MM.values()], **arrays)
        subprocess.run([python, "-P", Path(__file__).with_name("mbir_peer.py"), source, target], check=True)
        with np.load(target) as results:
            for case, per_mm, seconds in zip(cases, results["per_mm"], results["seconds"], strict=True):
                hu = 1000 * per_mm / scans[0].water_per_mm - 1000
                yield case, "mbirjax", mp.Volume(hu, geometry.pixel_at_isocenter_mm), seconds


def errors_hu(volume: mp.Volume, knee: mp.Volume, height_mm: float) -> list[float]:
    """RMS against the phantom's mean over the tool's own voxels: in soft tissue away from edges, bone, and the body."""
    truth = by_overlap(knee.hu + 1000, knee.grid, volume.grid).numpy(force=True) - 1000
    middle = np.abs(volume.grid.axes_mm()[0])[:, None, None] < height_mm / 2
    soft = (minimum_filter(truth, 3) > -200) & (maximum_filter(truth, 3) < 150)
    squares = (volume.numpy() - truth) ** 2
    return [squares[region & middle].mean() ** 0.5 for region in (soft, truth > 150, truth > -900)]


def main(
    peer: Annotated[Path | None, typer.Option(help="A Python that has mbirjax.")] = None,
    views: int = 90,
    rows: int = 24,
    columns: int = 96,
    photons: float = 3e4,
) -> None:
    with mp.use_device("cpu"):
        knee = mp.texture_bone(mp.knee_phantom(seed=1, spacing_mm=1))
        cases = make_cases(knee, views, rows, columns, photons)
        height_mm = 0.7 * cases["whole"][0].geometry.field_of_view_mm[0]
        print(f"{'case':14}{'tool':9}{'soft HU':>9}{'bone HU':>9}{'body HU':>9}{'seconds':>9}")
        for case, tool, volume, seconds in [*run_marpipe(cases), *(run_mbirjax(cases, peer) if peer else ())]:
            figures = *errors_hu(volume, knee, height_mm), seconds
            print(f"{case:14}{tool:9}" + "".join(f"{figure:9.1f}" for figure in figures))


if __name__ == "__main__":
    typer.run(main)
