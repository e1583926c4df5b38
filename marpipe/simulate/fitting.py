"""One random try at fitting each kind of implant to a bone. A try that finds no footing gives None."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from marpipe.physics.materials import Metal
from marpipe.simulate.bone import Bone
from marpipe.simulate.implants import CROSS_PRODUCT, move
from marpipe.simulate.shapes import Bead, Nail, Plate, Screw, Shape, Wire

# Stock sizes, so that a shape's voxels are made once and reused.
WIRE_DIAMETERS_MM = (1.0, 1.25, 1.6, 2.0, 2.5)
SCREW_DIAMETERS_MM = (3.5, 4.5, 6.5)
BEAD_DIAMETERS_MM = (1.0, 1.5, 2.0, 3.0, 5.0)
_stock_wire, _stock_screw = cache(Wire), cache(Screw)

_PLATE_CLEARANCE_MM = 0.5


class Fit(NamedTuple):
    """A shape in place. `misfit_mm` is how far it is from following the bone."""

    shape: Shape
    pose: np.ndarray
    misfit_mm: float = 0.0


def frame(origin_mm: np.ndarray, z_axis: np.ndarray, towards_y: np.ndarray) -> np.ndarray:
    """The pose with this origin and z axis, whose y axis is as near to `towards_y` as it can be."""
    z = z_axis / np.linalg.norm(z_axis)
    y = towards_y - z * (towards_y @ z)
    y /= np.linalg.norm(y)
    pose = np.eye(4)
    pose[:3] = np.array([y @ CROSS_PRODUCT @ z, y, z, origin_mm]).T
    return pose


def axes_of(turn: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """The x, y and z axes, along a first axis, of frames that are pitched about x and then turned about z."""
    across = np.stack([np.cos(turn), np.sin(turn), np.zeros_like(turn)], axis=-1)
    back = np.stack([-np.sin(turn) * np.cos(pitch), np.cos(turn) * np.cos(pitch), np.sin(pitch)], axis=-1)
    return np.stack([across, back, np.cross(across, back)])


def draw_metal(rng: np.random.Generator, *metals: Metal) -> Metal:
    """One of the metals. Name one twice to double its odds."""
    return metals[rng.integers(len(metals))]


def fit_bead(bone: Bone) -> Fit:
    """A marker in or beside the bone."""
    pose = np.eye(4)
    pose[:3, 3] = bone.anchor() + bone.rng.normal(0, 3, 3)
    return Fit(Bead(bone.rng.choice(BEAD_DIAMETERS_MM)), pose)


def fit_wire(bone: Bone) -> Fit | None:
    """A wire that just pierces the far cortex, with its tail left standing out."""
    point, outward = _crossing(bone, max_tilt_deg=50)
    if not bone.low_mm < point[2] + 100 * outward[2] < bone.high_mm:  # its tail would leave the real slices
        outward = -outward
    if np.isnan(span := span_mm(bone, point, outward)).any():
        return None
    tip_mm = span[0] - bone.rng.uniform(0, 8)
    length_mm = 20 * np.ceil((span[1] - tip_mm + bone.rng.uniform(40, 90)) / 20)
    pose = frame(point + (tip_mm + length_mm / 2) * outward, outward, bone.rng.normal(size=3))
    return Fit(_stock_wire(bone.rng.choice(WIRE_DIAMETERS_MM), length_mm), pose)


def fit_screw(bone: Bone) -> Fit | None:
    """A screw from cortex to cortex, with its head on the bone."""
    point, outward = _crossing(bone, max_tilt_deg=30)
    far_mm, near_mm = span_mm(bone, point, outward)
    if not near_mm - far_mm > 8:
        return None
    diameter_mm = bone.rng.choice(SCREW_DIAMETERS_MM[int(near_mm - far_mm > 45) : 1 + int((near_mm - far_mm) / 16)])
    return _screw(bone, point + (near_mm + 3) * outward, outward, diameter_mm, near_mm + 3 - far_mm)


def fit_plate(bone: Bone) -> Fit | None:
    """A plate along the bone, bent and twisted to its surface."""
    rng, (start_mm, end_mm) = bone.rng, bone.run_mm(60)
    length_mm, side = min(rng.uniform(90, 160), 0.95 * abs(end_mm - start_mm)), np.sign(end_mm - start_mm)
    anchor = bone.anchor()
    z_mm = np.clip(
        0 if bone.has_joint else anchor[2], *sorted([start_mm + side * length_mm / 2, end_mm - side * length_mm / 2])
    )
    center = bone.middle(np.append(anchor[:2], z_mm))
    head, tail = (bone.middle(center + np.array([0, 0, way * length_mm / 3])) for way in (-side, side))
    pose = frame((head + center + tail) / 3, head - tail, random_direction(rng, max_tilt_deg=0))
    width_mm, hole_mm = rng.uniform(13, 20), rng.choice(SCREW_DIAMETERS_MM[:2]) + 0.6
    flare_mm = rng.uniform(14, 22) if bone.has_joint or rng.random() < 0.3 else 0
    flat = Plate(length_mm, width_mm, rng.uniform(3, 5.5), hole_mm, flare_mm)

    z = np.linspace(-0.48, 0.48, 13).repeat(3) * length_mm
    x = np.tile([-0.8, 0, 0.8], 13) * flat.half_width_mm(z)
    heights = bone.depth_mm(move(np.stack([x, 0 * x, z], axis=1), pose), pose[:3, 1], reach_mm=55)
    if length_mm < 30 or (on_bone := np.isfinite(heights)).mean() < 0.7:
        return None
    x, z, heights = x[on_bone], z[on_bone], heights[on_bone]
    radius_mm = np.clip(1.3 * np.median(heights), 12, 40)
    terms = np.column_stack([np.vander(z, 4), x * z, x])
    fitted = np.linalg.lstsq(terms, heights + x**2 / (2 * radius_mm), rcond=None)[0]
    plate = replace(flat, bend=tuple(fitted[:4]), twist=tuple(fitted[4:]), radius_mm=radius_mm)
    proud_mm = heights - plate.underside_mm(x, z)
    pose[:3, 3] += (np.sort(proud_mm)[-3] + _PLATE_CLEARANCE_MM) * pose[:3, 1]
    return Fit(plate, pose, proud_mm.std() + 10 * (1 - on_bone.mean()))


def fit_plate_screw(bone: Bone, plate: Plate, pose: np.ndarray) -> Fit | None:
    """A screw through one of a plate's holes, to the far cortex."""
    x_mm, z_mm = bone.rng.choice(plate.holes_mm)
    head = move(np.array([x_mm, plate.underside_mm(x_mm, z_mm) + plate.thickness_mm + 1.5, z_mm]), pose)
    outward = pose[:3, :3] @ (np.array([x_mm / plate.radius_mm, 1, 0]) + bone.rng.normal(0, 0.08, 3))
    outward /= np.linalg.norm(outward)
    depth_mm = float(bone.depth_mm(head, -outward, reach_mm=90))
    return _screw(bone, head, outward, round(plate.hole_mm - 0.6, 1), depth_mm) if depth_mm > 12 else None


def fit_nail(bone: Bone) -> Fit | None:
    """A straight nail in the canal, as long as the real slices allow."""
    start_mm, end_mm = bone.run_mm(60)
    if (length_mm := 10 * (abs(end_mm - start_mm) // 10)) < 60:
        return None
    stations_mm = end_mm + np.sign(start_mm - end_mm) * np.linspace(0, length_mm, 7)
    # Out to the shaft and back, since a joint's wide end has no one middle.
    middles = [bone.anchor()]
    for z_mm in (*stations_mm[:0:-2], *stations_mm):
        middles.append(bone.middle(np.append(middles[-1][:2], z_mm)))
    canal = np.array(middles[-len(stations_mm) :])
    # The shaft is narrow and the end near the joint is roomy, so the shaft counts for more.
    slope, center = np.polyfit(canal[:, 2] - canal[:, 2].mean(), canal, 1, w=np.linspace(1, 0.3, len(canal)))
    pose = frame(center, slope, random_direction(bone.rng, max_tilt_deg=0))
    on_axis = center + np.outer(canal[:, 2] - center[2], slope)
    walls_mm = np.array([bone.depth_mm(on_axis, way * pose[:3, axis], 45) for axis in (0, 1) for way in (-1, 1)])
    if (enclosed := np.isfinite(walls_mm).mean()) < 0.6:
        return None
    diameter_mm = np.clip(np.rint(0.8 * np.nanquantile(walls_mm, 0.2)), 8, 12)
    return Fit(
        Nail(diameter_mm, length_mm), pose, 10 * (1 - enclosed) + np.linalg.norm(canal - on_axis, axis=1).mean() / 2
    )


def fit_locking_screw(bone: Bone, nail: Nail, pose: np.ndarray) -> Fit | None:
    """A screw through one of a nail's holes and both cortices."""
    point, outward = move(np.array([0, 0, bone.rng.choice(nail.holes_z_mm)]), pose), pose[:3, 0]
    far_mm, near_mm = span_mm(bone, point, outward)
    if not near_mm - far_mm > nail.diameter_mm:
        return None
    return _screw(bone, point + (near_mm + 3) * outward, outward, 4.5, near_mm + 3 - far_mm)


def fit_across(bone: Bone, shape: Shape) -> Fit:
    """Any shape, with its middle in the bone and its long axis across it."""
    point, outward = _crossing(bone, max_tilt_deg=30)
    return Fit(shape, frame(point, outward, bone.rng.normal(size=3)))


def _screw(bone: Bone, head_mm: np.ndarray, outward: np.ndarray, diameter_mm: float, depth_mm: float) -> Fit:
    length_mm = np.clip(5 * np.ceil(depth_mm / 5), 15, 90)
    return Fit(
        _stock_screw(diameter_mm, length_mm), frame(head_mm - length_mm / 2 * outward, outward, bone.rng.normal(size=3))
    )


def _crossing(bone: Bone, max_tilt_deg: float) -> tuple[np.ndarray, np.ndarray]:
    """A point well inside a bone, and a direction across the limb."""
    anchor = bone.anchor()
    return 0.4 * anchor + 0.6 * bone.middle(anchor), random_direction(bone.rng, max_tilt_deg)


def random_direction(rng: np.random.Generator, max_tilt_deg: float) -> np.ndarray:
    turn, tilt = rng.uniform(0, 2 * np.pi), np.deg2rad(rng.uniform(-max_tilt_deg, max_tilt_deg))
    return np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])


def span_mm(bone: Bone, point_mm: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Where a line through a point enters and leaves the bone."""
    return bone.depth_mm(point_mm, np.array([[-direction], [direction]])) * [-1, 1]
