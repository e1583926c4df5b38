"""A CT as a clinical scanner delivers it: a narrow fan, water-corrected, through a kernel, on a limited scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import AIR_HU, Projections, Volume
from marpipe.core.geometry import Geometry
from marpipe.core.grid import Grid
from marpipe.filters.blur import smoothed
from marpipe.physics.detector import line_integral
from marpipe.reconstruction.fdk import filtered_backprojection
from marpipe.reconstruction.ramp import Filter
from marpipe.simulate.implants import Implants, implant_mask
from marpipe.simulate.scan import simulate_scan
from marpipe.simulate.tissue import BODY_HU

_MAGNIFICATION = 1.85
_THICKEST_ROW_MM = 1.3  # thicker slices add up rows as intensities, which gives the nonlinear partial volume effect


@dataclass(frozen=True)
class SimulatedCt:
    """`twin` has no metal but the same noise, and `metal` is each voxel's share of metal."""

    ct: Volume
    twin: Volume
    metal: Volume


@dataclass(frozen=True)
class CtScanner:
    """`sharpen` is the gain of an unsharp mask, and blurs when negative. Rays under `starved_photons` are smoothed."""

    views: int = 720
    distance_mm: float = 570
    channel_mm: float = 0.6  # at the isocentre
    photons: float | None = 4e5
    starved_photons: float = 30
    filter: Filter = "shepp-logan"
    sharpen: float = 0
    scale_hu: tuple[float, float] = (-1024, 3071)

    def scan(self, anatomy: Volume, implants: Implants, grid: Grid, **physics: Any) -> SimulatedCt:
        """`physics` replaces settings of `simulate_scan`. The grid's slices lie round z = 0."""
        rows_a_slice = math.ceil(grid.spacing_mm[0] / _THICKEST_ROW_MM)
        geometry = self._geometry(anatomy, grid, rows_a_slice)
        usual = {"kv": 120, "aluminium_mm": 8, "scatter": 0.004, "scatter_model": "simple", "glare": 0, "lag": 0}
        settings: dict[str, Any] = usual | {"csi_mm": None, "water_precorrection": True, "metal_subrays": 3} | physics
        measured = simulate_scan(anatomy, implants, geometry, photons=self.photons, **settings)
        ct, twin = (self._reconstructed(scan, rows_a_slice, grid) for scan in (measured.scan, measured.twin))
        return SimulatedCt(ct, twin, implant_mask(implants, ct))

    def _geometry(self, anatomy: Volume, grid: Grid, rows_a_slice: int) -> Geometry:
        _, y, x = anatomy.grid.axes_mm()
        radius_mm = np.hypot(y[:, None], x)[(anatomy.hu.amax(0) > BODY_HU).numpy(force=True)].max() + 15
        sine = min(radius_mm / self.distance_mm, 0.5)
        return Geometry.circular(
            views=self.views,
            source_to_isocenter_mm=self.distance_mm,
            source_to_detector_mm=_MAGNIFICATION * self.distance_mm,
            rows=(math.ceil(grid.shape[0] / (1 - sine)) + 1) * rows_a_slice,
            columns=math.ceil(2 * self.distance_mm * math.tan(math.asin(sine)) / self.channel_mm),
            pixel_mm=(_MAGNIFICATION * grid.spacing_mm[0] / rows_a_slice, _MAGNIFICATION * self.channel_mm),
        )

    def _reconstructed(self, scan: Projections, rows_a_slice: int, grid: Grid) -> Volume:
        intensity = (-scan.values).exp().unflatten(1, (-1, rows_a_slice)).mean(2)
        geometry = scan.geometry.window(range(0, scan.geometry.rows, rows_a_slice), range(scan.geometry.columns))
        values = line_integral(self._without_starvation(intensity))
        scan = Projections(values, geometry)
        hu = filtered_backprojection(scan, grid, self.filter, extrapolate=False, fence=True, start=AIR_HU)
        hu = torch.lerp(hu.nan_to_num_(AIR_HU), smoothed(hu, 1, axes=(1, 2)), -self.sharpen)
        return Volume(hu.round_().clamp_(*self.scale_hu), grid.spacing_mm, center_mm=grid.center_mm)

    def _without_starvation(self, intensity: Tensor) -> Tensor:
        """Adaptive filtering (Hsieh 1998): the fewer photons a ray has, the more it takes from its neighbours."""
        if not (self.photons and self.starved_photons):
            return intensity
        local = smoothed(intensity, 1.5, axes=(0, 2))
        return intensity.lerp(local, 1 / (1 + (local * self.photons / self.starved_photons).square()))
