"""One set of cases for every engine that can run here. marpipe's own runs on both sets of kernels."""

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.operators.engines.registry import OTHER_ENGINES
from marpipe.operators.reference import reference_fdk

PEERS = [("astra", "cone"), ("astra", "cone_vec")] + [
    ("tigre", name) for name in ("centred", "offset", "rolled", "cor")
]


@pytest.fixture(params=["numba", "triton", *OTHER_ENGINES])
def engine(request, use_kernels):
    if request.param not in OTHER_ENGINES:
        with mp.use_device(use_kernels(request.param)):
            yield "marpipe"
        return
    try:
        OTHER_ENGINES[request.param].library()
    except mp.MarpipeError as reason:
        pytest.skip(str(reason))
    yield request.param


def test_ellipsoid_matches_its_closed_form(engine, interpreted, circle, chords, error):
    grid, radii, center = mp.Grid((128, 120, 112), (0.7, 0.95, 0.9), (3, -5, 8)), (48, 54, 40), (9, -6, 2)
    z, y, x = np.ix_(
        *((axis - at) / radius for axis, at, radius in zip(grid.axes_mm(), center[::-1], radii[::-1], strict=True))
    )
    share = ((1 - np.sqrt(x**2 + y**2 + z**2)) * 56 + 0.5).clip(0, 1)  # the edge is one voxel wide
    geometry = circle(1 if interpreted() else 9, start_deg=30)
    volume = mp.Volume(1000 * share - 1000, grid.spacing_mm, center_mm=grid.center_mm)
    assert error(mp.project(volume, geometry, engine=engine).values, 0.02 * chords(geometry, radii, center)) < 0.01


@pytest.mark.parametrize(("library", "case"), PEERS)
def test_recorded_projections_are_reproduced(engine, interpreted, recorded, error, library, case):
    volume, scan = recorded(library, case)
    views = slice(4, 5) if interpreted() else slice(None)
    assert error(mp.project(volume, scan.geometry.select(views), engine=engine).values, scan.values[views]) < 0.005


def test_water_cylinder_is_water(engine, circle, chords):
    geometry = circle(48, 4, 128)
    scan = mp.Projections(0.02 * chords(geometry, (50, 50, 1e6), (15, -10, 0)), geometry)
    volume = mp.fdk(scan, shape=(1, 64, 64), spacing_mm=2.4, engine=engine)
    _, y, x = volume.grid.axes_mm()
    radius, hu = np.hypot(x - 15, y[:, None] + 10), volume.numpy()[0]
    assert abs(hu[radius < 10].mean()) < 5
    assert abs(hu[(radius > 40) & (radius < 45)].mean()) < 10
    assert (hu[np.hypot(x, y[:, None]) > 81] == -1000).all()


def test_fdk_matches_float64_and_keeps_a_bead_as_narrow(engine, circle, chords, error):
    geometry, grid = circle(16, 24, 32, 1.16), mp.Grid((4, 20, 20), 0.5)
    values = torch.tensor(
        0.02 * chords(geometry, (8, 7, 6), (1, 0, 0)) + 0.3 * chords(geometry, (0.6,) * 3, (2, -1, 0))
    )
    hu = mp.fdk(mp.Projections(values, geometry), shape=grid.shape, spacing_mm=0.5, engine=engine).numpy()
    result, expected = 0.02 * (1 + hu / 1000), reference_fdk(values, geometry, grid).numpy()
    assert error(result, expected) < (1e-3 if engine == "marpipe" else 1e-2)
    assert (result > result.max() / 2).sum() <= (expected > expected.max() / 2).sum()
