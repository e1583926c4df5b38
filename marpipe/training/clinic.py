"""CTs as clinics deliver them, with any metal, and with dense tissue that is no metal."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.grid import Grid
from marpipe.filters.blur import smoothed
from marpipe.simulate.clinical import CtScanner, SimulatedCt
from marpipe.simulate.implants import Implants
from marpipe.simulate.tissue import BODY_HU, occupied_box
from marpipe.training.pack import Entry
from marpipe.training.patients import draw_patient, moved
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import draw_seed, log_uniform

_LENGTH_MM, _SLAB_MM = 110, 16
_MOST_PIXELS = 512
_SCALES_HU = [(-1024, 3071)] * 6 + [(-1000, 3095), (-1024, 2976), (-1024, 8000), (-1024, 30000), (-10000, 30000)]


def draw_clinical_ct(entry: Entry | None, settings: ExampleSettings, rng: np.random.Generator) -> SimulatedCt:
    """A slab through one of the implants."""
    anatomy, implants = draw_patient(entry, _LENGTH_MM, settings.voxel_mm, rng)
    corners_mm = implants.items[rng.integers(len(implants))].corners_mm[:, 2].clip(-30, 30)
    anatomy, implants = moved(anatomy, implants, np.array([0, 0, -rng.uniform(corners_mm.min(), corners_mm.max())]))
    anatomy = _with_dense_tissue(anatomy, implants, rng)
    if rng.random() < (0.35 if max(np.ptp(item.corners_mm, axis=0).min() for item in implants) > 25 else 0.08):
        anatomy, implants = with_other_side(anatomy, implants, rng.uniform(45, 100))
    body = anatomy.grid.cropped(occupied_box(anatomy.hu - BODY_HU))
    anatomy, implants = moved(anatomy, implants, np.append(rng.normal(0, 12, 2) - body.center_mm[:0:-1], 0))

    grid, scanner = _draw_grid(max(body.size_mm[1:]), implants, rng), _draw_scanner(settings, rng)
    scanner = replace(scanner, channel_mm=max(grid.spacing_mm[2] * rng.uniform(0.7, 1.3), scanner.channel_mm))
    simulated = scanner.scan(anatomy, implants, grid, seed=draw_seed(rng), **_draw_physics(rng))
    return _cut_to_a_circle(simulated, scanner.scale_hu[0]) if rng.random() < 0.3 else simulated


def with_other_side(anatomy: Volume, implants: Implants, midline_mm: float) -> tuple[Volume, Implants]:
    """What lies before the plane x = `midline_mm`, and its mirror image beyond."""
    x_mm, step_mm = anatomy.grid.axes_mm()[2], anatomy.spacing_mm[2]
    kept = anatomy.hu[..., : int((x_mm < midline_mm).sum())]
    plane_mm = x_mm[kept.shape[2] - 1] + step_mm / 2
    center_mm = (*anatomy.grid.center_mm[:2], plane_mm)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = 2 * plane_mm
    others = (replace(item, pose=mirror @ item.pose) for item in implants)
    both = Volume(torch.cat([kept, kept.flip(2)], dim=2), anatomy.spacing_mm, center_mm=center_mm)
    return both, Implants((*implants, *others))


def _with_dense_tissue(anatomy: Volume, implants: Implants, rng: np.random.Generator) -> Volume:
    """Denser cortex, and lumps and caps like contrast agent, cement and enamel. Some hold an implant."""
    hu = anatomy.hu + (anatomy.hu - 900).relu() * rng.uniform(0, 1.3) * (rng.random() < 0.5)
    z, y, x = (hu.new_tensor(axis) for axis in anatomy.grid.axes_mm())
    slab = (z.abs() < _SLAB_MM).nonzero().flatten()
    part, z = hu[slab], z[slab]
    places = (part > rng.choice((0, 500))).nonzero()
    for _ in range(int(rng.integers(1, 12)) if len(places) and rng.random() < 0.6 else 0):
        place_mm = [axis[at] for axis, at in zip((z, y, x), places[int(rng.integers(len(places)))], strict=True)]
        if rng.random() < 0.4:
            place_mm = rng.normal(implants.items[rng.integers(len(implants))].corners_mm.mean(0)[::-1], 3).tolist()
        radii_mm = log_uniform(2, 9, rng) * rng.uniform(0.6, 1.5, 3)
        dz, dy, dx = ((axis - at) / mm for axis, at, mm in zip((z, y, x), place_mm, radii_mm.tolist(), strict=True))
        depth_mm = (1 - (dz[:, None, None] ** 2 + dy[:, None] ** 2 + dx**2).sqrt()) * float(radii_mm.min())
        dense_hu = rng.uniform(1200, 3400)
        core_hu = dense_hu if rng.random() < 0.4 else rng.uniform(900, 1900)
        filling = torch.where(depth_mm > rng.uniform(0.8, 2.2), core_hu, dense_hu)
        part = part.lerp(filling, (depth_mm / 0.6 + 0.5).clamp(0, 1))
    hu[slab] = part
    hu = smoothed(hu, 0.6, axes=(1, 2)) if rng.random() < 0.2 else hu
    return anatomy.with_hu(hu.clamp_(AIR_HU, 3500))


def _draw_grid(body_mm: float, implants: Implants, rng: np.random.Generator) -> Grid:
    """The whole body, or a field that is zoomed in on the metal."""
    pixel_mm = log_uniform(0.28, 1.0, rng) if rng.random() < 0.93 else rng.uniform(1, 2)
    slice_mm = float(rng.choice((0.6, 1, 1.25, 2, 3, 5), p=(0.2, 0.3, 0.15, 0.15, 0.12, 0.08)))
    pixels = min(int(body_mm * rng.uniform(1.05, 1.4) / pixel_mm), _MOST_PIXELS)
    x_mm, y_mm, _ = np.mean([item.corners_mm.mean(0) for item in implants], axis=0)
    zoom = max(0, 1 - pixels * pixel_mm / body_mm) ** 0.5
    shape = int(np.clip(_SLAB_MM / slice_mm, 4, 14)), pixels, pixels
    return Grid(shape, (slice_mm, pixel_mm, pixel_mm), (0, zoom * y_mm, zoom * x_mm))


def _draw_scanner(settings: ExampleSettings, rng: np.random.Generator) -> CtScanner:
    filters: tuple[Any, ...] = "ram-lak", "shepp-logan", "cosine", "hann"
    return CtScanner(
        views=min(
            int(rng.uniform(500, 1200) if rng.random() < 0.88 else rng.uniform(90, 500)), 4 * settings.most_views
        ),
        distance_mm=rng.uniform(530, 900),
        channel_mm=max(rng.uniform(0.4, 0.65), settings.finest_pixel_mm / 2),
        photons=log_uniform(5e4, 4e6, rng) if rng.random() < 0.93 else None,
        starved_photons=log_uniform(5, 200, rng) * (rng.random() < 0.6),
        filter=filters[rng.integers(4)],
        sharpen=rng.uniform(-0.8, 1.5) * (rng.random() < 0.55),
        scale_hu=_SCALES_HU[rng.integers(len(_SCALES_HU))],
    )


def _draw_physics(rng: np.random.Generator) -> dict[str, Any]:
    if rng.random() < 0.05:
        return {"polychromatic": False, "scatter": 0}
    return {
        "kv": int(rng.choice((80, 90, 100, 110, 120, 120, 120, 130, 140))),
        "aluminium_mm": rng.uniform(3, 12),
        "copper_mm": float(rng.choice((0, 0, 0.1, 0.3))),
        "scatter": log_uniform(5e-4, 0.04, rng) * (rng.random() < 0.7),
        "scatter_mm": rng.uniform(25, 150),
        "blur_mm": rng.uniform(0, 0.8),
        "electronic_noise": log_uniform(1, 15, rng),
        "motion_mm": rng.uniform(0, 0.4) * (rng.random() < 0.15),
    }


def _cut_to_a_circle(simulated: SimulatedCt, floor_hu: float) -> SimulatedCt:
    across = torch.linspace(-1, 1, simulated.ct.shape[2], device=simulated.ct.hu.device)
    outside, air_hu = across[:, None].hypot(across) > 1, max(floor_hu, -1024)
    volumes = (simulated.ct, air_hu), (simulated.twin, air_hu), (simulated.metal, 0)
    return SimulatedCt(*(volume.with_hu(volume.hu.masked_fill(outside, value)) for volume, value in volumes))
