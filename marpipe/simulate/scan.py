"""A simulated scan with implants, with the truths that a correction is judged against."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from marpipe.core.data import TRACE_THRESHOLD, WATER_PER_MM, Projections, Trace, Volume
from marpipe.core.device import compute_device
from marpipe.core.display import Listed
from marpipe.core.geometry import Geometry
from marpipe.core.progress import track
from marpipe.core.stage import Seed, stage
from marpipe.physics.detector import blurred, counted, line_integral, scattered
from marpipe.physics.spectrum import monochromatic_beam, tube_beam
from marpipe.simulate.implants import Implants
from marpipe.simulate.rays import MetalShadow, tissue_transmission
from marpipe.simulate.tissue import Tissue

Kilovolts = Annotated[float, Field(ge=40, le=150)]

_LIMB_MM = 100.0  # the water that stands in for a limb
_PIXELS_AT_ONCE = {"cpu": 2**20, "cuda": 2**22}


@dataclass(frozen=True, repr=False)
class Simulation(Listed):
    """A scan and its truths.

    `clean` has neither metal nor noise. `twin` has no metal, and has the scan's own noise outside `trace` and none
    inside it. `trace` is where metal adds more than 0.05 to the noise-free, scatter-free line integral.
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
    scatter: NonNegativeFloat = 0.02,
    blur_mm: NonNegativeFloat = 0.3,
    polychromatic: bool = True,
    water_precorrection: bool = True,
    metal_subrays: PositiveInt | None = None,
    tissue_subrays: PositiveInt = 1,
    seed: Seed = 0,
) -> Simulation:
    """Scan a metal-free volume with implants in it. The result holds `scan`, `twin`, `clean`, `trace` and `implants`.

    - `kv`, `aluminium_mm`, `copper_mm`: the tube's voltage and filtration.
    - `photons`: a pixel's mean count in air. None gives no noise of either kind.
    - `electronic_noise`: the readout's standard deviation, in photons.
    - `scatter`: scatter over primary behind a wide slab, for each unit of its line integral.
    - `blur_mm`: the standard deviation of the blur on the detector.
    - `polychromatic`: false gives one energy, that at which water attenuates by 0.02 per mm.
    - `water_precorrection`: undo water's beam hardening, as scanners do.
    - `metal_subrays`, `tissue_subrays`: rays along each side of a pixel. None keeps the metal's 0.33 mm apart at most.
    - `seed`: of the noise, which differs between a CPU and a GPU.
    """
    device = compute_device(volume.hu)
    beam = tube_beam(kv, aluminium_mm, copper_mm) if polychromatic else monochromatic_beam()
    tissue = Tissue(volume, device)
    metal = MetalShadow(implants, beam, device, tissue)
    tissue_mm = tissue.paths_mm(geometry, tissue_subrays)
    generator = torch.Generator(device).manual_seed(seed)
    precorrected = water_precorrection and polychromatic

    def reading(intensity: Tensor) -> Tensor:
        return beam.precorrect(line_integral(intensity)) if precorrected else line_integral(intensity)

    scan, twin, clean = (torch.empty(geometry.shape, device=device) for _ in range(3))
    trace = torch.empty(geometry.shape, dtype=torch.bool, device=device)
    for views, part in _batches(geometry, device):
        paths_mm = tissue_mm[:, views]
        primary = tissue_transmission(paths_mm, beam)
        without_metal = blurred(primary, part, blur_mm)
        with_metal = blurred(primary * metal.transmission(part, paths_mm, metal_subrays), part, blur_mm)
        trace[views] = reading(with_metal) - reading(without_metal) > TRACE_THRESHOLD

        haze = scatter * scattered(primary, part)
        with_metal = with_metal + haze
        clean[views], expected = reading(without_metal + haze), reading(with_metal)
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
    device, beam = compute_device(), tube_beam(kv)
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
