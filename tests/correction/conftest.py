import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import marpipe as mp
from marpipe.simulate.shapes import Screw


@pytest.fixture(scope="package")
def scanner():
    """By default the paper's pixels, with a field of view 60 mm wide and 30 mm high."""

    def make(views=60, rows=48, columns=96, pixel_mm=1.16):
        return mp.circular_geometry(views=views, rows=rows, columns=columns, pixel_mm=pixel_mm)

    return make


@pytest.fixture(scope="package")
def limb():
    """Soft tissue 50 mm wide, round a tube of very dense cortex."""
    _, y, x = np.meshgrid(*mp.Grid((100, 110, 110), 0.5).axes_mm(), indexing="ij")
    from_bone_mm = np.hypot(x - 3, y)
    return mp.Volume(np.select([abs(from_bone_mm - 9) < 1.5, np.hypot(x, y) < 25], [2000, 40], -1000), 0.5)


@pytest.fixture(scope="package")
def implant():
    def make(shape, material, *, tilt_deg=0, turn_deg=0, at_mm=(0, 0, 0)):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("yz", [tilt_deg, turn_deg], degrees=True).as_matrix()
        pose[:3, 3] = at_mm
        return mp.Implant(shape, pose, material)

    return make


@pytest.fixture(scope="package")
def simulate(limb, scanner):
    def make(items, geometry=None, **settings):
        return mp.simulate_scan(limb, mp.Implants(tuple(items)), geometry or scanner(), **settings)

    return make


@pytest.fixture(scope="package")
def screwed(simulate, implant):
    """A steel screw through the bone."""
    return simulate([implant(Screw(4.5, 36), "steel", tilt_deg=70, at_mm=(0, 0, 2))])


@pytest.fixture(scope="package")
def overlap():
    return lambda trace, measured: {score.metric: score.value for score in mp.score_trace(trace, measured.trace)}
