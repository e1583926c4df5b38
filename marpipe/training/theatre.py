"""Scans as harsh as an operating theatre's, with physics from the ideal to the worst."""

from typing import Any

import numpy as np

from marpipe.core.geometry import Geometry
from marpipe.simulate.scan import Simulation, simulate_scan
from marpipe.training.pack import Entry
from marpipe.training.patients import draw_patient, moved
from marpipe.training.recipe import ExampleSettings
from marpipe.training.scenes import PAPER_PIXEL_MM, draw_seed, log_uniform

_SLAB_ROWS = (48, 64, 80)  # a thin slab holds as much to learn from as a whole scan, and costs far less


def draw_theatre_scan(
    entry: Entry | None,
    settings: ExampleSettings,
    rng: np.random.Generator,
    geometry: Geometry | None = None,
    **physics: Any,
) -> Simulation:
    """The slab may lie anywhere along the implants, and the axis anywhere in the body."""
    geometry = geometry or _draw_geometry(settings, rng)
    patient = draw_patient(entry, 1.4 * geometry.field_of_view_mm[0] + 50, settings.voxel_mm, rng)
    return simulate_scan(
        *moved(*patient, rng.normal(0, (12, 12, 5))), geometry, seed=draw_seed(rng), **draw_physics(rng) | physics
    )


def _draw_geometry(settings: ExampleSettings, rng: np.random.Generator) -> Geometry:
    low, high = ((0.9, 1.1), (1.1, 1.9), (0.6, 0.9))[rng.choice(3, p=(0.65, 0.15, 0.2))]
    distance_mm = rng.uniform(450, 800)
    return Geometry.circular(
        views=min(int(rng.choice((60, 120, 180, 240, 360), p=(0.08, 0.27, 0.4, 0.17, 0.08))), settings.most_views),
        arc_deg=rng.uniform(197, 220) if rng.random() < 0.55 else 360,
        start_deg=rng.uniform(0, 360),
        source_to_isocenter_mm=distance_mm,
        source_to_detector_mm=distance_mm * rng.uniform(1.7, 2.0),
        rows=int(rng.choice(_SLAB_ROWS)),
        columns=int(rng.choice((192, 224, 256))),
        pixel_mm=max(PAPER_PIXEL_MM * log_uniform(low, high, rng), settings.finest_pixel_mm),
    )


def draw_physics(rng: np.random.Generator) -> dict[str, Any]:
    physics: dict[str, Any] = {
        "kv": int(rng.choice((80, 90, 100, 110, 110, 120, 125))),
        "copper_mm": float(rng.choice((0, 0.1, 0.1, 0.3))),
        "photons": log_uniform(6e4, 3e5, rng) if rng.random() < 0.7 else log_uniform(1e4, 2e6, rng),
        "blur_mm": rng.uniform(0, 0.7),
        "water_precorrection": bool(rng.random() < 0.3),
    }
    harshness = rng.random()
    if harshness < 0.05:
        return physics | {"scatter": 0, "glare": 0, "lag": 0, "photons": None, "polychromatic": harshness < 0.03}
    if harshness < 0.22:
        return physics | {"scatter": rng.uniform(0, 0.04), "glare": 0, "lag": 0, "water_precorrection": True}
    return physics | {
        "scatter": rng.uniform(0.04, 0.15),
        "scatter_mm": rng.uniform(25, 80),
        "glare": rng.uniform(0.01, 0.1),
        "glare_mm": (log_uniform(2, 7, rng), log_uniform(10, 35, rng)),
        "lag": rng.uniform(0, 0.04),
        "csi_mm": rng.uniform(0.3, 0.8),
        "motion_mm": rng.uniform(0, 0.3) * (rng.random() < 0.12),
    }
