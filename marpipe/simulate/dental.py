"""Dental work along an arch whose middle, at the level of the lower gums, is the isocentre."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marpipe.core.errors import MarpipeError
from marpipe.physics.materials import Metal
from marpipe.simulate.bone import Bone
from marpipe.simulate.dental_shapes import Crown, DentalImplant, Filling
from marpipe.simulate.fitting import Fit, axes_of, draw_metal, frame
from marpipe.simulate.implants import move
from marpipe.simulate.shapes import Thread

_WIDTHS_MM = np.array([5.4, 5.9, 6.9, 7.0, 7.1, 11.0, 10.5])  # from the first incisor to the second molar
_TEETH = 4 * len(_WIDTHS_MM)
_CROWN_MM = 8.0


class _Tooth(NamedTuple):
    """A place on the arch. The pose's origin is at the gum."""

    pose: np.ndarray
    width_mm: float


def fit_dental(bone: Bone, implants: int, crowns: int, fillings: int) -> list[tuple[Fit, Metal]]:
    """Implants favour bone with no tooth over it, and the rest favour teeth. Crowns cap most of the implants."""
    if (count := max(implants, crowns) + fillings) > _TEETH:
        raise MarpipeError(f"This dental work needs {count} teeth, and the jaws have {_TEETH}. Ask for less.")
    rng, teeth = bone.rng, _teeth(bone)
    probes_mm = np.array([move(np.array([[0, 0, -6], [0, 0, _CROWN_MM / 2]]), tooth.pose) for tooth in teeth])
    root, enamel = bone.share_at(probes_mm, full_hu=700).T
    lower = np.arange(_TEETH) < _TEETH / 2
    free = np.argsort(enamel / 2 - root - lower / 2 + rng.normal(0, 0.25, _TEETH)).tolist()
    rooted, free = free[:implants], free[implants:]
    appeal = enamel / 2 + root / 2 + lower / 2 + rng.normal(0, 0.3, _TEETH)
    free.sort(key=lambda index: -appeal[index])
    capped = max(rng.binomial(min(implants, crowns), 0.7), crowns + fillings - len(free))
    crowned = [*rooted[:capped], *free[: crowns - capped]]

    parts: list[tuple[Fit, Metal]] = []
    for index in rooted:
        metal = draw_metal(rng, "titanium", "titanium", "titanium", "zirconia")
        parts.append((_implant(teeth[index], index in crowned, rng), metal))
    parts += [(_crown(teeth[index], rng), draw_metal(rng, "gold", "cobalt_chrome", "zirconia")) for index in crowned]
    parts += [(_filling(teeth[index], rng), "amalgam") for index in free[crowns - capped :][:fillings]]
    return parts


def _teeth(bone: Bone) -> list[_Tooth]:
    """The lower teeth and then the upper, on the parabola that has the most teeth on it and bone under it."""
    rng, site = bone.rng, bone.site(margin_mm=20)
    widths_mm = _WIDTHS_MM * rng.uniform(0.9, 1.08)
    arcs_mm = np.outer([-1, 1], widths_mm.cumsum() - widths_mm / 2).ravel()

    def gums_mm(x: np.ndarray, y: np.ndarray, turn: np.ndarray, pitch: np.ndarray, bend: np.ndarray) -> np.ndarray:
        """Points along (candidate, tooth) on v = bend u^2, whose mean is x, y from the site."""
        arcs, bend = np.abs(arcs_mm), bend[:, None]
        u = np.sign(arcs_mm) * arcs / (1 + (bend * arcs) ** 2) ** 0.25  # inverts the arc length, within 7%
        v = bend * u**2
        across, back, _ = axes_of(turn, pitch)[:, :, None]
        middle = site + np.stack([x, y, 0 * x], axis=-1)[:, None]
        return middle + u[..., None] * across + (v - v.mean(1, keepdims=True))[..., None] * back

    def score(*candidates: np.ndarray) -> np.ndarray:
        gums = gums_mm(*candidates)
        probes_mm = np.array([gums + np.array([0, 0, height_mm]) for height_mm in (3, -2, -8)])
        return bone.share_at(probes_mm, full_hu=400).mean((0, 2))

    best = bone.search(score, (-15, 15), (-15, 15), (-np.pi, np.pi), (-0.15, 0.15), (0.025, 0.06))
    (gums,), up = gums_mm(*best[:, None]), axes_of(best[2], best[3])[2]
    teeth = []
    for way, height_mm in (1, 0), (-1, 2 * _CROWN_MM + rng.uniform(1, 4)):
        for gum, width_mm in zip(gums, np.tile(widths_mm, 2), strict=True):
            origin = gum + (height_mm + rng.normal(0, 0.5)) * up
            teeth.append(_Tooth(frame(origin, way * up + rng.normal(0, 0.06, 3), gums.mean(0) - gum), width_mm))
    return teeth


def _implant(tooth: _Tooth, crowned: bool, rng: np.random.Generator) -> Fit:
    root_mm, abutment_mm = rng.uniform(6, 15), rng.uniform(4, 6.5) if crowned else rng.uniform(0, 3)
    diameter_mm = rng.uniform(3, min(6, tooth.width_mm - 1.5))
    thread = replace(Thread.draw(rng), pitch=rng.uniform(0.14, 0.32), span=1.0)
    shape = DentalImplant(diameter_mm, root_mm + abutment_mm, thread, abutment_mm)
    return Fit(shape, _raised(tooth.pose, (abutment_mm - root_mm) / 2))


def _crown(tooth: _Tooth, rng: np.random.Generator) -> Fit:
    wall_mm = rng.uniform(2, 5) if rng.random() < 0.2 else rng.uniform(0.4, 1.8)
    shape = Crown(
        width_mm=tooth.width_mm * rng.uniform(0.88, 1),
        depth_mm=(3 + 0.65 * tooth.width_mm) * rng.uniform(0.85, 1.15),
        height_mm=_CROWN_MM * rng.uniform(0.75, 1.05),
        wall_mm=wall_mm,
        cusp_mm=rng.uniform(0, 1.5),
        boxiness=rng.uniform(2, 3.5),
    )
    return Fit(shape, tooth.pose)


def _filling(tooth: _Tooth, rng: np.random.Generator) -> Fit:
    size_mm, count = tooth.width_mm * rng.uniform(0.5, 1), rng.integers(3, 9)
    steps = rng.uniform(-1, 1, (count, 3)) * [0.16, 0.1, 0.08] * size_mm  # short enough that the balls join
    centers = steps.cumsum(0) - steps.cumsum(0).mean(0)
    centers[:, 2] -= centers[:, 2].max() + 0.05 * size_mm
    balls = np.column_stack([centers, size_mm * rng.uniform(0.13, 0.28, count)])
    return Fit(Filling(tuple(map(tuple, balls.tolist()))), _raised(tooth.pose, _CROWN_MM - rng.uniform(0.5, 2)))


def _raised(pose: np.ndarray, height_mm: float) -> np.ndarray:
    return frame(move(np.array([0, 0, height_mm]), pose), pose[:3, 2], pose[:3, 1])
