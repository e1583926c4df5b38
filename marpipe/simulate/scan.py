"""A simulated scan with implants, with the truths that a correction is judged against."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from marpipe.core.data import TRACE_THRESHOLD, WATER_PER_MM, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.display import Listed
from marpipe.core.geometry import Geometry
from marpipe.core.progress import track
from marpipe.core.stage import Seed, stage
from marpipe.physics.detector import GLARE, GLARE_MM, LAG, LAG_FADING, Lag, blurred, counted, line_integral, with_glare
from marpipe.physics.scatter import FIELD_MM, REAL_SCATTER, scattered, simply_scattered
from marpipe.physics.spectrum import CSI_MM, monochromatic_beam, tube_beam
from marpipe.simulate.implants import Implants
from marpipe.simulate.motion import seen_by_moving_patient
from marpipe.simulate.rays import MetalShadow, tissue_transmission
from marpipe.simulate.tissue import Tissue

Kilovolts = Annotated[float, Field(ge=40, le=150)]
Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[float, Field(ge=0.1, le=1000)]

_LIMB_MM = 100.0  # the water that stands in for a limb
_PIXELS_AT_ONCE = {"cpu": 2**20, "cuda": 2**22}


@dataclass(frozen=True, repr=False)
class Simulation(Listed):
    """A scan and its truths.

    `clean` has neither metal nor noise, but its own scatter, glare and lag. `twin` adds the scan's own noise outside
    `trace`. `trace` is where metal adds more than 0.05 to the line integral without noise, scatter, glare and lag.
    """

    scan: Projections
    twin: Projections
    clean: Projections
    trace: Trace
    implants: Implants


@stage
def simulate_scan(
    volume: Volume,
    implants: Implants,
    geometry: Geometry,
    *,
    kv: Kilovolts = 110,
    aluminium_mm: Annotated[float, Field(ge=0, le=100)] = 3.0,
    copper_mm: Annotated[float, Field(ge=0, le=5)] = 0.1,
    photons: PositiveFloat | None = 1e5,
    electronic_noise: NonNegativeFloat = 5.0,
    scatter: NonNegativeFloat = REAL_SCATTER,
    scatter_mm: Width | None = None,
    scatter_model: Literal["physical", "simple"] = "physical",
    field_mm: Annotated[float, Field(ge=0, le=1000)] = FIELD_MM,
    blur_mm: NonNegativeFloat = 0.3,
    glare: Share = GLARE,
    glare_mm: tuple[Width, Width] = GLARE_MM,
    lag: Share = LAG,
    lag_fading: Annotated[float, Field(gt=0, le=1)] = LAG_FADING,
    csi_mm: Annotated[float, Field(ge=0.01)] | None = CSI_MM,
    motion_mm: NonNegativeFloat = 0.0,
    polychromatic: bool = True,
    water_precorrection: bool = False,
    metal_subrays: PositiveInt | None = None,
    tissue_subrays: PositiveInt = 1,
    seed: Seed = 0,
) -> Simulation:
    """Scan a metal-free volume with implants in it. The result holds `scan`, `twin`, `clean`, `trace` and `implants`.

    - `kv`, `aluminium_mm`, `copper_mm`: the tube's voltage and filtration.
    - `photons`: a pixel's mean count in air. None gives no noise of either kind.
    - `electronic_noise`: the readout's standard deviation, in photons.
    - `scatter`: scatter over primary for each unit of line integral, behind 100 mm of water in the paper's C-arm.
      The default is the real level with no grid.
    - `scatter_mm`: the sigma of the scatter's narrow kernel. None takes it from the air gap.
    - `scatter_model`: `simple` is one Gaussian of 50 mm, blind to the air gap, the field and the metal.
    - `field_mm`: a smaller detector is a window on a beam this wide and high. 0 collimates the beam to the detector.
    - `blur_mm`: the standard deviation of the blur on the detector.
    - `glare`, `glare_mm`: the share of the signal that the panel spreads, and the sigmas of its two Gaussians.
    - `lag`, `lag_fading`: the share of the signal that comes in later views, and by how much it fades in each.
    - `csi_mm`: the thickness of the panel's caesium iodide. None absorbs every photon.
    - `motion_mm`: how far the patient drifts from the mean pose. The scan keeps the geometry that was given.
    - `polychromatic`: false gives one energy, that at which water attenuates by 0.02 per mm.
    - `water_precorrection`: undo water's beam hardening, as some scanners do.
    - `metal_subrays`, `tissue_subrays`: rays along each side of a pixel. None keeps the metal's 0.33 mm apart at most.
    - `seed`: of the motion, and of the noise, which differs between a CPU and a GPU.
    """
    device = compute_device(volume.hu)
    beam = metal_beam = monochromatic_beam()
    if polychromatic:
        beam = tube_beam(kv, aluminium_mm, copper_mm, csi_mm)
        metal_beam = tube_beam(kv, aluminium_mm, copper_mm, csi_mm, tuple(item.material for item in implants))
    true_geometry = seen_by_moving_patient(geometry, motion_mm, seed)
    tissue = Tissue(volume, device)
    metal = MetalShadow(implants, metal_beam, device, tissue)
    tissue_mm = tissue.paths_mm(true_geometry, tissue_subrays)
    generator = torch.Generator(device).manual_seed(seed)
    precorrected = water_precorrection and polychromatic

    def reading(intensity: Tensor) -> Tensor:
        return beam.precorrect(line_integral(intensity)) if precorrected else line_integral(intensity)

    def haze(primary: Tensor) -> Tensor | float:
        if scatter == 0:
            return 0.0
        if scatter_model == "simple":
            return simply_scattered(primary, geometry, scatter, spread_mm=scatter_mm)
        return scattered(primary, geometry, scatter, spread_mm=scatter_mm, field_mm=field_mm)

    def detected(intensity: Tensor, panel_lag: Lag) -> Tensor:
        return panel_lag(with_glare(intensity, geometry, glare, glare_mm) if glare else intensity)

    scan, twin, clean = (torch.empty(geometry.shape, device=device) for _ in range(3))
    trace = torch.empty(geometry.shape, dtype=torch.bool, device=device)
    scan_lag, twin_lag = Lag(lag, lag_fading), Lag(lag, lag_fading)
    for views, part in _batches(true_geometry, device):
        paths_mm = tissue_mm[:, views]
        primary = tissue_transmission(paths_mm, beam)
        shaded = primary * metal.transmission(part, paths_mm, metal_subrays)
        without_metal, with_metal = blurred(primary, part, blur_mm), blurred(shaded, part, blur_mm)
        trace[views] = reading(with_metal) - reading(without_metal) > TRACE_THRESHOLD

        without_metal = detected(without_metal + haze(primary), twin_lag)
        with_metal = detected(with_metal + haze(shaded if scatter_model == "physical" else primary), scan_lag)
        clean[views], expected = reading(without_metal), reading(with_metal)
        scan[views] = reading(counted(with_metal, photons, electronic_noise, generator)) if photons else expected
        twin[views] = torch.where(trace[views], clean[views], scan[views] - (expected - clean[views]))

    water_per_mm = WATER_PER_MM if water_precorrection or not polychromatic else beam.through_water(_LIMB_MM) / _LIMB_MM
    stacks = [Projections(values, geometry, water_per_mm=float(water_per_mm)) for values in (scan, twin, clean)]
    return Simulation(stacks[0], stacks[1], stacks[2], Trace(trace, geometry), implants)


@stage
def metal_trace(
    implants: Implants, geometry: Geometry, *, kv: Kilovolts = 110, blur_mm: NonNegativeFloat = 0.3
) -> Trace:
    """The true trace alone, without projecting a volume: 100 mm of water stands in for the limb.

    `kv` and `blur_mm` are as in `simulate_scan`, whose trace differs from this one in a few pixels at its edge.
    """
    device, beam = compute_device(), tube_beam(kv, materials=tuple(item.material for item in implants))
    metal = MetalShadow(implants, beam, device)
    limb_mm = torch.tensor([_LIMB_MM, 0], device=device).view(2, 1, 1, 1)
    added = beam.through_water(_LIMB_MM + TRACE_THRESHOLD / WATER_PER_MM) - beam.through_water(_LIMB_MM)
    masks = [
        line_integral(blurred(metal.transmission(part, limb_mm.expand(2, *part.shape), None), part, blur_mm))
        > float(added)
        for _, part in _batches(geometry, device)
    ]
    return Trace(torch.cat(masks), geometry)


def _batches(geometry: Geometry, device: torch.device) -> Iterator[tuple[slice, Geometry]]:
    """A few views at a time, which bounds the memory."""
    count = max(1, _PIXELS_AT_ONCE[device.type] // (geometry.rows * geometry.columns))
    for first in track(range(0, geometry.views, count), "Simulating"):
        views = slice(first, first + count)
        yield views, geometry.select(views)
