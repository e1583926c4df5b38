import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.reconstruction import mbir

pytestmark = pytest.mark.usefixtures("compiled")

CENTER, RADII = (6, -4, 0), (55, 45, 1e5)
GRID = {"shape": (4, 36, 36), "spacing_mm": 4.5}


@pytest.fixture
def cylinder(chords):
    """Exact line integrals of a long elliptical cylinder of water."""
    return lambda geometry, radii=RADII: mp.Projections(0.02 * chords(geometry, radii, CENTER), geometry)


def inside_rms(volume, radii=RADII, hu=0):
    _, y, x = volume.grid.axes_mm()
    inside = np.hypot((x - CENTER[0]) / radii[0], (y[:, None] - CENTER[1]) / radii[1]) < 0.8
    inside &= np.hypot(x, y[:, None]) < 63  # the inner 80% of the field
    return np.sqrt(np.mean((volume.numpy()[:, inside] - hu) ** 2))


def test_water_comes_back_with_rays_left_out_whatever_they_hold(circle, posed, chords, cylinder):
    scan = cylinder(posed(circle(45, 8, 40, arc_deg=220), "wobbling"))
    mask = (chords(scan.geometry, (7, 7, 1e5), (25, 5, 0)) > 0) | (chords(scan.geometry, (30, 4, 4), (0, -9, 3)) > 0)
    mask[7] = True
    trace = mp.Trace(mask, scan.geometry)
    first, second = (mp.mbir(scan.with_values(scan.values + added * trace.mask), trace, **GRID) for added in (0, 9))
    assert inside_rms(first) < 15
    assert first.numpy()[:, :2, :2] == pytest.approx(-1000, abs=15)
    assert torch.equal(first.hu, second.hu)


def test_a_helix_gives_water_along_all_of_its_length(circle, cylinder):
    vectors = circle(60, 8, 32, arc_deg=720).vectors.copy()
    vectors[:, [2, 5]] += np.linspace(-40, 40, 60)[:, None]
    scan = cylinder(mp.Geometry(vectors, rows=8, columns=32))
    with pytest.raises(mp.MarpipeError, match=r"helix.*--method mbir"):
        mp.fdk(scan)
    assert inside_rms(mp.mbir(scan, shape=(12, 32, 32), spacing_mm=5)) < 15


def test_laminography_finds_a_ball_in_its_place(circle, chords):
    vectors = circle(30, 24, 24).vectors.copy()
    vectors[:, [2, 5]] += 300, -261
    geometry = mp.Geometry(vectors, rows=24, columns=24)
    volume = mp.mbir(mp.Projections(0.02 * chords(geometry, (45, 45, 45), (9, -6, 12)), geometry), spacing_mm=6)
    points, water = np.stack(np.meshgrid(*volume.grid.axes_mm(), indexing="ij"), -1), volume.numpy() / 1000 + 1
    near = np.linalg.norm(points - (12, -6, 9), axis=-1) < 60
    assert water[near].sum() * 6**3 == pytest.approx(4 / 3 * np.pi * 45**3, rel=0.02)
    assert np.average(points[near], 0, water[near]) == pytest.approx((12, -6, 9), abs=0.5)
    assert volume.numpy()[~near].mean() == pytest.approx(-1000, abs=5)


def test_an_arc_of_150_degrees(circle, cylinder):
    assert inside_rms(mp.mbir(cylinder(circle(45, 4, 40, arc_deg=150)), **GRID | {"shape": (2, 36, 36)})) < 25


def test_anatomy_wider_than_the_field(circle, cylinder):
    radii = 102, 85, 1e5
    assert inside_rms(mp.mbir(cylinder(circle(45, 8, 40), radii), **GRID), radii) < 25


def test_a_small_region_of_one_noisy_row_in_another_material(circle, cylinder):
    exact = cylinder(circle(180, 1, 64))
    scan = mp.add_noise(mp.Projections(1.5 * exact.values, exact.geometry, water_per_mm=0.015), photons=1e4)
    region = {"shape": (1, 24, 24), "spacing_mm": 2}
    volume = mp.mbir(scan, **region)
    assert (volume.grid, volume.water_per_mm) == (mp.Grid(*region.values()), 0.015)
    assert inside_rms(volume, hu=1000) < inside_rms(mp.fdk(scan, **region), hu=1000) / 2


def test_air_stays_air_and_what_no_view_sees_is_air(circle, cylinder):
    scan = cylinder(circle(12, 3, 12))
    assert (mp.mbir(scan.with_values(0 * scan.values)).hu == -1000).all()
    assert (mp.mbir(scan, shape=(9, 4, 4), spacing_mm=15).hu[[0, -1]] == -1000).all()


def test_refusals_name_their_remedy(circle, cylinder, monkeypatch):
    scan = cylinder(circle(12, 3, 12))
    with pytest.raises(mp.MarpipeError, match="covers every ray"):
        mp.mbir(scan, mp.Trace(np.ones(scan.shape), scan.geometry))
    with pytest.raises(mp.MarpipeError, match="different geometries"):
        mp.mbir(scan, mp.Trace(np.zeros(scan.shape), circle(12, 3, 12, 9)))
    monkeypatch.setattr(mbir, "free_bytes", lambda _: 1000)
    with pytest.raises(mp.MarpipeError, match=r"needs about.*larger spacing_mm"):
        mp.mbir(scan)
