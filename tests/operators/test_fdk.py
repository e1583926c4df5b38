import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.reconstruction.ramp import TAIL, WINDOWS, knots, ramp_matrix

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture
def worst_hu(chords):
    """The largest error of a 10 mm block's mean in a long, off-centre, elliptical cylinder of water."""

    def measure(geometry, radii=(55, 45), within_mm=np.inf, **settings):
        # Averaging over each pixel's width keeps the cylinder's edge from aliasing.
        values = 0
        for shift in (-1 / 3, 0, 1 / 3):
            vectors = geometry.vectors.copy()
            vectors[:, 3:6] += shift * (geometry.column_steps + geometry.row_steps)
            shifted = mp.Geometry(vectors, rows=geometry.rows, columns=geometry.columns)
            values += 0.02 / 3 * chords(shifted, (*radii, 1e6), (10, -8, 0))
        volume = mp.fdk(mp.Projections(values, geometry), shape=(3, 80, 80), spacing_mm=(8, 2, 2), **settings)
        _, y, x = volume.grid.axes_mm()
        inside = np.hypot((x - 10) / radii[0], (y[:, None] + 8) / radii[1]) < 0.9
        inside &= np.hypot(x, y[:, None]) < within_mm
        blocks = volume.numpy().reshape(3, 16, 5, 16, 5).mean(axis=(2, 4))
        return np.abs(blocks[:, inside.reshape(16, 5, 16, 5).all(axis=(1, 3))]).max()

    return measure


@pytest.mark.parametrize(("arc_deg", "start_deg"), [(360, 0), (200, 70), (-200, 170), (300, -20), (400, 0), (720, 5)])
def test_any_arc_in_either_direction(circle, worst_hu, arc_deg, start_deg):
    assert worst_hu(circle(abs(arc_deg) // 4, 12, 96, arc_deg=arc_deg, start_deg=start_deg)) < 5


def test_uneven_shuffled_repeated_and_missing_angles(circle, worst_hu):
    views = np.r_[0:100:4, 100:170, 170:250:3, 290:360:2, 120:130]
    assert worst_hu(circle(360, 12, 96).select(np.random.default_rng(0).permutation(views))) < 5


@pytest.mark.parametrize("arc_deg", [360, 210])
@pytest.mark.parametrize("pose", ["wobbling", "turned", "rolled", "mirrored"])
def test_any_detector_pose(circle, posed, worst_hu, pose, arc_deg):
    assert worst_hu(posed(circle(72, 44 if pose == "rolled" else 16, 96, arc_deg=arc_deg), pose)) < 10


@pytest.mark.parametrize("pose", ["about-x", "tilted"])
def test_any_rotation_axis(circle, posed, chords, pose):
    geometry = posed(circle(48, 40, 48), pose)
    scan = mp.Projections(0.02 * chords(geometry, (50, 50, 50), (4, -6, 3)), geometry)
    assert abs(mp.fdk(scan, shape=(8, 8, 8), spacing_mm=4).numpy().mean()) < 5


@pytest.mark.parametrize("columns", [range(36, 96), range(60)])
def test_offset_detector_sees_the_whole_object(circle, worst_hu, columns):
    assert worst_hu(circle(120, 12, 96).window(range(12), columns)) < 10


def test_object_wider_than_the_field_is_extrapolated(circle, worst_hu):
    settings = {"geometry": circle(72, 12, 96), "radii": (102, 85), "within_mm": 63}
    assert worst_hu(**settings) < 40
    assert worst_hu(**settings, extrapolate=False) > 100


def test_voxels_that_a_view_misses_are_air_unless_kept(circle, chords):
    geometry = circle(24, 12, 48)
    scan = mp.Projections(0.02 * chords(geometry, (50, 50, 1e6), (0, 0, 0)), geometry)
    masked, kept = (
        mp.fdk(scan, shape=(3, 9, 9), spacing_mm=(25, 9, 9), outside=how).numpy() for how in ("air", "keep")
    )
    assert masked[1] == pytest.approx(kept[1], abs=0.5)
    assert (masked[0] == -1000).all()
    corners = mp.fdk(scan, shape=(1, 2, 2), spacing_mm=150, outside="keep").numpy()
    assert (corners != -1000).all()


@pytest.mark.parametrize("name", WINDOWS)
def test_filters_have_their_frequency_response(name):
    closed_form = {"ram-lak": 1, "shepp-logan": np.sin(np.pi / 4) / (np.pi / 4), "cosine": 0.5**0.5, "hann": 0.5}
    wave = np.cos(np.pi / 2 * (knots(401) - 200))
    wave[:TAIL] = wave[-TAIL:] = 0
    assert ramp_matrix(name, 401, np.array([200])) @ np.diff(wave) == pytest.approx(closed_form[name] / 4, rel=1e-3)


def test_orbits_that_fdk_cannot_serve_are_refused(circle):
    helix = circle(40).vectors.copy()
    helix[:, [2, 5]] += np.linspace(-200, 200, 40)[:, None]
    for geometry, cause in (
        (circle(30, arc_deg=150), "arc of 150 degrees is too short"),
        (circle(2), "views from all round"),
        (mp.Geometry(helix, rows=4, columns=4), "one plane"),
        (circle(30).window(range(4), range(40, 64)), "does not cover the rotation axis"),
    ):
        with pytest.raises(mp.MarpipeError, match=cause):
            mp.fdk(mp.Projections(torch.zeros(geometry.shape), geometry), shape=(2, 2, 2))


def test_hounsfield_units_are_relative_to_the_scans_own_water(circle, chords):
    geometry = circle(90, 4, 96)
    scan = mp.Projections(0.03 * chords(geometry, (50, 50, 1e6), (0, 0, 0)), geometry, water_per_mm=0.03)
    volume = mp.fdk(scan, shape=(1, 8, 8), spacing_mm=2)
    assert volume.numpy().mean() == pytest.approx(0, abs=5)
    assert mp.volume_to_astra(volume)[0].mean() == pytest.approx(0.03, rel=0.005)
