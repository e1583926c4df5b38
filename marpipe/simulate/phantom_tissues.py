"""Skin, fat, muscles, tendons and vessels round the bones of a straight left knee."""

from typing import NamedTuple

import torch

from marpipe.simulate.phantom_bones import Bones
from marpipe.simulate.phantom_shapes import Section, Sketch, carve, inside, union

# Each row is a cross-section: z, then the centre x and y, then the half-widths along x and y, in mm.
# fmt: off
_FASCIA: list[Section] = [
    (-140, 4, 20, 46, 46), (-95, 4, 20, 49, 48), (-50, 3, 16, 46, 46), (-15, 1, 11, 45, 45), (10, 0, 7, 46, 49),
    (38, 0, 4, 47, 53), (75, -1, 6, 49, 51), (140, 1, 8, 57, 56),
]
_MUSCLES: dict[str, list[Section]] = {
    "vastus medialis": [(38, -37, -12, 2, 4), (65, -31, -14, 14, 21), (100, -27, -12, 20, 26), (140, -24, -10, 21, 27)],
    "vastus lateralis": [(55, 33, -14, 2, 4), (85, 31, -9, 12, 22), (140, 34, -6, 21, 32)],
    "vastus intermedius": [(68, 2, -29, 6, 2), (100, 4, -29, 17, 9), (140, 6, -31, 23, 16)],
    "biceps femoris": [(-20, 39, 27, 3, 3), (20, 37, 28, 6, 9), (65, 29, 30, 13, 17), (140, 25, 34, 19, 22)],
    "semimembranosus": [(-8, -27, 37, 3, 3), (35, -21, 43, 9, 8), (75, -14, 35, 17, 16), (140, -11, 33, 20, 20)],
    "semitendinosus": [(-30, -31, 30, 2, 2), (20, -26, 48, 2.5, 2.5), (80, -10, 53, 5, 4), (140, -3, 56, 12, 9)],
    "sartorius": [(-35, -33, 8, 2, 4), (10, -41, 23, 4, 10), (70, -40, 20, 7, 12), (140, -45, 14, 9, 13)],
    "gracilis": [(-25, -35, 22, 2, 2), (40, -34, 37, 3, 3), (140, -37, 40, 8, 10)],
    "medial gastrocnemius": [(-140, -16, 48, 22, 16), (-80, -17, 48, 26, 21), (-25, -14, 44, 19, 15),
                             (15, -12, 43, 12, 10), (52, -17, 21, 5, 4)],
    "lateral gastrocnemius": [(-140, 22, 55, 15, 9), (-75, 23, 51, 21, 15), (-20, 19, 44, 16, 11),
                              (15, 20, 41, 11, 8), (48, 20, 23, 4, 3)],
    "soleus": [(-140, 5, 33, 36, 18), (-85, 9, 32, 30, 13), (-42, 22, 36, 7, 4)],
    "deep flexors": [(-140, 8, 12, 20, 10), (-75, 2, 16, 24, 9), (-40, 0, 24, 23, 8), (-10, 19, 31, 5, 3)],
    "tibialis anterior": [(-140, 25, -6, 16, 18), (-75, 27, -4, 15, 19), (-30, 34, -1, 4, 9)],
    "peroneus": [(-140, 43, 16, 9, 15), (-80, 42, 14, 8, 14), (-42, 42, 15, 3, 5)],
}
_SINEWS: dict[str, list[Section]] = {
    "patellar tendon": [(-45, 4, -26, 9, 2), (-20, 4, -31, 12, 2.3), (22, 2, -43, 14, 2.6)],
    "quadriceps tendon": [(48, 2, -42, 16, 4), (80, 2, -40, 14, 3.5), (140, 4, -45, 12, 2)],
    "anterior cruciate": [(0, -3, -5, 4, 6), (26, 7, 15, 3, 5)],
    "posterior cruciate": [(-12, 0, 26, 5, 4), (8, -2, 20, 5, 5), (20, -6, 7, 4, 6)],
    "medial collateral": [(-50, -23, 0, 1.2, 6), (-12, -39, 4, 1.5, 7), (32, -39, 3, 1.8, 6)],
    "lateral collateral": [(-22, 39, 21, 2, 2.5), (30, 39, 6, 2, 3)],
}
_VESSELS: dict[str, list[Section]] = {
    "popliteal artery": [(-140, 9, 21, 2, 2), (-45, 5, 32, 3, 3), (0, 3, 35, 3, 3), (55, 0, 20, 3.3, 3.3),
                         (140, -15, 13, 3.5, 3.5)],
    "popliteal vein": [(-140, 2, 22, 2, 2), (-45, -1, 35, 3, 3), (0, 4, 42, 4, 3.5), (55, 5, 27, 4.5, 4),
                       (140, -8, 17, 4, 4)],
    "tibial nerve": [(-30, 3, 44, 2, 2), (10, 5, 50, 2.4, 2.4), (70, 9, 39, 3, 3), (140, 7, 27, 4, 3.5)],
}
# fmt: on


class Tissues(NamedTuple):
    skin_mm: torch.Tensor  # signed distance to the body's surface
    lean_mm: torch.Tensor  # and to all that is not fat
    lean_hu: torch.Tensor
    fat_hu: torch.Tensor


def draw_tissues(sketch: Sketch, bones: Bones) -> Tissues:
    """Muscles packed inside a fascia, with fat between them and under the skin."""
    uniform = sketch.rng.uniform
    fascia = sketch.loft(_FASCIA, wedge=0.1)
    # Fat is thin over shin and kneecap, and thick on the inside of the thigh.
    fat_mm = (1 + sketch.y / 130 - sketch.x / 170) * sketch.profile((-100, 0, 120), (0.8, 1, 1.15))
    skin = fascia - 2 - uniform(2, 9.5) * fat_mm * (1 + 0.25 * sketch.noise((40, 40, 55)))
    skin = union(skin, bones.surface_mm - 2.5, fillet_mm=3)

    vessels = union(*(sketch.loft(sections, vary=0.15) for sections in _VESSELS.values()))
    muscles = carve(_muscles(sketch), -fascia, vessels - 1.2, bones.surface_mm - 0.3, fillet_mm=2)
    sinews = union(*(sketch.loft(sections, vary=0.08) for sections in _SINEWS.values()), _menisci(sketch))
    firm = union(sinews, bones.cartilage_mm, fillet_mm=3)
    veins = _veins(sketch, (skin + fascia) / 2)
    lean = union(muscles, vessels, veins, firm, bones.surface_mm - 0.3)

    streaks = sketch.noise((3, 3, 22))
    marbling = (streaks + 0.5 * sketch.noise((12, 12, 30)) - uniform(0.45, 0.9)).clamp_(min=0)
    muscle_hu = uniform(42, 62) + 7 * streaks - 130 * marbling.clamp_(max=0.9)
    lean_hu = muscle_hu + (uniform(75, 100) - muscle_hu) * inside(firm, 3)
    septa = inside(sketch.noise((7, 7, 14)).abs_() - 0.04, 0.2)
    fat_hu = uniform(-115, -95) + 16 * septa + 14 * inside(fascia, 2) + 55 * inside(fascia.abs() - 0.3, 2)
    return Tissues(skin, lean, lean_hu, fat_hu)


def _muscles(sketch: Sketch) -> torch.Tensor:
    """Where two bellies overlap they flatten against each other, and a sheet of fat parts them."""
    bellies = (sketch.loft(sections, vary=0.13) for sections in _MUSCLES.values())
    nearest = next(bellies)
    second = nearest + 100
    for belly in bellies:
        second = torch.minimum(second, torch.maximum(nearest, belly))
        nearest = torch.minimum(nearest, belly)
    sheet_mm = sketch.rng.uniform(0.2, 0.9) + 0.6 * sketch.noise((12, 12, 30))
    bulk_mm = sketch.rng.uniform(1, 4)
    return carve(nearest - bulk_mm, (second - nearest) / 2 - sheet_mm, fillet_mm=2) + 0.5 * sketch.noise((6, 6, 25))


def _menisci(sketch: Sketch) -> torch.Tensor:
    return sketch.blob((0, 5, 1), (38, 25, 5.5), power=3)


def _veins(sketch: Sketch, mid_fat_mm: torch.Tensor) -> torch.Tensor:
    """The great saphenous vein and some smaller ones, which wander up the middle of the fat."""
    uniform = sketch.rng.uniform
    veins = []
    for bearing, radius_mm in [(2.8, uniform(1.6, 2.6)), *((uniform(-1, 4), uniform(0.7, 1.4)) for _ in range(4))]:
        angle = sketch.profile(range(-150, 151, 50), bearing + uniform(-0.2, 0.2, 7))
        cos, sin = angle.cos(), angle.sin()
        aside = (sketch.y * cos - sketch.x * sin).abs_() - (sketch.x * cos + sketch.y * sin).clamp_(max=0)
        veins.append(aside.square_().addcmul_(mid_fat_mm, mid_fat_mm).sqrt_().sub_(radius_mm))
    return union(*veins)
