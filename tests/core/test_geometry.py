import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from marpipe import Geometry, Grid, MarpipeError

SCANNER = {"views": 8, "source_to_isocenter_mm": 600, "source_to_detector_mm": 1200, "rows": 41, "columns": 61}


@pytest.fixture
def geometry():
    return Geometry.circular(**SCANNER, pixel_mm=(2, 1))


def pixel_of(geometry, point_mm):
    """(column, row) in each view."""
    scaled = geometry.matrices @ np.append(point_mm, 1)
    return scaled[:, :2] / scaled[:, 2:]


def test_a_circle_follows_the_conventions(geometry):
    np.testing.assert_allclose(geometry.vectors[2], [0, 600, 0, 0, -600, 0, -1, 0, 0, 0, 0, 2], atol=1e-9)
    short = Geometry.circular(**SCANNER, pixel_mm=1, arc_deg=-160, start_deg=10)
    np.testing.assert_allclose(np.rad2deg(np.arctan2(*short.sources.T[1::-1])), 10 - 20 * np.arange(8))


def test_points_project_with_their_magnification(geometry):
    np.testing.assert_allclose(pixel_of(geometry, [0, 0, 0]), [[30, 20]] * 8)
    np.testing.assert_allclose(pixel_of(geometry, [200, 5, 4])[0], [30 + 3 * 5, 20 + 3 * 4 / 2])


def test_moving_object_and_scanner_together_changes_nothing(geometry):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix(), [4, -7, 9]
    moved = (affine @ [10, 20, 5, 1])[:3]
    np.testing.assert_allclose(pixel_of(geometry.transformed(affine), moved), pixel_of(geometry, [10, 20, 5]))


def test_a_window_shifts_and_bins_pixels(geometry):
    window = geometry.window(range(4, 20, 2), range(-3, 9))
    expected = (pixel_of(geometry, [3, 2, 1]) - [-3, 4.5]) / [1, 2]
    np.testing.assert_allclose(pixel_of(window, [3, 2, 1]), expected)


def test_the_default_grid_covers_the_field_of_view(geometry):
    np.testing.assert_allclose(geometry.field_of_view_mm, [41, 30.5, 30.5])
    assert geometry.grid() == Grid((82, 61, 61), 0.5)
    assert geometry.grid(spacing_mm=2).shape == (21, 16, 16)
    assert geometry.grid(shape=(41, 41, 41)).spacing_mm == pytest.approx((1, 1, 1))


def test_vectors_round_trip(geometry):
    assert Geometry.from_vectors(geometry.vectors.astype(np.float32), rows=41, columns=61) == geometry
    assert Geometry.from_vectors(geometry.vectors + 0.01, rows=41, columns=61) != geometry


@pytest.mark.parametrize(
    ("vectors", "message"),
    [(np.ones((3, 9)), r"\(views, 12\)"), (np.full((1, 12), np.nan), "NaN"), (np.ones((2, 12)), "View 0 cannot")],
)
def test_bad_vectors_are_refused(vectors, message):
    with pytest.raises(MarpipeError, match=message):
        Geometry.from_vectors(vectors, rows=4, columns=4)


def test_a_grid_places_voxel_centres_round_its_middle():
    z, y, x = Grid((2, 3, 1), (4, 1, 9), (10, 0, -1)).axes_mm()
    assert (z.tolist(), y.tolist(), x.tolist()) == ([8, 12], [-1, 0, 1], [-1])


def test_a_detector_is_moved_and_then_rolled_from_its_columns_towards_z():
    offsets = {"detector_offset_mm": (5, 7), "axis_offset_mm": 3, "detector_roll_deg": 90}
    geometry = Geometry.circular(**SCANNER, pixel_mm=(2, 1), **offsets)
    np.testing.assert_allclose(geometry.vectors[0], [600, 3, 0, -600, 10, 5, 0, 0, 1, 0, -2, 0], atol=1e-9)
    assert geometry.pixel_mm == pytest.approx((2, 1))


def test_a_cropped_grid_keeps_its_voxels_in_place():
    grid = Grid((6, 5, 4), (4, 1, 2), (10, 0, -1)).cropped((slice(1, 3), slice(None), slice(3, 4)))
    assert [axis.tolist() for axis in grid.axes_mm()] == [[4, 8], [-2, -1, 0, 1, 2], [2]]
    assert grid.z_span_mm == (2, 10)
    assert grid.corner_points_mm()[[0, -1]].tolist() == [[1, -2.5, 2], [3, 2.5, 10]]
