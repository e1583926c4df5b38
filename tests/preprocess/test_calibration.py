import numpy as np
import pytest

import marpipe as mp


@pytest.mark.parametrize(("arc_deg", "offset_mm"), [(360, 9), (-360, -70), (-215, 9)])
def test_offset_roll_and_direction_are_found(scanner, exact_scan, arc_deg, offset_mm):
    true = scanner(arc_deg=arc_deg, detector_offset_mm=(0, offset_mm), detector_roll_deg=1.5)
    scan = mp.add_noise(exact_scan(true), photons=2e4)
    found = mp.calibrate(mp.Projections(scan.values, scanner(arc_deg=abs(arc_deg))))
    assert (found.direction, found.misplaced, found.doubt) == ("as given" if arc_deg > 0 else "reversed", True, "")
    assert found.offset_mm == pytest.approx(offset_mm, abs=0.6)  # 0.15 pixels
    assert found.roll_deg == pytest.approx(1.5, abs=0.3)
    np.testing.assert_allclose(found.geometry.vectors, true.vectors, atol=0.6)


def test_a_wrong_geometry_is_warned_of_and_a_right_one_is_kept(scanner, exact_scan, capsys):
    scan = exact_scan(scanner(detector_offset_mm=(0, 6)))
    assert mp.check_geometry(scan, fix=True).geometry is scan.geometry
    assert "Warning" not in capsys.readouterr().err
    wrong = mp.Projections(scan.values, scanner(arc_deg=-360))
    assert mp.check_geometry(wrong).geometry is wrong.geometry
    warning = capsys.readouterr().err
    assert "Warning" in warning and "the axis lies 1.5" in warning and "the other way" in warning


def test_a_round_object_does_not_tell_the_direction(scanner, exact_scan):
    scan = mp.add_noise(exact_scan(scanner(), [((0, 0, 0), (40, 40, 1e5), 0.02)]), photons=1e4)
    assert "mirror image" in mp.check_geometry(scan).notes[-1]


def test_a_wrong_arc_is_doubted(scanner, exact_scan):
    wrong = mp.Projections(exact_scan(scanner(arc_deg=200)).values, scanner())
    assert "Check the arc" in mp.check_geometry(wrong, fix=True).notes[-1]


def test_an_arc_without_opposite_rays_is_said_to_be_unchecked(scanner, exact_scan):
    assert "cannot be checked" in mp.check_geometry(exact_scan(scanner(arc_deg=120))).notes[-1]


def test_the_measured_cylinder(shared):
    images = mp.read_images(shared / "data/scans/cylinder")
    distances = {"source_to_isocenter_mm": 308.7, "source_to_detector_mm": 457.7}
    geometry = mp.Geometry.circular(views=120, rows=350, columns=350, pixel_mm=0.3703, **distances)
    scan = mp.make_scan(images, geometry, values="counts", air="auto", bin_pixels=3)
    assert "--turn-deg" in mp.calibrate(scan).doubt
    found = mp.calibrate(mp.Projections(scan.values, scan.geometry.rolled(90)))
    assert found.direction == "as given"
    # A search for the sharpest whole volume gives 2.1 unbinned pixels.
    assert found.offset_mm / 0.3703 == pytest.approx(2.1, abs=0.5)


BODY = [((5, -3, 0), (92, 75, 1e5), 0.02), ((45, 20, 0), (20, 20, 1e5), 0.01), ((-30, -30, 0), (20, 20, 20), -0.01)]


@pytest.mark.parametrize(
    ("true_mm", "given_mm", "arc_deg"),
    [(-116, -114, 360), (116, 115.4, 360), (-116, -110, -360), (120, 118, 360), (116, 0, 360), (116, 129, 360)],
)
def test_a_half_fan_is_fitted(scanner, exact_scan, true_mm, given_mm, arc_deg):
    detector = {"rows": 4, "columns": 128, "pixel_mm": 2}
    scan = mp.add_noise(
        exact_scan(scanner(**detector, arc_deg=arc_deg, detector_offset_mm=(0, true_mm)), BODY), photons=1e6
    )
    given = mp.Projections(scan.values, scanner(**detector, detector_offset_mm=(0, given_mm)))
    fitted = mp.check_geometry(given, fix=True)
    np.testing.assert_allclose(fitted.geometry.vectors, scan.geometry.vectors, atol=0.2)  # a tenth of a pixel
    assert "was fitted" in fitted.notes[-1] and "roll" not in fitted.notes[-1]  # four rows show none


def test_a_half_fan_that_fits_is_kept(scanner, exact_scan):
    scan = exact_scan(scanner(rows=4, columns=128, pixel_mm=2, detector_offset_mm=(0, 116)), BODY)
    assert mp.check_geometry(mp.add_noise(scan, photons=1e6), fix=True).geometry is scan.geometry


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"arc_deg": 120}, "over 180 degrees"),
        ({"views": 12}, "steps of under 20"),
        ({"detector_offset_mm": (0, 125)}, "too few pixels past"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(scanner, exact_scan, changes, cause):
    scan = exact_scan(scanner(**changes))
    with pytest.raises(mp.MarpipeError, match=cause):
        mp.check_geometry(scan, fix=True)
    kept = mp.check_geometry(scan, fix="if-possible")
    assert kept.geometry is scan.geometry and cause in kept.notes[-1]


@pytest.mark.parametrize("turn_deg", [90, 270])
def test_images_on_their_side_get_the_turn_that_mends_them(scanner, exact_scan, turn_deg):
    scan = exact_scan(scanner(rows=48, columns=48, pixel_mm=5))
    notes = mp.check_geometry(scan.with_values(np.rot90(scan.numpy(), -turn_deg // 90, (1, 2))), fix=True).notes
    assert f"Add --turn-deg {turn_deg}," in notes[-1] and notes[-1].endswith("Nothing was fitted.")
