"""The views on which the paper's experiments are repeated."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt

from marpipe.core.data import Projections, Trace, Volume
from marpipe.core.errors import MarpipeError
from marpipe.core.geometry import Geometry
from marpipe.core.stage import Seed, stage
from marpipe.operators.projection import project
from marpipe.simulate.coverage import place_implants_covering
from marpipe.simulate.masks import real_rays
from marpipe.simulate.pose import pose_volume
from marpipe.simulate.scan import metal_trace

MAX_TILT_DEG = 6.0
MAX_SHIFT_MM = 5.0


@dataclass(frozen=True)
class PosedScan:
    """Projections with no noise and no metal, a metal mask for them, and the rays that see only real slices."""

    truth: Projections
    metal: Trace
    real: Trace


@stage
def project_posed(knee: Volume, geometry: Geometry, *, seed: Seed = 0) -> PosedScan:
    """Project a knee in a random pose, and draw a metal mask that covers 8 to 12% of the detector.

    The knee is turned by any angle, tilted and leaned by up to 6 degrees, and shifted by up to 5 mm along each axis.

    seed: fixes the pose and the implants.
    """
    random = np.random.default_rng(seed)
    tilt_deg, lean_deg = random.uniform(-MAX_TILT_DEG, MAX_TILT_DEG, 2)
    z_mm, y_mm, x_mm = random.uniform(-MAX_SHIFT_MM, MAX_SHIFT_MM, 3)
    turn_deg = random.uniform(0, 360)
    posed = pose_volume(knee, turn_deg=turn_deg, tilt_deg=tilt_deg, lean_deg=lean_deg, shift_mm=(z_mm, y_mm, x_mm))
    implants = place_implants_covering(posed, geometry, seed=seed)
    return PosedScan(project(posed, geometry), metal_trace(implants, geometry), real_rays(posed, geometry))


@stage
def pick_views(scans: Annotated[list[Projections], Field(min_length=1)], *, every: PositiveInt = 1) -> Projections:
    """Some views of each scan, in one stack. A network fills one large stack faster than several small ones.

    every: keep the first view and one in this many after it.
    """
    geometry = _joined([scan.geometry for scan in scans], every)
    values = torch.cat([scan.values[::every].to(scans[0].values.device) for scan in scans])
    return Projections(values, geometry, water_per_mm=scans[0].water_per_mm)


@stage
def pick_traces(traces: Annotated[list[Trace], Field(min_length=1)], *, every: PositiveInt = 1) -> Trace:
    """The views of traces that `pick_views` takes of their scans.

    every: keep the first view and one in this many after it.
    """
    geometry = _joined([trace.geometry for trace in traces], every)
    return Trace(torch.cat([trace.mask[::every].to(traces[0].mask.device) for trace in traces]), geometry)


def _joined(geometries: list[Geometry], every: int) -> Geometry:
    first = geometries[0]
    if any(geometry.shape[1:] != first.shape[1:] for geometry in geometries):
        raise MarpipeError(f"Only views of one size can be stacked, not those of {geometries}. Use one detector.")
    vectors = np.concatenate([geometry.vectors[::every] for geometry in geometries])
    return Geometry.from_vectors(vectors, rows=first.rows, columns=first.columns)
