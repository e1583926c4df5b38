"""The workloads of the operator benchmark, and the checks that a result must pass before its time counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import avg_pool2d

import marpipe as mp
from marpipe.operators.engines.circle import as_circle
from marpipe.operators.reference import reference_fdk, reference_integrals

WATER_PER_MM = 0.02


def circle(views: int, rows: int, columns: int, pixel_mm: float) -> mp.Geometry:
    distances = {"source_to_isocenter_mm": 622, "source_to_detector_mm": 1164}
    return mp.Geometry.circular(views=views, rows=rows, columns=columns, pixel_mm=pixel_mm, **distances)


def wobbling(geometry: mp.Geometry) -> mp.Geometry:
    """Each view tilted by about 0.2 degrees and shifted by about 0.5 mm, as a calibrated C-arm's are."""
    random = np.random.default_rng(0)
    tilts = Rotation.from_rotvec(random.normal(0, 0.2, (geometry.views, 3)), degrees=True).as_matrix()
    vectors = geometry.vectors.reshape(-1, 4, 3) @ tilts
    vectors[:, :2] += random.normal(0, 0.5, (geometry.views, 2, 3))
    return mp.Geometry(vectors.reshape(-1, 12), rows=geometry.rows, columns=geometry.columns)


def turned(geometry: mp.Geometry, angle_deg: float) -> mp.Geometry:
    """The detector turned in its own plane."""
    cos, sin = np.cos(np.deg2rad(angle_deg)), np.sin(np.deg2rad(angle_deg))
    across, up = geometry.column_steps, geometry.row_steps
    vectors = [geometry.sources, geometry.centers, cos * across + sin * up, cos * up - sin * across]
    return mp.Geometry(np.hstack(vectors), rows=geometry.rows, columns=geometry.columns)


PAPER = circle(60, 256, 256, 1.16), mp.Grid((320, 320, 320), 0.5)
CLINICAL = circle(400, 976, 976, 0.305), mp.Grid((512, 512, 512), 0.313)
WORKLOADS = {
    "paper": PAPER,
    "odd": (circle(61, 251, 263, 1.16), mp.Grid((317, 311, 331), 0.5)),
    "wobble": (wobbling(PAPER[0]), PAPER[1]),
    "turned-90": (turned(PAPER[0], 90), PAPER[1]),
    "turned-10": (turned(PAPER[0], 10), PAPER[1]),
    "anisotropic": (PAPER[0], mp.Grid((200, 400, 410), (0.8, 0.4, 0.39))),
    "clinical": CLINICAL,
    "clinical-wobble": (wobbling(CLINICAL[0]), CLINICAL[1]),
}


@dataclass
class Case:
    geometry: mp.Geometry
    grid: mp.Grid
    device: torch.device

    @cached_property
    def attenuation(self) -> torch.Tensor:
        """A rippled ellipsoid of water with two dense inserts, all off centre and inside the field of view."""
        z, y, x = (torch.tensor(axis, dtype=torch.float32, device=self.device) for axis in self.grid.axes_mm())
        z, y = z[:, None, None], y[:, None]

        def ellipsoid(center: tuple[float, ...], radii: tuple[float, ...]) -> torch.Tensor:
            squares = sum(
                ((axis - at) / radius) ** 2 for axis, at, radius in zip((z, y, x), center, radii, strict=True)
            )
            return ((1 - squares.sqrt()) * min(radii) + 0.5).clamp_(0, 1)

        body = ellipsoid((2, -3, 4), (62, 60, 68)) * (1 + 0.05 * torch.sin(x * 1.1 + y * 0.7 + z * 0.9))
        return WATER_PER_MM * (body + ellipsoid((5, 20, -15), (40, 12, 15)) + ellipsoid((-8, -25, 30), (20, 6, 5)))

    @cached_property
    def hu(self) -> torch.Tensor:
        return self.attenuation * (1000 / WATER_PER_MM) - 1000

    @cached_property
    def projections(self) -> torch.Tensor:
        return mp.project(mp.Volume(self.hu, self.grid.spacing_mm), self.geometry).values

    @cached_property
    def _lines(self) -> tuple[list[int], list[int], torch.Tensor]:
        views, rows = ([count * part // 8 for part in (1, 4, 6)] for count in self.geometry.shape[:2])
        volume = self.attenuation.double()
        lines = [self.geometry.select(views).window(range(row, row + 1), range(self.geometry.columns)) for row in rows]
        return views, rows, torch.cat([reference_integrals(volume, self.grid, line) for line in lines], dim=1)

    @cached_property
    def _slice(self) -> tuple[int, torch.Tensor, torch.Tensor]:
        z, y, x = self.grid.axes_mm()
        index = len(z) * 9 // 16
        inside = torch.tensor(np.hypot(y[:, None], x) < 72, device=self.device)
        if as_circle(self.geometry) is None:
            return index, inside, self.attenuation[index].double()
        plane = mp.Grid((1, len(y), len(x)), self.grid.spacing_mm, (z[index], 0, 0))
        return index, inside, reference_fdk(self.projections, self.geometry, plane)[0]

    def projection_error(self, projections: torch.Tensor) -> float:
        """Relative L2 against the float64 reference, on three rows of three views."""
        views, rows, reference = self._lines
        return _relative(projections[views][:, rows].to(reference), reference)

    def fdk_error(self, attenuation: torch.Tensor) -> float:
        """Relative L2 in one slice: against float64 FDK on a circle, else against the phantom in blocks of 16."""
        index, inside, reference = self._slice
        pair = torch.stack([attenuation[index].to(reference), reference]) * inside
        return _relative(*(pair if as_circle(self.geometry) else avg_pool2d(pair, 16)))

    def bound(self, operation: str, tool: str) -> float:
        """Peers have other interpolations and filters, so their bound only catches a wrong set-up."""
        exact = tool == "marpipe" and (operation == "project" or as_circle(self.geometry))
        return 1e-3 if exact else 5e-2


def _relative(result: torch.Tensor, reference: torch.Tensor) -> float:
    return float((result - reference).norm() / reference.norm())
