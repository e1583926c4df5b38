"""Screws that lie in one slice, so that rays along them cross the most metal."""

import numpy as np

from marpipe.simulate.bone import Bone
from marpipe.simulate.fitting import Fit, frame, random_direction, span_mm
from marpipe.simulate.shapes import Plate, Screw, Thread

_UP = np.array([0.0, 0, 1])
_NO_BONE_MM = 15  # half the span of a screw whose line misses the bone


def fit_coplanar(bone: Bone, count: int) -> list[Fit]:
    """Screws side by side: parallel, or fanning out or in. Half of the time, the first two diverge from a plate."""
    rng, anchor = bone.rng, bone.anchor()
    z_mm = np.clip(anchor[2], bone.low_mm + 10, bone.high_mm - 10)
    middle, outward = bone.middle(np.append(anchor[:2], z_mm)), random_direction(rng, max_tilt_deg=0)
    sideways, plated = np.cross(_UP, outward), count > 1 and rng.random() < 0.5
    diameter_mm = rng.uniform(2.4, 5 if plated or count > 3 else 7.3)
    apart_mm = 3 * (diameter_mm + 0.6) if plated else diameter_mm + rng.uniform(3, 10)
    fan = rng.uniform(0.1, 0.5) if plated else rng.uniform(-0.1, 0.3) * (rng.random() < 0.6)
    # Outwards from the middle, so that the first two are neighbours.
    places = np.array(sorted(np.arange(count) - (count - 1) / 2, key=abs))
    surface_mm = max(_span_mm(bone, middle + place * apart_mm * sideways, outward)[1] for place in places[:2])
    entry, fits = middle + surface_mm * outward, []
    if plated:
        hole_mm = diameter_mm + 0.6
        width_mm = hole_mm + rng.uniform(4, 12)
        plate = Plate(apart_mm + width_mm, width_mm, rng.uniform(1.5, 5), hole_mm)
        fits.append(Fit(plate, frame(entry + places[:2].mean() * apart_mm * sideways, sideways, outward)))
        entry = entry + plate.thickness_mm * outward
    thread = Thread.draw(rng)
    for index, place in enumerate(places):
        axis = outward * np.cos(fan * place) - sideways * np.sin(fan * place) + rng.normal(0, 0.015) * _UP
        head = entry + place * apart_mm * sideways + 2 * axis
        far_mm, near_mm = _span_mm(bone, inside := head - surface_mm * axis, axis)
        if not (plated and index < 2):
            head = inside + (near_mm + 2) * axis
        length_mm = float(np.clip((head - inside) @ axis - far_mm + rng.uniform(-2, 4), 14, 90))
        fits.append(Fit(Screw(diameter_mm, length_mm, thread), frame(head - length_mm / 2 * axis, axis, _UP)))
    return fits


def _span_mm(bone: Bone, point_mm: np.ndarray, direction: np.ndarray) -> np.ndarray:
    span = span_mm(bone, point_mm, direction)
    return np.where(np.isnan(span), [-_NO_BONE_MM, _NO_BONE_MM], span)
