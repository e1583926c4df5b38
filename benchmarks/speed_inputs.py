"""The data that speed.py times the stages on, each part made when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

import marpipe as mp
from marpipe.core.device import compute_device
from marpipe.core.results import Outcome, RunInfo, Timing
from marpipe.evaluate.regions import Regions
from marpipe.evaluate.scores import Score

DETECTOR_WIDTH_MM = 297.0
AIR_COUNTS = 50_000
VARIANTS = ("uncorrected", "linear", "score")


@dataclass(frozen=True)
class Size:
    """The scan's shape, the voxels of the knee, the triangles of a mesh, and the cases of a study."""

    views: int
    rows: int
    columns: int
    anatomy_mm: float
    triangles: int
    cases: int


# `usual` is the default of the pipeline `compare`, and `large` has ten times as much of everything.
SIZES = {
    "small": Size(views=67, rows=58, columns=87, anatomy_mm=1.7, triangles=2_000, cases=3),
    "usual": Size(views=301, rows=128, columns=192, anatomy_mm=0.6, triangles=20_000, cases=20),
    "large": Size(views=647, rows=276, columns=414, anatomy_mm=0.278, triangles=200_000, cases=200),
}


class Inputs:
    """One knee with implants. It is simulated coarsely and enlarged, so that the inputs cost less than the stages."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.size, self.folder, self.out = size, folder, folder / "out"
        self.detector = {"rows": size.rows, "columns": size.columns, "pixel_mm": DETECTOR_WIDTH_MM / size.columns}
        self.geometry = mp.circular_geometry(views=size.views, **self.detector)
        self.random = torch.Generator(compute_device()).manual_seed(0)

    @cached_property
    def coarse_knee(self) -> mp.Volume:
        return mp.knee_phantom(seed=3, spacing_mm=SIZES["small"].anatomy_mm)

    @cached_property
    def knee(self) -> mp.Volume:
        shape = np.rint(self.coarse_knee.grid.size_mm / self.size.anatomy_mm).astype(int).tolist()
        return mp.Volume(_enlarged(self.coarse_knee.hu, shape), self.size.anatomy_mm)

    @cached_property
    def implants(self) -> mp.Implants:
        return mp.place_implants(self.coarse_knee, seed=3, wires=1, screws=3, plates=1)

    @cached_property
    def coarse(self) -> mp.Simulation:
        small = Inputs(replace(SIZES["small"], views=self.size.views), self.folder)
        return mp.simulate_scan(self.coarse_knee, self.implants, small.geometry, metal_subrays=2)

    @cached_property
    def scan(self) -> mp.Projections:
        return mp.Projections(self._noisy(self.coarse.scan.values, self.geometry.shape, 0.01), self.geometry)

    @cached_property
    def clean(self) -> mp.Projections:
        return mp.Projections(_enlarged(self.coarse.clean.values, self.geometry.shape), self.geometry)

    @cached_property
    def trace(self) -> mp.Trace:
        return mp.Trace(_enlarged(self.coarse.trace.mask.float(), self.geometry.shape) > 0.25, self.geometry)

    @cached_property
    def volume(self) -> mp.Volume:
        return self._reconstructed(self.coarse.scan)

    @cached_property
    def twin(self) -> mp.Volume:
        return self._reconstructed(self.coarse.twin)

    @cached_property
    def metal(self) -> mp.Volume:
        return mp.implant_mask(self.implants, self.twin)

    @cached_property
    def regions(self) -> Regions:
        return mp.scoring_regions(self.twin, self.metal)

    @cached_property
    def counts(self) -> np.ndarray:
        return (AIR_COUNTS * np.exp(-self.scan.numpy())).astype(np.uint16)

    @cached_property
    def images(self) -> mp.Images:
        return mp.Images(self.folder, self.geometry.shape, self.counts.copy)

    @cached_property
    def mesh(self) -> mp.Mesh:
        import trimesh

        return mp.Mesh(trimesh.creation.cylinder(radius=4, height=60, sections=self.size.triangles // 4).triangles)

    @cached_property
    def scores(self) -> list[Outcome[list[Score]]]:
        scores, random = mp.score_projections(self.scan, self.clean, self.trace, self.scan), np.random.default_rng(0)
        return [
            replace(outcome, value=[replace(score, value=score.value * random.uniform(0.5, 1)) for score in scores])
            for outcome in self.in_every_branch(None)
        ]

    @property
    def run(self) -> RunInfo:
        timings = (Timing(one.case, one.variant, "filled", "fdk", 1.0, False) for one in self.in_every_branch(None))
        return RunInfo("speed", "", self.out, "cpu", {}, tuple(timings))

    def in_every_branch(self, value: object) -> list[Outcome]:
        """What a summary stage gets from a study."""
        branches = product(range(self.size.cases), enumerate(VARIANTS))
        return [Outcome(f"case{case}", name, value, {"steps": index, "snr": 1}) for case, (index, name) in branches]

    def _reconstructed(self, scan: mp.Projections) -> mp.Volume:
        grid = self.geometry.grid()
        return mp.Volume(self._noisy(mp.fdk(scan).hu, grid.shape, 20), grid.spacing_mm)

    def _noisy(self, values: torch.Tensor, shape: tuple[int, int, int], deviation: float) -> torch.Tensor:
        noise = torch.randn(shape, generator=self.random, device=self.random.device)
        return _enlarged(values, shape).add_(noise, alpha=deviation)


def _enlarged(values: torch.Tensor, shape: tuple[int, int, int]) -> torch.Tensor:
    return interpolate(values.to(compute_device())[None, None], shape, mode="trilinear")[0, 0]
