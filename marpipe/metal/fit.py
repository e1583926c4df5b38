"""One physical model, fitted to the rays through metal: the metal's attenuation, the spectrum, glare and scatter."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from marpipe.core.data import Projections
from marpipe.core.geometry import Geometry
from marpipe.core.progress import track
from marpipe.filters.binning import binned, binned_mask
from marpipe.filters.morphology import dilate
from marpipe.metal.hull import visual_hull
from marpipe.metal.rays import RayModel
from marpipe.metal.subset import Subset
from marpipe.metal.veil import primary_in, veil_terms
from marpipe.metal.voxels import Voxels
from marpipe.operators.biharmonic.fill import biharmonic_fill
from marpipe.reconstruction.survey import bin_size

# Attenuation over the tissue's, in units of water's. Enamel reaches 6 and titanium has 15, or half that at its surface.
# A part is metal if its core passes the first, and reaches as far as it passes the second.
METAL_CORE, METAL_SURFACE = 8.5, 4.5
_START, _EMPTY, _DENSEST = 0.05, 0.04, 8.0

_VOXEL_PIXELS = 0.95  # a cube must not outgrow its pixel where it is magnified most
_MOST_HULL_VOXELS = 500_000  # with more, the fit starts on binned pixels
_SUBSET_VIEWS = 8
_BLIND = 0.03  # the visibility under which the rays say nothing of a voxel
_NOISE = 0.03  # a misfit of the line integral that counts by its square; larger ones count by their size
_SMOOTHNESS = 0.007  # more thickens metal that stops the beam, less leaves streaks between implants
_FINEST_MM = 0.15  # finer voxels are smoothed as these are, or the smoothing would outweigh the rays
_SPARSITY = 0.012  # more thins and hollows such metal, less leaves a haze between implants
_USUALNESS = 2e-4
_SLACK, _PLAIN_SHARE = 0.5, 0.5  # of `_too_opaque`; a larger share takes an error of the veil for a gap in the metal
_MOST_FITS, _SHRUNK = 3, 0.85


class _Schedule(NamedTuple):
    """Adam's rate for the voxels in the first and the last step, and for the model's parameters in the first."""

    steps: int
    first_rate: float
    last_rate: float
    model_rate: float
    carving: float = 6.0  # the weight of `_too_opaque`


_OUTLINE = _Schedule(60, 0.2, 0.2, 0.05, carving=0)  # the veil is not known yet
_COARSE = _Schedule(150, 0.2, 0.05, 0.05)
_FINE = _Schedule(46, 0.08, 0.03, 0.02)
_POLISH = _Schedule(60, 0.05, 0.012, 0.0)


@dataclass(frozen=True)
class FittedMetal:
    """What the metal adds to each voxel's attenuation, and the model of the rays that goes with it.

    `visibility` is the mean share of primary in the readings of a voxel's rays: near 0, they say nothing of it.
    `hull` is the trace's visual hull, which may hold things that turned out to be no metal.
    """

    voxels: Voxels
    per_mm: Tensor
    visibility: Tensor
    model: RayModel
    hull: Voxels
    subrays: int


@torch.inference_mode(False)
def fit_metal(scan: Projections, mask: Tensor) -> FittedMetal:
    """Fit `RayModel` within the visual hull of a trace, on voxels of a pixel's size and then of half that.

    Adam minimises a robust misfit of -log I over ordered subsets of the views, plus the total variation of the root of
    the attenuation and a concave penalty on its amount. Where all rays are stopped, those two make the metal compact.
    """
    geometry = scan.geometry
    size = min(bin_size(scan), 2)
    hull = visual_hull(mask, geometry, size * _VOXEL_PIXELS * geometry.pixel_at_isocenter_mm)
    if size == 1 and len(hull) > _MOST_HULL_VOXELS:
        size, hull = 2, visual_hull(mask, geometry, 2 * hull.voxel_mm)
    model, subrays = RayModel().to(mask.device), 2 // size
    scan_without = biharmonic_fill(scan.values, with_margin(mask))

    coarse = binned(scan, size)
    rays = _Rays(coarse, binned_mask(mask, size), model, hull.voxel_mm, 1)
    rays.assume_scan(binned(scan.with_values(scan_without), size).values)
    per_mm = rays.descend(hull, torch.full_like(hull.centers_mm[0], _START), _OUTLINE)
    kept = hull.grown(per_mm > _EMPTY)
    voxels = hull.select(kept)
    per_mm = rays.descend(voxels, per_mm[kept], _COARSE)
    kept = voxels.grown(per_mm > _EMPTY) | (rays.visibility(voxels, per_mm) < _BLIND)
    voxels, parents = voxels.select(kept).halved()

    rays = _Rays(scan, mask, model, voxels.voxel_mm, subrays)
    rays.assume_scan(scan_without)
    per_mm = rays.descend(voxels, per_mm[kept][parents], _FINE)
    visibility = rays.visibility(voxels, per_mm)
    relative = per_mm / scan.water_per_mm
    cores = (relative + voxels.beside(relative).sum((0, 1))) / 7 > METAL_CORE
    kept = voxels.grown(voxels.connected(relative > METAL_SURFACE, cores), steps=3) | (visibility < _BLIND)
    return FittedMetal(voxels.select(kept), per_mm[kept], visibility[kept], model, hull, subrays)


@torch.inference_mode(False)
def transmission(metal: FittedMetal, scan: Projections, mask: Tensor, tissue: Tensor, *, polish: bool) -> Tensor:
    """The metal's T in each pixel. `tissue` holds the line integrals of the primary beam without the metal.

    With `polish`, the voxels are first fitted again, so that the metal explains all that it can beside this tissue.
    """
    rays = _Rays(scan, mask, metal.model, metal.voxels.voxel_mm, metal.subrays)
    rays.assume_primary(tissue)
    per_mm = rays.descend(metal.voxels, metal.per_mm, _POLISH) if polish else metal.per_mm
    passed = torch.ones_like(tissue)
    with torch.no_grad():
        for index, subset in enumerate(rays.subsets):
            integrals = subset.integrals(per_mm, metal.voxels.centers_mm)
            passed[subset.views][subset.pixels] = metal.model.transmission(integrals, rays.tissue[index], subset.sides)
    return passed


def fit_found_metal(scan: Projections, mask: Tensor) -> tuple[FittedMetal, Tensor]:
    """`fit_metal` for a trace that may hold more than metal, and the part of that trace which the fit confirms.

    Whatever else lies in the trace passes for spurs of metal, so the fit is repeated while the trace shrinks. It gets
    a margin, since what a ragged trace cuts off a tooth would pile up at the cut and pass for metal too.
    """
    for _ in range(_MOST_FITS):
        metal, pixels = fit_metal(scan, with_margin(mask)), mask.count_nonzero()
        mask = _confirmed(metal, mask, scan.geometry)
        if not 0 < mask.count_nonzero() < _SHRUNK * pixels:
            break
    return metal, mask


def _confirmed(metal: FittedMetal, mask: Tensor, geometry: Geometry) -> Tensor:
    """The trace less the shadow of what the fit found too faint for metal, such as enamel or a plastic plug.

    Beside the field of view too few views see a voxel to tell, so that part of the trace stays.
    """
    (height_mm, width_mm, _), (x, y, z) = geometry.field_of_view_mm, metal.hull.centers_mm
    beside = (x.hypot(y) > width_mm / 2) | (z.abs() > height_mm / 2)
    if not (len(metal.voxels) or beside.any()):
        return torch.zeros_like(mask)
    solid = metal.voxels.select((metal.per_mm > _EMPTY) | (metal.visibility < _BLIND))
    kept = dilate(solid.shadow(geometry), 1, axes=(1, 2)) | metal.hull.select(beside).shadow(geometry)
    return mask & (kept | ~metal.hull.shadow(geometry))


def with_margin(mask: Tensor) -> Tensor:
    """A view that the margin would cover leaves nothing to fill from, and goes without one."""
    wide = dilate(mask, 1, axes=(1, 2))
    return torch.where(wide.all(dim=(1, 2), keepdim=True), mask, wide)


class _Rays:
    """The readings in and beside a trace, subset by subset."""

    def __init__(self, scan: Projections, mask: Tensor, model: RayModel, voxel_mm: float, subrays: int) -> None:
        self.geometry, self.model = scan.geometry, model
        region, count = dilate(mask, 2, axes=(1, 2)), math.ceil(scan.geometry.views / _SUBSET_VIEWS)
        order = sorted(range(count), key=lambda first: first * (math.sqrt(5) - 1) / 2 % 1)  # far apart in angle
        subsets = (Subset(region, self.geometry, slice(first, None, count), voxel_mm, subrays) for first in order)
        self.subsets = [subset for subset in subsets if len(subset.pixels[0])]
        self.measured, self.terms = self._picked(scan.values), self._veil_terms(scan.values)
        self.clear = self._picked(~mask)
        self.tissue: list[Tensor] = []
        self._tissue_terms: list[Tensor] | None = None

    def assume_scan(self, values: Tensor) -> None:
        """Take these for the readings without metal. They hold a veil of their own."""
        self.tissue, self._tissue_terms = self._picked(values), self._veil_terms(values)

    def assume_primary(self, values: Tensor) -> None:
        """Take these for the line integrals of the primary beam without metal."""
        self.tissue, self._tissue_terms = self._picked(values), None

    def descend(self, voxels: Voxels, per_mm: Tensor, schedule: _Schedule) -> Tensor:
        """The attenuation after some steps. A voxel's step grows with the root of its value, to suit any metal."""
        if not len(voxels):
            return per_mm
        optimizer = torch.optim.Adam(self.model.parameters(), betas=(0.8, 0.95))
        mean, square = torch.zeros_like(per_mm), torch.zeros_like(per_mm)
        smoothness = _SMOOTHNESS / max(voxels.voxel_mm, _FINEST_MM)
        for step in track(range(1, schedule.steps + 1), "Fitting the metal"):
            decay = (schedule.last_rate / schedule.first_rate) ** (step / schedule.steps)
            optimizer.zero_grad()
            gradient = self._gradient(step % len(self.subsets), voxels, per_mm, schedule.carving)
            optimizer.param_groups[0]["lr"] = schedule.model_rate * decay * min(1, step / 15)
            optimizer.step()
            root = (per_mm + 0.02).sqrt()
            gradient += smoothness * _variation_gradient(voxels, root - 0.02**0.5) / (2 * root)
            gradient += _SPARSITY * _START / (per_mm + _START)
            mean, square = mean.lerp_(gradient, 0.2), square.lerp_(gradient.square_(), 0.05)
            direction = mean / (1 - 0.8**step) / (square / (1 - 0.95**step)).sqrt_().add_(1e-8)
            per_mm = per_mm.addcmul(root, direction, value=-schedule.first_rate * decay).clamp_(0, _DENSEST)
        return per_mm

    def visibility(self, voxels: Voxels, per_mm: Tensor) -> Tensor:
        sums = per_mm.new_zeros(2, len(voxels))
        for index, subset in enumerate(self.subsets[:3]):
            with torch.enable_grad():
                values = per_mm.detach().requires_grad_()
                integrals = subset.integrals(values, voxels.centers_mm)
            with torch.no_grad():
                primary, veil = self._expected(index, integrals)
            for total, weights in zip(sums, (primary / (primary + veil), torch.ones_like(veil)), strict=True):
                total += torch.autograd.grad(integrals, values, weights.expand_as(integrals), retain_graph=True)[0]
        return torch.where(sums[1] > 0, sums[0] / sums[1], 1)

    def _gradient(self, index: int, voxels: Voxels, per_mm: Tensor, carving: float) -> Tensor:
        """Of the misfit, as a mean over each voxel's rays. The model's parameters get theirs too."""
        subset = self.subsets[index]
        with torch.enable_grad():
            values = per_mm.detach().requires_grad_()
            primary, veil = self._expected(index, subset.integrals(values, voxels.centers_mm))
            misfit = (primary + veil).log() + self.measured[index]
            loss = (misfit.square() + _NOISE**2).sqrt().sum() + _USUALNESS * len(misfit) * self.model.strangeness()
            (loss + carving * self._too_opaque(index, primary, veil.detach())).backward()
        assert values.grad is not None
        views = len(range(self.geometry.views)[subset.views])
        return values.grad * (self.geometry.pixel_at_isocenter_mm**2 / voxels.voxel_mm**3 / views)

    def _too_opaque(self, index: int, primary: Tensor, veil: Tensor) -> Tensor:
        """sum max(log (I - S) - log P T - slack, 0), over the rays that plainly hold primary or lie beside the trace.

        The misfit of log I is flat behind opaque metal, so it cannot open a gap that only a few views look through.
        """
        intensity = (-self.measured[index]).exp()
        plain = self.clear[index] | (veil < _PLAIN_SHARE * intensity)
        return ((primary_in(intensity, veil).log() - primary.log() - _SLACK).relu() * plain).sum()

    def _expected(self, index: int, integrals: Tensor) -> tuple[Tensor, Tensor]:
        """P T and S."""
        weights, tissue = self.model.veil_weights, self.tissue[index]
        primary = (-tissue).exp()
        if self._tissue_terms is not None:
            primary = primary_in(primary, weights @ self._tissue_terms[index])
        passed = self.model.transmission(integrals, tissue, self.subsets[index].sides)
        return primary * passed, weights @ self.terms[index]

    def _picked(self, values: Tensor) -> list[Tensor]:
        return [subset.pick(values[subset.views]) for subset in self.subsets]

    def _veil_terms(self, values: Tensor) -> list[Tensor]:
        return [subset.pick(veil_terms(values[subset.views], self.geometry)) for subset in self.subsets]


def _variation_gradient(voxels: Voxels, values: Tensor) -> Tensor:
    """Of sum sqrt(|grad u|^2 + e^2), with forward differences, for a field u that is zero beside the voxels."""
    softness = 0.02
    slopes = voxels.beside(values, 0) - values
    flux = slopes / (slopes.square().sum(0) + softness**2).sqrt_()
    behind = voxels.neighbours[1]
    at_surface = values / (values.square() + softness**2).sqrt_()
    places = behind.clamp(max=len(voxels) - 1)
    inflow = torch.stack([flux[axis].index_select(0, places[axis]) for axis in range(3)])
    return (torch.where(behind < len(voxels), inflow, at_surface) - flux).sum(0)
