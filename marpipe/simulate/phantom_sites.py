"""A jaw, a spine and a hip that need no download. They are far plainer than the knee phantom."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marpipe.core.data import AIR_HU, Volume
from marpipe.core.device import compute_device
from marpipe.core.grid import Grid
from marpipe.simulate.phantom_shapes import Sketch, carve, inside, union
from marpipe.simulate.pose import covering_grid, resample

_LATTICE_MM = 1.25
_FAT_HU, _MUSCLE_HU, _CORTEX_HU = -95, 50, 1200


class _Parts(NamedTuple):
    """Signed distances, and a last layer with its own HU: teeth, lungs or marrow."""

    body: Tensor
    bone: Tensor
    cortex_mm: Tensor | float
    last: Tensor
    last_hu: float


def site_phantom(site: str, seed: int, spacing_mm: float, length_mm: float) -> Volume:
    """The site with its landmark at the isocentre, as blurred as a clinical CT."""
    draw, (depth_mm, width_mm), (y_mm, x_mm) = _SITES[site]
    size_mm, center_mm = (length_mm, depth_mm, width_mm), (0, y_mm, x_mm)
    lattice = Grid(covering_grid(size_mm, _LATTICE_MM).shape, _LATTICE_MM, center_mm)
    sketch = Sketch(lattice, np.random.default_rng(seed), compute_device())
    parts, uniform = draw(sketch), sketch.rng.uniform
    layers = [
        (parts.body, _FAT_HU),
        (parts.body + uniform(5, 12) + 4 * sketch.noise((20, 20, 40)), _MUSCLE_HU),
        (parts.bone, _CORTEX_HU),
        (parts.bone + parts.cortex_mm, uniform(200, 320)),
        (parts.last, parts.last_hu),
    ]
    hu = torch.full(lattice.shape, AIR_HU, device=sketch.device)
    for distance_mm, layer_hu in layers:
        hu += (layer_hu - hu) * inside(distance_mm, 1.5 * _LATTICE_MM)
    grid = Grid(covering_grid(size_mm, spacing_mm).shape, spacing_mm, center_mm)
    return resample(Volume(hu, _LATTICE_MM, center_mm=center_mm), grid, np.eye(4))


def _jaw(sketch: Sketch) -> _Parts:
    x, y, z, bend = sketch.x, sketch.y, sketch.z, sketch.rng.uniform(0.035, 0.05)
    off_arch = (y + 15 - bend * x**2) / (1 + (2 * bend * x) ** 2).sqrt()
    along_arch = x.hypot(y + 15)
    mandible = _oval(off_arch, 6.5, z + 14, 15).maximum(y - 40)
    maxilla = _oval(off_arch, 6.5, z - 28, 11).maximum(y - 30)
    rami = [sketch.loft([(-15, side * 35, 36, 5, 12), (45, side * 46, 52, 4, 14)]) for side in (-1, 1)]
    vertebrae = _oval(x, 12, y - 72, 9).maximum(_from_level(z, 17) - 6.5)
    teeth = _oval(_from_level(along_arch - 4, 8).hypot(off_arch), 3.8, (z - 9).abs() - 9.5, 9).maximum(along_arch - 56)
    head = sketch.loft([(-60, 0, 62, 50, 50), (-30, 0, 42, 58, 74), (20, 0, 44, 66, 78), (90, 0, 50, 68, 82)])
    neck = _oval(x, 50, y - 68, 50)
    body = carve(union(head, neck, fillet_mm=8), _oval(x, 11, y - 50, 6))
    return _Parts(body, union(mandible, maxilla, *rami, vertebrae), 2.0, teeth, 1800)


def _spine(sketch: Sketch) -> _Parts:
    x, y, uniform = sketch.x, sketch.y, sketch.rng.uniform
    pitch_mm, radius_mm = uniform(24, 32), uniform(16, 20)
    from_pedicle, from_middle = _from_level(sketch.z, pitch_mm), _from_level(sketch.z + 3, pitch_mm)
    vertebra = _oval(x, 1.1 * radius_mm, y + 7 + radius_mm, radius_mm).maximum(from_middle - pitch_mm / 2 + 2.5)
    arch = _oval(x.hypot(y) - 12, 4.5, from_pedicle, 7.5)
    spinous = _oval(x, 3.5, from_middle, 7).maximum((y - 24).abs() - 12)
    ribs = _oval(_oval(x, 120, y + 58, 72), 4, from_pedicle, 6).maximum(14 - x.abs())
    lungs = _oval(x.abs() - 66, 38, y + 55, 48) + 3 * sketch.noise((30, 30, 50))
    body = _oval(x, uniform(135, 145), y + 52, uniform(96, 102))
    return _Parts(body, union(vertebra, arch, spinous, ribs), 1.2, lungs, -820)


def _hip(sketch: Sketch) -> _Parts:
    x, y, z, uniform = sketch.x, sketch.y, sketch.z, sketch.rng.uniform
    radius_mm, offset_mm, from_head = uniform(21, 25), uniform(36, 46), x.hypot(y).hypot(z)
    neck = sketch.loft([(-40, offset_mm - 6, 0, 20, 15), (-8, 10, 0, 18, 15)])
    shaft = sketch.loft([(-400, offset_mm, 0, 14, 14), (-90, offset_mm, 0, 15, 15), (-25, offset_mm + 4, 0, 19, 18)])
    ilium = sketch.loft([(-55, -25, 20, 10, 13), (0, -20, 4, 18, 32), (35, -5, 4, 18, 26), (95, 20, 8, 6, 50)])
    femur = union(from_head - radius_mm, neck, shaft, fillet_mm=4)
    bone = union(femur, carve(ilium, from_head - radius_mm - 3))
    cortex_mm = sketch.profile([-90, -30], [6, 1.4])
    marrow = (shaft + cortex_mm).maximum(z + 70)
    return _Parts(_oval(x + 10, uniform(105, 115), y, uniform(80, 90)), bone, cortex_mm, marrow, -40)


def _oval(u: Tensor, half_u_mm: float, v: Tensor, half_v_mm: float) -> Tensor:
    """About the distance to an ellipse in any two coordinates."""
    return ((u / half_u_mm).hypot(v / half_v_mm) - 1) * min(half_u_mm, half_v_mm)


def _from_level(at_mm: Tensor, pitch_mm: float) -> Tensor:
    """The distance to the nearest multiple of the pitch."""
    return ((at_mm + pitch_mm / 2).remainder(pitch_mm) - pitch_mm / 2).abs()


# How each is drawn, and the size and the middle of its cross-section as y, x.
_SITES = {
    "jaw": (_jaw, (185, 150), (48, 0)),
    "spine": (_spine, (212, 298), (-52, 0)),
    "hip": (_hip, (188, 238), (0, -10)),
}
