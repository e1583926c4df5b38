"""The bones of a straight left knee: x is lateral, y is backwards, z is up, and the joint is at z = 0."""

from typing import NamedTuple

import torch

from marpipe.simulate.phantom_shapes import Sketch, carve, inside, union

_MARROW_HU = -70


class Bones(NamedTuple):
    surface_mm: torch.Tensor  # signed distance to the outside of the cortex
    cavity_mm: torch.Tensor  # and to its inside
    cortex_hu: torch.Tensor
    spongy_hu: torch.Tensor  # the mean of trabeculae and marrow
    grain_hu: torch.Tensor  # the contrast of the trabeculae
    cartilage_mm: torch.Tensor


def draw_bones(sketch: Sketch) -> Bones:
    """Femur, tibia, fibula and patella, with a cortex that thins towards the joint."""
    uniform = sketch.rng.uniform
    gap_mm, density = uniform(3, 5.5), uniform(0.65, 1.25)
    femur = _femur(sketch)
    tibia = carve(_tibia(sketch, gap_mm), femur - gap_mm, fillet_mm=2)
    fibula = carve(_fibula(sketch), tibia - 3, fillet_mm=2)
    patella = carve(_patella(sketch), femur - gap_mm, fillet_mm=4)
    surface = union(femur, tibia, fibula, patella) + 0.45 * sketch.noise((7, 7, 12))

    across_joint = torch.maximum(femur, torch.minimum(tibia, patella))
    loaded = inside(across_joint - gap_mm - 4, 9)  # bone is denser under the cartilage
    thickness = sketch.profile(
        (-135, -90, -55, -28, -8, 30, 52, 80, 135), (5.4, 4.1, 2.3, 0.9, 0.6, 0.6, 1.1, 2.4, 5.2)
    )
    thickness = thickness * uniform(0.8, 1.2) * (1 + 0.3 * sketch.noise((14, 14, 30)))
    thickness = (thickness + 0.4 * loaded + 0.5 * inside(patella - 2, 2)).lerp(
        thickness.clamp(max=2.8), inside(fibula - 2, 2)
    )
    cortex_hu = sketch.profile((-90, -50, -15, 35, 65, 105), (1550, 1250, 720, 720, 1200, 1550)) * uniform(0.9, 1.08)

    trabeculae = sketch.profile((-100, -60, -30, -8, 12, 35, 60, 105), (10, 90, 180, 260, 340, 270, 170, 15))
    trabeculae = trabeculae * (0.8 + 0.45 * inside(-surface - 5, 14) + 0.22 * sketch.noise((11, 11, 16)))
    trabeculae *= 1 + 0.2 * sketch.noise((3, 3, 5))
    trabeculae += 200 * loaded + 120 * inside(patella - 2, 2) + uniform(60, 200) * _growth_plates(sketch)
    trabeculae *= density
    cartilage = torch.maximum(torch.minimum(femur, tibia) - gap_mm / 2 - 0.5, across_joint - gap_mm - 7)
    return Bones(
        surface, surface + thickness, cortex_hu, trabeculae + _MARROW_HU, 12 + 3 * trabeculae.sqrt(), cartilage
    )


def _femur(sketch: Sketch) -> torch.Tensor:
    shaft = sketch.loft(
        [(18, 0, -1, 27, 13), (27, 0, -1, 36, 19), (37, 0, -3, 36, 19), (50, 0, -5, 28.5, 17.5), (68, 1, -6, 22, 16),
         (92, 3, -7, 17.5, 15), (140, 6, -8, 14.5, 14.5)],
        wedge=sketch.profile((30, 70, 130), (0.22, 0.2, -0.1)),
    )  # fmt: skip
    condyles = [sketch.blob((x, 9, 23), (13.5, 25, 21), power=2.4, vary=0.04) for x in (-23, 22)]
    trochlea = sketch.blob((16, -14, 27), (13, 17, 21)), sketch.blob((-15, -11, 24), (12, 16, 19))
    notch = sketch.blob((0, 21, 13), (9, 22, 26), power=2.4, vary=0.1)
    groove = sketch.blob((-1, -35, 18), (11, 13, 34))
    return carve(union(shaft, *condyles, *trochlea, fillet_mm=5), notch, groove, fillet_mm=4)


def _tibia(sketch: Sketch, gap_mm: float) -> torch.Tensor:
    shaft = sketch.loft(
        [(-140, 0, -8, 12, 14), (-95, 0, -8, 14, 15.5), (-64, 0, -7, 17.5, 18), (-43, 0, -3, 23, 20.5),
         (-27, 1, 1, 31, 22.5), (-14, 1, 4, 37.5, 24.5), (-4, 0, 4, 37.5, 24), (8, 0, 4, 34, 21)],
        wedge=sketch.profile((-70, -35, -8), (0.45, 0.35, 0.12)),
    )  # fmt: skip
    tuberosity = sketch.blob((4, -19, -40), (9, 8, 20), vary=0.15)
    x, y = sketch.x, sketch.y
    spines = sketch.rng.uniform(5, 8) * torch.exp(-(((x.abs() - 4) / 5.5) ** 2) - ((y - 6) / 11) ** 2)
    dishes = 2 * torch.exp(-(((x.abs() - 22) / 11) ** 2) - ((y - 7) / 16) ** 2)
    plateau = 4 - gap_mm - sketch.rng.uniform(0.03, 0.14) * (y - 7) + spines - dishes
    hollow = sketch.blob((0, 33, -3), (10, 10, 17))
    return carve(union(shaft, tuberosity, fillet_mm=5), plateau - sketch.z, hollow, fillet_mm=3)


def _fibula(sketch: Sketch) -> torch.Tensor:
    shaft = sketch.loft(
        [(-140, 30, 17, 6, 7), (-85, 31, 20, 6, 6.5), (-55, 32, 23, 6.5, 7), (-34, 33, 24, 9, 9)], wedge=0.25
    )
    head, apex = sketch.blob((33, 24, -32), (12, 11, 12), vary=0.1), sketch.blob((36, 28, -22), (5, 5, 8))
    return union(shaft, head, apex, fillet_mm=4)


def _patella(sketch: Sketch) -> torch.Tensor:
    z = sketch.rng.uniform(32, 42)
    body, ridge = sketch.blob((3, -39, z), (22, 9, 18), vary=0.1), sketch.blob((0, -34, z), (9, 9, 14))
    return union(body, ridge, sketch.blob((2, -41, z - 12), (9, 5, 11)), fillet_mm=5)


def _growth_plates(sketch: Sketch) -> torch.Tensor:
    """One on the wavy scars where the ends of femur and tibia fused with their shafts."""
    z = sketch.z + 2.5 * sketch.noise((15, 15, 200))
    off_mm = torch.minimum((z - 33 + 3 * torch.cos(sketch.x / 7)).abs(), (z + 14 + (sketch.x / 20) ** 2).abs())
    return inside(off_mm - 0.9, 2)
