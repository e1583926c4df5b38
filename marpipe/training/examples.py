"""What each model learns from: stacks of square images, made from one scene at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import Projections, Trace
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.filters.morphology import dilate
from marpipe.inpaint.halo import remove_halo
from marpipe.inpaint.score import condition_on, project_prior
from marpipe.models.model import Batch
from marpipe.simulate.implants import Implants
from marpipe.simulate.masks import band_mask, circle_mask, real_rays
from marpipe.simulate.noise import add_noise
from marpipe.simulate.placement import place_implants
from marpipe.simulate.scan import Simulation, metal_trace, simulate_scan
from marpipe.simulate.texture import texture_bone
from marpipe.training.clinic_examples import prior_windows, refiner_windows
from marpipe.training.scenes import Scene, draw_seed, log_uniform
from marpipe.training.source import Source
from marpipe.training.theatre import draw_physics
from marpipe.training.theatre_examples import evidence_windows, shape_boxes, trace_windows, traced_and_fitted
from marpipe.training.windows import cut_windows

Examples = Callable[[Source, int, np.random.Generator], Iterator[Batch]]

_VIEWS = 36  # of a scene, where no prior needs a whole scan


def clean_views(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Metal-free views, and no mask."""
    scan = draw.scene(_VIEWS).metal_free()
    measured = _with_noise(scan, rng) if rng.random() < 0.15 else scan
    yield cut_windows({"truth": measured.values}, scan.values > 0.1, side, rng)


def metal_views(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Views with a metal trace, and what lies behind it."""
    measured, truth, mask = _traced_scan(draw.scene(_VIEWS), rng)
    yield _fillable(cut_windows({"measured": measured.values, "truth": truth, "mask": mask}, mask, side, rng))


def conditioned_views(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Metal traces with the prior of their scan, then the paper's circles and bands with none."""
    scene = draw.scene(int(rng.choice((60, 120, 240, 360), p=(0.7, 0.1, 0.1, 0.1))))
    measured, truth, mask = _traced_scan(scene, rng)
    geometry, images = scene.geometry, {"measured": measured.values, "truth": truth}
    prior = project_prior(measured, mask)
    stacks = images | {"mask": mask} | ({} if prior is None else {"prior": prior})
    yield _conditioned(cut_windows(stacks, mask, side, rng, most=80))

    # Most CTs end near the joint, and the slices that continue them teach little.
    within = real_rays(scene.limb, geometry) if rng.random() < 0.75 and not scene.measured else None
    shapes = [_discs(geometry, within, rng)]
    for direction in ("horizontal", "vertical"):
        band = band_mask(geometry, within, direction=direction, seed=draw_seed(rng), width_pixels=(15, 54))
        shapes.append(band.mask)
    kinds = rng.choice(3, geometry.views, p=(0.4, 0.35, 0.25))
    mask = torch.stack([shapes[kind][view] for view, kind in enumerate(kinds)]).to(truth.device)
    clean = Projections(truth, geometry)
    images["measured"] = (_with_noise(clean, rng) if rng.random() < 0.2 else clean).values
    yield _conditioned(cut_windows(images | {"mask": mask}, mask, side, rng, most=80))


def labelled_views(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Scans with metal of every kind and their true traces, and some of the same views without the metal."""
    if rng.random() < 0.8:
        yield from trace_windows(draw.theatre_scan(), side, rng)
        return
    scene = draw.scene(_VIEWS // 2)  # whole limbs, with the implants that the slabs lack
    if scene.measured:
        raise MarpipeError("The segmenter needs CTs to put metal into. Take the scans out of its data.")
    simulation = _simulate(scene, _draw_implants(scene, rng, every_family=True), rng)
    yield from trace_windows(simulation, side, rng)


def fitted_boxes(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """The metal's fit, and its true shape."""
    simulation = draw.theatre_scan()
    if fitted := traced_and_fitted(simulation, rng):
        yield shape_boxes(simulation, fitted[1], side, rng)


def refined_views(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Inpainted views with the rays through their metal, and the twin."""
    simulation = draw.theatre_scan()
    if fitted := traced_and_fitted(simulation, rng):
        yield evidence_windows(simulation, *fitted, side, rng)


def streaked_slices(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Slices of a CT with their metal and their twin, and some of the twin alone."""
    for simulated in draw.clinical_cts():
        yield from prior_windows(simulated, side, rng)


def inpainted_slices(draw: Source, side: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Slices of a CT after the shipped `ct_prior` and the virtual scan, with their twin."""
    for simulated in draw.clinical_cts():
        yield refiner_windows(simulated, side, rng)


EXAMPLES: dict[str, Examples] = {
    "score_pc": clean_views,
    "mpn": metal_views,
    "score": conditioned_views,
    "segmenter": labelled_views,
    "shape": fitted_boxes,
    "refiner": refined_views,
    "ct_prior": streaked_slices,
    "ct_refiner": inpainted_slices,
}


def _discs(geometry: Geometry, within: Trace | None, rng: np.random.Generator) -> Tensor:
    """As many of the paper's circles in each view as stay apart, since one alone leaves few pixels to learn from."""
    discs, *others = (
        circle_mask(geometry, within, seed=draw_seed(rng), diameter_pixels=(15, 68)).mask for _ in range(4)
    )
    for other in others:
        discs |= other & ~(dilate(other, 8, axes=(1, 2)) & discs).any(dim=(1, 2), keepdim=True)
    return discs


def _traced_scan(scene: Scene, rng: np.random.Generator) -> tuple[Projections, Tensor, Tensor]:
    """A scan that is ideal, noisy or fully simulated; its noise-free, metal-free values; and a trace to fill."""
    implants, realism = _draw_implants(scene, rng), rng.random()
    if realism > 0.62 and not scene.measured:
        simulation = _simulate(scene, implants, rng)
        if rng.random() < 0.65:
            return remove_halo(simulation.scan, simulation.trace), simulation.clean.values, simulation.trace.mask
        mask = dilate(simulation.trace.mask, int(rng.integers(1, 4)), axes=(1, 2))
        return simulation.scan, simulation.clean.values, mask
    clean = scene.metal_free()
    mask = dilate(metal_trace(implants, scene.geometry).mask, int(rng.choice(3, p=(0.7, 0.2, 0.1))), axes=(1, 2))
    noisy = realism > 0.42 and not scene.measured
    return _with_noise(clean, rng) if noisy else clean, clean.values.to(mask.device), mask


def _draw_implants(scene: Scene, rng: np.random.Generator, *, every_family: bool = False) -> Implants:
    """The fills never see a prosthesis, so that it can show how they do on masks of an unknown kind."""
    extras: dict[str, Any] = {
        "nails": int(rng.random() < 0.12),
        "beads": int(rng.integers(1, 6) * (rng.random() < 0.15)),
    }
    if rng.random() < 0.25:
        extras |= {"wires": int(rng.integers(1, 5)), "screws": int(rng.integers(8)), "plates": int(rng.integers(3))}
    return place_implants(scene.limb, seed=draw_seed(rng), prosthesis=every_family and rng.random() < 0.12, **extras)


def _simulate(scene: Scene, implants: Implants, rng: np.random.Generator) -> Simulation:
    limb = texture_bone(scene.limb, seed=draw_seed(rng), strength_hu=rng.uniform(0, 190))
    return simulate_scan(limb, implants, scene.geometry, seed=draw_seed(rng), **draw_physics(rng))


def _with_noise(scan: Projections, rng: np.random.Generator) -> Projections:
    return add_noise(scan, photons=_draw_photons(rng), seed=draw_seed(rng))


def _draw_photons(rng: np.random.Generator) -> float:
    return log_uniform(5e4, 2e5, rng) if rng.random() < 0.6 else log_uniform(5e3, 1e6, rng)


def _fillable(windows: Batch) -> Batch:
    share = windows["mask"].float().mean((1, 2))
    keep = ((share > 0) & (share < 0.75)).nonzero().flatten()
    return {name: images[keep] for name, images in windows.items()}


def _conditioned(windows: Batch) -> Batch:
    windows = _fillable(windows)
    if not len(windows["mask"]):
        return {}
    condition = condition_on(windows["measured"], windows["mask"], windows.get("prior"))
    return condition._asdict() | {"truth": windows["truth"]}
